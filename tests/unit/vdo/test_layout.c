/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/memory_device.h"
#include "target/vdo/index/shape.h"
#include "unit.h"
#include "vdo/small_volume.h"

/* The figures are those of volumes that vdoformat made. */
static void test_index_sizes_are_vdoformats(void **state)
{
	static const struct {
		int32_t memory;
		bool sparse;
		uint64_t blocks;
	} sizes[] = {
		{-256, false, 679127}, {-512, false, 1366399}, {-768, false, 2053669},
		{1, false, 2732747},   {2, false, 5496229},    {-256, true, 5822251},
		{1, true, 23452645},
	};
	struct uds_shape shape;

	for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
		assert_true(uds_shape_of_memory(sizes[i].memory, sizes[i].sparse, &shape));
		assert_int_equal(shape.blocks, sizes[i].blocks);
	}
	assert_false(uds_shape_of_memory(0, false, &shape));
	assert_false(uds_shape_of_memory(-1280, false, &shape));
}

static void test_a_cut_while_formatting_leaves_the_old_volume_none_or_the_new(void **state)
{
	struct vdo_layout layout = small_layout(1000, 2);
	struct cut_store *store = formatted_store(*state, &layout);
	struct vdo_disk disk = {.device = cut_store_device(store)};
	uint64_t start = cut_store_now(store);
	struct error error;

	layout.logical_blocks = 2000;
	vdo_layout_plan(&layout, &disk);
	assert_int_equal(vdo_layout_write(&disk, &error) || vdo_layout_publish(&disk, &error), 0);
	for (uint64_t time = start; time <= cut_store_now(store); time++) {
		for (uint64_t seed = 0; seed < 20; seed++) {
			struct cut_store *cut = cut_store_cut(store, time, seed);

			if (vdo_disk_load(&disk, cut_store_device(cut), &error)) {
				assert_int_equal(error.kind, ERROR_UNSUPPORTED);
				assert_in_range(time, start + 1, cut_store_now(store) - 1);
			} else {
				assert_int_equal(disk.super.logical_blocks,
						 time <= start + 1 ? 1000 : 2000);
				assert_int_equal(disk.super.slab_count, 2);
			}
			cut_store_close(cut);
		}
	}
	cut_store_close(store);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_index_sizes_are_vdoformats),
		cmocka_unit_test(test_a_cut_while_formatting_leaves_the_old_volume_none_or_the_new),
	};

	return cmocka_run_group_tests(tests, engine_set_up, engine_tear_down);
}
