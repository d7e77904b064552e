/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A checkpoint does to the disk what a replay of one epoch would, so that the journal can forget
 * it. It works from the entries and the disk alone, and shares nothing with writes in progress.
 */
#pragma once

#include "target/vdo/write/journal.h"
#include "target/vdo/write/slabs.h"

struct vdo_epoch {
	uint64_t first_sequence, end_sequence;
	uint64_t logical_blocks_used, map_pages; /* At its end. */
};

/* Owner: the thread that opens or closes the volume, and in between, the running checkpoint. */
struct vdo_checkpointer {
	struct vdo_batch batch;
	struct vdo_super super; /* As it is on the disk. */
	struct vdo_slab *slabs;
	struct vdo_replay changes;
};

/* Release it even on failure. All zeros is fine to release. */
int vdo_checkpointer_init(struct vdo_checkpointer *checkpointer, const struct vdo_disk *disk,
			  struct error *error);
void vdo_checkpointer_release(struct vdo_checkpointer *checkpointer);

/* Neither is for a worker. The changes must be durable in the journal. The batch has the result. */
void vdo_checkpoint(struct vdo_checkpointer *checkpointer, const struct vdo_journal *journal,
		    const struct vdo_epoch *epoch);
void vdo_write_pages(struct vdo_batch *batch, const struct vdo_replay *changes);
