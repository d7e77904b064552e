/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A visit to every page of the map, as it is after recovery. It blocks, and bypasses the cache. */
#pragma once

#include "target/vdo/replay.h"

enum vdo_visit_kind {
	VDO_VISIT_SOUND,
	VDO_VISIT_BLANK, /* Linked to but never written, so empty. A crash can leave that. */
	/* The rest are damage. Their bytes mean nothing, and nothing below them is visited. */
	VDO_VISIT_MISPLACED,
	VDO_VISIT_UNREADABLE,
	VDO_VISIT_BAD_LINK,
	VDO_VISIT_REPEATED, /* An earlier link led to the same block. */
	VDO_VISIT_BEYOND_END,
};

struct vdo_visit {
	enum vdo_visit_kind kind;
	uint64_t pbn;
	unsigned height;
	uint64_t first_leaf;
	const uint8_t *page;
};

typedef int vdo_visitor(void *context, const struct vdo_visit *visit, struct error *error);

/*
 * Parents come before their children, and leaves in logical order. No block is read twice, so time
 * and memory follow the pages that exist. It stops if the visitor fails.
 */
int vdo_walk(const struct vdo_disk *disk, const struct vdo_replay *replay, vdo_visitor *visitor,
	     void *context, struct error *error);

/* How many of a leaf's slots lie inside the volume. */
static inline unsigned vdo_leaf_slots(const struct vdo_super *super, uint64_t leaf)
{
	return (unsigned)min_u64(VDO_PAGE_SLOTS, super->logical_blocks - leaf * VDO_PAGE_SLOTS);
}
