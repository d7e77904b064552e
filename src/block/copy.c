/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Device to device. Lanes claim chunks in order, and any worker takes a lane's next turn: look the
 * chunk up in the source's extents, read it, and write what has to be written.
 */
#include "block/copy.h"

#include <assert.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "block/failure.h"

#define LANES_PER_WORKER 4
#define LANES_MIN 8
#define PROGRESS_INTERVAL_NS (100 * NS_PER_MS)
/* Zeros are skipped in units of the usual file system block. */
#define ZERO_UNIT_BYTES 4096

struct copy {
	struct device *from, *to;
	enum copy_skip skip;
	uint64_t chunk_bytes;

	_Atomic uint64_t next_bytes;	 /* The first chunk that no lane has claimed. */
	_Atomic uint64_t data_end_bytes; /* Below this, chunks are read without looking them up. */
	atomic_bool stopped;		 /* Whoever sets it owns *error. */
	struct error *error;
	sem_t lane_finished;
};

struct lane {
	struct copy *copy;
	char *buffer;
	uint64_t offset_bytes, length_bytes; /* Its chunk. */
	uint64_t written_bytes;
	struct request request; /* Last: the devices' part of it follows. */
};

static void raise_to(_Atomic uint64_t *value, uint64_t least)
{
	uint64_t seen = atomic_load(value);

	while (seen < least && !atomic_compare_exchange_weak(value, &seen, least))
		continue;
}

static void submit(struct lane *lane, enum request_op op, uint64_t start_bytes,
		   uint64_t length_bytes, void (*done)(struct request *request))
{
	lane->request = (struct request){
		.op = op,
		.flags = op == REQUEST_WRITE ? REQUEST_FLUSH_SOON : 0,
		.offset_bytes = lane->offset_bytes + start_bytes,
		.length_bytes = length_bytes,
		.data = lane->buffer + start_bytes,
		.done = done,
		.owner = lane,
	};
	device_submit(op == REQUEST_WRITE ? lane->copy->to : lane->copy->from, &lane->request);
}

/* Ends the lane if its request failed. */
static bool failed(const struct request *request)
{
	struct copy *copy = ((struct lane *)request->owner)->copy;

	if (!request->status)
		return false;
	if (!atomic_exchange(&copy->stopped, true))
		request_error(request, request->op == REQUEST_WRITE ? copy->to : copy->from,
			      copy->error);
	sem_post(&copy->lane_finished);
	return true;
}

static void claim_chunk(struct work_task *task);

static void queue_turn(struct lane *lane)
{
	const struct copy *copy = lane->copy;

	lane->request.task.run = claim_chunk;
	work_spread(&lane->request.task, device_cost_ns(copy->from, copy->chunk_bytes) +
						 device_cost_ns(copy->to, copy->chunk_bytes));
}

/* The end of the run, from start, of units that are all zeros, or of units that are not. */
static uint64_t end_of_run(const struct lane *lane, uint64_t start_bytes, bool zero)
{
	while (start_bytes < lane->length_bytes) {
		uint64_t unit_bytes = min_u64(ZERO_UNIT_BYTES, lane->length_bytes - start_bytes);

		if (zero !=
		    !memcmp(lane->buffer + start_bytes, lane->copy->to->engine->zeros, unit_bytes))
			break;
		start_bytes += unit_bytes;
	}
	return start_bytes;
}

static void write_next_run(struct request *request)
{
	struct lane *lane = request->owner;
	uint64_t start_bytes = lane->written_bytes;

	if (failed(request))
		return;
	lane->written_bytes = lane->length_bytes;
	if (lane->copy->skip == COPY_SKIP_ZEROS) {
		start_bytes = end_of_run(lane, start_bytes, true);
		lane->written_bytes = end_of_run(lane, start_bytes, false);
	}
	if (start_bytes < lane->written_bytes)
		submit(lane, REQUEST_WRITE, start_bytes, lane->written_bytes - start_bytes,
		       write_next_run);
	else
		queue_turn(lane);
}

static void read_chunk(struct lane *lane)
{
	lane->written_bytes = 0;
	submit(lane, REQUEST_READ, 0, lane->length_bytes, write_next_run);
}

