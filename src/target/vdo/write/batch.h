/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Metadata I/O for a thread that may wait, with several requests in flight. The first failure
 * stays, and nothing is sent after it: so a sequence of steps needs no check between them.
 */
#pragma once

#include "block/blocking.h"
#include "target/vdo/disk.h"

#define VDO_BATCH_BLOCKS 32U

struct vdo_batch {
	const struct vdo_disk *disk;
	uint8_t *buffer; /* VDO_BATCH_BLOCKS, for the owner to use. */
	int status;	 /* 0, or a negative errno. */
	struct error error;

	/* Private. */
	unsigned in_flight;
	struct blocking_call *calls[VDO_BATCH_BLOCKS];
};

/* Release it even on failure. All zeros is fine to release. */
int vdo_batch_init(struct vdo_batch *batch, const struct vdo_disk *disk, struct error *error);
void vdo_batch_release(struct vdo_batch *batch);

/* The data is in use until the next wait. */
void vdo_batch_start(struct vdo_batch *batch, enum request_op op, uint64_t pbn, uint64_t blocks,
		     void *data);

/* These return whether all is well so far. Each waits for everything that was started. */
bool vdo_batch_wait(struct vdo_batch *batch);
bool vdo_batch_read(struct vdo_batch *batch, uint64_t pbn, uint64_t blocks, void *data);
bool vdo_batch_write(struct vdo_batch *batch, uint64_t pbn, uint64_t blocks, const void *data);
bool vdo_batch_flush(struct vdo_batch *batch);

/* Writes the super block, and flushes. */
bool vdo_batch_commit_super(struct vdo_batch *batch, const struct vdo_super *super);

/* Fails the batch for what the owner found in a block. */
void vdo_batch_damaged(struct vdo_batch *batch, const char *what, uint64_t pbn);

/* Forgets the failure, if any. */
void vdo_batch_reset(struct vdo_batch *batch);

/* 0, or -1 with the failure in error. */
int vdo_batch_result(const struct vdo_batch *batch, struct error *error);

static inline uint8_t *vdo_batch_block(const struct vdo_batch *batch, uint64_t index)
{
	return batch->buffer + index * VDO_BLOCK_BYTES;
}
