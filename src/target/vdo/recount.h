/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the reference counts should be, from the map alone. Invalid mappings count for nothing. */
#pragma once

#include "target/vdo/replay.h"

/* More references than a count can hold, or a block that is both a page and data. */
#define VDO_COUNT_CONFLICT 255

struct vdo_usage {
	uint64_t logical_blocks; /* Those written as zeros too. */
	uint64_t data_blocks;
	uint64_t map_pages;	/* Without the roots. */
	uint64_t damaged_pages; /* What lies below these is not counted. */
	bool is_crossed;	/* A count is in conflict, or a page has two links to it. */
};

/* One count for each data block of the slab, or NULL if they are all 0. */
typedef int vdo_slab_visitor(void *context, uint32_t slab, const uint8_t *counts,
			     struct error *error);

/*
 * Not on a worker. Gives each slab in turn to the visitor, which is optional. Counts take a byte a
 * block; where those in use do not fit the engine's memory, the map is walked once for each part.
 */
int vdo_recount(const struct vdo_disk *disk, const struct vdo_replay *replay,
		vdo_slab_visitor *visitor, void *context, struct vdo_usage *usage,
		struct error *error);

/*
 * How many mappings the journal knows of and the recount did not find. A page that was overwritten
 * reads as empty, so only this shows it. 0 in a rebuild, which has no total to go by.
 */
uint64_t vdo_lost_blocks(const struct vdo_disk *disk, const struct vdo_replay *replay,
			 const struct vdo_usage *usage);

/* How many of the counts are not 0. */
uint64_t vdo_counts_used(const uint8_t *counts, uint64_t length);
