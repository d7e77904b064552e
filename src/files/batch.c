/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/batch.h"

#include <stdlib.h>
#include <string.h>

#include "files/unpack.h"
#include "files/write.h"

#define PAGE_BYTES 4096
/* Reading a gap this long costs less than another request. It covers the end of a file's block. */
#define GAP_MAX_BYTES (8 * KIB)
/* A plain extent is not cut into less than this to fill a batch. */
#define CUT_MIN_BYTES (32 * KIB)
/* Roughly, of decoding and of writing to the page cache. */
#define COST_NS_PER_KIB 400

struct batch *batch_create(const struct file_system *fs, struct batch_worker *workers,
			   struct error *error)
{
	struct batch *batch = calloc(1, sizeof(*batch) + fs->device->request_bytes);

	if (!batch) {
		error_no_memory(error);
		return NULL;
	}
	batch->fs = fs;
	batch->workers = workers;
	sem_init(&batch->finished, 0, 0);
	return batch;
}

void batch_destroy(struct batch *batch)
{
	if (!batch)
		return;
	sem_destroy(&batch->finished);
	free(batch->own_buffer);
	free(batch);
}

void batch_clear(struct batch *batch)
{
	if (batch->own_bytes > BATCH_BYTES) {
		free(batch->own_buffer);
		batch->own_buffer = NULL;
		batch->own_bytes = 0;
	}
	batch->needs_own_buffer = false;
	batch->stored_bytes = batch->decoded_bytes = batch->note_bytes = 0;
	batch->piece_count = batch->read_count = batch->next_read = 0;
}

static int provide_buffer(struct batch *batch, size_t bytes, struct error *error)
{
	bytes = round_up(max_u64(bytes, BATCH_BYTES), PAGE_BYTES);
	if (bytes <= batch->own_bytes)
		return 0;
	free(batch->own_buffer);
	batch->own_buffer = aligned_alloc(PAGE_BYTES, bytes);
	batch->own_bytes = batch->own_buffer ? bytes : 0;
	return batch->own_buffer ? 0 : error_no_memory(error);
}

/* Reads are widened to this, and start at it in memory, so that no layer has to copy them. */
static uint32_t unit_bytes(const struct device *device)
{
	return (uint32_t)min_u64(
		PAGE_BYTES, max_u64(device->natural_block_bytes, device->data_alignment_bytes));
}

static uint64_t room_bytes(const struct batch *batch)
{
	uint64_t used_bytes = batch->stored_bytes + batch->decoded_bytes;

	return BATCH_BYTES - min_u64(used_bytes, BATCH_BYTES);
}

/*
 * Plans a read of the range, as part of the last one if it can. It takes at least least_bytes, and
 * returns how many it took: 0 if those would need more than limit_bytes of the buffer.
 */
static uint64_t plan_read(struct batch *batch, struct piece *piece, uint64_t length_bytes,
			  uint64_t least_bytes, uint64_t limit_bytes)
{
	const struct device *device = batch->fs->device;
	const uint64_t unit = unit_bytes(device), start = piece->extent.device_offset_bytes;
	struct batch_read read = {round_down(start, unit), 0,
				  (uint32_t)round_up(batch->stored_bytes, unit), false};
	unsigned index = batch->read_count;
	uint64_t reach, end;

	if (index) {
		const struct batch_read *last = &batch->reads[index - 1];

		if (last->stored_at + last->length_bytes == batch->stored_bytes &&
		    start >= last->offset_bytes &&
		    start <= last->offset_bytes + last->length_bytes + GAP_MAX_BYTES &&
		    start + least_bytes <= last->offset_bytes + DEVICE_PIECE_BYTES)
			read = batch->reads[--index];
	}
	reach = round_down(batch->stored_bytes + limit_bytes, unit);
	if (reach < read.stored_at + round_up(start + least_bytes - read.offset_bytes, unit))
		return 0;
	reach = read.offset_bytes + min_u64(reach - read.stored_at, DEVICE_PIECE_BYTES);
	end = max_u64(start + least_bytes, min_u64(start + length_bytes, reach));
	read.length_bytes = (uint32_t)max_u64(read.length_bytes,
					      min_u64(round_up(end, unit), device->size_bytes) -
						      read.offset_bytes);
	batch->reads[index] = read;
	batch->read_count = index + 1;
	batch->stored_bytes = read.stored_at + read.length_bytes;
	piece->read = (int)index;
	piece->stored_at = read.stored_at + (uint32_t)(start - read.offset_bytes);
	return end - start;
}

