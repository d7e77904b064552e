/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Cuts long reads and writes into pieces, and offers them to all workers.
 *
 * Whoever takes a piece carries it down the whole stack and back, so it is read and decrypted in
 * one CPU's cache, and no layer has to spread work itself. A few carriers each carry one piece at a
 * time and queue anew for the next, so a huge request takes little memory and yields as it goes.
 */
#include <stdatomic.h>
#include <stdlib.h>

#include "block/adapt.h"
#include "block/adapters.h"
#include "work/memory/buffers.h"

/* Enough to keep a fast disk busy with one request. */
#define CARRIERS_MIN 16

struct split {
	struct device device;
	struct device *lower;
	uint64_t block_bytes, piece_bytes;
	unsigned carriers_max;
};

struct split_state {
	_Atomic uint64_t next_piece_bytes; /* Carriers claim pieces by adding to it. */
	atomic_int status;		   /* The first error. */
	atomic_uint carriers; /* Whoever takes it to zero has seen all the others' work. */
	char *extra_carriers; /* Beyond the nested request, which is always there. */
	size_t extra_carriers_bytes;
};

static struct split *split_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct split, device);
}

static void run_piece(struct work_task *task)
{
	struct request *piece = CONTAINER_OF(task, struct request, task);

	request_resumes(piece);
	device_submit_timed(split_of(piece->owner)->lower, piece, piece->stopwatch);
}

static void spread_piece(const struct split *split, struct request *piece,
			 struct stopwatch *stopwatch)
{
	piece->stopwatch = stopwatch;
	piece->task.run = run_piece;
	request_waits(piece);
	work_spread(&piece->task, device_cost_ns(split->lower, piece->length_bytes));
}

/* On the submitting worker, whose cache the carriers' memory came from. */
static void all_pieces_done(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);
	struct split_state *state = request_state(request);
	int status = atomic_load(&state->status);
	struct request *flush;

	if (state->extra_carriers)
		work_buffer_put(request->device->engine->buffers, state->extra_carriers,
				state->extra_carriers_bytes);
	if (status || request->op != REQUEST_WRITE || !(request->flags & REQUEST_FUA)) {
		request_complete(request, status);
		return;
	}
	/* One flush is cheaper than forcing out each piece. */
	flush = request_lower(request);
	*flush = (struct request){.op = REQUEST_FLUSH, .done = request_pass_up, .owner = request};
	device_submit_timed(split_of(request)->lower, flush, request->stopwatch);
}

static void piece_done(struct request *piece);

static void advance_carrier(struct request *request, struct request *carrier)
{
	const struct split *split = split_of(request);
	const struct engine *engine = split->device.engine;
	struct split_state *state = request_state(request);
	uint64_t end_bytes = request_end(request);
	uint64_t cut_bytes = atomic_fetch_add(&state->next_piece_bytes, split->piece_bytes);
	uint64_t start_bytes = max_u64(cut_bytes, request->offset_bytes);

	if (cut_bytes >= end_bytes || atomic_load(&state->status)) {
		if (atomic_fetch_sub(&state->carriers, 1) == 1) {
			request->task.run = all_pieces_done;
			work_post(engine->scheduler, request->worker, &request->task);
		}
		return;
	}
	*carrier = (struct request){
		.op = request->op,
		.flags = request->flags & REQUEST_FLUSH_SOON,
		.offset_bytes = start_bytes,
		.length_bytes = min_u64(cut_bytes + split->piece_bytes, end_bytes) - start_bytes,
		.data = request->data,
		.done = piece_done,
		.owner = request,
	};
	if (request->data != engine->zeros)
		carrier->data = (char *)request->data + (start_bytes - request->offset_bytes);
	spread_piece(split, carrier,
		     start_bytes == request->offset_bytes ? request->stopwatch : NULL);
}

static void piece_done(struct request *piece)
{
	struct split_state *state = request_state(piece->owner);
	int no_error = 0;

	if (piece->status)
		atomic_compare_exchange_strong(&state->status, &no_error, piece->status);
	advance_carrier(piece->owner, piece);
}

static void start_carriers(const struct split *split, struct request *request)
{
	struct split_state *state = request_state(request);
	size_t carrier_bytes = round_up(split->lower->request_bytes, CACHE_LINE_BYTES);
	uint64_t first_cut_bytes = round_down(request->offset_bytes, split->piece_bytes);
	uint64_t last_bytes = request_end(request) - 1;
	unsigned extra = (unsigned)min_u64((last_bytes - first_cut_bytes) / split->piece_bytes,
					   split->carriers_max - 1);

	state->extra_carriers_bytes = extra * carrier_bytes;
	state->extra_carriers =
		work_buffer_get(split->device.engine->buffers, state->extra_carriers_bytes);
	if (!state->extra_carriers)
		extra = 0;
	atomic_init(&state->next_piece_bytes, first_cut_bytes);
	atomic_init(&state->status, 0);
	atomic_init(&state->carriers, extra + 1);

	advance_carrier(request, request_lower(request));
	for (unsigned i = 0; i < extra; i++)
		advance_carrier(request, (struct request *)(void *)(state->extra_carriers +
								    i * carrier_bytes));
}

static void split_submit(struct device *device, struct request *request)
{
	const struct split *split = CONTAINER_OF(device, struct split, device);
	bool has_data = request->op == REQUEST_READ || request->op == REQUEST_WRITE;
	uint64_t span_bytes = round_up(request_end(request), split->block_bytes) -
			      round_down(request->offset_bytes, split->block_bytes);

	if (has_data && span_bytes > split->piece_bytes)
		start_carriers(split, request);
	else if (has_data && (request->flags & REQUEST_MOVABLE) &&
		 device_cost_ns(device, span_bytes) >= DEVICE_MOVE_MIN_COST_NS)
		spread_piece(split, request_clone(request, request_pass_up), request->stopwatch);
	else
		device_forward(split->lower, request);
}

static int split_close(struct device *device, struct error *error)
{
	struct split *split = CONTAINER_OF(device, struct split, device);
	struct device *lower = split->lower;

	free(split);
	return device_close(lower, error);
}

static const struct device_ops split_ops = {.submit = split_submit, .close = split_close};

struct device *split_open(struct device *lower, const struct device *core, struct error *error)
{
	struct split *split = calloc(1, sizeof(*split));

	if (!split) {
		error_no_memory(error);
		return NULL;
	}
	device_init_on(&split->device, &split_ops, lower, sizeof(struct split_state));
	split->lower = lower;
	split->block_bytes = core->block_bytes;
	split->piece_bytes = device_piece_bytes(core);
	split->carriers_max = (unsigned)max_u64(CARRIERS_MIN, core->engine->options.threads);
	return &split->device;
}
