/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Standard input is an image that the kernel wrote. Encoding what was decoded must give it back. */
#include <lz4.h>
#include <stdlib.h>
#include <unistd.h>

#include "target/vdo/format/fragment.h"
#include "target/vdo/format/journal.h"
#include "target/vdo/format/map_page.h"
#include "target/vdo/format/slab.h"
#include "unit.h"

static struct vdo_geometry geometry;
static struct vdo_super super;
static uint8_t block[VDO_BLOCK_BYTES], copy[VDO_BLOCK_BYTES];
static struct error error;

static void read_blocks(uint64_t pbn, void *data, size_t bytes)
{
	assert_int_equal(pread(STDIN_FILENO, data, bytes, (off_t)(pbn * VDO_BLOCK_BYTES)), bytes);
}

static const uint8_t *read_block(uint64_t pbn)
{
	read_blocks(pbn, block, sizeof(block));
	return block;
}

static int read_headers(void **state)
{
	if (vdo_geometry_decode(read_block(0), &geometry, &error))
		return -1;
	return vdo_super_decode(read_block(geometry.super_pbn), &geometry, &super, &error);
}

static void geometry_round_trips(void **state)
{
	vdo_geometry_encode(&geometry, copy);
	assert_memory_equal(copy, read_block(0), sizeof(copy));
}

static void geometry_4_has_no_bias(void **state)
{
	struct vdo_geometry old = geometry, decoded;

	old.version = 4;
	old.bias_blocks = 7;
	vdo_geometry_encode(&old, copy);
	assert_int_equal(get_le64(copy + 20), 93);
	assert_int_equal(vdo_geometry_decode(copy, &decoded, &error), 0);
	assert_int_equal(decoded.bias_blocks, 0);
	assert_int_equal(decoded.super_pbn, geometry.super_pbn);
}

/* The kernel has loaded this volume twice, so its partitions are back in their first order. */
static void super_block_round_trips(void **state)
{
	vdo_super_encode(&super, copy);
	assert_memory_equal(copy, read_block(geometry.super_pbn), VDO_SECTOR_BYTES);
}

static void every_flipped_bit_of_the_super_block_is_noticed(void **state)
{
	struct vdo_super decoded;

	for (unsigned bit = 0; bit < 438 * 8; bit++) {
		vdo_super_encode(&super, copy);
		copy[bit / 8] ^= (uint8_t)(1U << bit % 8);
		assert_int_equal(vdo_super_decode(copy, &geometry, &decoded, &error), -1);
	}
}

static void mappings_keep_all_36_bits(void **state)
{
	const uint8_t bytes[] = {0xaf, 0x44, 0x33, 0x22, 0x11};
	struct vdo_mapping mapping = vdo_mapping_decode(bytes);

	assert_int_equal(mapping.pbn, 0xa11223344);
	assert_int_equal(mapping.state, 15);
	vdo_mapping_encode(mapping, copy);
	assert_memory_equal(copy, bytes, sizeof(bytes));
}

static void root_round_trips(void **state)
{
	read_block(super.roots_pbn);
	assert_int_equal(vdo_page_classify(block, super.nonce, super.roots_pbn), VDO_PAGE_WRITTEN);
	assert_int_equal(vdo_page_classify(block, super.nonce, 1), VDO_PAGE_MISPLACED);
	assert_int_equal(vdo_page_classify(block, 1, super.roots_pbn), VDO_PAGE_BLANK);
	vdo_page_format(copy, super.nonce, super.roots_pbn);
	for (unsigned slot = 0; slot < VDO_PAGE_SLOTS; slot++)
		vdo_page_set(copy, slot, vdo_page_get(block, slot));
	assert_memory_equal(copy, block, sizeof(copy));
}

