/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <errno.h>
#include <stdlib.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "block/meter.h"
#include "unit.h"
#include "work/loop.h"
#include "work/os.h"

#define WORKERS 3
#define CHAINS (4 * WORKERS)
#define CHAIN_REQUESTS 2000
#define BLOCK_BYTES 4096
#define DELAY_NS (2 * NS_PER_MS)

/* What the device does with a request depends on where it is. */
enum {
	QUICK = 0,
	FAILS = 1 * MIB,
	SLOW = 2 * MIB,
	QUEUES = 3 * MIB,
	SIZE_BYTES = 4 * MIB
};

enum {
	CLIENT,
	STORE
};

struct rig {
	struct engine *engine;
	struct device core;
	struct device *store, *client;
};

static void delay_ended(struct work_timer *timer)
{
	request_resumes(request_of_state(timer));
	request_complete(request_of_state(timer), 0);
}

static void core_submit(struct device *device, struct request *request)
{
	struct work_timer *timer = request_state(request);

	if (request->offset_bytes < SLOW) {
		request_complete(request, request->offset_bytes == FAILS ? -EIO : 0);
		return;
	}
	if (request->offset_bytes == QUEUES)
		request_waits(request);
	*timer = (struct work_timer){.expired = delay_ended};
	work_timer_start(timer, work_os_now_ns() + DELAY_NS);
}

static int core_close(struct device *device, struct error *error)
{
	return 0;
}

static const struct device_ops core_ops = {
	.kind = "test", .is_store = true, .submit = core_submit, .close = core_close};

static void open_store(struct rig *rig, bool metered)
{
	struct error error;

	rig->engine = engine_create(
		&(struct engine_options){.threads = WORKERS, .metered = metered}, &error);
	assert_non_null(rig->engine);
	device_init(&rig->core, &core_ops, rig->engine, "core", sizeof(struct work_timer));
	rig->core.size_bytes = SIZE_BYTES;
	rig->store = device_adapt(&rig->core, &error);
	assert_non_null(rig->store);
}

static int set_up(void **state)
{
	struct rig *rig = *state = calloc(1, sizeof(*rig));
	struct error error;

	open_store(rig, true);
	rig->client = meter_open_client(rig->store, "client", &error);
	return rig->client ? 0 : -1;
}

static int tear_down(void **state)
{
	struct rig *rig = *state;
	struct error error;

	device_close(rig->client, &error);
	device_close(rig->store, &error);
	engine_destroy(rig->engine);
	free(rig);
	return 0;
}

static void percentiles_are_within_a_sixteenth(void **state)
{
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		assert_int_equal(histogram_bucket(histogram_floor_ns(i)), i);
		assert_int_equal(histogram_bucket(histogram_floor_ns(i + 1) - 1), i);
	}
	assert_int_equal(histogram_bucket(UINT64_MAX), HISTOGRAM_BUCKETS - 1);
	for (uint64_t ns = 128; ns < 100 * NS_PER_S; ns += ns / 37) {
		struct histogram histogram = {0};

		histogram.counts[0] = 990;
		histogram.counts[histogram_bucket(ns)] = 10;
		assert_int_equal(histogram_quantile_ns(&histogram, 0.99), 0);
		assert_in_range(histogram_quantile_ns(&histogram, 0.999), ns - ns / 16,
				ns + ns / 16);
	}
}

/* Or every user would pay for the statistics. */
static void plain_engine_has_no_meters(void **state)
{
	struct rig plain;
	struct error error;

	open_store(&plain, false);
	assert_null(plain.engine->meters);
	assert_true(plain.store->request_bytes < ((struct rig *)*state)->store->request_bytes);
	device_close(plain.store, &error);
	engine_destroy(plain.engine);
}

struct chain {
	struct device *device;
	unsigned left;
	atomic_uint *running;
	struct request request; /* Last: the device's part of it follows. */
};

static void continue_chain(struct request *request)
{
	struct chain *chain = request->owner;

	if (!chain->left--) {
		atomic_fetch_sub(chain->running, 1);
		return;
	}
	request->offset_bytes = chain->left % 10 ? QUICK : FAILS;
	device_submit(chain->device, request);
}

static void start_chain(void *request)
{
	continue_chain(request);
}

