/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A read-only view of an origin, some of whose blocks are to be had from a second device instead.
 * The map is in memory: 16 bytes for each run of blocks that are consecutive on both.
 */
#pragma once

#include "block/device.h"

#define REMAP_RUNS_MAX (1U << 27)

struct remap_options {
	const char *kind; /* For the statistics. */
	uint64_t size_bytes;
	struct device *origin; /* NULL: every read fails. */
	struct device *store;
	uint64_t store_offset_bytes; /* Of its block 0. */
	uint64_t block_bytes;	     /* A power of two. */
	bool has_versions;	     /* A block may be added more than once, with different ages. */
};

struct remap *remap_create(const struct remap_options *options, struct error *error);

/* For one that was not opened. NULL is fine. */
void remap_destroy(struct remap *remap);

/* In any order. The youngest version counts. A block beyond the view's end is passed over. */
int remap_add(struct remap *remap, uint64_t block, uint64_t store_block, uint32_t age,
	      struct error *error);

/* Takes the map over, even if this fails. NULL passes through. */
struct device *remap_open(struct remap *remap, struct error *error);
