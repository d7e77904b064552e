/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opening an integrity line, and the workers' side of its data path. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "target/integrity/volume.h"
#include "util/bytes.h"
#include "work/memory/pool.h"

struct integrity_transfer {
	struct work_pool_loan loan; /* Of tags, if they are computed here. */
	uint8_t *tags;		    /* NULL if nobody wants them. */
	uint64_t first, count, done;
	uint64_t retirements; /* When a read began. */
};

static struct integrity *volume_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct integrity, device);
}

void integrity_compute_tags(const struct integrity *volume, uint64_t first, uint64_t count,
			    const uint8_t *data, uint8_t *tags)
{
	const uint32_t block_bytes = volume->layout.block_bytes;
	uint8_t prefix[INTEGRITY_SALT_BYTES + sizeof(uint64_t)];
	uint8_t tag[INTEGRITY_TAG_MAX_BYTES] = {0}; /* A checksum is cut, or padded with zeros. */

	memcpy(prefix, volume->layout.salt, INTEGRITY_SALT_BYTES);
	for (uint64_t i = 0; i < count; i++) {
		put_le64(prefix + volume->salt_bytes, (first + i) * (block_bytes / SECTOR_BYTES));
		checksum_run(volume->checksum, prefix, volume->salt_bytes + sizeof(uint64_t),
			     data + i * block_bytes, block_bytes, tag);
		tags = mempcpy(tags, tag, volume->layout.tag_bytes);
	}
}

static size_t tags_bytes(const struct integrity *volume, uint64_t blocks)
{
	return blocks * volume->layout.tag_bytes;
}

static void give_tags(struct request *request)
{
	struct integrity_transfer *transfer = request_state(request);

	if (volume_of(request)->checksum)
		work_pool_give(volume_of(request)->tag_pool, &transfer->loan);
}

static void finish(struct request *request, int status)
{
	give_tags(request);
	request_complete(request, status);
}

static bool is_excused(const struct integrity *volume, uint64_t block, const uint8_t *tag)
{
	const struct integrity_layout *layout = &volume->layout;

	return block * layout->block_bytes >= layout->tagged_bytes ||
	       integrity_is_stale(volume, block) ||
	       (volume->parameters.allow_discards && integrity_is_discarded(volume, tag));
}

static int verify(struct request *request)
{
	const struct integrity *volume = volume_of(request);
	const struct integrity_transfer *transfer = request_state(request);
	const size_t bytes = tags_bytes(volume, transfer->count);
	uint8_t *computed = transfer->tags + bytes;

	integrity_compute_tags(volume, transfer->first, transfer->count, request->data, computed);
	if (checksums_match(computed, transfer->tags, bytes))
		return 0;
	for (uint64_t i = 0; i < transfer->count; i++) {
		const uint8_t *tag = transfer->tags + tags_bytes(volume, i);

		if (!checksums_match(tag + bytes, tag, volume->layout.tag_bytes) &&
		    !is_excused(volume, transfer->first + i, tag))
			return -EBADMSG;
	}
	return 0;
}

/* False if a batch was retired meanwhile: the read may have seen it half written. */
static bool overlay(struct request *request)
{
	struct integrity *volume = volume_of(request);
	const struct integrity_transfer *transfer = request_state(request);

	if (atomic_load(&volume->has_blocks)) {
		if (volume->writer)
			pthread_mutex_lock(&volume->lock);
		integrity_batch_overlay(&volume->draining, transfer->first, transfer->count,
					request->data, transfer->tags);
		integrity_batch_overlay(&volume->filling, transfer->first, transfer->count,
					request->data, transfer->tags);
		if (volume->writer)
			pthread_mutex_unlock(&volume->lock);
	}
	return atomic_load(&volume->retirements) == transfer->retirements;
}

static struct integrity_run next_run(struct request *request)
{
	const struct integrity_transfer *transfer = request_state(request);

	return integrity_locate(&volume_of(request)->layout, transfer->first + transfer->done,
				transfer->count - transfer->done);
}

