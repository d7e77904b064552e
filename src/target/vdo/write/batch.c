/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/batch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

int vdo_batch_init(struct vdo_batch *batch, const struct vdo_disk *disk, struct error *error)
{
	*batch = (struct vdo_batch){.disk = disk};
	batch->buffer = aligned_alloc(VDO_BLOCK_BYTES, VDO_BATCH_BLOCKS * VDO_BLOCK_BYTES);
	if (!batch->buffer)
		return error_no_memory(error);
	for (unsigned i = 0; i < VDO_BATCH_BLOCKS; i++) {
		batch->calls[i] = blocking_call_create(disk->device, error);
		if (!batch->calls[i])
			return -1;
	}
	return 0;
}

void vdo_batch_release(struct vdo_batch *batch)
{
	for (unsigned i = 0; i < VDO_BATCH_BLOCKS; i++)
		blocking_call_destroy(batch->calls[i]);
	free(batch->buffer);
}

bool vdo_batch_wait(struct vdo_batch *batch)
{
	struct error later_error;

	/* Newest first: it tends to finish last, so the thread sleeps only once. */
	while (batch->in_flight) {
		struct blocking_call *call = batch->calls[--batch->in_flight];

		if (batch->status)
			blocking_call_wait(call, &later_error);
		else if (blocking_call_wait(call, &batch->error))
			batch->status = call->request.status;
	}
	return !batch->status;
}

void vdo_batch_start(struct vdo_batch *batch, enum request_op op, uint64_t pbn, uint64_t blocks,
		     void *data)
{
	uint64_t offset_bytes = op == REQUEST_FLUSH ? 0 : vdo_disk_offset(batch->disk, pbn);

	if (batch->in_flight == VDO_BATCH_BLOCKS)
		vdo_batch_wait(batch);
	if (batch->status)
		return;
	if (blocking_call_start(batch->calls[batch->in_flight], op, offset_bytes, data,
				blocks * VDO_BLOCK_BYTES, &batch->error))
		batch->status = -EIO;
	else
		batch->in_flight++;
}

bool vdo_batch_read(struct vdo_batch *batch, uint64_t pbn, uint64_t blocks, void *data)
{
	vdo_batch_start(batch, REQUEST_READ, pbn, blocks, data);
	return vdo_batch_wait(batch);
}

bool vdo_batch_write(struct vdo_batch *batch, uint64_t pbn, uint64_t blocks, const void *data)
{
	vdo_batch_start(batch, REQUEST_WRITE, pbn, blocks, (void *)data);
	return vdo_batch_wait(batch);
}

bool vdo_batch_flush(struct vdo_batch *batch)
{
	vdo_batch_wait(batch);
	vdo_batch_start(batch, REQUEST_FLUSH, 0, 0, NULL);
	return vdo_batch_wait(batch);
}

bool vdo_batch_commit_super(struct vdo_batch *batch, const struct vdo_super *super)
{
	vdo_batch_wait(batch);
	vdo_super_encode(super, batch->buffer);
	vdo_batch_write(batch, batch->disk->geometry.super_pbn, 1, batch->buffer);
	return vdo_batch_flush(batch);
}

void vdo_batch_damaged(struct vdo_batch *batch, const char *what, uint64_t pbn)
{
	if (batch->status)
		return;
	batch->status = -EBADMSG;
	error_format(&batch->error, ERROR_DAMAGED, "%s at physical block %" PRIu64 " is damaged",
		     what, pbn);
}

void vdo_batch_reset(struct vdo_batch *batch)
{
	vdo_batch_wait(batch);
	batch->status = 0;
}

int vdo_batch_result(const struct vdo_batch *batch, struct error *error)
{
	if (!batch->status)
		return 0;
	*error = batch->error;
	return -1;
}
