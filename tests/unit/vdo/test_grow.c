/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/blocking.h"
#include "block/memory_device.h"
#include "target/vdo/grow.h"
#include "unit.h"
#include "vdo/opened.h"

#define OLD_BLOCKS 600U
/* More than the old slab holds. */
#define NEW_BLOCKS 1200U

static void write_blocks(struct cut_store *store, uint32_t first, uint32_t end)
{
	struct device *device = open_volume(store, NULL);
	uint8_t block[VDO_BLOCK_BYTES];
	struct error error;

	for (uint32_t lbn = first; lbn < end; lbn++) {
		fill_block(block, value_of(VALUE_NOISE, lbn));
		assert_int_equal(
			device_write(device, lbn * VDO_BLOCK_BYTES, block, sizeof(block), &error),
			0);
	}
	close_volume(device);
}

/* A sample of the blocks: those below end hold their values, and the rest zeros. */
static void assert_holds(struct cut_store *store, uint32_t end)
{
	struct device *device = open_to_read(store);
	uint8_t block[VDO_BLOCK_BYTES];
	struct error error;

	for (uint32_t lbn = 0; lbn < device->size_bytes / VDO_BLOCK_BYTES; lbn += 13) {
		assert_int_equal(
			device_read(device, lbn * VDO_BLOCK_BYTES, block, sizeof(block), &error),
			0);
		assert_int_equal(value_in_block(block), lbn < end ? value_of(VALUE_NOISE, lbn) : 0);
	}
	close_volume(device);
	assert_sound(store);
}

static void sweep(struct engine *engine, uint32_t written_blocks)
{
	struct cut_store *store = cut_store_open(engine, 16 * MIB, CUT_GARBAGE);
	struct vdo_layout layout = small_layout(OLD_BLOCKS, 1);
	struct vdo_disk old = {.device = cut_store_device(store)};
	uint64_t physical_blocks;
	struct error error;
	uint64_t start;

	vdo_layout_plan(&layout, &old);
	assert_int_equal(vdo_layout_write(&old, &error) || vdo_layout_publish(&old, &error), 0);
	if (written_blocks)
		write_blocks(store, 0, written_blocks);
	old = disk_of(store);
	start = cut_store_now(store);
	physical_blocks = vdo_growth_min_blocks(&old.super);
	assert_int_equal(vdo_grow(&old, NEW_BLOCKS, physical_blocks, &error), 0);

	for (uint64_t time = start; time <= cut_store_now(store); time++) {
		for (uint64_t seed = 0; seed < 4; seed++) {
			struct cut_store *cut =
				cut_store_cut(store, time, seed < 2 ? seed : time * seed);
			struct vdo_disk disk = disk_of(cut);

			assert_holds(cut, written_blocks);
			if (disk.super.logical_blocks == OLD_BLOCKS) {
				assert_int_equal(disk.super.slab_count, 1);
				assert_true(time < cut_store_now(store));
				assert_int_equal(
					vdo_grow(&disk, NEW_BLOCKS, physical_blocks, &error), 0);
			}
			write_blocks(cut, written_blocks, NEW_BLOCKS);
			assert_holds(cut, NEW_BLOCKS);
			cut_store_close(cut);
		}
	}
	cut_store_close(store);
}

static void test_a_cut_leaves_the_old_size_or_the_new_and_all_data(void **state)
{
	sweep(*state, OLD_BLOCKS);
}

/* Its summary is garbage. */
static void test_a_volume_that_was_never_opened_grows(void **state)
{
	sweep(*state, 0);
}

static void test_the_new_journal_never_overlaps_the_old_summary(void **state)
{
	struct vdo_layout layout = small_layout(OLD_BLOCKS, 1);
	struct vdo_disk disk;

	/* One block short of a second slab. */
	layout.physical_blocks += layout.slab_blocks - 1;
	vdo_layout_plan(&layout, &disk);
	vdo_layout_set_physical(&disk.super, vdo_growth_min_blocks(&disk.super));
	assert_int_equal(disk.super.partitions[VDO_PARTITION_JOURNAL].pbn, layout.physical_blocks);
	vdo_layout_set_physical(&disk.super, vdo_growth_max_blocks(&disk.super));
	assert_int_equal(disk.super.slab_count, VDO_SLABS_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_cut_leaves_the_old_size_or_the_new_and_all_data),
		cmocka_unit_test(test_a_volume_that_was_never_opened_grows),
		cmocka_unit_test(test_the_new_journal_never_overlaps_the_old_summary),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