static void read_lower(struct request *request, struct device *device, uint64_t offset_bytes,
		       uint8_t *data, uint64_t length_bytes, void (*done)(struct request *lower))
{
	struct request *lower = request_clone(request, done);

	lower->flags = 0;
	lower->offset_bytes = offset_bytes;
	lower->length_bytes = length_bytes;
	lower->data = data;
	device_submit_timed(device, lower, request->stopwatch);
}

static void read_run(struct request *request);

static void run_read(struct request *lower)
{
	struct request *request = lower->owner;
	struct integrity_transfer *transfer = request_state(request);

	transfer->done += next_run(request).blocks;
	if (lower->status) {
		finish(request, lower->status);
	} else if (transfer->done < transfer->count) {
		read_run(request);
	} else if (overlay(request)) {
		finish(request,
		       transfer->tags && volume_of(request)->checksum ? verify(request) : 0);
	} else {
		transfer->done = 0;
		read_run(request);
	}
}

static void data_read(struct request *lower)
{
	struct request *request = lower->owner;
	const struct integrity *volume = volume_of(request);
	const struct integrity_transfer *transfer = request_state(request);
	const struct integrity_run run = next_run(request);

	if (lower->status || !transfer->tags)
		run_read(lower);
	else
		read_lower(request, volume->metadata,
			   volume->metadata_offset_bytes + run.tag_offset_bytes,
			   transfer->tags + tags_bytes(volume, transfer->done),
			   tags_bytes(volume, run.blocks), run_read);
}

static void read_run(struct request *request)
{
	struct integrity *volume = volume_of(request);
	struct integrity_transfer *transfer = request_state(request);
	const struct integrity_run run = next_run(request);
	const uint32_t block_bytes = volume->layout.block_bytes;

	if (!transfer->done)
		transfer->retirements = atomic_load(&volume->retirements);
	read_lower(request, volume->data, volume->data_offset_bytes + run.data_offset_bytes,
		   (uint8_t *)request->data + transfer->done * block_bytes,
		   run.blocks * block_bytes, data_read);
}

static void await_flush(struct request *request)
{
	struct integrity *volume = volume_of(request);

	request_waits(request);
	pthread_mutex_lock(&volume->lock);
	task_list_append(&volume->flushes, &request->task);
	integrity_writer_wake(volume, true);
	pthread_mutex_unlock(&volume->lock);
}

/* Puts as much of a write in the batch as fits, and comes back for the rest. */
static void stage(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);
	struct integrity *volume = volume_of(request);
	struct integrity_transfer *transfer = request_state(request);
	const uint8_t *data = request->data;
	bool is_blocked;
	int status;

	request_resumes(request);
	pthread_mutex_lock(&volume->lock);
	status = volume->failure;
	if (!status && !volume->filling.count)
		integrity_writer_wake(volume, false);
	while (!status && transfer->done < transfer->count &&
	       integrity_batch_put(
		       &volume->filling, transfer->first + transfer->done,
		       data + transfer->done * volume->layout.block_bytes,
		       transfer->tags ? transfer->tags + tags_bytes(volume, transfer->done) : NULL))
		transfer->done++;
	atomic_store(&volume->has_blocks, true);
	is_blocked = !status && transfer->done < transfer->count;
	if (is_blocked) {
		request_waits(request);
		request->task.run = stage;
		task_list_append(&volume->blocked, &request->task);
		integrity_writer_wake(volume, true);
	}
	pthread_mutex_unlock(&volume->lock);
	if (is_blocked)
		return;
	give_tags(request);
	if (!status && request->flags & REQUEST_FUA)
		await_flush(request);
	else
		request_complete(request, status);
}

