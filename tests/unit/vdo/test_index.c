/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The index on its disk. Its ring is tiny here, so that it wraps around within a few MiB. */
#include <pthread.h>
#include <stdio.h>

#include "block/blocking.h"
#include "block/memory_device.h"
#include "target/vdo/index/index.h"
#include "target/vdo/index/region.h"
#include "unit.h"
#include "vdo/small_volume.h"

#define CHAPTERS 8
#define RECORDS UINT64_C(2048)
/* A run of less than three chapters never waits for the disk, so nothing of it is dropped. */
#define RUN_NAMES UINT64_C(5000)

static struct engine *engine;
static atomic_uint warnings;
static char last_warning[ERROR_MESSAGE_BYTES];

struct volume {
	struct cut_store *store;
	struct vdo_disk disk;
	struct uds_shape shape;
};

static void note_warning(void *context, const char *message)
{
	warnings++;
	snprintf(last_warning, sizeof(last_warning), "%s", message);
}

static int set_up(void **state)
{
	const struct engine_options options = {.threads = 1, .warn = note_warning};
	struct error error;

	engine = *state = engine_create(&options, &error);
	return engine ? 0 : -1;
}

static struct volume volume_of_shape(struct uds_shape shape)
{
	struct vdo_layout layout = small_layout(1000, 8);
	struct volume volume = {.shape = shape};
	struct error error;

	layout.index_blocks = shape.blocks;
	layout.physical_blocks += shape.blocks;
	volume.store = formatted_store(engine, &layout);
	assert_int_equal(vdo_disk_load(&volume.disk, cut_store_device(volume.store), &error), 0);
	warnings = 0;
	return volume;
}

static struct volume new_volume(void)
{
	return volume_of_shape(uds_shape_make(RECORDS / UDS_PAGE_RECORDS, 2, CHAPTERS, false));
}

static struct volume cut_of(const struct volume *volume, uint64_t time, uint64_t seed)
{
	struct volume cut = *volume;

	cut.store = cut_store_cut(volume->store, time, seed);
	cut.disk.device = cut_store_device(cut.store);
	return cut;
}

static struct vdo_index *open_index(const struct volume *volume)
{
	struct error error;
	struct vdo_index *index = vdo_index_open_shaped(&volume->disk, &volume->shape, &error);

	assert_non_null(index);
	return index;
}

/* No two share a key, as a few would by chance in so small an index. */
static struct vdo_name name_of(uint64_t number)
{
	struct vdo_name name;

	put_be64(put_be64(name.bytes, number * UINT64_C(0x9e3779b97f4a7c15)),
		 number * UINT64_C(0xd1342543de82ef95));
	return name;
}

static struct vdo_mapping mapping_of(const struct volume *volume, uint64_t number)
{
	return vdo_mapping_make(1 + (unsigned)(number % 15),
				volume->disk.super.slabs_pbn + number % 797);
}

static void record(const struct volume *volume, struct vdo_index *index, uint64_t number,
		   uint64_t mapping_number)
{
	struct vdo_name name = name_of(number);

	vdo_index_record(index, &name, mapping_of(volume, mapping_number));
}

static void run(const struct volume *volume, uint64_t first, uint64_t end)
{
	struct vdo_index *index = open_index(volume);

	for (uint64_t number = first; number < end; number++)
		record(volume, index, number, number);
	vdo_index_close(index);
}

static bool advises(const struct volume *volume, const struct vdo_index *index, uint64_t number,
		    uint64_t mapping_number)
{
	struct vdo_name name = name_of(number);
	struct vdo_mapping advice = vdo_index_lookup(index, &name);
	struct vdo_mapping expected = mapping_of(volume, mapping_number);

	assert_true(!advice.pbn || vdo_is_valid_mapping(&volume->disk.super, advice));
	return advice.pbn == expected.pbn && advice.state == expected.state;
}

static uint64_t count_held(const struct volume *volume, const struct vdo_index *index,
			   uint64_t first, uint64_t end)
{
	uint64_t count = 0;

	for (uint64_t number = first; number < end; number++)
		count += advises(volume, index, number, number);
	return count;
}

static uint64_t count_stored(const struct volume *volume, uint64_t first, uint64_t end)
{
	struct vdo_index *index = open_index(volume);
	uint64_t count = count_held(volume, index, first, end);

	vdo_index_close(index);
	return count;
}