static void copy_in(struct batch *batch, struct piece *piece, size_t length_bytes)
{
	piece->extent.bytes =
		memcpy(batch->own_buffer + batch->stored_bytes, piece->extent.bytes, length_bytes);
	piece->stored_at = batch->stored_bytes;
	batch->stored_bytes += (uint32_t)length_bytes;
	batch->needs_own_buffer = true;
}

/* Many small files may be parts of one large cluster. */
static bool has_same_result(const struct file_extent *a, const struct file_extent *b)
{
	return a->kind == FILE_EXTENT_CODED && !a->bytes && !b->bytes &&
	       a->device_offset_bytes == b->device_offset_bytes &&
	       a->stored_bytes == b->stored_bytes && a->decoded_bytes == b->decoded_bytes &&
	       a->decode == b->decode && a->note_bytes == b->note_bytes &&
	       (!a->note_bytes || !memcmp(a->note, b->note, a->note_bytes));
}

/* 1 if it fitted, 0 if not, or -1. */
static int add_coded(struct batch *batch, struct piece *piece, struct error *error)
{
	struct file_extent *extent = &piece->extent;
	const uint64_t whole_bytes = (uint64_t)extent->stored_bytes + extent->decoded_bytes;
	uint64_t limit_bytes = room_bytes(batch);

	if (!batch->piece_count) {
		if (provide_buffer(batch, whole_bytes + 2 * PAGE_BYTES, error))
			return -1;
		limit_bytes = batch->own_bytes;
	} else if (has_same_result(&piece[-1].extent, extent)) {
		piece->stored_at = piece[-1].stored_at;
		piece->decoded_at = piece[-1].decoded_at;
		piece->read = piece[-1].read;
		piece->shares = true;
		extent->note = piece[-1].extent.note;
		return 1;
	}
	if (whole_bytes > limit_bytes ||
	    extent->note_bytes > sizeof(batch->notes) - batch->note_bytes)
		return 0;
	if (extent->bytes)
		copy_in(batch, piece, extent->stored_bytes);
	else if (!plan_read(batch, piece, extent->stored_bytes, extent->stored_bytes,
			    limit_bytes - extent->decoded_bytes))
		return 0;
	piece->decoded_at = batch->decoded_bytes;
	batch->decoded_bytes += extent->decoded_bytes;
	if (extent->note_bytes)
		extent->note =
			memcpy(batch->notes + batch->note_bytes, extent->note, extent->note_bytes);
	batch->note_bytes += (uint32_t)round_up(extent->note_bytes, 8);
	return 1;
}

int64_t batch_add(struct batch *batch, struct transfer *transfer, const struct file_extent *extent,
		  struct error *error)
{
	struct piece *piece = &batch->pieces[batch->piece_count];
	uint64_t length_bytes = extent->length_bytes;

	if (batch->piece_count == BATCH_PIECES_MAX)
		return 0;
	if (provide_buffer(batch, BATCH_BYTES, error))
		return -1;
	*piece = (struct piece){.transfer = transfer, .extent = *extent, .read = -1};
	if (extent->kind == FILE_EXTENT_PLAIN) {
		length_bytes = plan_read(batch, piece, length_bytes,
					 min_u64(length_bytes, CUT_MIN_BYTES), room_bytes(batch));
	} else if (extent->kind == FILE_EXTENT_INLINE) {
		length_bytes = min_u64(length_bytes, room_bytes(batch));
		if (length_bytes)
			copy_in(batch, piece, length_bytes);
	} else if (extent->kind == FILE_EXTENT_CODED) {
		int fitted = add_coded(batch, piece, error);

		if (fitted <= 0)
			return fitted;
	} else {
		piece->failed = true;
	}
	if (!length_bytes)
		return 0;
	piece->extent.length_bytes = length_bytes;
	batch->piece_count++;
	batch->needs_own_buffer |= transfer->fd < 0 || batch->own_bytes > BATCH_BYTES;
	return (int64_t)length_bytes;
}

uint8_t *batch_data(const struct batch *batch, const struct piece *piece)
{
	const struct file_extent *extent = &piece->extent;

	if (extent->kind != FILE_EXTENT_CODED)
		return batch->buffer + piece->stored_at;
	return batch->buffer + extent->skip_bytes +
	       (extent->decoded_bytes ? batch->stored_bytes + piece->decoded_at : piece->stored_at);
}

