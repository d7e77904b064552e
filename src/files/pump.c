/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/pump.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "block/blocking.h"
#include "files/batch.h"
#include "files/files.h"
#include "files/unpack.h"
#include "files/write.h"

#define BATCHES_MIN 32
#define BATCHES_PER_WORKER 4
#define TRANSFERS_MAX 256
#define SALVAGE_BYTES 4096

/* Owner: the caller's thread. */
struct pump {
	struct file_system *fs;
	struct batch_worker *workers;
	uint8_t *workers_memory;
	struct unpacker *unpacker;
	struct copy_options report;
	uint64_t done_bytes;

	struct transfer *oldest, *newest;
	struct transfer *adding; /* The newest, while it is being mapped. */
	unsigned transfer_count, transfer_limit;

	/* Batches are numbered for ever: retired <= awaited <= started, which is being filled. */
	uint64_t retired, awaited, started;
	uint64_t busy_bytes, limit_bytes; /* Of the buffers of those in flight. */
	unsigned ring_size;
	struct batch *ring[];
};

struct pump *pump_create(struct file_system *fs, struct error *error)
{
	const struct engine *engine = fs->device->engine;
	const unsigned threads = engine->options.threads;
	uint64_t limit_bytes = engine->export_bytes / 3;
	uint64_t ring_size = min_u64(max_u64(BATCHES_MIN, BATCHES_PER_WORKER * threads),
				     limit_bytes / BATCH_BYTES);
	struct pump *pump = calloc(1, sizeof(*pump) + ring_size * sizeof(struct batch *));
	struct rlimit descriptors = {0};

	if (pump)
		pump->workers = aligned_alloc(CACHE_LINE_BYTES, threads * sizeof(*pump->workers));
	if (!pump || !pump->workers) {
		free(pump);
		error_no_memory(error);
		return NULL;
	}
	pump->fs = fs;
	pump->ring_size = (unsigned)ring_size;
	pump->limit_bytes = limit_bytes;
	/* Each transfer may hold a descriptor. */
	getrlimit(RLIMIT_NOFILE, &descriptors);
	pump->transfer_limit = (unsigned)min_u64(TRANSFERS_MAX, descriptors.rlim_cur / 4 + 1);
	/* These only save time. */
	if (threads * BATCH_BYTES <= limit_bytes / 2)
		pump->workers_memory = aligned_alloc(4096, threads * BATCH_BYTES);
	for (unsigned i = 0; i < threads; i++)
		pump->workers[i] = (struct batch_worker){
			.buffer = pump->workers_memory ? pump->workers_memory + i * BATCH_BYTES
						       : NULL};
	return pump;
}

void pump_destroy(struct pump *pump)
{
	if (!pump)
		return;
	for (unsigned i = 0; i < pump->ring_size; i++)
		batch_destroy(pump->ring[i]);
	for (unsigned i = 0; i < pump->fs->device->engine->options.threads; i++)
		unpacker_destroy(pump->workers[i].unpacker);
	unpacker_destroy(pump->unpacker);
	free(pump->workers_memory);
	free(pump->workers);
	free(pump);
}

void pump_report_to(struct pump *pump, const struct copy_options *options)
{
	pump->report = options ? *options : (struct copy_options){0};
	pump->done_bytes = 0;
}

unsigned pump_transfer_limit(const struct pump *pump)
{
	return pump->transfer_limit;
}

static struct batch **slot_of(struct pump *pump, uint64_t number)
{
	return &pump->ring[number % pump->ring_size];
}

static struct transfer *pop_transfer(struct pump *pump)
{
	struct transfer *transfer = pump->oldest;

	pump->oldest = transfer->next;
	pump->transfer_count--;
	return transfer;
}

static void release_transfer(struct transfer *transfer)
{
	if (transfer->ops->release)
		transfer->ops->release(transfer);
}