/* Gives the open chapter, after checking that the kernel would meet no bad one amid good ones. */
static uint64_t check_ring(const struct volume *volume)
{
	const struct uds_identity identity = {volume->shape, 1, volume->disk.geometry.nonce, 0};
	struct uds_region *region = uds_region_create(volume->disk.device, &identity);
	enum uds_header_kind kind;
	bool any_sound = false;
	struct error error;
	uint64_t open;

	assert_int_equal(uds_region_read_header(region, &kind, &error), 0);
	assert_int_equal(kind, UDS_HEADER_USUAL);
	assert_int_equal(uds_region_find_open_chapter(region, &open, &error), 0);
	for (uint64_t number = uds_oldest_chapter(&volume->shape, open); number < open; number++) {
		bool sound;

		assert_int_equal(uds_region_read_chapter(region, number, &sound, &error), 0);
		assert_true(sound || !any_sound);
		any_sound = sound;
	}
	uds_region_destroy(region);
	return open;
}

static void test_closing_keeps_the_names_and_uses_up_no_chapter(void **state)
{
	struct volume volume = new_volume();

	for (uint64_t first = 0; first < 3000; first += 100)
		run(&volume, first, first + 100);
	assert_int_equal(count_stored(&volume, 0, 4000), 3000);
	assert_int_equal(check_ring(&volume), 1);
	assert_int_equal(warnings, 0);
	cut_store_close(volume.store);
}

static void test_a_run_that_adds_nothing_writes_nothing(void **state)
{
	struct volume volume = new_volume();
	uint64_t time;

	run(&volume, 0, 3000);
	time = cut_store_now(volume.store);
	run(&volume, 2500, 3000);
	assert_int_equal(cut_store_now(volume.store), time);
	cut_store_close(volume.store);
}

static void test_the_ring_keeps_the_newest_and_those_seen_again(void **state)
{
	struct volume volume = new_volume();
	uint64_t end = 8 * RUN_NAMES;

	for (uint64_t first = 0; first < end; first += RUN_NAMES) {
		run(&volume, first, first + RUN_NAMES);
		run(&volume, 0, 10);
	}
	assert_int_equal(check_ring(&volume), end / RECORDS);
	assert_int_equal(count_stored(&volume, end - (CHAPTERS - 1) * RECORDS, end),
			 (CHAPTERS - 1) * RECORDS);
	assert_int_equal(count_stored(&volume, 0, end - CHAPTERS * RECORDS), 10);
	cut_store_close(volume.store);
}

static void test_the_latest_advice_wins_in_open_and_closed_chapters(void **state)
{
	struct volume volume = new_volume();
	struct vdo_index *index = open_index(&volume);

	for (uint64_t turn = 0; turn < 5; turn++)
		for (uint64_t number = 0; number < 300; number++)
			record(&volume, index, number, number + turn);
	for (uint64_t pass = 1; pass <= 2; pass++) {
		vdo_index_close(index);
		index = open_index(&volume);
		for (uint64_t number = 0; number < 300; number++)
			assert_true(advises(&volume, index, number, number + 4));
		for (uint64_t number = pass * RECORDS; number < (pass + 1) * RECORDS; number++)
			record(&volume, index, number, number);
	}
	vdo_index_close(index);
	cut_store_close(volume.store);
}

struct zone {
	const struct volume *volume;
	struct vdo_index *index;
	unsigned parity;
	pthread_t thread;
};

static void *run_zone(void *argument)
{
	const struct zone *zone = argument;

	for (uint64_t number = 0; number < 200 * RECORDS; number++) {
		struct vdo_name name = name_of(number);

		if (vdo_index_shard(zone->index, &name) % 2 == zone->parity)
			record(zone->volume, zone->index, number, number);
	}
	return NULL;
}

static void test_zones_that_outrun_the_disk_leave_a_sound_ring(void **state)
{
	struct volume volume = new_volume();
	struct vdo_index *index = open_index(&volume);
	struct zone zones[] = {{&volume, index, 0, 0}, {&volume, index, 1, 0}};

	for (size_t i = 0; i < ARRAY_LENGTH(zones); i++)
		assert_int_equal(pthread_create(&zones[i].thread, NULL, run_zone, &zones[i]), 0);
	for (size_t i = 0; i < ARRAY_LENGTH(zones); i++)
		pthread_join(zones[i].thread, NULL);
	vdo_index_close(index);
	assert_true(check_ring(&volume) >= 4);
	assert_true(count_stored(&volume, 0, 200 * RECORDS) >= 4 * RECORDS);
	cut_store_close(volume.store);
}

