/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What device_adapt promises to those above a device, and to the device. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "block/memory_device.h"
#include "unit.h"

#define SIZE_BYTES (2 * MIB)
#define BLOCK_BYTES 4096

/* A request that is submitted from a chosen worker, and notes how it completes. */
struct probe {
	struct device *device;
	unsigned worker;
	bool submitting, completed_inside;
	unsigned completed_on;
	atomic_uint completions;
	sem_t finished;
	struct request request;
};

static void probe_done(struct request *request)
{
	struct probe *probe = request->owner;

	probe->completed_inside = probe->submitting;
	probe->completed_on = work_self(probe->device->engine->scheduler);
	atomic_fetch_add(&probe->completions, 1);
	sem_post(&probe->finished);
}

static void probe_submit(void *argument)
{
	struct probe *probe = argument;

	probe->submitting = true;
	device_submit(probe->device, &probe->request);
	probe->submitting = false;
}

/* Returns once the request has been submitted. */
static struct probe *start(struct memory_device *memory, unsigned worker, struct request request)
{
	struct probe *probe = calloc(1, sizeof(*probe) + memory->adapted->request_bytes);

	assert_non_null(probe);
	probe->device = memory->adapted;
	probe->worker = worker % memory->device.engine->options.threads;
	probe->request = request;
	probe->request.done = probe_done;
	probe->request.owner = probe;
	sem_init(&probe->finished, 0, 0);
	engine_call(memory->device.engine, probe->worker, probe_submit, probe);
	return probe;
}

static int finish(struct probe *probe)
{
	int status;

	sem_wait(&probe->finished);
	assert_false(probe->completed_inside);
	assert_int_equal(probe->completed_on, probe->worker);
	assert_int_equal(atomic_load(&probe->completions), 1);
	status = probe->request.status;
	sem_destroy(&probe->finished);
	free(probe);
	return status;
}

static struct request request_of(enum request_op op, unsigned flags, uint64_t offset_bytes,
				 uint64_t length_bytes, void *data)
{
	return (struct request){.op = op,
				.flags = flags | REQUEST_MOVABLE,
				.offset_bytes = offset_bytes,
				.length_bytes = length_bytes,
				.data = data};
}

static int run(struct memory_device *memory, enum request_op op, unsigned flags,
	       uint64_t offset_bytes, uint64_t length_bytes, void *data)
{
	return finish(start(memory, 1, request_of(op, flags, offset_bytes, length_bytes, data)));
}

static struct memory_device *open_usual(void **state)
{
	return memory_device_open(*state, SIZE_BYTES, SIZE_BYTES, BLOCK_BYTES);
}

static void close_device(struct memory_device *memory)
{
	struct error error;

	assert_int_equal(device_close(memory->adapted, &error), 0);
}

static unsigned char *copy_of(const struct memory_device *memory)
{
	unsigned char *copy = malloc(memory->stored_bytes);

	assert_non_null(copy);
	return memcpy(copy, memory->bytes, memory->stored_bytes);
}

static void assert_matches(struct memory_device *memory, unsigned char *model)
{
	assert_int_equal(memcmp(memory->bytes, model, memory->stored_bytes), 0);
	free(model);
	close_device(memory);
}

static void compare_with_model(struct engine *engine, uint32_t block_bytes)
{
	struct memory_device *memory =
		memory_device_open(engine, SIZE_BYTES, SIZE_BYTES, block_bytes);
	unsigned char *model = copy_of(memory);
	unsigned char *buffer = aligned_alloc(BLOCK_BYTES, SIZE_BYTES);
	uint64_t seed = block_bytes;

	for (unsigned i = 0; i < 400; i++) {
		uint64_t unit = UINT64_C(1) << next_random(&seed) % 13;
		uint64_t length =
			round_up(1 + next_random(&seed) % (2U << next_random(&seed) % 19), unit);
		uint64_t offset = round_down(next_random(&seed) % (SIZE_BYTES - length + 1), unit);
		unsigned char *data = buffer + next_random(&seed) % 2;

		memory->zeroes_quickly = next_random(&seed) % 2;
		if (i % 3 == 0) {
			fill_with_noise(data, length, i);
			memcpy(model + offset, data, length);
			assert_int_equal(run(memory, REQUEST_WRITE, 0, offset, length, data), 0);
			assert_int_equal(memcmp(data, model + offset, length), 0);
		} else if (i % 9 == 1) {
			memset(model + offset, 0, length);
			assert_int_equal(run(memory, REQUEST_ZERO, 0, offset, length, NULL), 0);
		} else {
			assert_int_equal(run(memory, REQUEST_READ, 0, offset, length, data), 0);
			assert_int_equal(memcmp(data, model + offset, length), 0);
		}
	}
	free(buffer);
	assert_matches(memory, model);
}