/* Those before that one, which are complete; or with NULL, as many as are. */
static int finish_transfers(struct pump *pump, const struct transfer *until, struct error *error)
{
	while (pump->oldest != until && pump->oldest != pump->adding &&
	       (until || pump->oldest->batches <= pump->retired)) {
		struct transfer *transfer = pop_transfer(pump);
		int status = transfer->ops->finish ? transfer->ops->finish(transfer, error) : 0;

		release_transfer(transfer);
		if (status)
			return -1;
	}
	return 0;
}

static bool is_given_up(const struct transfer *transfer)
{
	return transfer->write_errno || (transfer->damage.kind && !transfer->salvages);
}

/* Notes the error as the file's damage, unless it is no fault of the image. */
static int note_damage(struct transfer *transfer, const struct error *error)
{
	if (error->kind == ERROR_MEMORY)
		return -1;
	if (!transfer->damage.kind)
		transfer->damage = *error;
	return 0;
}

static int deliver(struct transfer *transfer, uint64_t offset_bytes, const uint8_t *data,
		   size_t length_bytes, struct error *error)
{
	if (transfer->fd < 0)
		return transfer->ops->take(transfer, offset_bytes, data, length_bytes, error);
	transfer->write_errno = write_at(transfer->fd, data, length_bytes, offset_bytes);
	return 0;
}

int extent_refuse_lost(const struct file_extent *extent, struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "the place of its %" PRIu64 " bytes at offset %" PRIu64
			 " is unknown, or lies beyond the end of the volume",
			 extent->length_bytes, extent->offset_bytes);
}

/* Its read may have failed because of a neighbour, or in only some blocks. */
static int retry_plain(struct pump *pump, const struct piece *piece, struct error *error)
{
	const struct file_extent *extent = &piece->extent;
	struct transfer *transfer = piece->transfer;
	uint8_t buffer[SALVAGE_BYTES];

	for (uint64_t done = 0, bytes; done < extent->length_bytes && !is_given_up(transfer);
	     done += bytes) {
		uint64_t place = extent->device_offset_bytes + done;

		bytes = min_u64(extent->length_bytes - done, SALVAGE_BYTES - place % SALVAGE_BYTES);
		if (device_read(pump->fs->device, place, buffer, bytes, error)
			    ? note_damage(transfer, error)
			    : deliver(transfer, extent->offset_bytes + done, buffer, bytes, error))
			return -1;
	}
	return 0;
}

/* Reads and decodes it here. Returns memory, for the caller to free, and where in it the data is.
 */
static uint8_t *fetch_coded(struct pump *pump, const struct file_extent *extent,
			    const uint8_t **data, struct error *error)
{
	const uint64_t places[] = {extent->device_offset_bytes, extent->mirror_offset_bytes};
	uint8_t *stored = malloc((size_t)extent->stored_bytes + extent->decoded_bytes), *decoded;

	if (!stored) {
		error_no_memory(error);
		return NULL;
	}
	decoded = stored + extent->stored_bytes;
	*data = (extent->decoded_bytes ? decoded : stored) + extent->skip_bytes;
	if (extent->bytes)
		memcpy(stored, extent->bytes, extent->stored_bytes);
	for (size_t i = 0; i < (places[1] ? 2U : 1U); i++)
		if ((extent->bytes ||
		     !file_system_read(pump->fs, places[i], stored, extent->stored_bytes, error)) &&
		    !extent_decode(pump->fs, &pump->unpacker, extent, stored, decoded, error))
			return stored;
	free(stored);
	error_format_prefix(error, "at offset %" PRIu64, extent->offset_bytes);
	return NULL;
}