static void start(struct work_task *task)
{
	struct integrity_transfer *transfer =
		CONTAINER_OF(task, struct integrity_transfer, loan.task);
	struct request *request = request_of_state(transfer);
	const struct integrity *volume = volume_of(request);

	request_resumes(request);
	if (volume->checksum)
		transfer->tags = transfer->loan.buffer;
	else if (request->flags & REQUEST_TAGGED)
		transfer->tags = (uint8_t *)request->data + request->length_bytes;
	if (request->op == REQUEST_READ) {
		read_run(request);
		return;
	}
	if (volume->checksum)
		integrity_compute_tags(volume, transfer->first, transfer->count, request->data,
				       transfer->tags);
	stage(&request->task);
}

static void integrity_submit(struct device *device, struct request *request)
{
	const struct integrity *volume = volume_of(request);
	struct integrity_transfer *transfer = request_state(request);

	if (request->op == REQUEST_READ || request->op == REQUEST_WRITE) {
		*transfer = (struct integrity_transfer){
			.loan.task.run = start,
			.first = request->offset_bytes / device->block_bytes,
			.count = request->length_bytes / device->block_bytes,
		};
		/* A read has the stored tags, and then the computed ones. */
		if (!volume->checksum ||
		    work_pool_take(volume->tag_pool, tags_bytes(volume, 2 * transfer->count),
				   &transfer->loan))
			start(&transfer->loan.task);
		else
			request_waits(request);
	} else if (request->op == REQUEST_FLUSH && volume->writer) {
		await_flush(request);
	} else {
		/* Zeros need tags, and holes have them. A discard is only a hint. */
		request->extent = (struct extent){.length_bytes = request->length_bytes};
		request_complete(request, request->op == REQUEST_ZERO ? -EOPNOTSUPP : 0);
	}
}

static int integrity_close(struct device *device, struct error *error)
{
	struct integrity *volume = CONTAINER_OF(device, struct integrity, device);
	const int status = volume->writer ? integrity_writer_stop(volume, error) : 0;

	integrity_batch_free(&volume->filling);
	integrity_batch_free(&volume->draining);
	checksum_free(volume->checksum);
	integrity_seal_detach(&volume->layout);
	pthread_mutex_destroy(&volume->lock);
	free(volume->journal.buffer);
	free(volume->stale);
	free(volume);
	return status;
}

static const struct device_ops integrity_ops = {
	.kind = "integrity",
	.submit = integrity_submit,
	.close = integrity_close,
};

static int check_room(const struct device *device, uint64_t offset_bytes, uint64_t length_bytes,
		      struct error *error)
{
	if (device_contains(device, offset_bytes, length_bytes))
		return 0;
	return error_set(error, ERROR_DAMAGED,
			 "%s is truncated: it has %" PRIu64
			 " bytes, and dm-integrity needs %" PRIu64,
			 device->name, device->size_bytes, offset_bytes + length_bytes);
}

static int load_layout(struct integrity *volume, const struct line *line, struct error *error)
{
	struct integrity_layout *layout = &volume->layout;

	if (volume->parameters.new_layout)
		*layout = *volume->parameters.new_layout;
	else if (integrity_layout_load(layout, volume->metadata, volume->metadata_offset_bytes,
				       error) < 0)
		return -1;
	if (layout->tag_bytes != volume->parameters.tag_bytes ||
	    layout->block_bytes != line->sector_bytes || layout->size_bytes < line->size_bytes ||
	    !layout->interleave_shift != (line->input_count > 1))
		return error_set(error, ERROR_USAGE,
				 "the line does not fit the superblock of %s, which has %" PRIu64
				 " sectors, tags of %" PRIu32 " bytes, a block_size of %" PRIu32
				 ", and %s meta_device",
				 volume->metadata->name, layout->size_bytes / SECTOR_BYTES,
				 layout->tag_bytes, layout->block_bytes,
				 layout->interleave_shift ? "no" : "a");
	volume->salt_bytes = layout->flags & INTEGRITY_SALTED ? INTEGRITY_SALT_BYTES : 0;
	if (!layout->interleave_shift && check_room(volume->data, 0, layout->size_bytes, error) < 0)
		return -1;
	return check_room(volume->metadata, volume->metadata_offset_bytes,
			  integrity_extent_bytes(layout), error);
}

