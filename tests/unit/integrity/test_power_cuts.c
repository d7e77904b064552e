/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A volume takes writes and flushes, and is closed. After a power cut at any point, every block
 * passes verification and holds what was flushed or something later. The same goes for a second
 * cut, while the first is being recovered from.
 */
#include <stdlib.h>
#include <string.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "block/cut_store.h"
#include "block/memory_device.h"
#include "crypto/secret.h"
#include "target/integrity/integrity.h"
#include "target/integrity/journal.h"
#include "unit.h"

#define BLOCKS 96
#define WRITTEN_BLOCKS 80
#define BLOCK_BYTES UINT64_C(1024)
#define SIZE_BYTES (BLOCKS * BLOCK_BYTES)
#define TAG_BYTES 200 /* A section then has only 16 entries. */
#define STEPS 20
#define SEEDS 4

static struct history {
	uint8_t stamps[STEPS + 1][BLOCKS]; /* What each block holds after each step. */
	uint64_t flushed_at[STEPS + 1];	   /* When that was durable, or UINT64_MAX. */
} history;

static uint8_t buffer[BLOCKS][BLOCK_BYTES];
static unsigned stride = 1;
static struct integrity_journal_keys keys;

static struct device *open_volume(struct device *lower, enum integrity_mode mode,
				  const struct integrity_layout *new_layout)
{
	struct integrity_parameters parameters = {mode, "crc32c", TAG_BYTES, .journal_keys = keys,
						  .new_layout = new_layout};
	const struct line line = {&integrity_target,
				  SIZE_BYTES,
				  &parameters,
				  .inputs = &(struct line_input){.device = lower},
				  1,
				  BLOCK_BYTES};
	struct error error;
	struct device *volume = device_adapt(
		line.target->open(&line, &(struct target_context){.engine = lower->engine}, &error),
		&error);

	if (!volume)
		fail_msg("%s", error.message);
	return volume;
}

static struct cut_store *make_store(struct engine *engine, uint32_t sections)
{
	struct integrity_layout layout = {
		INTEGRITY_FIXED_PADDING,   BLOCK_BYTES, TAG_BYTES, sections, 6, 3, SIZE_BYTES,
		.tagged_bytes = SIZE_BYTES};
	struct integrity_journal journal = {.layout = &layout};
	struct cut_store *store;
	struct device *volume;
	struct error error;

	if (keys.mac)
		layout.flags |= INTEGRITY_JOURNAL_MAC | INTEGRITY_SALTED;
	integrity_layout_derive(&layout);
	assert_int_equal(integrity_seal_attach(&layout, &keys, &error), 0);
	store = cut_store_open(engine, integrity_extent_bytes(&layout), CUT_GARBAGE);
	journal.device = cut_store_device(store);
	assert_int_equal(integrity_journal_format(&journal, &error), 0);
	free(journal.buffer);
	volume = open_volume(journal.device, INTEGRITY_DIRECT, &layout);
	assert_int_equal(device_zero(volume, 0, SIZE_BYTES, &error), 0);
	assert_int_equal(device_close(volume, &error), 0);
	assert_int_equal(integrity_layout_store(&layout, journal.device, 0, &error), 0);
	integrity_seal_detach(&layout);
	return store;
}

/* Goes on until something fails. Gives whether nothing did. */
static bool work(struct cut_store *store, struct device *volume)
{
	uint64_t seed = 1;
	struct error error;
	int status = 0;

	memset(&history, 0, sizeof(history));
	for (unsigned step = 1; step <= STEPS; step++) {
		const uint64_t count = 1 + next_random(&seed) % 40;
		const uint64_t first = next_random(&seed) % (WRITTEN_BLOCKS - count);
		const bool flushes = next_random(&seed) % 2;

		memcpy(history.stamps[step], history.stamps[step - 1], BLOCKS);
		memset(history.stamps[step] + first, (int)step, count);
		memset(buffer, (int)step, count * BLOCK_BYTES);
		history.flushed_at[step] = UINT64_MAX;
		if (status == 0)
			status = device_write(volume, first * BLOCK_BYTES, buffer,
					      count * BLOCK_BYTES, &error);
		if (status == 0 && flushes)
			status = device_flush(volume, &error);
		if (status == 0 && flushes)
			history.flushed_at[step] = cut_store_now(store);
	}
	return device_close(volume, &error) == 0 && status == 0;
}

