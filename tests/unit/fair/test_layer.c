/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The fair layer on real workers: what it does to requests, and how its dispatcher comes to run. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block/blocking.h"
#include "block/memory_device.h"
#include "export/fair/fair.h"
#include "unit.h"

#define SIZE_BYTES (4 * MIB)
#define BLOCK_BYTES 4096

enum {
	PLAIN,
	HEAVY,
	CRAWLING, /* Its second block is due after more than an hour. */
	PACED
};

struct rig {
	struct memory_device *memory;
	struct fair *fair;
	struct error error;
};

static struct rig open_rig(struct engine *engine)
{
	static const struct fair_terms terms[] = {
		[PLAIN] = {100, FAIR_BEST_EFFORT, 0, 0},
		[HEAVY] = {400, FAIR_BEST_EFFORT, 0, 0},
		[CRAWLING] = {100, FAIR_BEST_EFFORT, 0, 1},
		[PACED] = {100, FAIR_BEST_EFFORT, 0, 10 * MIB},
	};
	struct rig rig = {
		.memory = memory_device_open(engine, 2 * SIZE_BYTES, SIZE_BYTES, BLOCK_BYTES)};

	rig.fair = fair_open(rig.memory->adapted, terms, ARRAY_LENGTH(terms), &rig.error);
	assert_non_null(rig.fair);
	return rig;
}

static void close_rig(struct rig *rig)
{
	fair_close(rig->fair);
	assert_int_equal(device_close(rig->memory->adapted, &rig->error), 0);
}

static void submit_call(void *argument)
{
	struct blocking_call *call = argument;

	device_submit(call->device, &call->request);
}

static void call_done(struct request *request)
{
	sem_post(&CONTAINER_OF(request, struct blocking_call, request)->finished);
}

/* Returns once the request has been submitted. */
static struct blocking_call *start(struct rig *rig, unsigned client, struct request request)
{
	struct device *device = fair_device(rig->fair, client);
	struct blocking_call *call = blocking_call_create(device, &rig->error);

	assert_non_null(call);
	call->request = request;
	call->request.done = call_done;
	engine_call(device->engine, client % device->engine->options.threads, submit_call, call);
	return call;
}

static int finish(struct blocking_call *call)
{
	int status;

	sem_wait(&call->finished);
	status = call->request.status;
	blocking_call_destroy(call);
	return status;
}

static struct request request_for(enum request_op op, uint64_t offset_bytes, uint64_t length_bytes,
				  void *data)
{
	return (struct request){
		.op = op, .offset_bytes = offset_bytes, .length_bytes = length_bytes, .data = data};
}

static void test_clients_at_once_change_exactly_their_ranges(void **state)
{
	const uint64_t half_bytes = SIZE_BYTES / 2;
	struct rig rig = open_rig(*state);
	unsigned char *model = malloc(SIZE_BYTES), *noise = malloc(SIZE_BYTES);
	uint64_t seed = 1;

	memcpy(model, rig.memory->bytes, SIZE_BYTES);
	fill_with_noise(noise, SIZE_BYTES, seed);
	for (unsigned round = 0; round < 24; round++) {
		struct blocking_call *calls[2];

		rig.memory->zeroes_quickly = round % 2;
		for (unsigned client = PLAIN; client <= HEAVY; client++) {
			uint64_t length = 1 + next_random(&seed) % (half_bytes >> round % 3 * 4);
			uint64_t offset = client * half_bytes +
					  next_random(&seed) % (half_bytes - length + 1);
			bool zeroes = next_random(&seed) % 2;

			if (zeroes)
				memset(model + offset, 0, length);
			else
				memcpy(model + offset, noise + round, length);
			calls[client] = start(&rig, client,
					      request_for(zeroes ? REQUEST_ZERO : REQUEST_WRITE,
							  offset, length, noise + round));
		}
		assert_int_equal(finish(calls[PLAIN]), 0);
		assert_int_equal(finish(calls[HEAVY]), 0);
		assert_int_equal(memcmp(rig.memory->bytes, model, SIZE_BYTES), 0);
	}
	assert_int_equal(
		finish(start(&rig, PLAIN, request_for(REQUEST_READ, 1, SIZE_BYTES - 1, noise))), 0);
	assert_int_equal(memcmp(noise, model + 1, SIZE_BYTES - 1), 0);
	free(model);
	free(noise);
	close_rig(&rig);
}

static void test_a_request_that_is_cut_keeps_its_meaning(void **state)
{
	struct rig rig = open_rig(*state);
	void *data = calloc(1, MIB);
	struct request request = request_for(REQUEST_WRITE, 0, MIB, data);
	struct extent extent;

	request.flags = REQUEST_FUA;
	assert_int_equal(finish(start(&rig, PLAIN, request)), 0);
	assert_int_equal(rig.memory->counts[REQUEST_FLUSH], 1);
	request.length_bytes = BLOCK_BYTES;
	assert_int_equal(finish(start(&rig, PLAIN, request)), 0);
	assert_int_equal(rig.memory->forced_writes, 1);

	request = request_for(REQUEST_ZERO, 0, 2 * MIB, NULL);
	request.flags = REQUEST_FAST;
	assert_int_equal(finish(start(&rig, PLAIN, request)), -EOPNOTSUPP);
	request.flags = REQUEST_FUA;
	assert_int_equal(finish(start(&rig, PLAIN, request)), 0);
	assert_int_equal(rig.memory->counts[REQUEST_FLUSH], 2);

	assert_int_equal(device_extent(fair_device(rig.fair, PLAIN), SIZE_BYTES, SIZE_BYTES,
				       &extent, &rig.error),
			 0);
	assert_true(extent.hole && extent.length_bytes == SIZE_BYTES);

	rig.memory->bad_offset_bytes = MIB / 2;
	assert_int_equal(finish(start(&rig, PLAIN, request_for(REQUEST_READ, 0, MIB, data))), -EIO);
	free(data);
	close_rig(&rig);
}

