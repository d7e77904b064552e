/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The thread that takes batches to the disk. A block and its tag cannot be written at once, so
 * first either the journal holds both, or the bitmap says that the tag is to be recalculated.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "target/integrity/volume.h"
#include "util/zeros.h"

#define BATCH_MAX_BYTES (8 * MIB)
/* The part of the memory limit that one batch may take. */
#define BATCH_SHARE 32
#define WRITES_IN_FLIGHT 32
/* As in Linux, how long a write may stay in memory, and a bit stay set. */
#define INTERVAL_NS (10 * NS_PER_S)

struct integrity_writer {
	struct integrity *volume;
	struct lamina_queue *queue;
	struct lamina_delayed_work work;

	/* Owner: the queue. */
	enum integrity_mode mode;
	bool has_unflushed;	     /* Blocks or tags, in their places. */
	uint32_t unflushed_sections; /* The newest, which are needed until those are durable. */
	uint8_t *bitmap;	     /* As the disk has it, once the superblock says so. */
	uint64_t cleared_ns;
	struct error failure;
};

/* Writes to one device, of which several are in flight. */
struct pipeline {
	struct device *device;
	uint64_t offset_bytes;
	struct blocking_call *calls[WRITES_IN_FLIGHT];
	uint64_t started, ended;
};

int integrity_flush_inputs(const struct integrity *volume, struct error *error)
{
	if (volume->data != volume->metadata && device_flush(volume->data, error) < 0)
		return -1;
	return device_flush(volume->metadata, error);
}

static int pipeline_add(struct pipeline *pipeline, enum request_op op, uint64_t offset_bytes,
			uint8_t *data, uint64_t length_bytes, struct error *error)
{
	struct blocking_call **call = &pipeline->calls[pipeline->started % WRITES_IN_FLIGHT];

	if (*call) {
		pipeline->ended++;
		if (blocking_call_wait(*call, error) < 0)
			return -1;
	} else {
		*call = blocking_call_create(pipeline->device, error);
	}
	if (!*call || blocking_call_start(*call, op, pipeline->offset_bytes + offset_bytes, data,
					  length_bytes, error) < 0)
		return -1;
	pipeline->started++;
	return 0;
}

static int pipeline_end(struct pipeline *pipeline, int status, struct error *error)
{
	struct error later_error;

	for (; pipeline->ended < pipeline->started; pipeline->ended++) {
		if (blocking_call_wait(pipeline->calls[pipeline->ended % WRITES_IN_FLIGHT],
				       status < 0 ? &later_error : error) < 0)
			status = -1;
	}
	for (unsigned i = 0; i < WRITES_IN_FLIGHT; i++)
		blocking_call_destroy(pipeline->calls[i]);
	return status;
}

int integrity_write_back(const struct integrity *volume, const struct integrity_batch *batch,
			 struct error *error)
{
	struct pipeline data = {volume->data, .offset_bytes = volume->data_offset_bytes};
	struct pipeline tags = {volume->metadata, .offset_bytes = volume->metadata_offset_bytes};
	int status = 0;

	for (size_t i = 0, count; status == 0 && i < batch->count; i += count) {
		const struct integrity_run run =
			integrity_locate(&volume->layout, batch->blocks[i], batch->count - i);
		uint8_t *bytes = integrity_batch_data(batch, i);
		bool is_hole;

		count = 1;
		while (count < run.blocks && batch->blocks[i + count] == batch->blocks[i] + count)
			count++;
		/* A new image stays sparse. */
		is_hole = volume->parameters.new_layout &&
			  is_all_zeros(bytes, count * batch->block_bytes);
		status = pipeline_add(&data, is_hole ? REQUEST_ZERO : REQUEST_WRITE,
				      run.data_offset_bytes, bytes, count * batch->block_bytes,
				      error);
		if (status == 0)
			status = pipeline_add(&tags, REQUEST_WRITE, run.tag_offset_bytes,
					      integrity_batch_tag(batch, i),
					      count * batch->tag_bytes, error);
	}
	return pipeline_end(&tags, pipeline_end(&data, status, error), error);
}

static int settle(struct integrity_writer *writer, struct error *error)
{
	writer->has_unflushed = false;
	writer->unflushed_sections = 0;
	return integrity_flush_inputs(writer->volume, error);
}

