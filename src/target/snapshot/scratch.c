/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A chunk counts as stored only once its write has succeeded, so one that fails for want of space
 * leaves the old contents. Nothing here outlives the process, so a flush has nothing to do.
 *
 * A change locks its range against all other requests. Otherwise a read could meet a hole that a
 * discard has just made in the store, and an encrypted store would turn that into noise.
 */
#include <errno.h>
#include <stdlib.h>

#include "block/adapt.h"
#include "block/range_lock.h"
#include "target/snapshot/changes.h"
#include "target/snapshot/snapshot.h"

struct scratch {
	struct device device;
	struct device *lowers[SNAPSHOT_INPUTS];
	uint64_t origin_bytes;
	struct changes *changes;
	struct range_lock *lock;
	/* Fan-outs: to where the contents are, and to the chunks' places in the store. */
	struct device *contents, *places;
};

static struct scratch *scratch_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct scratch, device);
}

/* In the store, or nowhere. */
static struct place place_of(const struct scratch *scratch, struct change_run run, bool is_stored,
			     uint64_t offset_bytes)
{
	const uint64_t within_bytes = offset_bytes % SCRATCH_CHUNK_BYTES;

	return (struct place){
		.device = is_stored ? scratch->lowers[SNAPSHOT_STORE] : NULL,
		.offset_bytes = run.store_chunk * SCRATCH_CHUNK_BYTES + within_bytes,
		.length_bytes = min_u64(run.chunks, SCRATCH_STORE_BYTES / SCRATCH_CHUNK_BYTES) *
					SCRATCH_CHUNK_BYTES -
				within_bytes,
	};
}

static struct place locate_contents(const void *context, uint64_t offset_bytes)
{
	const struct scratch *scratch = context;
	const struct change_run run =
		changes_find(scratch->changes, offset_bytes / SCRATCH_CHUNK_BYTES);
	struct place place = place_of(scratch, run, run.change == CHANGE_STORED, offset_bytes);

	if (run.change == CHANGE_NONE && offset_bytes < scratch->origin_bytes) {
		place.device = scratch->lowers[SNAPSHOT_ORIGIN];
		place.offset_bytes = offset_bytes;
		place.length_bytes =
			min_u64(place.length_bytes, scratch->origin_bytes - offset_bytes);
	}
	return place;
}

static struct place locate_place(const void *context, uint64_t offset_bytes)
{
	const struct scratch *scratch = context;
	const struct change_run run =
		changes_find_place(scratch->changes, offset_bytes / SCRATCH_CHUNK_BYTES);

	return place_of(scratch, run, run.has_place, offset_bytes);
}

static bool mark(struct request *request, enum change change)
{
	return changes_mark(scratch_of(request)->changes,
			    request->offset_bytes / SCRATCH_CHUNK_BYTES,
			    request->length_bytes / SCRATCH_CHUNK_BYTES, change);
}

static void finish(struct request *request, int status)
{
	range_lock_release(request_state(request));
	request_complete(request, status);
}

static void looked_up(struct request *lower)
{
	struct request *request = lower->owner;

	if (lower->op == REQUEST_EXTENT)
		request->extent = lower->extent;
	finish(request, lower->status);
}

static void written(struct request *lower)
{
	const bool is_full = lower->status == -EFBIG || lower->status == -EDQUOT;

	if (lower->status)
		finish(lower->owner, is_full ? -ENOSPC : lower->status);
	else
		finish(lower->owner, mark(lower->owner, CHANGE_STORED) ? 0 : -ENOMEM);
}

/* The range reads as zeros whether or not the store gave its space back. */
static void space_freed(struct request *lower)
{
	finish(lower->owner, 0);
}

static void range_locked(struct range_hold *hold)
{
	struct request *request = request_of_state(hold);
	const struct scratch *scratch = scratch_of(request);
	struct request *lower = request_clone(request, looked_up);
	bool has_memory = true;

	request_resumes(request);
	lower->flags = 0;
	if (request->op == REQUEST_WRITE) {
		lower->done = written;
		has_memory = changes_give_places(scratch->changes,
						 request->offset_bytes / SCRATCH_CHUNK_BYTES,
						 request->length_bytes / SCRATCH_CHUNK_BYTES);
	} else if (request_modifies(request)) {
		lower->op = REQUEST_DISCARD;
		lower->done = space_freed;
		has_memory = mark(request, CHANGE_ZEROS);
	}
	if (has_memory)
		device_submit_timed(request_modifies(request) ? scratch->places : scratch->contents,
				    lower, request->stopwatch);
	else
		finish(request, -ENOMEM);
}

static void scratch_submit(struct device *device, struct request *request)
{
	struct range_hold *hold = request_state(request);

	if (request->op == REQUEST_FLUSH) {
		request_complete(request, 0);
		return;
	}
	*hold = (struct range_hold){.granted = range_locked,
				    .exclusive = request_modifies(request)};
	request_waits(request);
	range_lock_take(scratch_of(request)->lock, hold, request->offset_bytes,
			request->length_bytes);
}

struct change_run scratch_find(struct device *device, uint64_t chunk)
{
	return changes_find(CONTAINER_OF(device_core(device), struct scratch, device)->changes,
			    chunk);
}

static int scratch_close(struct device *device, struct error *error)
{
	struct scratch *scratch = CONTAINER_OF(device, struct scratch, device);

	device_close(scratch->contents, error);
	device_close(scratch->places, error);
	range_lock_destroy(scratch->lock);
	changes_destroy(scratch->changes);
	free(scratch);
	return 0;
}

static int set_up(struct scratch *scratch, struct engine *engine, struct error *error)
{
	struct fan_out_options options = {
		.name = scratch->lowers[SNAPSHOT_ORIGIN]->name,
		.size_bytes = round_up(scratch->origin_bytes, SCRATCH_CHUNK_BYTES),
		.locate = locate_contents,
		.context = scratch,
		.lowers = scratch->lowers,
		.lower_count = SNAPSHOT_INPUTS,
	};

	scratch->changes = changes_create(options.size_bytes / SCRATCH_CHUNK_BYTES);
	scratch->lock = range_lock_create(engine->scheduler, DEVICE_PIECE_BYTES);
	if (!scratch->changes || !scratch->lock)
		return error_no_memory(error);
	scratch->contents = fan_out_open(engine, &options, error);
	options.locate = locate_place;
	options.lowers = &scratch->lowers[SNAPSHOT_STORE];
	options.lower_count = 1;
	if (scratch->contents)
		scratch->places = fan_out_open(engine, &options, error);
	return scratch->places ? 0 : -1;
}

static struct device *scratch_open(const struct line *line, const struct target_context *context,
				   struct error *error)
{
	static const struct device_ops ops = {
		.kind = "snapshot", .submit = scratch_submit, .close = scratch_close};
	struct scratch *scratch = calloc(1, sizeof(*scratch));

	if (!scratch) {
		(void)error_no_memory(error);
		return NULL;
	}
	scratch->origin_bytes = line->size_bytes;
	for (unsigned i = 0; i < SNAPSHOT_INPUTS; i++)
		scratch->lowers[i] = line->inputs[i].device;
	if (set_up(scratch, context->engine, error) < 0) {
		scratch_close(&scratch->device, error);
		return NULL;
	}
	device_init_on(&scratch->device, &ops, scratch->contents, sizeof(struct range_hold));
	scratch->device.block_bytes = SCRATCH_CHUNK_BYTES;
	scratch->device.read_only = scratch->places->read_only;
	scratch->device.discards = true;
	return &scratch->device;
}

const struct target scratch_target = {.name = "snapshot", .open = scratch_open};