static int retry_piece(struct pump *pump, const struct piece *piece, struct error *error)
{
	const struct file_extent *extent = &piece->extent;
	const uint8_t *data;
	uint8_t *memory = NULL;
	int status;

	if (extent->kind == FILE_EXTENT_PLAIN)
		return retry_plain(pump, piece, error);
	if (extent->kind == FILE_EXTENT_LOST)
		extent_refuse_lost(extent, error);
	else
		memory = fetch_coded(pump, extent, &data, error);
	if (!memory)
		return note_damage(piece->transfer, error);
	status = deliver(piece->transfer, extent->offset_bytes, data, extent->length_bytes, error);
	free(memory);
	return status;
}

static int retire_piece(struct pump *pump, struct batch *batch, const struct piece *piece,
			struct error *error)
{
	struct transfer *transfer = piece->transfer;

	if (finish_transfers(pump, transfer, error))
		return -1;
	if (is_given_up(transfer))
		return 0;
	if (piece->failed)
		return retry_piece(pump, piece, error);
	pump->done_bytes += piece->extent.length_bytes;
	transfer->write_errno = piece->write_errno;
	if (transfer->fd >= 0)
		return 0;
	return deliver(transfer, piece->extent.offset_bytes, batch_data(batch, piece),
		       piece->extent.length_bytes, error);
}

static struct batch *await_batch(struct pump *pump, uint64_t number)
{
	struct batch *batch = *slot_of(pump, number);

	TEMP_FAILURE_RETRY(sem_wait(&batch->finished));
	return batch;
}

/* Retires the older half of what is in flight, so that this thread seldom has to be woken. */
static int retire_some(struct pump *pump, struct error *error)
{
	const uint64_t end = pump->retired + (pump->started - pump->retired + 1) / 2;

	if (end - pump->retired > 1)
		sem_post(&await_batch(pump, end - 1)->finished);
	while (pump->retired < end) {
		struct batch *batch = await_batch(pump, pump->awaited++);

		for (unsigned i = 0; i < batch->piece_count; i++)
			if (retire_piece(pump, batch, &batch->pieces[i], error))
				return -1;
		pump->busy_bytes -= batch->own_bytes;
		batch_clear(batch);
		pump->retired++;
	}
	if (finish_transfers(pump, NULL, error))
		return -1;
	return copy_report(&pump->report, pump->done_bytes, error);
}

/* Starts the batch that is being filled, if any, and sees that there is room for the next. */
static int start_batch(struct pump *pump, struct error *error)
{
	struct batch *batch = *slot_of(pump, pump->started);

	if (!batch || !batch->piece_count)
		return 0;
	pump->busy_bytes += batch->own_bytes;
	batch_start(batch, (unsigned)(pump->started++ % pump->fs->device->engine->options.threads));
	while (pump->started - pump->retired == pump->ring_size ||
	       pump->busy_bytes > pump->limit_bytes)
		if (retire_some(pump, error))
			return -1;
	return 0;
}

struct feeder {
	struct extent_sink sink;
	struct pump *pump;
	bool stopped; /* The failure is the pump's own, not the file's. */
};

static int queue_extent(struct pump *pump, struct file_extent extent, struct error *error)
{
	struct transfer *transfer = pump->adding;

	while (extent.length_bytes && !is_given_up(transfer)) {
		struct batch **slot = slot_of(pump, pump->started);
		int64_t added;

		if (!*slot)
			*slot = batch_create(pump->fs, pump->workers, error);
		added = *slot ? batch_add(*slot, transfer, &extent, error) : -1;
		if (added < 0 || (!added && start_batch(pump, error)))
			return -1;
		if (!added)
			continue;
		transfer->batches = pump->started + 1;
		extent.offset_bytes += (uint64_t)added;
		extent.length_bytes -= (uint64_t)added;
		extent.device_offset_bytes += (uint64_t)added;
		if (extent.kind == FILE_EXTENT_INLINE)
			extent.bytes = (const char *)extent.bytes + added;
		if (extent.kind != FILE_EXTENT_LOST)
			transfer->end_bytes = extent.offset_bytes;
	}
	return 0;
}

