/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The view is a scratch snapshot of the origin. Before a change reaches the origin, the guard reads
 * that range of the scratch and writes it back, after which the scratch no longer looks at the
 * origin there. That write waits, in the scratch, for all reads of the range that are in flight.
 *
 * A piece that has been read from the view is "taken": it is not kept any more, and its space is
 * freed. So a backup needs room only for what changes ahead of it.
 */
#include "target/snapshot/instant.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "block/adapt.h"
#include "block/range_lock.h"
#include "block/valve.h"
#include "target/snapshot/snapshot.h"
#include "work/memory/pool.h"

#define CHUNK_BYTES SCRATCH_CHUNK_BYTES
#define PIECE_BYTES DEVICE_PIECE_BYTES

struct keeper {
	struct instant instant;
	struct device guard, view;
	struct device *origin, *scratch;
	struct changes *taken; /* Counts in pieces. Any change stands for "taken". */
	/* Against a second writer, who would keep what the first has put in the origin. */
	struct range_lock *lock;
	struct work_pool *pool;
	_Atomic uint64_t kept_bytes, allowed_bytes;
	atomic_int failure; /* Set before any change goes by that was not kept. */
};

/* A client's change, until its old contents are safe. */
struct keeping {
	uint64_t at_bytes, end_bytes; /* What is left, in whole chunks. */
	uint64_t data_end_bytes;      /* Below this, there is no use in looking for holes. */
	struct work_pool_loan loan;   /* Room for the contents, and then for aside. */
	struct request *aside;	      /* To the scratch. NULL until there is a loan. */
	struct range_hold hold;
};

static_assert(sizeof(struct request) + sizeof(struct keeping) + alignof(struct request) <=
		      VALVE_ROOM_BYTES,
	      "the guard fits a valve");

static struct keeper *keeper_of(const struct instant *instant)
{
	return CONTAINER_OF(instant, struct keeper, instant);
}

static struct keeper *guard_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct keeper, guard);
}

static struct keeper *view_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct keeper, view);
}

static void fail(struct keeper *keeper, int status)
{
	atomic_compare_exchange_strong(&keeper->failure, &(int){0}, status);
}

/* How far the chunks from there on are alike, up to the end. */
static uint64_t end_of_run(struct change_run run, uint64_t unit_bytes, uint64_t at_bytes,
			   uint64_t end_bytes)
{
	const uint64_t first = at_bytes / unit_bytes;

	return run.chunks > (end_bytes - 1) / unit_bytes - first
		       ? end_bytes
		       : (first + run.chunks) * unit_bytes;
}

/* Passes over what needs no keeping. Gives the length of the next run that does, or 0 at the end.
 */
static uint64_t find_unkept(const struct keeper *keeper, uint64_t *at_bytes, uint64_t end_bytes)
{
	while (*at_bytes < end_bytes && !atomic_load(&keeper->failure)) {
		struct change_run run = changes_find(keeper->taken, *at_bytes / PIECE_BYTES);

		if (run.change != CHANGE_NONE) {
			*at_bytes = end_of_run(run, PIECE_BYTES, *at_bytes, end_bytes);
			continue;
		}
		run = scratch_find(keeper->scratch, *at_bytes / CHUNK_BYTES);
		if (run.change == CHANGE_NONE)
			return end_of_run(
				       run, CHUNK_BYTES, *at_bytes,
				       min_u64(end_bytes, round_up(*at_bytes + 1, PIECE_BYTES))) -
			       *at_bytes;
		*at_bytes = end_of_run(run, CHUNK_BYTES, *at_bytes, end_bytes);
	}
	return 0;
}

static void keep_next(struct request *request);

static void send_aside(struct request *request, enum request_op op, uint64_t length_bytes,
		       void (*done)(struct request *aside))
{
	const struct keeping *keeping = request_state(request);

	*keeping->aside = (struct request){.op = op,
					   .offset_bytes = keeping->at_bytes,
					   .length_bytes = length_bytes,
					   .data = keeping->loan.buffer,
					   .done = done,
					   .owner = request};
	device_submit(guard_of(request)->scratch, keeping->aside);
}

static void range_kept(struct request *aside)
{
	if (aside->status)
		fail(guard_of(aside->owner), aside->status);
	keep_next(aside->owner);
}

static void contents_kept(struct request *aside)
{
	range_lock_release(&((struct keeping *)request_state(aside->owner))->hold);
	range_kept(aside);
}

