/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The metadata cache, at the least memory: 512 KiB of it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block/metadata.h"
#include "memory_device.h"
#include "unit.h"
#include "work/memory/budget.h"

#define LIMIT_BYTES (ENGINE_MEMORY_MIN_BYTES / 8)
#define DISK_BYTES (4 * MIB)
#define BLOCK_BYTES 4096

struct owner {
	struct engine *engine;
	struct memory_device *disk;
	struct metadata *metadata;
	uint32_t block_bytes;
	atomic_uint validations;
	int verdict; /* For a block's first read, if it is not 0. */
	struct metadata_wait *undecided;
	sem_t is_undecided;
};

/* One get, from the test's thread. */
struct getter {
	struct metadata_wait wait;
	struct owner *owner;
	struct work_task task;
	bool pins, was_hit, is_right;
	uint64_t dirty_epoch;
	sem_t finished;
};

static int validate(void *context, struct metadata_wait *wait, int status)
{
	struct owner *owner = context;

	owner->validations++;
	if (status || wait->reads > 1 || !owner->verdict)
		return status;
	if (owner->verdict == METADATA_UNDECIDED) {
		owner->undecided = wait;
		sem_post(&owner->is_undecided);
	}
	return owner->verdict;
}

static struct owner *open_owner(struct engine *engine, struct metadata_options options)
{
	static uint64_t seed;
	struct owner *owner = calloc(1, sizeof(*owner));
	struct error error;

	assert_non_null(owner);
	owner->engine = engine;
	owner->disk = memory_device_open(engine, DISK_BYTES, DISK_BYTES, 512);
	fill_with_noise(owner->disk->bytes, DISK_BYTES, ++seed);
	owner->block_bytes = options.block_bytes =
		options.block_bytes ? options.block_bytes : BLOCK_BYTES;
	options.device = owner->disk->adapted;
	options.validate = validate;
	options.context = owner;
	sem_init(&owner->is_undecided, 0, 0);
	owner->metadata = metadata_open(&options, &error);
	assert_non_null(owner->metadata);
	return owner;
}

static void close_owner(struct owner *owner)
{
	struct error error;

	metadata_close(owner->metadata);
	device_close(owner->disk->adapted, &error);
	free(owner);
}

static void block_came(struct metadata_wait *wait)
{
	struct getter *getter = CONTAINER_OF(wait, struct getter, wait);
	const struct owner *owner = getter->owner;

	if (wait->block) {
		getter->is_right = !memcmp(wait->block->bytes,
					   wait->is_new ? owner->engine->zeros
							: owner->disk->bytes + wait->offset_bytes,
					   owner->block_bytes);
		if (getter->pins)
			metadata_pin(wait->block);
		if (getter->dirty_epoch)
			metadata_mark_dirty(wait->block, getter->dirty_epoch);
		metadata_release(wait->block);
	}
	sem_post(&getter->finished);
}

static void run_get(struct work_task *task)
{
	struct getter *getter = CONTAINER_OF(task, struct getter, task);

	getter->was_hit = metadata_get(getter->owner->metadata, &getter->wait);
	if (getter->was_hit)
		block_came(&getter->wait);
}

static void start(struct getter *getter, struct owner *owner, uint64_t number)
{
	static unsigned turn;

	getter->owner = owner;
	getter->wait.key = getter->wait.offset_bytes = number * owner->block_bytes;
	getter->wait.request = malloc(owner->disk->adapted->request_bytes);
	getter->wait.done = block_came;
	getter->task.run = run_get;
	sem_init(&getter->finished, 0, 0);
	work_post(owner->engine->scheduler, turn++ % owner->engine->options.threads, &getter->task);
}

static int finish(struct getter *getter)
{
	TEMP_FAILURE_RETRY(sem_wait(&getter->finished));
	free(getter->wait.request);
	assert_true(getter->wait.status || getter->is_right);
	return getter->wait.status;
}

static struct getter get_as(struct owner *owner, uint64_t number, struct getter getter)
{
	start(&getter, owner, number);
	finish(&getter);
	return getter;
}

static struct getter get(struct owner *owner, uint64_t number)
{
	return get_as(owner, number, (struct getter){0});
}

static void get_all_at_once(struct owner **owners, unsigned owner_count, unsigned count)
{
	struct getter *getters = calloc(count, sizeof(*getters));
	uint64_t random = count;

	assert_non_null(getters);
	for (unsigned i = 0; i < count; i++) {
		struct owner *owner = owners[i % owner_count];

		start(&getters[i], owner, next_random(&random) % (DISK_BYTES / owner->block_bytes));
	}
	for (unsigned i = 0; i < count; i++)
		assert_int_equal(finish(&getters[i]), 0);
	free(getters);
}