static void chunk_looked_up(struct request *request)
{
	struct lane *lane = request->owner;
	struct copy *copy = lane->copy;
	uint64_t end_bytes = request->offset_bytes + request->extent.length_bytes;

	if (failed(request))
		return;
	if (!request->extent.zero) {
		raise_to(&copy->data_end_bytes, end_bytes);
		read_chunk(lane);
	} else if (request->extent.length_bytes < lane->length_bytes) {
		read_chunk(lane);
	} else {
		raise_to(&copy->next_bytes, round_down(end_bytes, copy->chunk_bytes));
		queue_turn(lane);
	}
}

static void claim_chunk(struct work_task *task)
{
	struct lane *lane = CONTAINER_OF(task, struct lane, request.task);
	struct copy *copy = lane->copy;
	uint64_t size_bytes = copy->from->size_bytes;

	lane->offset_bytes = atomic_fetch_add(&copy->next_bytes, copy->chunk_bytes);
	if (lane->offset_bytes >= size_bytes || atomic_load(&copy->stopped)) {
		sem_post(&copy->lane_finished);
		return;
	}
	lane->length_bytes = min_u64(copy->chunk_bytes, size_bytes - lane->offset_bytes);
	if (lane->offset_bytes < atomic_load(&copy->data_end_bytes))
		read_chunk(lane);
	else
		submit(lane, REQUEST_EXTENT, 0, size_bytes - lane->offset_bytes, chunk_looked_up);
}

int copy_report(const struct copy_options *options, uint64_t done_bytes, struct error *error)
{
	if (options->progress && !options->progress(options->context, done_bytes))
		return error_set(error, ERROR_IO, "the copy was interrupted");
	return 0;
}

bool copy_wait(sem_t *semaphore)
{
	struct timespec deadline;
	uint64_t nanoseconds;

	/* If the clock is set, only a progress report moves. */
	clock_gettime(CLOCK_REALTIME, &deadline);
	nanoseconds = (uint64_t)deadline.tv_nsec + PROGRESS_INTERVAL_NS;
	deadline.tv_sec += (time_t)(nanoseconds / NS_PER_S);
	deadline.tv_nsec = (long)(nanoseconds % NS_PER_S);
	return sem_timedwait(semaphore, &deadline) == 0;
}

static void wait_for_lanes(struct copy *copy, unsigned lanes, const struct copy_options *options)
{
	while (lanes) {
		struct error stop;
		uint64_t done_bytes;

		if (copy_wait(&copy->lane_finished)) {
			lanes--;
			continue;
		}
		done_bytes = min_u64(atomic_load(&copy->next_bytes), copy->from->size_bytes);
		if (copy_report(options, done_bytes, &stop) &&
		    !atomic_exchange(&copy->stopped, true))
			*copy->error = stop;
	}
}

int copy_device(struct device *from, struct device *to, const struct copy_options *options,
		struct error *error)
{
	const struct engine *engine = from->engine;
	struct copy copy = {
		.from = from,
		.to = to,
		.skip = options->skip,
		.chunk_bytes = max_u64(DEVICE_PIECE_BYTES,
				       max_u64(from->natural_block_bytes, to->natural_block_bytes)),
		.data_end_bytes = options->skip == COPY_SKIP_NOTHING ? from->size_bytes : 0,
		.error = error,
	};
	unsigned lanes =
		(unsigned)min_u64(max_u64(LANES_MIN, LANES_PER_WORKER * engine->options.threads),
				  engine->export_bytes / copy.chunk_bytes);
	size_t lane_bytes = round_up(copy.chunk_bytes + offsetof(struct lane, request) +
					     max_u64(from->request_bytes, to->request_bytes),
				     ZERO_UNIT_BYTES);
	char *memory = aligned_alloc(ZERO_UNIT_BYTES, lanes * lane_bytes);

	assert(to->size_bytes >= from->size_bytes && !to->read_only);
	if (!memory)
		return error_no_memory(error);
	sem_init(&copy.lane_finished, 0, 0);
	for (unsigned i = 0; i < lanes; i++) {
		char *buffer = memory + i * lane_bytes;
		struct lane *lane = (struct lane *)(void *)(buffer + copy.chunk_bytes);

		*lane = (struct lane){
			.copy = &copy, .buffer = buffer, .request.task.run = claim_chunk};
		work_post(engine->scheduler, i % engine->options.threads, &lane->request.task);
	}
	wait_for_lanes(&copy, lanes, options);
	sem_destroy(&copy.lane_finished);
	free(memory);
	return atomic_load(&copy.stopped) ? -1 : copy_report(options, from->size_bytes, error);
}