static void counts_are_exact_while_they_are_being_read(void **state)
{
	const struct rig *rig = *state;
	const uint64_t requests = (uint64_t)CHAINS * CHAIN_REQUESTS;
	struct chain *chains[CHAINS];
	atomic_uint running = CHAINS;
	struct sample *sample;

	for (unsigned i = 0; i < CHAINS; i++) {
		chains[i] = malloc(sizeof(struct chain) + rig->client->request_bytes);
		*chains[i] = (struct chain){rig->client,
					    CHAIN_REQUESTS,
					    &running,
					    {.op = REQUEST_WRITE,
					     .length_bytes = BLOCK_BYTES,
					     .done = continue_chain,
					     .owner = chains[i]}};
		engine_call(rig->engine, i % WORKERS, start_chain, &chains[i]->request);
	}
	do
		sample_free(meters_sample(rig->engine, NULL));
	while (atomic_load(&running));

	sample = meters_sample(rig->engine, NULL);
	for (unsigned i = CLIENT; i <= STORE; i++) {
		const struct op_sample *writes = &sample->meters[i].ops[REQUEST_WRITE];

		assert_int_equal(writes->requests, requests);
		assert_int_equal(writes->errors, requests / 10);
		assert_int_equal(writes->bytes, (requests - requests / 10) * BLOCK_BYTES);
		assert_in_range(histogram_count(writes->latency), requests - WORKERS * 192ULL,
				requests);
		assert_int_equal(sample->meters[i].in_flight, 0);
		/* Nothing was ever left in the device while its worker rested. */
		assert_int_equal(sample->meters[i].stalled_ns, 0);
	}
	for (unsigned i = 0; i < WORKERS; i++)
		assert_true(sample->workers[i].inline_tasks >= requests / WORKERS);
	sample_free(sample);
	for (unsigned i = 0; i < CHAINS; i++)
		free(chains[i]);
}

/* Only lower bounds, which a busy machine cannot break. */
static void time_in_a_queue_is_waiting_at_every_level(void **state)
{
	const struct rig *rig = *state;
	static char data[2 * DEVICE_PIECE_BYTES];
	struct sample *sample;
	struct error error;

	assert_int_equal(device_write(rig->client, SLOW, data, BLOCK_BYTES, &error), 0);
	assert_int_equal(device_read(rig->client, QUEUES, data, sizeof(data), &error), 0);
	sample = meters_sample(rig->engine, NULL);
	for (unsigned i = CLIENT; i <= STORE; i++) {
		const struct histogram *slow = sample->meters[i].ops[REQUEST_WRITE].latency;
		const struct histogram *queued = sample->meters[i].ops[REQUEST_READ].latency;

		assert_true(slow[LATENCY_WORKING].sum_ns >= DELAY_NS);
		assert_true(queued[LATENCY_WAITING].sum_ns >= DELAY_NS);
		assert_int_equal(queued[LATENCY_WHOLE].sum_ns,
				 queued[LATENCY_WAITING].sum_ns + queued[LATENCY_WORKING].sum_ns);
		assert_int_equal(histogram_count(queued), 1);
	}
	sample_free(sample);
}

static void wait_in_the_export_belongs_to_the_client_alone(void **state)
{
	const struct rig *rig = *state;
	const uint64_t held_ns = 10 * NS_PER_S;
	struct chain *chain = malloc(sizeof(*chain) + rig->client->request_bytes);
	const struct histogram *client, *store;
	struct sample *sample;
	atomic_uint running = 1;

	*chain = (struct chain){rig->client,
				2,
				&running,
				{.length_bytes = BLOCK_BYTES,
				 .done = continue_chain,
				 .owner = chain,
				 .held_since_ns = work_os_now_ns() - held_ns}};
	engine_call(rig->engine, 0, start_chain, &chain->request);
	while (atomic_load(&running))
		work_os_yield();
	sample = meters_sample(rig->engine, NULL);
	client = sample->meters[CLIENT].ops[REQUEST_READ].latency;
	store = sample->meters[STORE].ops[REQUEST_READ].latency;
	/* Once, although the export used the request again. */
	assert_int_equal(client[LATENCY_WAITING].sum_ns / held_ns, 1);
	assert_int_equal(client[LATENCY_WHOLE].sum_ns / held_ns, 1);
	assert_int_equal(store[LATENCY_WHOLE].sum_ns / held_ns, 0);
	sample_free(sample);
	free(chain);
}

static void time_tally_counts_a_stretch_that_has_not_ended(void **state)
{
	struct time_tally tally = {0};

	time_tally_start(&tally, 1000);
	assert_int_equal(time_tally_read(&tally, 999), 0);
	assert_int_equal(time_tally_read(&tally, 1007), 7);
	time_tally_stop(&tally, 1010);
	assert_int_equal(time_tally_read(&tally, 5000), 10);
	time_tally_start(&tally, 6000);
	assert_int_equal(time_tally_read(&tally, 6001), 11);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(percentiles_are_within_a_sixteenth),
		cmocka_unit_test(time_tally_counts_a_stretch_that_has_not_ended),
		cmocka_unit_test_setup_teardown(plain_engine_has_no_meters, set_up, tear_down),
		cmocka_unit_test_setup_teardown(counts_are_exact_while_they_are_being_read, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(time_in_a_queue_is_waiting_at_every_level, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(wait_in_the_export_belongs_to_the_client_alone,
						set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
