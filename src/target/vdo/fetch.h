/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Reading the blocks that mappings point to. Blocks that lie side by side come in one read, a
 * compressed block is read once however many of its fragments are wanted, and all reads are in
 * flight together.
 */
#pragma once

#include "target/vdo/disk.h"
#include "work/memory/pool.h"

#define VDO_FETCH_BLOCKS (DEVICE_PIECE_BYTES / VDO_BLOCK_BYTES)
/* A rough figure for LZ4. */
#define VDO_EXPAND_COST_NS 1000
/* In place of a mapping: leave that block of the data alone. */
#define VDO_FETCH_SKIP vdo_mapping_make(VDO_FIRST_FRAGMENT, 0)

struct vdo_fetch {
	/* Set by the owner. */
	const struct vdo_disk *disk;
	struct work_pool *pool;	 /* From vdo_fetch_share_pool. */
	struct request *request; /* Room for one to the disk's device, idle during a fetch. */
	void (*done)(struct vdo_fetch *fetch);
	uint8_t *data; /* A block for each mapping. */
	unsigned count;
	struct vdo_mapping mappings[VDO_FETCH_BLOCKS]; /* Valid ones. */

	int status;	 /* The result. -EBADMSG: a fragment does not decode. */
	uint32_t filled; /* A bit for each block that came from the disk intact. */

	/* Private. */
	unsigned reads_left;
	unsigned packed_count;
	uint64_t packed_pbns[VDO_FETCH_BLOCKS]; /* The compressed blocks, ascending. */
	struct work_pool_loan loan;		/* Those blocks, then all requests but the first. */
};

struct work_pool *vdo_fetch_share_pool(const struct vdo_disk *disk, struct error *error);

/* Workers only. Calls done on this worker, possibly before it returns. */
void vdo_fetch_start(struct vdo_fetch *fetch);