int extent_decode(const struct file_system *fs, struct unpacker **unpacker,
		  const struct file_extent *extent, const uint8_t *stored, uint8_t *decoded,
		  struct error *error)
{
	if (!*unpacker)
		*unpacker = unpacker_create(error);
	if (!*unpacker)
		return -1;
	return extent->decode(&(struct decoding){fs, *unpacker, stored, extent->stored_bytes,
						 decoded, extent->decoded_bytes, extent->note,
						 extent->note_bytes},
			      error);
}

static struct batch_worker *this_worker(const struct batch *batch)
{
	return &batch->workers[work_self(batch->fs->device->engine->scheduler)];
}

static void decode_pieces(struct batch *batch)
{
	struct unpacker **unpacker = &this_worker(batch)->unpacker;
	struct error ignored; /* The pump tries again, and says why. */

	for (struct piece *piece = batch->pieces; piece < batch->pieces + batch->piece_count;
	     piece++) {
		if (piece->shares)
			piece->failed = piece[-1].failed;
		else if (piece->read >= 0 && batch->reads[piece->read].failed)
			piece->failed = true;
		else if (piece->extent.kind == FILE_EXTENT_CODED)
			piece->failed = extent_decode(
				batch->fs, unpacker, &piece->extent,
				batch->buffer + piece->stored_at,
				batch->buffer + batch->stored_bytes + piece->decoded_at, &ignored);
	}
}

/* As the file store does, this writes to the page cache on the worker that has the bytes. */
static void write_pieces(struct batch *batch)
{
	const struct piece *end = batch->pieces + batch->piece_count;

	for (struct piece *piece = batch->pieces, *next; piece < end; piece = next) {
		const uint8_t *data = batch_data(batch, piece);
		size_t length_bytes = piece->extent.length_bytes;

		next = piece + 1;
		if (piece->failed || piece->transfer->fd < 0)
			continue;
		for (; next < end && !next->failed && next->transfer == piece->transfer &&
		       next->extent.offset_bytes == piece->extent.offset_bytes + length_bytes &&
		       batch_data(batch, next) == data + length_bytes;
		     next++)
			length_bytes += next->extent.length_bytes;
		piece->write_errno = write_at(piece->transfer->fd, data, length_bytes,
					      piece->extent.offset_bytes);
	}
}

static void read_done(struct request *request);

static void read_next(struct batch *batch)
{
	if (batch->next_read < batch->read_count) {
		const struct batch_read *read = &batch->reads[batch->next_read];

		batch->request = (struct request){
			.op = REQUEST_READ,
			.offset_bytes = read->offset_bytes,
			.length_bytes = read->length_bytes,
			.data = batch->buffer + read->stored_at,
			.done = read_done,
		};
		device_submit(batch->fs->device, &batch->request);
		return;
	}
	decode_pieces(batch);
	write_pieces(batch);
	if (batch->buffer != batch->own_buffer) {
		this_worker(batch)->buffer_is_lent = false;
		batch->buffer = batch->own_buffer;
	}
	sem_post(&batch->finished);
}

static void read_done(struct request *request)
{
	struct batch *batch = CONTAINER_OF(request, struct batch, request);

	batch->reads[batch->next_read++].failed = request->status != 0;
	read_next(batch);
}

static void run_batch(struct work_task *task)
{
	struct batch *batch = CONTAINER_OF(task, struct batch, request.task);
	struct batch_worker *worker = this_worker(batch);

	if (!batch->needs_own_buffer && worker->buffer && !worker->buffer_is_lent) {
		worker->buffer_is_lent = true;
		batch->buffer = worker->buffer;
	}
	read_next(batch);
}

static void offer_batch(struct work_task *task)
{
	const struct batch *batch = CONTAINER_OF(task, struct batch, request.task);
	uint64_t kib = (batch->stored_bytes + batch->decoded_bytes) / KIB;

	task->run = run_batch;
	work_spread(task, (uint32_t)min_u64(UINT32_MAX,
					    device_cost_ns(batch->fs->device, batch->stored_bytes) +
						    kib * COST_NS_PER_KIB));
}

void batch_start(struct batch *batch, unsigned worker)
{
	batch->buffer = batch->own_buffer;
	batch->request.task.run = offer_batch;
	work_post(batch->fs->device->engine->scheduler, worker, &batch->request.task);
}