static void test_every_size_is_read_once_and_then_hit(void **state)
{
	for (uint32_t bytes = METADATA_BLOCK_MIN_BYTES; bytes <= METADATA_BLOCK_MAX_BYTES;
	     bytes *= 2) {
		struct owner *owner =
			open_owner(*state, (struct metadata_options){.block_bytes = bytes});
		uint8_t copy[8];

		assert_false(metadata_peek(owner->metadata, bytes, 0, sizeof(copy), copy));
		assert_false(get(owner, 1).was_hit);
		assert_true(get(owner, 1).was_hit);
		assert_int_equal(owner->validations, 1);
		assert_true(metadata_peek(owner->metadata, bytes, 100, sizeof(copy), copy));
		assert_memory_equal(copy, owner->disk->bytes + bytes + 100, sizeof(copy));
		assert_int_equal(metadata_cached_bytes(owner->metadata), bytes);
		close_owner(owner);
	}
}

static void test_bad_block_fails_and_is_not_kept(void **state)
{
	struct owner *owner = open_owner(*state, (struct metadata_options){0});

	owner->disk->bad_offset_bytes = 0;
	assert_int_equal(get(owner, 0).wait.status, -EIO);
	assert_int_equal(get(owner, DISK_BYTES / BLOCK_BYTES).wait.status, -EBADMSG);
	owner->verdict = -EUCLEAN;
	assert_int_equal(get(owner, 1).wait.status, -EUCLEAN);
	assert_int_equal(metadata_cached_bytes(owner->metadata), 0);
	owner->verdict = METADATA_READ_AGAIN;
	assert_int_equal(get(owner, 1).wait.reads, 2);
	assert_true(get(owner, 1).was_hit);
	close_owner(owner);
}

static void decide(void *argument)
{
	const struct owner *owner = argument;

	metadata_decide(owner->undecided, owner->verdict);
}

static void test_all_who_wait_share_one_read_and_its_late_verdict(void **state)
{
	for (int verdict = 0; verdict >= -1; verdict--) {
		struct owner *owner = open_owner(*state, (struct metadata_options){0});
		struct getter getters[7] = {0};
		uint8_t byte;

		owner->verdict = METADATA_UNDECIDED;
		for (size_t i = 0; i < ARRAY_LENGTH(getters); i++)
			start(&getters[i], owner, 0);
		TEMP_FAILURE_RETRY(sem_wait(&owner->is_undecided));
		engine_await_workers(owner->engine);
		assert_null(metadata_find(owner->metadata, 0));
		assert_false(metadata_peek(owner->metadata, 0, 0, 1, &byte));
		owner->verdict = verdict;
		engine_call(owner->engine, owner->undecided->worker, decide, owner);
		for (size_t i = 0; i < ARRAY_LENGTH(getters); i++)
			assert_int_equal(finish(&getters[i]), verdict);
		assert_int_equal(owner->disk->counts[REQUEST_READ], 1);
		close_owner(owner);
	}
}

static void test_new_and_offered_blocks_are_not_read(void **state)
{
	struct owner *owner = open_owner(*state, (struct metadata_options){0});

	assert_true(get_as(owner, 0, (struct getter){.wait.is_new = true}).is_right);
	metadata_offer(owner->metadata, BLOCK_BYTES, BLOCK_BYTES, owner->disk->bytes + BLOCK_BYTES);
	assert_true(get(owner, 1).was_hit);
	assert_int_equal(owner->disk->counts[REQUEST_READ], 0);
	close_owner(owner);
}

static void test_block_in_use_outlasts_a_scan(void **state)
{
	struct owner *owner = open_owner(*state, (struct metadata_options){0});
	unsigned misses = 0;

	for (uint64_t number = 1; number < DISK_BYTES / BLOCK_BYTES; number++) {
		misses += !get(owner, 0).was_hit;
		get(owner, number);
	}
	assert_in_range(misses, 1, 3);
	close_owner(owner);
}

static void test_owners_of_any_size_divide_one_limit(void **state)
{
	static const uint32_t sizes[] = {512, 4096, 4096, 64 * KIB};
	struct engine *engine = *state;
	struct owner *owners[ARRAY_LENGTH(sizes)];
	uint64_t total_bytes = 0;

	for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
		owners[i] = open_owner(engine, (struct metadata_options){.block_bytes = sizes[i]});
	get_all_at_once(owners, ARRAY_LENGTH(sizes), 2000);
	/* Whoever is busy alone gets the room that the others had. */
	for (uint64_t number = 0; number < DISK_BYTES / BLOCK_BYTES; number++)
		get(owners[1], number);
	assert_in_range(metadata_cached_bytes(owners[1]->metadata), LIMIT_BYTES * 3 / 4,
			LIMIT_BYTES);
	for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
		total_bytes += metadata_cached_bytes(owners[i]->metadata);
		close_owner(owners[i]);
	}
	assert_in_range(total_bytes, 1, LIMIT_BYTES);
	/* All is repaid but the workers' credit. */
	assert_in_range(work_budget_used_bytes(engine->layer_budget), 0,
			ENGINE_MEMORY_MIN_BYTES / 4 / 8);
}