/* Whatever happened before, the index takes new names, keeps them, and stays inside its region. */
static void check_usable(const struct volume *volume)
{
	struct vdo_disk disk;
	struct error error;

	run(volume, MIB, MIB + 100);
	assert_int_equal(count_stored(volume, MIB, MIB + 100), 100);
	assert_int_equal(vdo_disk_load(&disk, volume->disk.device, &error), 0);
	check_ring(volume);
}

static void test_a_power_cut_loses_only_the_newest_names(void **state)
{
	struct volume volume = new_volume();

	for (uint64_t first = 0; first < 5 * RUN_NAMES; first += RUN_NAMES) {
		uint64_t start = cut_store_now(volume.store);
		/* Names in the chapters that the last run closed and this one leaves alone. */
		uint64_t safe_end = round_down(first, RECORDS);
		uint64_t safe_first = safe_end - min_u64(safe_end, 4 * RECORDS);

		run(&volume, first, first + RUN_NAMES);
		for (uint64_t time = start; time <= cut_store_now(volume.store); time++) {
			struct volume cut = cut_of(&volume, time, time % 8 ? time : CUT_DROP_ALL);

			assert_int_equal(count_stored(&cut, safe_first, safe_end),
					 safe_end - safe_first);
			check_usable(&cut);
			cut_store_close(cut.store);
		}
	}
	assert_int_equal(warnings, 0);
	cut_store_close(volume.store);
}

static void test_a_cut_while_saving_leaves_the_earlier_save(void **state)
{
	struct volume volume = new_volume();

	run(&volume, 0, 100);
	for (uint64_t first = 100; first < 400; first += 100) {
		uint64_t start = cut_store_now(volume.store);

		run(&volume, first, first + 100);
		for (uint64_t time = start; time <= cut_store_now(volume.store); time++) {
			for (uint64_t seed = 0; seed < 6; seed++) {
				struct volume cut = cut_of(&volume, time, seed);
				uint64_t count = count_stored(&cut, 0, 400);

				assert_true(count == first + 100 ||
					    (count == first && time < cut_store_now(volume.store)));
				cut_store_close(cut.store);
			}
		}
	}
	cut_store_close(volume.store);
}

static void test_an_io_error_gives_one_warning_and_names_stay_in_memory(void **state)
{
	struct volume volume = new_volume();
	bool failed = true;

	run(&volume, 0, 3000);
	for (uint64_t request = 0; failed; request++) {
		struct volume cut = cut_of(&volume, cut_store_now(volume.store), CUT_KEEP_ALL);
		struct vdo_index *index;
		struct volume after;

		warnings = 0;
		cut_store_fail(cut.store, request, 1);
		index = open_index(&cut);
		for (uint64_t number = 3000; number < 5000; number++)
			record(&cut, index, number, number);
		assert_int_equal(count_held(&cut, index, 3000, 5000), 2000);
		vdo_index_close(index);
		failed = cut_store_requests(cut.store) > request;
		assert_int_equal(warnings, failed);
		after = cut_of(&cut, cut_store_now(cut.store), request);
		check_usable(&after);
		cut_store_close(after.store);
		cut_store_close(cut.store);
	}
	cut_store_close(volume.store);
}

static void overwrite(const struct volume *volume, uint64_t block, uint64_t offset_bytes,
		      const void *bytes, size_t length_bytes)
{
	struct error error;

	assert_int_equal(device_write(volume->disk.device,
				      (1 + block) * VDO_BLOCK_BYTES + offset_bytes, bytes,
				      length_bytes, &error),
			 0);
}

static void test_a_bad_chapter_amid_good_ones_is_mended(void **state)
{
	struct volume volume = new_volume();

	run(&volume, 0, 3 * RECORDS);
	overwrite(&volume, uds_chapter_block(&volume.shape, 1), 0, engine->zeros, UDS_PAGE_BYTES);
	assert_int_equal(count_stored(&volume, 0, 3 * RECORDS), 3 * RECORDS);
	assert_int_equal(check_ring(&volume), 3);
	cut_store_close(volume.store);
}

