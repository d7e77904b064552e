/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <string.h>

#include "block/request.h"
#include "export/control/bottleneck.h"
#include "export/control/interval.h"
#include "unit.h"
#include "util/macros.h"

#define WORKERS 4

enum {
	CLIENT,
	UPPER_LAYER,
	LOWER_LAYER,
	FAST_STORE,
	SLOW_STORE,
	METERS
};

/* One second, in percent. Worker 2 has the only connection. */
struct scene {
	const char *name;
	enum bottleneck_kind expected;
	bool nothing_completes;
	uint64_t busy, stalled, short_of_memory;
	uint64_t others_busy;
	uint64_t layers, store, other_store, store_depth;
	uint64_t queued; /* Of the client's latency. */
	uint64_t layer_memory;
};

static const struct scene scenes[] = {
	{"every worker saturated", BOTTLENECK_CPU, .busy = 99, .others_busy = 95},
	{"one connection saturates one worker", BOTTLENECK_CPU, .busy = 90},
	{"a flood fills the memory of a busy server", BOTTLENECK_CPU, .busy = 99,
	 .short_of_memory = 100},
	{"repairs on a helper thread", BOTTLENECK_CPU, .busy = 5, .stalled = 90, .layers = 90,
	 .store = 5},
	{"repairs that queue for a helper thread", BOTTLENECK_CPU, .busy = 5, .stalled = 90,
	 .layers = 90, .store = 5, .queued = 90},

	{"a slow store", BOTTLENECK_STORE, .busy = 5, .stalled = 95, .store = 95, .store_depth = 8},
	{"one request at a time on a disk", BOTTLENECK_STORE, .busy = 15, .stalled = 55,
	 .store = 55, .store_depth = 1},
	{"a store that leaves the workers some rest", BOTTLENECK_STORE, .busy = 70, .stalled = 30,
	 .store = 30, .store_depth = 32},
	{"one request at a time on two stripes", BOTTLENECK_STORE, .stalled = 90, .layers = 90,
	 .store = 41, .other_store = 39, .store_depth = 1},
	{"a store that never answers", BOTTLENECK_STORE, .stalled = 100, .store = 100,
	 .nothing_completes = true},
	{"a flood fills the memory behind a deep store", BOTTLENECK_STORE, .stalled = 100,
	 .short_of_memory = 100, .store = 100, .store_depth = 500},
	{"a flood fills the memory in the fair layer's queue", BOTTLENECK_STORE, .stalled = 100,
	 .short_of_memory = 100, .store = 100, .store_depth = 8, .queued = 95},
	{"a brief shortage of memory", BOTTLENECK_STORE, .stalled = 100, .short_of_memory = 20,
	 .store = 100, .store_depth = 8},

	{"the exports' memory keeps the store shallow", BOTTLENECK_MEMORY, .stalled = 100,
	 .short_of_memory = 100, .store = 100, .store_depth = 8},
	{"writes queue for the layers' memory", BOTTLENECK_MEMORY, .stalled = 100,
	 .short_of_memory = 100, .store = 100, .store_depth = 8, .queued = 70, .layer_memory = 100},

	{"a light load", BOTTLENECK_CLIENT, .busy = 30},
	{"a light load on a slow store", BOTTLENECK_CLIENT, .busy = 1, .stalled = 20, .store = 20,
	 .store_depth = 1},
	{"a client that does not take its replies", BOTTLENECK_CLIENT, .busy = 2,
	 .short_of_memory = 100},
	{"a client at its limit", BOTTLENECK_CLIENT, .busy = 1, .stalled = 99,
	 .short_of_memory = 100, .store = 2, .queued = 99},
	{"an idle client gets no turn beside a quick one", BOTTLENECK_CLIENT, .busy = 1,
	 .stalled = 99, .others_busy = 60, .layers = 30, .store = 2, .queued = 5},
};

static uint64_t ns_of(uint64_t percent)
{
	return percent * NS_PER_S / 100;
}

static struct sample *quiet_second(void)
{
	struct sample *sample = sample_new(WORKERS, METERS);

	assert_non_null(sample);
	sample->uptime_ns = NS_PER_S;
	sample->layer_memory.limit_bytes = 100;
	for (unsigned i = 0; i < METERS; i++) {
		sample->meters[i] = (struct meter_sample){
			.id = METERS - i,
			.role = i == CLIENT	 ? METER_CLIENT
				: i < FAST_STORE ? METER_LAYER
						 : METER_STORE,
			.kind = strdup("kind"),
			.name = strdup("name"),
		};
		assert_true(sample_add_latency(&sample->meters[i].ops[REQUEST_READ]));
	}
	return sample;
}