static void verify(struct device *lower, uint64_t time)
{
	struct device *volume = open_volume(lower, INTEGRITY_JOURNAL, NULL);
	unsigned durable = STEPS;
	struct error error;

	if (device_read(volume, 0, buffer, SIZE_BYTES, &error) < 0)
		fail_msg("after a cut at %u: %s", (unsigned)time, error.message);
	assert_int_equal(device_close(volume, &error), 0);
	while (history.flushed_at[durable] > time)
		durable--;
	/* With a bitmap, each sector of a block may be of another age. */
	for (uint64_t at = 0; at < SIZE_BYTES; at += SECTOR_BYTES) {
		const uint8_t *sector = &buffer[at / BLOCK_BYTES][at % BLOCK_BYTES];

		assert_memory_equal(sector, sector + 1, SECTOR_BYTES - 1);
		assert_in_range(*sector, history.stamps[durable][at / BLOCK_BYTES], STEPS);
		assert_int_equal(history.stamps[*sector][at / BLOCK_BYTES], *sector);
	}
}

static void verify_cut(struct cut_store *store, uint64_t time, uint64_t seed)
{
	struct cut_store *cut = cut_store_cut(store, time, seed), *again;
	struct device *lower = cut_store_device(cut);

	lower->read_only = true;
	verify(lower, time);
	assert_int_equal(cut_store_now(cut), 0);
	lower->read_only = false;
	verify(lower, time);
	again = cut_store_cut(cut, next_random(&seed) % (cut_store_now(cut) + 1), seed);
	verify(cut_store_device(again), time);
	cut_store_close(again);
	cut_store_close(cut);
}

static void sweep(struct engine *engine, enum integrity_mode mode, uint32_t sections)
{
	struct cut_store *store = make_store(engine, sections);
	const uint64_t start = cut_store_now(store);

	assert_true(work(store, open_volume(cut_store_device(store), mode, NULL)));
	for (uint64_t time = start; time <= cut_store_now(store); time += stride) {
		for (uint64_t seed = 0; seed < SEEDS; seed++)
			verify_cut(store, time, seed <= CUT_KEEP_ALL ? seed : seed + SEEDS * time);
	}
	cut_store_close(store);
}

static void test_journal_of_one_section(void **state)
{
	sweep(*state, INTEGRITY_JOURNAL, 1);
}

static void test_journal_that_wraps_inside_a_batch(void **state)
{
	sweep(*state, INTEGRITY_JOURNAL, 7);
}

/* CBC chains a section's sectors, and the MAC spans them, but each reaches the disk by itself. */
static void test_journal_with_keys(void **state)
{
	uint8_t bytes[16] = {1};
	const struct secret key = {bytes, .length = sizeof(bytes)};

	keys = (struct integrity_journal_keys){"hmac(sha256)", "cbc(aes)", &key, &key};
	sweep(*state, INTEGRITY_JOURNAL, 3);
	keys = (struct integrity_journal_keys){0};
}

static void test_bitmap(void **state)
{
	sweep(*state, INTEGRITY_BITMAP, 2);
}

static void test_failure_of_any_request(void **state)
{
	for (unsigned request = 0; request < 60; request += stride) {
		struct cut_store *store = make_store(*state, 7);
		struct device *volume =
			open_volume(cut_store_device(store),
				    request % 2 ? INTEGRITY_BITMAP : INTEGRITY_JOURNAL, NULL);

		cut_store_fail(store, cut_store_requests(store) + request / 2, 1);
		assert_false(work(store, volume));
		verify_cut(store, cut_store_now(store), request);
		cut_store_close(store);
	}
}

/* With an argument, it tries only a sample. */
int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_journal_of_one_section),
		cmocka_unit_test(test_journal_that_wraps_inside_a_batch),
		cmocka_unit_test(test_journal_with_keys),
		cmocka_unit_test(test_bitmap),
		cmocka_unit_test(test_failure_of_any_request),
	};

	if (count > 1)
		stride = (unsigned)strtoul(arguments[1], NULL, 10);
	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