static int open_seal(struct integrity *volume, struct error *error)
{
	const struct integrity_journal_keys *keys = &volume->parameters.journal_keys;
	struct integrity_layout *layout = &volume->layout;
	uint8_t super[SECTOR_BYTES];

	if (!keys->mac != !(layout->flags & INTEGRITY_JOURNAL_MAC))
		return error_set(
			error, ERROR_USAGE,
			"the journal of %s has %s --journal-integrity and its key, or in a "
			"table journal_mac",
			volume->metadata->name, keys->mac ? "no MAC; leave out" : "a MAC; give");
	if (integrity_seal_attach(layout, keys, error) < 0)
		return -1;
	memcpy(super, layout->as_loaded, sizeof(super));
	integrity_seal_super(layout, super);
	if (!volume->parameters.new_layout &&
	    !checksums_match(super, layout->as_loaded, sizeof(super)))
		return error_set(error, ERROR_DENIED,
				 "the MAC of the superblock of %s does not match: the journal's "
				 "algorithm or key is wrong, or the superblock was altered",
				 volume->metadata->name);
	return 0;
}

static int prepare(struct integrity *volume, const struct line *line, const struct hooks *hooks,
		   struct error *error)
{
	const struct integrity_parameters *parameters = &volume->parameters;
	struct device *device = &volume->device;

	if (load_layout(volume, line, error) < 0)
		return -1;
	if (parameters->mode == INTEGRITY_RECOVERY)
		return 0;
	if (open_seal(volume, error) < 0)
		return -1;
	if (parameters->algorithm) {
		volume->checksum = checksum_new(parameters->algorithm, line->key, error);
		if (!volume->checksum)
			return -1;
		device->cost_ns_per_kib += checksum_cost_ns_per_kib(volume->checksum);
		volume->tag_pool = engine_share_pool(
			device->engine, device->request_bytes,
			tags_bytes(volume, 2 * DEVICE_PIECE_BYTES / device->block_bytes), error);
		if (!volume->tag_pool)
			return -1;
	}
	if (!parameters->new_layout &&
	    (integrity_examine(volume, hooks, error) < 0 ||
	     (!device->read_only && integrity_recover(volume, error) < 0)))
		return -1;
	atomic_store(&volume->has_blocks, volume->draining.count > 0);
	return device->read_only ? 0 : integrity_writer_start(volume, error);
}

struct device *integrity_open(const struct line *line, const struct target_context *context,
			      bool only_reads, struct error *error)
{
	const struct line_input *data = line->inputs, *metadata = data + line->input_count - 1;
	struct integrity *volume = malloc(sizeof(*volume));
	struct device *device;

	if (!volume) {
		(void)error_no_memory(error);
		return NULL;
	}
	*volume = (struct integrity){
		.parameters = *(const struct integrity_parameters *)line->parameters,
		.data = data->device,
		.metadata = metadata->device,
		.data_offset_bytes = data->offset_bytes,
		.metadata_offset_bytes = metadata->offset_bytes,
		.journal = {&volume->layout, metadata->device,
			    .offset_bytes = metadata->offset_bytes},
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	device = &volume->device;
	device_init_on(device, &integrity_ops,
		       volume->data->request_bytes < volume->metadata->request_bytes
			       ? volume->metadata
			       : volume->data,
		       sizeof(struct integrity_transfer));
	device->size_bytes = line->size_bytes;
	device->block_bytes = device->natural_block_bytes = line->sector_bytes;
	device->discards = false;
	device->fails_unwritten = true;
	device->read_only = only_reads || volume->data->read_only || volume->metadata->read_only ||
			    volume->parameters.mode == INTEGRITY_RECOVERY;
	if (prepare(volume, line, context->hooks, error) == 0)
		return device;
	device_close_after(device, -1, error);
	return NULL;
}
