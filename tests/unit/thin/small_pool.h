/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A small thin pool for tests, and its devices without a graph. */
#pragma once

#include "target/check.h"
#include "target/thin/thin.h"

#define SMALL_BLOCK_BYTES THIN_BLOCK_MIN_BYTES
#define SMALL_METADATA_BLOCKS 256
#define SMALL_MAPPED_BLOCKS 420 /* Two leaves, of which the second is full. */
#define SMALL_SECOND_LEAF_BLOCK 336
#define SMALL_DATA_BLOCKS (SMALL_MAPPED_BLOCKS + 28)
#define SMALL_VOLUME_BYTES (SMALL_BLOCK_BYTES * 2 * SMALL_MAPPED_BLOCKS)
#define SMALL_VOLUMES 3

/*
 * Volume 0 has each data block N at its block 2N, and the others are snapshots of it. A metadata
 * snapshot is held.
 */
void small_pool_make(struct device *device);

struct small_pool {
	struct line line;
	struct line_input inputs[THIN_POOL_INPUTS];
	struct thin_pool_parameters parameters;
	struct device *device;
	struct small_volume {
		struct line line;
		struct line_input input;
		struct thin_parameters parameters;
		struct device *device; /* Adapted. */
	} volumes[SMALL_VOLUMES];
};

/* Close it after a failure too. */
int small_pool_open(struct small_pool *pool, struct device *metadata, struct device *data,
		    struct error *error);
int small_pool_close(struct small_pool *pool, struct error *error);

/* The number of findings in an open pool and its volumes, or -1. */
int small_pool_check(struct small_pool *pool, struct error *error);
