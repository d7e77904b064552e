/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/memory_device.h"
#include "target/vdo/index/murmur.h"
#include "target/vdo/index/name.h"
#include "target/vdo/index/table.h"
#include "unit.h"

#define KEYS (UINT64_C(1) << NAME_TABLE_KEY_BITS)
/* Two rounds of the widest kernel, one of the narrow one, and some left over. */
#define BLOCKS 39

static void test_names_are_the_kernels_in_batches_of_any_size(void **state)
{
	static const uint8_t expected[] = {0xe7, 0x80, 0xe2, 0xda, 0xfd, 0x9f, 0x88, 0xcd,
					   0xac, 0x7f, 0x54, 0xd5, 0x96, 0x0b, 0xe9, 0x4c};
	static uint8_t bytes[BLOCKS][VDO_BLOCK_BYTES + 1]; /* So that the blocks are unaligned. */
	struct vdo_name names[BLOCKS], alone[BLOCKS];
	const void *blocks[BLOCKS];

	for (size_t i = 0; i < BLOCKS; i++) {
		for (size_t at = 0; at < VDO_BLOCK_BYTES; at++)
			bytes[i][at] = (uint8_t)(at + i * (at / 7 + 1));
		blocks[i] = bytes[i];
		vdo_name_blocks(&blocks[i], 1, &alone[i]);
	}
	assert_memory_equal(&alone[0], expected, VDO_NAME_BYTES);
	for (size_t count = 2; count <= BLOCKS; count++) {
		memset(names, 0, sizeof(names));
		vdo_name_blocks(blocks, count, names);
		assert_memory_equal(names, alone, count * sizeof(names[0]));
	}
}

#ifdef __x86_64__
static void test_each_avx512_lane_absorbs_its_own_block(void **state)
{
	static uint64_t words[MURMUR_AVX512_BLOCKS][VDO_BLOCK_BYTES / sizeof(uint64_t)];
	struct murmur states[MURMUR_AVX512_BLOCKS], expected[MURMUR_AVX512_BLOCKS];
	const void *blocks[MURMUR_AVX512_BLOCKS];
	uint64_t word = 1;

	if (!murmur_avx512_runs_here()) {
		print_message("this CPU lacks AVX-512\n");
		skip();
	}
	for (size_t i = 0; i < MURMUR_AVX512_BLOCKS; i++) {
		struct murmur *one = &expected[i];

		*one = (struct murmur){MURMUR_BLOCK_SEED, MURMUR_BLOCK_SEED};
		for (size_t at = 0; at < ARRAY_LENGTH(words[i]); at++)
			words[i][at] = word *= UINT64_C(0x9e3779b97f4a7c15);
		for (size_t at = 0; at < ARRAY_LENGTH(words[i]); at += 2)
			MURMUR_STEP(one->first, one->second, words[i][at], words[i][at + 1]);
		blocks[i] = words[i];
	}
	murmur_avx512_absorb(blocks, states);
	assert_memory_equal(states, expected, sizeof(states));
}
#endif

/* The dates wrap around. */
static struct name_entry entry_of(uint64_t number, uint64_t keys)
{
	return (struct name_entry){
		number * UINT64_C(0x9e3779b97f) % keys,
		vdo_mapping_make(1 + (unsigned)(number % 15), VDO_PBN_MASK - number),
		(uint16_t)(65000 + number / 100)};
}

static bool holds(const struct name_table *table, struct name_entry entry)
{
	struct name_entry found = name_table_get(table, entry.key);

	return found.mapping.pbn == entry.mapping.pbn &&
	       found.mapping.state == entry.mapping.state && found.chapter == entry.chapter;
}

/* Also checks that the segments come in the order of their keys. */
static size_t count_entries(const struct name_table *table, size_t *segments)
{
	static struct name_entry entries[NAME_TABLE_SEGMENT_SLOTS];
	size_t total = 0;

	*segments = 0;
	for (uint64_t key = 0; key < KEYS; ++*segments) {
		uint64_t first_key = key;
		size_t count = name_table_read(table, &key, entries);

		for (size_t i = 0; i < count; i++)
			assert_in_range(entries[i].key, first_key, key - 1);
		total += count;
	}
	return total;
}

static void test_memory_follows_the_names_and_none_is_lost(void **state)
{
	struct name_table *table = name_table_create(KEYS, 1000);
	size_t segments;

	for (uint64_t i = 0; i < 100000; i++)
		name_table_put(table, entry_of(i, KEYS));
	for (uint64_t i = 0; i < 100000; i++)
		assert_true(holds(table, entry_of(i, KEYS)));
	assert_int_equal(name_table_get(table, entry_of(100000, KEYS).key).mapping.pbn, 0);
	assert_int_equal(count_entries(table, &segments), 100000);
	assert_in_range(segments * NAME_TABLE_SEGMENT_BYTES / 100000, 13, 28);
	name_table_destroy(table);
}

static void test_a_full_table_forgets_the_oldest(void **state)
{
	struct name_table *table = name_table_create(KEYS, 3);
	size_t segments;

	for (uint64_t i = 0; i < 60000; i++)
		name_table_put(table, entry_of(i, KEYS));
	for (uint64_t i = 0; i < 60000; i++)
		if (i < 48000 || i > 51000)
			assert_int_equal(holds(table, entry_of(i, KEYS)), i > 51000);
	assert_true(count_entries(table, &segments) >= 3 * NAME_TABLE_SEGMENT_NAMES);
	assert_int_equal(segments, 3);
	name_table_destroy(table);
}

static void test_keys_that_crowd_one_range_cost_no_memory(void **state)
{
	struct name_table *table = name_table_create(KEYS, 1024);
	size_t segments;

	for (uint64_t i = 0; i < 20000; i++)
		name_table_put(table, entry_of(i, MIB));
	assert_true(holds(table, entry_of(19999, MIB)));
	assert_true(count_entries(table, &segments) < NAME_TABLE_SEGMENT_SLOTS);
	assert_int_equal(segments, 11);
	name_table_destroy(table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_names_are_the_kernels_in_batches_of_any_size),
#ifdef __x86_64__
		cmocka_unit_test(test_each_avx512_lane_absorbs_its_own_block),
#endif
		cmocka_unit_test(test_memory_follows_the_names_and_none_is_lost),
		cmocka_unit_test(test_a_full_table_forgets_the_oldest),
		cmocka_unit_test(test_keys_that_crowd_one_range_cost_no_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