static void contents_read(struct request *aside)
{
	struct request *request = aside->owner;
	struct keeper *keeper = guard_of(request);
	const uint64_t bytes = aside->length_bytes;

	if (aside->status) {
		contents_kept(aside);
	} else if (memcmp(aside->data, keeper->guard.engine->zeros, bytes) == 0) {
		send_aside(request, REQUEST_ZERO, bytes, contents_kept);
	} else if (atomic_fetch_add(&keeper->kept_bytes, bytes) + bytes >
		   atomic_load(&keeper->allowed_bytes)) {
		aside->status = -ENOSPC;
		contents_kept(aside);
	} else {
		send_aside(request, REQUEST_WRITE, bytes, contents_kept);
	}
}

static void piece_locked(struct range_hold *hold)
{
	struct keeping *keeping = CONTAINER_OF(hold, struct keeping, hold);
	struct request *request = request_of_state(keeping);
	const uint64_t bytes = find_unkept(
		guard_of(request), &keeping->at_bytes,
		min_u64(keeping->end_bytes, round_up(keeping->at_bytes + 1, PIECE_BYTES)));

	if (bytes) {
		send_aside(request, REQUEST_READ, bytes, contents_read);
	} else {
		range_lock_release(hold);
		keep_next(request);
	}
}

/* What the view has as zeros stays so, whoever else is keeping it. So this needs no lock. */
static void extent_found(struct request *aside)
{
	struct request *request = aside->owner;
	struct keeping *keeping = request_state(request);
	const uint64_t bytes = aside->status ? aside->length_bytes : aside->extent.length_bytes;

	if (!aside->status && aside->extent.zero && bytes >= CHUNK_BYTES) {
		send_aside(request, REQUEST_ZERO, round_down(bytes, CHUNK_BYTES), range_kept);
	} else {
		keeping->data_end_bytes = keeping->at_bytes + bytes;
		keep_next(request);
	}
}

static void loan_granted(struct work_task *task)
{
	struct keeping *keeping = CONTAINER_OF(task, struct keeping, loan.task);
	struct request *request = request_of_state(keeping);

	keeping->aside = (void *)((char *)keeping->loan.buffer +
				  min_u64(keeping->end_bytes - keeping->at_bytes, PIECE_BYTES));
	keep_next(request);
}

static void keep_next(struct request *request)
{
	struct keeper *keeper = guard_of(request);
	struct keeping *keeping = request_state(request);
	const bool is_safe = !find_unkept(keeper, &keeping->at_bytes, keeping->end_bytes);
	const uint64_t left_bytes = keeping->end_bytes - keeping->at_bytes;

	if (is_safe) {
		if (keeping->aside)
			work_pool_give(keeper->pool, &keeping->loan);
		request_resumes(request);
		device_forward(keeper->origin, request);
	} else if (!keeping->aside) {
		request_waits(request);
		keeping->loan.task.run = loan_granted;
		if (work_pool_take(keeper->pool,
				   min_u64(left_bytes, PIECE_BYTES) +
					   keeper->scratch->request_bytes,
				   &keeping->loan))
			loan_granted(&keeping->loan.task);
	} else if (left_bytes > PIECE_BYTES && keeping->at_bytes >= keeping->data_end_bytes) {
		send_aside(request, REQUEST_EXTENT, left_bytes, extent_found);
	} else {
		keeping->hold = (struct range_hold){.granted = piece_locked, .exclusive = true};
		range_lock_take(keeper->lock, &keeping->hold, keeping->at_bytes, 1);
	}
}

static void guard_submit(struct device *device, struct request *request)
{
	if (!request_modifies(request)) {
		device_forward(guard_of(request)->origin, request);
		return;
	}
	*(struct keeping *)request_state(request) =
		(struct keeping){.at_bytes = round_down(request->offset_bytes, CHUNK_BYTES),
				 .end_bytes = round_up(request_end(request), CHUNK_BYTES)};
	keep_next(request);
}

/* How much of a range comes before its first piece that is taken. */
static uint64_t untaken_bytes(const struct keeper *keeper, uint64_t offset_bytes,
			      uint64_t length_bytes)
{
	const uint64_t end_bytes = offset_bytes + length_bytes;
	uint64_t at_bytes = offset_bytes;

	while (at_bytes < end_bytes) {
		const struct change_run run = changes_find(keeper->taken, at_bytes / PIECE_BYTES);

		if (run.change != CHANGE_NONE)
			break;
		at_bytes = end_of_run(run, PIECE_BYTES, at_bytes, end_bytes);
	}
	return at_bytes - offset_bytes;
}