/* Its flush also settles the batch before it, so one is enough while the journal holds both. */
static int commit(struct integrity_writer *writer, struct error *error)
{
	struct integrity *volume = writer->volume;
	const uint32_t sections =
		integrity_journal_sections(&volume->journal, volume->draining.count);

	if ((writer->unflushed_sections + sections > volume->layout.sections &&
	     settle(writer, error) < 0) ||
	    integrity_journal_append(&volume->journal, &volume->draining, error) < 0 ||
	    settle(writer, error) < 0)
		return -1;
	writer->unflushed_sections = sections;
	return 0;
}

/* The superblock changes first: any bits will do as a bitmap, but not as a journal. */
static int start_bitmap(struct integrity *volume, struct error *error)
{
	struct integrity_layout *layout = &volume->layout;
	const uint64_t blocks_per_bit =
		volume->parameters.sectors_per_bit / (layout->block_bytes / SECTOR_BYTES);

	if (volume->parameters.sectors_per_bit)
		layout->bitmap_shift = 63 - (unsigned)__builtin_clzll(blocks_per_bit | 1);
	while (integrity_bitmap_bytes(layout) > layout->journal_bytes)
		layout->bitmap_shift++;
	volume->writer->bitmap = malloc(integrity_bitmap_bytes(layout));
	if (!volume->writer->bitmap)
		return error_no_memory(error);
	layout->flags |= INTEGRITY_DIRTY_BITMAP;
	return integrity_layout_store(layout, volume->metadata, volume->metadata_offset_bytes,
				      error);
}

int integrity_drop_bitmap(struct integrity *volume, struct error *error)
{
	if (integrity_journal_format(&volume->journal, error) < 0)
		return -1;
	volume->layout.flags &= ~(uint32_t)INTEGRITY_DIRTY_BITMAP;
	return integrity_layout_store(&volume->layout, volume->metadata,
				      volume->metadata_offset_bytes, error);
}

static int mark(struct integrity_writer *writer, struct error *error)
{
	struct integrity *volume = writer->volume;
	const uint64_t now_ns = work_now_ns(volume->device.engine->scheduler);
	uint64_t start_bytes = UINT64_MAX, end_bytes = 0;

	if (!writer->bitmap || now_ns - writer->cleared_ns > INTERVAL_NS) {
		if ((writer->bitmap ? settle(writer, error) : start_bitmap(volume, error)) < 0)
			return -1;
		start_bytes = 0;
		end_bytes = integrity_bitmap_bytes(&volume->layout);
		memset(writer->bitmap, 0, end_bytes);
		writer->cleared_ns = now_ns;
	}
	for (uint32_t i = 0; i < volume->draining.count; i++) {
		const uint64_t bit = volume->draining.blocks[i] >> volume->layout.bitmap_shift;

		if (writer->bitmap[bit / 8] >> bit % 8 & 1)
			continue;
		writer->bitmap[bit / 8] |= (uint8_t)(1 << bit % 8);
		start_bytes = min_u64(start_bytes, round_down(bit / 8, SECTOR_BYTES));
		end_bytes = max_u64(end_bytes, round_up(bit / 8 + 1, SECTOR_BYTES));
	}
	if (!end_bytes)
		return 0;
	return device_write_durably(volume->metadata,
				    volume->metadata_offset_bytes + INTEGRITY_SUPER_BYTES +
					    start_bytes,
				    writer->bitmap + start_bytes, end_bytes - start_bytes, error);
}

static void complete_all(struct task_list *requests, int status)
{
	for (struct work_task *task; (task = task_list_pop(requests));)
		request_complete(CONTAINER_OF(task, struct request, task), status);
}

/* With the lock. */
static void unblock_writes(struct integrity *volume)
{
	for (struct work_task *task; (task = task_list_pop(&volume->blocked));)
		work_post(volume->device.engine->scheduler,
			  CONTAINER_OF(task, struct request, task)->worker, task);
}

/* Completes the flushes as soon as the batch is durable. */
static int drain(struct integrity_writer *writer, struct task_list *flushes, struct error *error)
{
	struct integrity *volume = writer->volume;
	const bool has_blocks = volume->draining.count;

	if (writer->mode == INTEGRITY_JOURNAL) {
		if (has_blocks && commit(writer, error) < 0)
			return -1;
		complete_all(flushes, 0);
	}
	if (has_blocks) {
		if ((writer->mode == INTEGRITY_BITMAP && mark(writer, error) < 0) ||
		    integrity_write_back(volume, &volume->draining, error) < 0)
			return -1;
		writer->has_unflushed = true;
		pthread_mutex_lock(&volume->lock);
		integrity_batch_empty(&volume->draining);
		atomic_fetch_add(&volume->retirements, 1);
		atomic_store(&volume->has_blocks, volume->filling.count > 0);
		pthread_mutex_unlock(&volume->lock);
	}
	return flushes->first && writer->has_unflushed ? settle(writer, error) : 0;
}