static void any_range_at_any_address_acts_like_an_array(void **state)
{
	compare_with_model(*state, 1);
	compare_with_model(*state, 512);
	compare_with_model(*state, BLOCK_BYTES);
	compare_with_model(*state, DEVICE_BLOCK_MAX_BYTES);
}

static void parallel_writes_within_blocks_lose_nothing(void **state)
{
	enum {
		WRITERS = 48,
		SLICE_BYTES = 171
	};
	struct memory_device *memory = open_usual(state);
	unsigned char *model = copy_of(memory);
	struct probe *probes[WRITERS];

	for (unsigned round = 0; round < 50; round++) {
		/* Across the boundary between two regions of the lock. */
		uint64_t base = DEVICE_PIECE_BYTES - WRITERS * SLICE_BYTES / 2 + round;

		fill_with_noise(model + base, WRITERS * SLICE_BYTES, round);
		atomic_store(&memory->holds_next_read, true);
		for (unsigned i = 0; i < WRITERS; i++) {
			uint64_t offset = base + i * SLICE_BYTES;

			probes[i] = start(
				memory, i,
				request_of(REQUEST_WRITE, 0, offset, SLICE_BYTES, model + offset));
		}
		sem_wait(&memory->holding);
		request_complete(memory->held, 0);
		for (unsigned i = 0; i < WRITERS; i++)
			assert_int_equal(finish(probes[i]), 0);
		assert_memory_equal(memory->bytes + base, model + base, WRITERS * SLICE_BYTES);
	}
	assert_matches(memory, model);
}

/* Runs a request while a one-byte write at offset has read its block, and not yet written it. */
static void run_during_partial_write(struct memory_device *memory, uint64_t offset_bytes,
				     struct request request)
{
	static unsigned char byte = 7;
	struct probe *partial, *other;
	unsigned seen;

	atomic_store(&memory->holds_next_read, true);
	partial = start(memory, 0, request_of(REQUEST_WRITE, 0, offset_bytes, 1, &byte));
	sem_wait(&memory->holding);
	seen = atomic_load(&memory->counts[request.op]);
	request.flags = 0; /* So that it has got as far as it can when start returns. */
	other = start(memory, 1, request);
	assert_int_equal(atomic_load(&memory->counts[request.op]), seen);

	request_complete(memory->held, 0);
	assert_int_equal(finish(partial), 0);
	assert_int_equal(finish(other), 0);
}

static void partial_write_does_not_undo_a_whole_block_write(void **state)
{
	struct memory_device *memory = open_usual(state);
	unsigned char *model = copy_of(memory);

	fill_with_noise(model, BLOCK_BYTES, 1);
	run_during_partial_write(memory, 100, request_of(REQUEST_WRITE, 0, 0, BLOCK_BYTES, model));
	assert_matches(memory, model);
}

static void partial_write_does_not_undo_zeroing_that_wraps_round_the_lock(void **state)
{
	struct memory_device *memory = memory_device_open(*state, 33 * MIB, 33 * MIB, BLOCK_BYTES);
	unsigned char *model = copy_of(memory);

	memory->zeroes_quickly = true;
	memset(model + 31 * MIB, 0, 2 * MIB);
	run_during_partial_write(memory, 32 * MIB + 5,
				 request_of(REQUEST_ZERO, 0, 31 * MIB, 2 * MIB, NULL));
	assert_matches(memory, model);
}

static void read_waits_for_a_partial_write_to_its_block(void **state)
{
	struct memory_device *memory = open_usual(state);
	unsigned char data[2];

	run_during_partial_write(memory, 100, request_of(REQUEST_READ, 0, 99, 2, data));
	assert_int_equal(data[1], 7);
	close_device(memory);
}

static void partial_write_changes_nothing_if_its_block_is_unreadable(void **state)
{
	struct memory_device *memory = open_usual(state);
	unsigned char *model = copy_of(memory);
	unsigned char data[BLOCK_BYTES] = {0};

	for (uint64_t bad = 0; bad <= BLOCK_BYTES; bad += BLOCK_BYTES) {
		memory->bad_offset_bytes = bad;
		assert_int_equal(run(memory, REQUEST_WRITE, 0, 10, sizeof(data), data), -EIO);
	}
	assert_int_equal(atomic_load(&memory->counts[REQUEST_WRITE]), 0);
	assert_matches(memory, model);
}