/* A piece that is taken may have become zeros since, and a copy must not be told to zero it. */
static void view_mapped(struct request *lower)
{
	struct request *request = lower->owner;
	const struct keeper *keeper = view_of(request);

	if (!lower->status) {
		const uint64_t bytes =
			untaken_bytes(keeper, request->offset_bytes, lower->extent.length_bytes);

		request->extent = lower->extent;
		if (bytes)
			request->extent.length_bytes = bytes;
		else
			request->extent = (struct extent){
				.length_bytes = min_u64(request->length_bytes, PIECE_BYTES)};
	}
	request_complete(request, atomic_load(&keeper->failure) ? -EIO : lower->status);
}

static void piece_freed(struct request *lower)
{
	request_complete(lower->owner, 0);
}

/* Only now can it tell that nothing was changed under the read. */
static void view_read(struct request *lower)
{
	struct request *request = lower->owner;
	struct keeper *keeper = view_of(request);
	const uint64_t start_bytes = request->offset_bytes;
	const struct change_run kept = scratch_find(keeper->scratch, start_bytes / CHUNK_BYTES);
	const bool is_piece =
		start_bytes % PIECE_BYTES == 0 && request->length_bytes == PIECE_BYTES;

	if (atomic_load(&keeper->failure) ||
	    untaken_bytes(keeper, start_bytes, request->length_bytes) < request->length_bytes) {
		request_complete(request, -EIO);
	} else if (lower->status || !is_piece ||
		   !changes_mark(keeper->taken, start_bytes / PIECE_BYTES, 1, CHANGE_ZEROS) ||
		   (kept.change != CHANGE_STORED && kept.chunks >= PIECE_BYTES / CHUNK_BYTES)) {
		request_complete(request, lower->status);
	} else {
		request_clone(request, piece_freed)->op = REQUEST_DISCARD;
		device_submit(keeper->scratch, lower);
	}
}

static void view_submit(struct device *device, struct request *request)
{
	if (request->op == REQUEST_FLUSH)
		request_complete(request, 0);
	else
		device_submit(view_of(request)->scratch,
			      request_clone(request,
					    request->op == REQUEST_READ ? view_read : view_mapped));
}

static int close_nothing(struct device *device, struct error *error)
{
	return 0;
}

static int set_up(struct keeper *keeper, struct error *error)
{
	static const struct device_ops guard_ops = {.submit = guard_submit};
	static const struct device_ops view_ops = {.submit = view_submit, .close = close_nothing};
	const struct device *origin = keeper->origin;

	/* It passes a request on as it is, so its own state needs no room beside the origin's. */
	device_init_on(&keeper->guard, &guard_ops, origin, sizeof(struct keeping));
	keeper->guard.request_bytes =
		(uint32_t)max_u64(keeper->guard.lower_offset_bytes, origin->request_bytes);
	keeper->instant.guard = &keeper->guard;

	device_init_on(&keeper->view, &view_ops, keeper->scratch, 0);
	keeper->view.size_bytes = origin->size_bytes;
	keeper->view.read_only = true;
	keeper->view.discards = false;

	keeper->taken = changes_create(origin->size_bytes / PIECE_BYTES + 1);
	keeper->lock = range_lock_create(origin->engine->scheduler, PIECE_BYTES);
	if (!keeper->taken || !keeper->lock)
		return error_no_memory(error);
	keeper->pool = engine_share_pool(origin->engine, keeper->view.request_bytes,
					 PIECE_BYTES + keeper->scratch->request_bytes, error);
	if (keeper->pool)
		keeper->instant.view = device_adapt(&keeper->view, error);
	return keeper->instant.view ? 0 : -1;
}

struct instant *instant_create(struct device *origin, struct device *scratch, struct error *error)
{
	struct keeper *keeper = calloc(1, sizeof(*keeper));

	if (!keeper) {
		(void)error_no_memory(error);
		return NULL;
	}
	keeper->origin = origin;
	keeper->scratch = scratch;
	if (set_up(keeper, error) == 0)
		return &keeper->instant;
	instant_destroy(&keeper->instant);
	return NULL;
}

void instant_destroy(struct instant *instant)
{
	struct error ignored;

	if (!instant)
		return;
	device_close(instant->view, &ignored);
	range_lock_destroy(keeper_of(instant)->lock);
	changes_destroy(keeper_of(instant)->taken);
	free(keeper_of(instant));
}

void instant_allow(struct instant *instant, uint64_t bytes)
{
	struct keeper *keeper = keeper_of(instant);

	atomic_store(&keeper->allowed_bytes, atomic_load(&keeper->kept_bytes) + bytes);
}

int instant_failure(const struct instant *instant)
{
	return atomic_load(&keeper_of(instant)->failure);
}