static void test_damage_anywhere_gives_only_valid_advice(void **state)
{
	struct volume volume = new_volume();
	const struct uds_shape *shape = &volume.shape;
	const uint64_t blocks[] = {0,
				   1,
				   uds_chapter_block(shape, 0),
				   uds_chapter_block(shape, 1),
				   uds_chapter_block(shape, 1) + 2 * UDS_PAGE_BLOCKS,
				   uds_save_block(shape, 0),
				   uds_open_chapter_block(shape, 0)};

	run(&volume, 0, RUN_NAMES);
	for (uint64_t seed = 0; seed < 350; seed++) {
		struct volume cut = cut_of(&volume, cut_store_now(volume.store), CUT_KEEP_ALL);
		uint64_t luck = seed;
		uint8_t noise[4];

		fill_with_noise(noise, sizeof(noise), seed);
		overwrite(&cut, blocks[seed % ARRAY_LENGTH(blocks)],
			  next_random(&luck) % (seed % 2 ? 24 : 300), noise, 1 + seed % 4);
		run(&cut, RUN_NAMES, 2 * RUN_NAMES);
		count_stored(&cut, 0, 2 * RUN_NAMES);
		cut_store_close(cut.store);
	}
	cut_store_close(volume.store);
}

/* MurmurHash3 can be inverted, so a client can crowd one list of a chapter and of a save. */
static void test_names_that_a_client_made_up_leave_a_sound_ring(void **state)
{
	struct volume volume = volume_of_shape(uds_shape_make(16, 2, CHAPTERS, false));
	struct vdo_index *index = open_index(&volume);

	for (uint64_t number = 0; number < 2 * volume.shape.chapter_records; number++) {
		struct vdo_name name;

		put_be64(put_be64(name.bytes, ~number), number << 16);
		vdo_index_record(index, &name, mapping_of(&volume, number));
	}
	vdo_index_close(index);
	assert_int_equal(check_ring(&volume), 2);
	assert_int_equal(warnings, 0);
	cut_store_close(volume.store);
}

static void test_an_index_that_cannot_be_written_is_left_alone(void **state)
{
	static const struct {
		int32_t memory;
		bool sparse;
		const char *warning;
	} kinds[] = {
		{-256, true, "sparse, so it is read but not written"},
		{-1280, false, "old or unknown kind"},
		{17, false, "above 16 GiB"},
		{1024, true, "no room"},
	};
	struct vdo_layout layout = small_layout(1000, 8);
	struct error error;

	layout.index_blocks = 50000000;
	layout.physical_blocks += layout.index_blocks;
	for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
		struct volume volume = {.store = cut_store_open(engine, 256 * GIB, CUT_GARBAGE)};
		struct vdo_index *index;

		vdo_layout_plan(&layout, &volume.disk);
		volume.disk.device = cut_store_device(volume.store);
		volume.disk.geometry.index_memory = kinds[i].memory;
		volume.disk.geometry.index_sparse = kinds[i].sparse;
		index = vdo_index_open(&volume.disk, &error);
		assert_non_null(strstr(last_warning, kinds[i].warning));
		record(&volume, index, 1, 1);
		assert_true(advises(&volume, index, 1, 1));
		vdo_index_close(index);
		assert_int_equal(cut_store_now(volume.store), 0);
		cut_store_close(volume.store);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_closing_keeps_the_names_and_uses_up_no_chapter),
		cmocka_unit_test(test_a_run_that_adds_nothing_writes_nothing),
		cmocka_unit_test(test_the_ring_keeps_the_newest_and_those_seen_again),
		cmocka_unit_test(test_the_latest_advice_wins_in_open_and_closed_chapters),
		cmocka_unit_test(test_zones_that_outrun_the_disk_leave_a_sound_ring),
		cmocka_unit_test(test_a_power_cut_loses_only_the_newest_names),
		cmocka_unit_test(test_a_cut_while_saving_leaves_the_earlier_save),
		cmocka_unit_test(test_an_io_error_gives_one_warning_and_names_stay_in_memory),
		cmocka_unit_test(test_a_bad_chapter_amid_good_ones_is_mended),
		cmocka_unit_test(test_damage_anywhere_gives_only_valid_advice),
		cmocka_unit_test(test_names_that_a_client_made_up_leave_a_sound_ring),
		cmocka_unit_test(test_an_index_that_cannot_be_written_is_left_alone),
	};

	return cmocka_run_group_tests(tests, set_up, engine_tear_down);
}