static void one_bad_piece_fails_the_whole_request(void **state)
{
	struct memory_device *memory = open_usual(state);
	unsigned char *buffer = copy_of(memory);

	for (uint64_t bad = 0; bad < SIZE_BYTES; bad += DEVICE_PIECE_BYTES) {
		memory->bad_offset_bytes = bad;
		assert_int_equal(run(memory, REQUEST_READ, 0, 0, SIZE_BYTES, buffer), -EIO);
		assert_int_equal(run(memory, REQUEST_ZERO, 0, 0, SIZE_BYTES, NULL), -EIO);
	}
	free(buffer);
	close_device(memory);
}

static void forced_write_is_forced_whole_or_flushed_once(void **state)
{
	struct memory_device *memory = open_usual(state);
	unsigned char *model = copy_of(memory);

	assert_int_equal(run(memory, REQUEST_WRITE, REQUEST_FUA, 1, 10, model + 1), 0);
	assert_int_equal(atomic_load(&memory->forced_writes), 1);
	assert_int_equal(run(memory, REQUEST_WRITE, REQUEST_FUA, 0, SIZE_BYTES, model), 0);
	assert_int_equal(atomic_load(&memory->counts[REQUEST_FLUSH]), 1);
	assert_int_equal(run(memory, REQUEST_ZERO, REQUEST_FUA, 0, MIB, NULL), 0);
	assert_int_equal(atomic_load(&memory->counts[REQUEST_FLUSH]), 2);
	assert_int_equal(atomic_load(&memory->forced_writes), 1);
	memset(model, 0, MIB);
	assert_matches(memory, model);
}

static void fast_zeroing_that_would_be_slow_changes_nothing(void **state)
{
	struct memory_device *memory = open_usual(state);
	unsigned char *model = copy_of(memory);

	assert_int_equal(run(memory, REQUEST_ZERO, REQUEST_FAST, 1, MIB, NULL), -EOPNOTSUPP);
	assert_int_equal(run(memory, REQUEST_ZERO, REQUEST_FAST, 1, 10, NULL), -EOPNOTSUPP);
	assert_matches(memory, model);
}

static void discard_spares_the_blocks_that_it_covers_in_part(void **state)
{
	struct memory_device *memory = open_usual(state);
	unsigned char *model = copy_of(memory);

	assert_int_equal(run(memory, REQUEST_DISCARD, 0, 1, 3 * BLOCK_BYTES, NULL), 0);
	assert_int_equal(run(memory, REQUEST_DISCARD, 0, MIB + 1, BLOCK_BYTES, NULL), 0);
	memset(model + BLOCK_BYTES, 0, 2 * BLOCK_BYTES);
	assert_matches(memory, model);
}

static void extent_starts_and_ends_where_it_was_asked_to(void **state)
{
	struct memory_device *memory = memory_device_open(*state, GIB, MIB, BLOCK_BYTES);
	struct extent extent;
	struct error error;

	assert_int_equal(device_extent(memory->adapted, 5, 2 * MIB, &extent, &error), 0);
	assert_true(extent.length_bytes == MIB - 5 && !extent.zero);
	assert_int_equal(device_extent(memory->adapted, MIB + 5, 7, &extent, &error), 0);
	assert_true(extent.length_bytes == 7 && extent.zero && extent.hole);
	close_device(memory);
}

static void waiting_call_refuses_a_range_outside_the_device(void **state)
{
	struct memory_device *memory = open_usual(state);
	struct error error;
	char data[2];

	assert_int_equal(device_read(memory->adapted, SIZE_BYTES - 1, data, 2, &error), -1);
	assert_non_null(strstr(error.message, "has only 2097152 bytes"));
	assert_int_equal(device_read(memory->adapted, UINT64_MAX, data, 2, &error), -1);
	assert_int_equal(device_read(memory->adapted, SIZE_BYTES, data, 0, &error), 0);
	close_device(memory);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_range_at_any_address_acts_like_an_array),
		cmocka_unit_test(parallel_writes_within_blocks_lose_nothing),
		cmocka_unit_test(partial_write_does_not_undo_a_whole_block_write),
		cmocka_unit_test(partial_write_does_not_undo_zeroing_that_wraps_round_the_lock),
		cmocka_unit_test(read_waits_for_a_partial_write_to_its_block),
		cmocka_unit_test(partial_write_changes_nothing_if_its_block_is_unreadable),
		cmocka_unit_test(one_bad_piece_fails_the_whole_request),
		cmocka_unit_test(forced_write_is_forced_whole_or_flushed_once),
		cmocka_unit_test(fast_zeroing_that_would_be_slow_changes_nothing),
		cmocka_unit_test(discard_spares_the_blocks_that_it_covers_in_part),
		cmocka_unit_test(extent_starts_and_ends_where_it_was_asked_to),
		cmocka_unit_test(waiting_call_refuses_a_range_outside_the_device),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