static void test_the_dispatcher_is_not_used_while_nobody_waits(void **state)
{
	struct rig rig = open_rig(*state);
	char data[BLOCK_BYTES];

	for (unsigned i = 0; i < 20; i++)
		assert_int_equal(finish(start(&rig, PLAIN, request_for(REQUEST_READ, 0, 1, data))),
				 0);
	assert_int_equal(fair_counts(rig.fair).runs, 0);
	assert_int_equal(fair_counts(rig.fair).retries, 0);
	close_rig(&rig);
}

/* The `delay` report. If a kick were lost behind the pending retry, a read would take an hour. */
static void test_each_new_request_kicks_a_dispatcher_that_is_set_for_later(void **state)
{
	struct rig rig = open_rig(*state);
	char data[BLOCK_BYTES], stuck_data[BLOCK_BYTES];
	const struct request read = request_for(REQUEST_READ, 0, BLOCK_BYTES, data);
	struct blocking_call *stuck;
	struct fair_counts counts;

	assert_int_equal(finish(start(&rig, CRAWLING, read)), 0);
	stuck = start(&rig, CRAWLING, request_for(REQUEST_READ, 0, BLOCK_BYTES, stuck_data));
	assert_int_equal(fair_counts(rig.fair).retries, 1);
	for (unsigned i = 0; i < 50; i++)
		assert_int_equal(finish(start(&rig, PLAIN, read)), 0);
	counts = fair_counts(rig.fair);
	assert_int_equal(counts.kicks, 50);
	assert_int_equal(counts.runs, 50);
	assert_int_equal(counts.retries, 51);

	assert_int_equal(device_flush(fair_device(rig.fair, CRAWLING), &rig.error), 0);
	assert_int_equal(rig.memory->counts[REQUEST_READ], 51);
	fair_lift(rig.fair);
	assert_int_equal(finish(stuck), 0);
	close_rig(&rig);
}

static void test_the_retry_alone_carries_a_limited_client_on(void **state)
{
	struct rig rig = open_rig(*state);
	void *data = malloc(MIB);

	assert_int_equal(finish(start(&rig, PACED, request_for(REQUEST_READ, 0, MIB, data))), 0);
	assert_int_equal(fair_counts(rig.fair).kicks, 0);
	assert_in_range(fair_counts(rig.fair).retries, 1, 2 * MIB / DEVICE_PIECE_BYTES);
	free(data);
	close_rig(&rig);
}

/* A store that answers nothing until it is told to. */
struct stalled {
	struct device device;
	struct request *requests[FAIR_DEPTH_MAX];
	atomic_uint count;
	atomic_bool answers;
};

static void stalled_submit(struct device *device, struct request *request)
{
	struct stalled *stalled = CONTAINER_OF(device, struct stalled, device);

	if (stalled->answers)
		request_complete(request, 0);
	else
		stalled->requests[stalled->count++] = request;
}

static void test_a_busy_store_gets_a_bounded_depth_and_retries(void **state)
{
	static const struct device_ops ops = {.submit = stalled_submit};
	static const struct fair_terms terms[] = {{100, FAIR_BEST_EFFORT, 0, 0},
						  {100, FAIR_REAL_TIME, 0, 0}};
	struct stalled stalled = {0};
	void *data = malloc(SIZE_BYTES);
	struct blocking_call *flood;
	struct rig rig = {0};

	device_init(&stalled.device, &ops, *state, "stalled", 0);
	stalled.device.size_bytes = SIZE_BYTES;
	rig.fair = fair_open(&stalled.device, terms, ARRAY_LENGTH(terms), &rig.error);
	flood = start(&rig, 0, request_for(REQUEST_READ, 0, SIZE_BYTES, data));
	while (fair_counts(rig.fair).runs < 3)
		usleep(1000);
	assert_int_equal(stalled.count, 4);

	stalled.answers = true;
	assert_int_equal(finish(start(&rig, 1, request_for(REQUEST_READ, 0, 1, data))), 0);
	for (unsigned i = 0; i < stalled.count; i++)
		request_complete(stalled.requests[i], 0);
	assert_int_equal(finish(flood), 0);
	fair_close(rig.fair);
	free(data);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_clients_at_once_change_exactly_their_ranges),
		cmocka_unit_test(test_a_request_that_is_cut_keeps_its_meaning),
		cmocka_unit_test(test_the_dispatcher_is_not_used_while_nobody_waits),
		cmocka_unit_test(test_each_new_request_kicks_a_dispatcher_that_is_set_for_later),
		cmocka_unit_test(test_the_retry_alone_carries_a_limited_client_on),
		cmocka_unit_test(test_a_busy_store_gets_a_bounded_depth_and_retries),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