static int feed(struct extent_sink *sink, const struct file_extent *extent, struct error *error)
{
	struct feeder *feeder = CONTAINER_OF(sink, struct feeder, sink);

	if (feeder->stopped)
		return -1;
	feeder->stopped = queue_extent(feeder->pump, *extent, error);
	if (!feeder->stopped && is_given_up(feeder->pump->adding))
		return error_set(error, ERROR_IO, "it was given up");
	return feeder->stopped ? -1 : 0;
}

static int add_transfer(struct pump *pump, struct transfer *transfer, const struct inode *file,
			struct feeder *feeder, struct error *error)
{
	pump->adding = transfer;
	if (file && files_map(pump->fs, file, &feeder->sink, error)) {
		struct error damage = *error;

		if (feeder->stopped || damage.kind == ERROR_MEMORY)
			return -1;
		/* What came before the damage is still delivered. */
		if (start_batch(pump, error))
			return -1;
		while (pump->retired < transfer->batches)
			if (retire_some(pump, error))
				return -1;
		if (!transfer->write_errno)
			note_damage(transfer, &damage);
	}
	pump->adding = NULL;
	if (finish_transfers(pump, NULL, error))
		return -1;
	while (pump->transfer_count >= pump->transfer_limit)
		if (start_batch(pump, error) || retire_some(pump, error))
			return -1;
	return 0;
}

int pump_add(struct pump *pump, struct transfer *transfer, const struct inode *file,
	     uint64_t start_bytes, uint64_t end_bytes, struct error *error)
{
	struct feeder feeder = {{start_bytes, end_bytes, false, feed}, pump, false};

	*(pump->oldest ? &pump->newest->next : &pump->oldest) = transfer;
	pump->newest = transfer;
	pump->transfer_count++;
	if (!add_transfer(pump, transfer, file, &feeder, error))
		return 0;
	pump_stop(pump);
	return -1;
}

int pump_drain(struct pump *pump, struct error *error)
{
	int status = start_batch(pump, error);

	while (!status && pump->retired < pump->started)
		status = retire_some(pump, error);
	if (status)
		pump_stop(pump);
	return status;
}

void pump_stop(struct pump *pump)
{
	for (; pump->awaited < pump->started; pump->awaited++)
		await_batch(pump, pump->awaited);
	for (unsigned i = 0; i < pump->ring_size; i++)
		if (pump->ring[i])
			batch_clear(pump->ring[i]);
	pump->retired = pump->started;
	pump->busy_bytes = 0;
	pump->adding = NULL;
	while (pump->oldest)
		release_transfer(pop_transfer(pump));
}

struct tiny_reader {
	struct extent_sink sink;
	struct pump *pump;
	uint8_t *data;
};

static int read_extent(struct extent_sink *sink, const struct file_extent *extent,
		       struct error *error)
{
	const struct tiny_reader *reader = CONTAINER_OF(sink, struct tiny_reader, sink);
	uint8_t *to = reader->data + extent->offset_bytes, *memory;
	const uint8_t *data;

	if (extent->kind == FILE_EXTENT_LOST)
		return extent_refuse_lost(extent, error);
	if (extent->kind == FILE_EXTENT_PLAIN)
		return file_system_read(reader->pump->fs, extent->device_offset_bytes, to,
					extent->length_bytes, error);
	if (extent->kind == FILE_EXTENT_INLINE) {
		memcpy(to, extent->bytes, extent->length_bytes);
		return 0;
	}
	memory = fetch_coded(reader->pump, extent, &data, error);
	if (!memory)
		return -1;
	memcpy(to, data, extent->length_bytes);
	free(memory);
	return 0;
}

int pump_read_here(struct pump *pump, const struct inode *file, void *data, struct error *error)
{
	struct tiny_reader reader = {{0, file->size_bytes, false, read_extent}, pump, data};

	memset(data, 0, file->size_bytes);
	return files_map(pump->fs, file, &reader.sink, error);
}