static void compressed_blocks_round_trip(void **state)
{
	unsigned fragments = 0;

	for (uint64_t pbn = super.slabs_pbn; pbn < super.slabs_pbn + 2000; pbn++) {
		uint8_t data[VDO_BLOCK_BYTES];
		const uint8_t *fragment;
		size_t bytes;

		read_block(pbn);
		vdo_fragments_format(copy);
		for (unsigned slot = 0; (fragment = vdo_fragment_find(block, slot, &bytes));
		     slot++) {
			assert_true(vdo_fragment_expand(block, slot, data));
			assert_int_equal(vdo_fragment_append(copy, fragment, bytes), slot);
			assert_memory_equal(copy + (fragment - block), fragment, bytes);
			assert_true(vdo_fragment_expand(copy, slot, data));
			fragments++;
		}
	}
	assert_true(fragments > 100);
}

static void fragments_stay_inside_their_block(void **state)
{
	size_t bytes;

	vdo_fragments_format(copy);
	assert_int_equal(vdo_fragment_append(copy, block, VDO_FRAGMENT_SPACE_BYTES), 0);
	assert_int_equal(vdo_fragment_append(copy, block, 1), -1);
	assert_non_null(vdo_fragment_find(copy, 0, &bytes));
	put_le16(copy + 10, 1);
	assert_null(vdo_fragment_find(copy, 1, &bytes));
}

/* Stretches of noise, each followed by a pattern that repeats. */
static void make_runs(uint8_t *data, unsigned *seed)
{
	for (size_t at = 0; at < VDO_BLOCK_BYTES;) {
		size_t noise_end = at + 1 + (size_t)rand_r(seed) % 1000;
		size_t end = min_u64(noise_end + (size_t)rand_r(seed) % 3000, VDO_BLOCK_BYTES);
		size_t period = 1 + (size_t)rand_r(seed) % min_u64(noise_end, 40);

		for (; at < end; at++)
			data[at] = at < noise_end ? (uint8_t)rand_r(seed) : data[at - period];
	}
}

static bool expands_as_lz4_does(const char *fragment, int length_bytes)
{
	char expected[VDO_BLOCK_BYTES] = {0}, data[VDO_BLOCK_BYTES] = {0};
	bool is_sound = LZ4_decompress_safe(fragment, expected, length_bytes, VDO_BLOCK_BYTES) ==
			VDO_BLOCK_BYTES;

	vdo_fragments_format(copy);
	assert_int_equal(vdo_fragment_append(copy, fragment, (size_t)length_bytes), 0);
	assert_int_equal(vdo_fragment_expand(copy, 0, data), is_sound);
	assert_true(!is_sound || memcmp(data, expected, sizeof(data)) == 0);
	return is_sound;
}

/* Long sequences bypass the library, so they must get its bytes, and its verdict on damage. */
static void long_runs_expand_as_lz4_does(void **state)
{
	for (unsigned round = 0, seed = 0; round < 40; round++) {
		char fragment[VDO_FRAGMENT_SPACE_BYTES];
		int length_bytes;

		make_runs(block, &seed);
		length_bytes = LZ4_compress_default((const char *)block, fragment, VDO_BLOCK_BYTES,
						    sizeof(fragment));
		assert_true(expands_as_lz4_does(fragment, length_bytes));
		for (int at = 1; at < length_bytes; at++) {
			char sound = fragment[at - 1];

			assert_false(expands_as_lz4_does(fragment, at));
			fragment[at - 1] = (char)rand_r(&seed);
			expands_as_lz4_does(fragment, length_bytes);
			fragment[at - 1] = sound;
		}
	}
}

/* One literal, a run, and that many literals more. */
static bool expands_with_ending(uint8_t last_literals)
{
	char fragment[64] = {0x1f, 'a', 1, 0};
	int run_bytes = VDO_BLOCK_BYTES - 1 - last_literals - 19, at = 4;

	for (; run_bytes >= 0; run_bytes -= UINT8_MAX)
		fragment[at++] = (char)min_u64((uint64_t)run_bytes, UINT8_MAX);
	fragment[at++] = (char)(last_literals << 4);
	return expands_as_lz4_does(fragment, at + last_literals);
}

