/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A table's fan-out, against a map that is made byte by byte. */
#include "unit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "block/memory_device.h"
#include "graph/graph.h"
#include "target/striped.h"

#define LOWERS 3
#define LOWER_BYTES (512 * KIB)
#define STRIPED_BYTES (UINT64_C(3) * 1536 * 60)
#define SIZE_BYTES (1000 + STRIPED_BYTES + 3000)

struct rig {
	struct memory_device *lowers[LOWERS];
	struct graph graph;
	struct device *device;
	struct spot {
		unsigned lower;
		uint64_t offset_bytes;
	} places[SIZE_BYTES];
};

/* Linear, three stripes, and linear again. Beyond its stored bytes, each lower is a hole. */
static struct rig *make_rig(struct engine *engine, const uint64_t stored_bytes[LOWERS])
{
	static const struct spot starts[] = {{2, 7}, {0, 4096}, {1, 0}, {2, 8192}, {0, 100}};
	struct rig *rig = calloc(1, sizeof(*rig));
	struct spot next[ARRAY_LENGTH(starts)];
	struct graph *graph = &rig->graph;
	struct node *stores[LOWERS], *table, *striped;
	struct error error;

	assert_non_null(rig);
	graph_init(graph, engine, NULL);
	for (unsigned i = 0; i < LOWERS; i++) {
		rig->lowers[i] = memory_device_open(engine, LOWER_BYTES, stored_bytes[i], 1);
		rig->lowers[i]->zeroes_quickly = true;
		stores[i] = graph_adopt_store(graph, "lower", rig->lowers[i]->adapted, &error);
	}
	table = graph_add_table(graph, 3, &error);
	striped = graph_add_line(graph, &striped_target, STRIPED_BYTES, 3, &error);
	((struct striped_parameters *)striped->line.parameters)->chunk_bytes = 1536;
	for (unsigned i = 0; i < 3; i++)
		striped->line.inputs[i] = (struct line_input){
			stores[starts[i + 1].lower], .offset_bytes = starts[i + 1].offset_bytes};
	node_append(table, graph_add_linear(graph, stores[starts[0].lower], starts[0].offset_bytes,
					    1000, &error));
	node_append(table, striped);
	node_append(table, graph_add_linear(graph, stores[starts[4].lower], starts[4].offset_bytes,
					    3000, &error));
	rig->device = graph_open(graph, table, &error);
	assert_non_null(rig->device);

	memcpy(next, starts, sizeof(next));
	for (uint64_t at = 0; at < SIZE_BYTES; at++) {
		uint64_t leg = at < 1000		   ? 0
			       : at < 1000 + STRIPED_BYTES ? 1 + (at - 1000) / 1536 % 3
							   : 4;

		rig->places[at] = next[leg];
		next[leg].offset_bytes++;
	}
	return rig;
}

static struct rig *make_full_rig(struct engine *engine)
{
	return make_rig(engine, (uint64_t[]){LOWER_BYTES, LOWER_BYTES, LOWER_BYTES});
}

static void free_rig(struct rig *rig)
{
	struct error error;

	assert_int_equal(graph_close_devices(&rig->graph, &error), 0);
	graph_free(&rig->graph);
	free(rig);
}

static void pick_range(uint64_t *seed, uint64_t *offset_bytes, uint64_t *length_bytes)
{
	uint64_t most_bytes = next_random(seed) % 4 ? 6000 : SIZE_BYTES;

	*offset_bytes = next_random(seed) % (next_random(seed) % 2 ? SIZE_BYTES : 2000);
	*length_bytes = 1 + next_random(seed) % min_u64(most_bytes, SIZE_BYTES - *offset_bytes);
}

static void test_requests_touch_their_own_bytes_and_no_others(void **state)
{
	static unsigned char models[LOWERS][LOWER_BYTES], data[SIZE_BYTES], back[SIZE_BYTES];
	struct rig *rig = make_full_rig(*state);
	uint64_t seed = 1, offset_bytes, length_bytes;
	struct error error;

	for (unsigned i = 0; i < LOWERS; i++)
		memcpy(models[i], rig->lowers[i]->bytes, LOWER_BYTES);
	for (unsigned round = 0; round < 150; round++) {
		pick_range(&seed, &offset_bytes, &length_bytes);
		if (round % 2) {
			memset(data, 0, length_bytes);
			assert_int_equal(
				device_zero(rig->device, offset_bytes, length_bytes, &error), 0);
		} else {
			fill_with_noise(data, length_bytes, round);
			assert_int_equal(
				device_write(rig->device, offset_bytes, data, length_bytes, &error),
				0);
		}
		assert_int_equal(device_read(rig->device, offset_bytes, back, length_bytes, &error),
				 0);
		assert_int_equal(memcmp(back, data, length_bytes), 0);
		for (uint64_t i = 0; i < length_bytes; i++) {
			struct spot place = rig->places[offset_bytes + i];

			models[place.lower][place.offset_bytes] = data[i];
		}
		for (unsigned i = 0; i < LOWERS; i++)
			assert_int_equal(memcmp(models[i], rig->lowers[i]->bytes, LOWER_BYTES), 0);
	}
	free_rig(rig);
}