static void take_batch(struct lamina_work *work)
{
	struct integrity_writer *writer = CONTAINER_OF(work, struct integrity_writer, work.work);
	struct integrity *volume = writer->volume;
	struct task_list flushes = {0};

	pthread_mutex_lock(&volume->lock);
	for (struct work_task *task; (task = task_list_pop(&volume->flushes));)
		task_list_append(&flushes, task);
	if (!volume->failure) {
		const struct integrity_batch empty = volume->draining;

		volume->draining = volume->filling;
		volume->filling = empty;
	}
	unblock_writes(volume);
	pthread_mutex_unlock(&volume->lock);

	/* After a failure both batches stay, so that reads still see them. */
	if (!volume->failure && drain(writer, &flushes, &writer->failure) < 0) {
		pthread_mutex_lock(&volume->lock);
		volume->failure = writer->failure.code ? -writer->failure.code : -EIO;
		pthread_mutex_unlock(&volume->lock);
		engine_warn(volume->device.engine, "%s; the integrity layer takes no more writes",
			    writer->failure.message);
	}
	complete_all(&flushes, volume->failure);
}

void integrity_writer_wake(const struct integrity *volume, bool is_urgent)
{
	(void)lamina_work_queue_within(volume->writer->queue, &volume->writer->work,
				       is_urgent ? 0 : INTERVAL_NS);
}

static enum integrity_mode choose_mode(const struct integrity *volume)
{
	if (volume->parameters.new_layout)
		return INTEGRITY_DIRECT;
	/*
	 * With a bitmap, Linux would take every clear bit to mean that those tags are there. And it
	 * does not read the bitmap of an encrypted journal.
	 */
	if (volume->parameters.mode == INTEGRITY_BITMAP &&
	    (volume->layout.tagged_bytes < volume->layout.size_bytes ||
	     volume->parameters.journal_keys.cipher))
		return INTEGRITY_JOURNAL;
	return volume->parameters.mode;
}

int integrity_writer_start(struct integrity *volume, struct error *error)
{
	const struct lamina_queue_options options = {LAMINA_QUEUE_BLOCKING, .max_active = 1};
	const struct integrity_layout *layout = &volume->layout;
	const struct engine *engine = volume->device.engine;
	struct integrity_writer *writer = calloc(1, sizeof(*writer));
	uint64_t blocks = min_u64(BATCH_MAX_BYTES, engine->options.memory_bytes / BATCH_SHARE) /
			  layout->block_bytes;
	int status;

	if (!writer)
		return error_no_memory(error);
	volume->writer = writer;
	writer->volume = volume;
	writer->mode = choose_mode(volume);
	lamina_work_init(&writer->work.work, take_batch);
	if (writer->mode == INTEGRITY_JOURNAL)
		blocks = max_u64(1,
				 min_u64(blocks / layout->section_entries, layout->sections / 2)) *
			 layout->section_entries;
	if (integrity_batch_init(&volume->filling, layout, (uint32_t)blocks, error) < 0 ||
	    integrity_batch_init(&volume->draining, layout, (uint32_t)blocks, error) < 0)
		return -1;
	status = lamina_queue_create(engine->scheduler, &options, &writer->queue);
	if (status)
		return error_set_errno(error, errno_of_start(-status),
				       "cannot start the integrity layer's writer");
	return 0;
}

static int shut_down(struct integrity_writer *writer, struct error *error)
{
	struct integrity *volume = writer->volume;

	(void)lamina_work_cancel_and_wait(&writer->work.work);
	(void)lamina_queue_destroy(writer->queue);
	take_batch(&writer->work.work);
	if (volume->failure) {
		*error = writer->failure;
		return -1;
	}
	if (writer->has_unflushed && settle(writer, error) < 0)
		return -1;
	if (writer->bitmap)
		return integrity_drop_bitmap(volume, error);
	return volume->journal.is_used ? integrity_journal_erase(&volume->journal, error) : 0;
}

int integrity_writer_stop(struct integrity *volume, struct error *error)
{
	struct integrity_writer *writer = volume->writer;
	const int status = writer->queue ? shut_down(writer, error) : 0;

	free(writer->bitmap);
	free(writer);
	return status;
}