static void test_gets_end_while_another_owner_has_pinned_everything(void **state)
{
	struct owner *hog = open_owner(*state, (struct metadata_options){.kept_pins = 200});
	struct owner *other = open_owner(*state, (struct metadata_options){.kept_pins = 1});
	struct metadata_block *pinned[201];

	for (size_t i = 0; i < ARRAY_LENGTH(pinned); i++)
		pinned[i] = get_as(i ? hog : other, i, (struct getter){.pins = true}).wait.block;
	get_all_at_once(&other, 1, 500);
	assert_in_range(metadata_cached_bytes(other->metadata), 1, 3 * BLOCK_BYTES);
	for (size_t i = 0; i < ARRAY_LENGTH(pinned); i++) {
		assert_true(get(i ? hog : other, i).was_hit);
		metadata_unpin(pinned[i]);
	}
	close_owner(hog);
	close_owner(other);
}

static void test_dirty_blocks_stay_until_their_epoch_is_clean(void **state)
{
	struct owner *owner = open_owner(*state, (struct metadata_options){.gets_dirty = true});

	for (uint64_t number = 0; number < 3; number++)
		get_as(owner, number, (struct getter){.dirty_epoch = 1});
	get_as(owner, 2, (struct getter){.dirty_epoch = 2});
	get_all_at_once(&owner, 1, 1000);
	for (uint64_t number = 0; number < 3; number++)
		assert_true(get(owner, number).was_hit);
	metadata_clean(owner->metadata, 2);
	for (uint64_t number = 3; number < DISK_BYTES / BLOCK_BYTES; number++)
		get(owner, number);
	assert_false(get(owner, 0).was_hit);
	assert_true(get(owner, 2).was_hit);
	close_owner(owner);
}

static void test_writers_that_fill_up_leave_room_for_the_rest(void **state)
{
	struct owner *owners[4];
	uint64_t total = 0;

	for (size_t i = 0; i < ARRAY_LENGTH(owners); i++)
		owners[i] = open_owner(*state, (struct metadata_options){.gets_dirty = true});
	for (size_t i = 0; i < ARRAY_LENGTH(owners); i++) {
		enum metadata_room last = METADATA_ROOMY, room;

		assert_int_equal(metadata_room(owners[i]->metadata), METADATA_ROOMY);
		for (; (room = metadata_room(owners[i]->metadata)) != METADATA_FULL; last = room)
			get_as(owners[i], total++, (struct getter){.dirty_epoch = 1});
		assert_int_equal(last, METADATA_CROWDED);
	}
	assert_in_range(total * BLOCK_BYTES, LIMIT_BYTES / 2, LIMIT_BYTES * 7 / 8);
	for (size_t i = 0; i < ARRAY_LENGTH(owners); i++) {
		metadata_clean(owners[i]->metadata, 2);
		assert_int_equal(metadata_room(owners[i]->metadata), METADATA_ROOMY);
		close_owner(owners[i]);
	}
}

/* The workers replace blocks all the while, with those of another owner and another size too. */
static void test_peek_never_gives_wrong_bytes(void **state)
{
	struct owner *owners[] = {
		open_owner(*state, (struct metadata_options){0}),
		open_owner(*state, (struct metadata_options){0}),
		open_owner(*state, (struct metadata_options){.block_bytes = 16 * KIB})};
	const unsigned count = 6000;
	struct getter *getters = calloc(count, sizeof(*getters));
	uint64_t random = 1, hits = 0;
	uint8_t copy[BLOCK_BYTES];

	assert_non_null(getters);
	for (unsigned i = 0; i < count; i++) {
		start(&getters[i], owners[i % ARRAY_LENGTH(owners)], next_random(&random) % 200);
		if (i >= 32)
			assert_int_equal(finish(&getters[i - 32]), 0);
		for (unsigned look = 0; look < 50; look++) {
			uint64_t offset_bytes = next_random(&random) % 200 * BLOCK_BYTES;

			if (!metadata_peek(owners[0]->metadata, offset_bytes, 0, sizeof(copy),
					   copy))
				continue;
			assert_false(
				memcmp(copy, owners[0]->disk->bytes + offset_bytes, sizeof(copy)));
			hits++;
		}
	}
	for (unsigned i = count - 32; i < count; i++)
		assert_int_equal(finish(&getters[i]), 0);
	assert_true(hits > 0);
	free(getters);
	for (size_t i = 0; i < ARRAY_LENGTH(owners); i++)
		close_owner(owners[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_every_size_is_read_once_and_then_hit),
		cmocka_unit_test(test_bad_block_fails_and_is_not_kept),
		cmocka_unit_test(test_all_who_wait_share_one_read_and_its_late_verdict),
		cmocka_unit_test(test_new_and_offered_blocks_are_not_read),
		cmocka_unit_test(test_block_in_use_outlasts_a_scan),
		cmocka_unit_test(test_owners_of_any_size_divide_one_limit),
		cmocka_unit_test(test_gets_end_while_another_owner_has_pinned_everything),
		cmocka_unit_test(test_dirty_blocks_stay_until_their_epoch_is_clean),
		cmocka_unit_test(test_writers_that_fill_up_leave_room_for_the_rest),
		cmocka_unit_test(test_peek_never_gives_wrong_bytes),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