static bool is_hole(const struct rig *rig, uint64_t at_bytes)
{
	struct spot place = rig->places[at_bytes];

	return place.offset_bytes >= rig->lowers[place.lower]->stored_bytes;
}

static void test_extent_is_true_and_as_long_as_its_segment_allows(void **state)
{
	struct rig *rig = make_rig(*state, (uint64_t[]){30000, 41000, 20000});
	uint64_t seed = 2, offset_bytes, length_bytes;
	struct extent extent;
	struct error error;

	for (unsigned round = 0; round < 300; round++) {
		uint64_t end_bytes;

		pick_range(&seed, &offset_bytes, &length_bytes);
		end_bytes = offset_bytes + 1;
		while (end_bytes < offset_bytes + length_bytes && end_bytes != 1000 &&
		       end_bytes != 1000 + STRIPED_BYTES &&
		       is_hole(rig, end_bytes) == is_hole(rig, offset_bytes))
			end_bytes++;
		assert_int_equal(
			device_extent(rig->device, offset_bytes, length_bytes, &extent, &error), 0);
		assert_int_equal(extent.hole, is_hole(rig, offset_bytes));
		assert_int_equal(extent.length_bytes, end_bytes - offset_bytes);
	}
	free_rig(rig);
}

struct call {
	struct device *device;
	sem_t finished;
	struct request request;
};

static void submit(void *argument)
{
	struct call *call = argument;

	device_submit(call->device, &call->request);
}

static void finish(struct request *request)
{
	sem_post(&CONTAINER_OF(request, struct call, request)->finished);
}

static int ask(struct device *device, struct request request)
{
	struct call *call = malloc(sizeof(*call) + device->request_bytes);
	int status;

	assert_non_null(call);
	call->device = device;
	call->request = request;
	call->request.done = finish;
	sem_init(&call->finished, 0, 0);
	engine_call(device->engine, 0, submit, call);
	sem_wait(&call->finished);
	status = call->request.status;
	free(call);
	return status;
}

static void test_each_lower_gets_what_it_must_and_no_more(void **state)
{
	static char data[3 * 1536];
	struct rig *rig = make_full_rig(*state);
	struct device *device = rig->device;

	assert_int_equal(ask(device, (struct request){REQUEST_FLUSH, .flags = 0}), 0);
	assert_int_equal(ask(device, (struct request){REQUEST_DISCARD, 0, 1001,
						      .length_bytes = STRIPED_BYTES - 2}),
			 0);
	assert_int_equal(ask(device, (struct request){REQUEST_WRITE, REQUEST_FUA, 1000,
						      sizeof(data), .data = data}),
			 0);
	assert_int_equal(
		ask(device, (struct request){REQUEST_ZERO, REQUEST_FAST, 999, .length_bytes = 2}),
		-EOPNOTSUPP);
	for (unsigned i = 0; i < LOWERS; i++) {
		assert_int_equal(rig->lowers[i]->counts[REQUEST_FLUSH], 1);
		assert_int_equal(rig->lowers[i]->counts[REQUEST_DISCARD], 1);
		assert_int_equal(rig->lowers[i]->forced_writes, 1);
		assert_int_equal(rig->lowers[i]->counts[REQUEST_ZERO], 0);
	}
	free_rig(rig);
}

static void test_one_failing_part_fails_the_request(void **state)
{
	static char data[100 * KIB];
	struct rig *rig = make_full_rig(*state);
	struct error error;

	for (uint64_t at = 0; at < sizeof(data); at += 5000) {
		struct memory_device *lower = rig->lowers[rig->places[at].lower];

		lower->bad_offset_bytes = rig->places[at].offset_bytes;
		assert_int_equal(device_read(rig->device, 0, data, sizeof(data), &error), -1);
		lower->bad_offset_bytes = UINT64_MAX;
	}
	free_rig(rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_requests_touch_their_own_bytes_and_no_others),
		cmocka_unit_test(test_extent_is_true_and_as_long_as_its_segment_allows),
		cmocka_unit_test(test_each_lower_gets_what_it_must_and_no_more),
		cmocka_unit_test(test_one_failing_part_fails_the_request),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