/* The kernel could not read such a fragment, so no write may come to share it. */
static void a_run_may_not_reach_the_last_five_bytes(void **state)
{
	for (uint8_t last_literals = 0; last_literals < 15; last_literals++)
		assert_int_equal(expands_with_ending(last_literals), last_literals >= 5);
}

static void recovery_journal_round_trips(void **state)
{
	struct vdo_journal_entry entries[VDO_JOURNAL_ENTRIES];
	struct vdo_journal_header header;
	uint64_t pbn = super.partitions[VDO_PARTITION_JOURNAL].pbn + 1;

	for (; vdo_journal_header_decode(read_block(pbn), &super, &header) == VDO_JOURNAL_CURRENT;
	     pbn++) {
		for (unsigned i = 0; i < header.entry_count; i++) {
			assert_true(vdo_journal_has_entry(block, i));
			entries[i] = vdo_journal_entry_decode(block, i);
			assert_true(vdo_journal_entry_is_valid(&super, &entries[i]));
		}
		vdo_journal_encode(&super, &header, entries, copy);
		assert_memory_equal(copy, block, sizeof(copy));
	}
	assert_true(pbn > super.partitions[VDO_PARTITION_JOURNAL].pbn + 10);
}

static void slab_journal_round_trips(void **state)
{
	uint64_t pbn = vdo_slab_journal_pbn(&super, 0, 1);
	struct vdo_slab_entry entries[VDO_SLAB_JOURNAL_ENTRIES_MAX];
	struct vdo_slab_journal_header header;

	assert_true(vdo_slab_journal_decode(read_block(pbn), super.nonce, &header));
	assert_true(header.adds_pages);
	assert_int_equal(header.entry_count, vdo_slab_journal_capacity(true));
	for (unsigned i = 0; i < header.entry_count; i++)
		entries[i] = vdo_slab_entry_decode(block, i);
	vdo_slab_journal_encode(super.nonce, &header, entries, copy);
	assert_memory_equal(copy, block, sizeof(copy));
}

static void counts_round_trip(void **state)
{
	uint8_t counts[VDO_COUNTS_PER_BLOCK];
	uint64_t commit_points[VDO_COUNT_SECTORS];

	vdo_counts_decode(read_block(vdo_slab_counts_pbn(&super, 0)), counts, commit_points);
	assert_non_null(memchr(counts, VDO_COUNT_MAX, sizeof(counts)));
	vdo_counts_encode(counts, commit_points[0], copy);
	assert_memory_equal(copy, block, sizeof(copy));
}

static void summary_round_trips(void **state)
{
	static uint8_t summary[VDO_SUMMARY_BLOCKS * VDO_BLOCK_BYTES];
	uint32_t last = super.slab_count - 1;

	read_blocks(super.partitions[VDO_PARTITION_SUMMARY].pbn, summary, sizeof(summary));
	for (uint32_t slab = 0; slab <= last; slab++)
		vdo_summary_set(copy, 1, slab, vdo_summary_get(summary, 1, slab));
	assert_memory_equal(copy, summary, 2 * super.slab_count);
	assert_int_equal(vdo_summary_get(summary, 1, last).free_hint,
			 vdo_free_hint(&super.slab, super.slab.data_blocks));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(geometry_round_trips),
		cmocka_unit_test(geometry_4_has_no_bias),
		cmocka_unit_test(super_block_round_trips),
		cmocka_unit_test(every_flipped_bit_of_the_super_block_is_noticed),
		cmocka_unit_test(mappings_keep_all_36_bits),
		cmocka_unit_test(root_round_trips),
		cmocka_unit_test(compressed_blocks_round_trip),
		cmocka_unit_test(fragments_stay_inside_their_block),
		cmocka_unit_test(long_runs_expand_as_lz4_does),
		cmocka_unit_test(a_run_may_not_reach_the_last_five_bytes),
		cmocka_unit_test(recovery_journal_round_trips),
		cmocka_unit_test(slab_journal_round_trips),
		cmocka_unit_test(counts_round_trip),
		cmocka_unit_test(summary_round_trips),
	};

	return cmocka_run_group_tests(tests, read_headers, NULL);
}