static struct sample *stage(const struct scene *scene)
{
	struct sample *sample = quiet_second();
	struct meter_sample *client = &sample->meters[CLIENT];
	struct meter_sample *store = &sample->meters[SLOW_STORE];

	for (unsigned i = 0; i < WORKERS; i++)
		sample->workers[i].busy_ns = ns_of(i == 2 ? scene->busy : scene->others_busy);
	sample->workers[2].stalled_ns = ns_of(scene->stalled);
	sample->workers[2].short_of_memory_ns = ns_of(scene->short_of_memory);
	sample->layer_memory.used_bytes = scene->layer_memory;
	client->stalled_ns = ns_of(scene->stalled);
	sample->meters[UPPER_LAYER].stalled_ns = ns_of(scene->layers);
	sample->meters[LOWER_LAYER].stalled_ns = ns_of(scene->layers) * 9 / 10;
	sample->meters[FAST_STORE].stalled_ns = ns_of(scene->other_store);
	store->stalled_ns = ns_of(scene->store);
	store->ops[REQUEST_READ].latency[LATENCY_WHOLE].sum_ns = scene->store_depth * NS_PER_S;
	if (scene->nothing_completes) {
		client->in_flight = store->in_flight = 1;
	} else {
		client->ops[REQUEST_READ].requests = 1000;
		client->ops[REQUEST_READ].latency[LATENCY_WHOLE].sum_ns = NS_PER_S;
		client->ops[REQUEST_READ].latency[LATENCY_WAITING].sum_ns = ns_of(scene->queued);
	}
	return sample;
}

static void each_scene_gets_its_verdict(void **state)
{
	static const unsigned named[BOTTLENECK_KINDS] = {[BOTTLENECK_STORE] = SLOW_STORE,
							 [BOTTLENECK_CPU] = LOWER_LAYER,
							 [BOTTLENECK_CLIENT] = CLIENT};

	for (size_t i = 0; i < ARRAY_LENGTH(scenes); i++) {
		struct sample *interval = stage(&scenes[i]);
		struct bottleneck found = bottleneck_find(interval);

		if (found.kind != scenes[i].expected)
			fail_msg("%s: %s, %s", scenes[i].name, bottleneck_names[found.kind],
				 found.reason);
		if (2 * scenes[i].stalled > 100 - scenes[i].busy && found.kind != BOTTLENECK_MEMORY)
			assert_ptr_equal(found.meter, &interval->meters[named[found.kind]]);
		else
			assert_null(found.meter);
		sample_free(interval);
	}
}

/* Opening a volume, or VDO's upkeep, holds no client back. */
static void work_that_no_client_asked_for_is_no_bottleneck(void **state)
{
	struct sample *interval = quiet_second();

	interval->workers[0].busy_ns = interval->meters[SLOW_STORE].stalled_ns = NS_PER_S;
	assert_int_equal(bottleneck_find(interval).kind, BOTTLENECK_CLIENT);
	sample_free(interval);
}

static void interval_forgets_the_past_of_the_same_server_only(void **state)
{
	struct sample *before = stage(&scenes[0]), *after = stage(&scenes[0]), *interval;

	after->uptime_ns += NS_PER_S / 10;
	after->meters[CLIENT].ops[REQUEST_READ].requests += 5;
	interval = interval_between(before, after);
	assert_int_equal(interval->meters[CLIENT].ops[REQUEST_READ].requests, 5);
	assert_int_equal((int)interval_rate(interval, 5), 50);
	assert_int_equal(bottleneck_find(interval).kind, BOTTLENECK_CLIENT);
	sample_free(interval);

	after->started_ns++;
	interval = interval_between(before, after);
	assert_int_equal(interval->meters[CLIENT].ops[REQUEST_READ].requests, 1005);
	assert_int_equal(bottleneck_find(interval).kind, BOTTLENECK_CPU);
	sample_free(interval);
	sample_free(after);
	sample_free(before);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_scene_gets_its_verdict),
		cmocka_unit_test(work_that_no_client_asked_for_is_no_bottleneck),
		cmocka_unit_test(interval_forgets_the_past_of_the_same_server_only),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
