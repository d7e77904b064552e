/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-cache's metadata. An input damages it, and the volume is then read. */
#include "block/adapt.h"
#include "block/blocking.h"
#include "persistent.h"
#include "target/cache/cache.h"

#define CACHE_BLOCKS 600 /* Two blocks of the array. */
#define ORIGIN_BYTES (CACHE_BLOCK_MIN_BYTES * 3 * CACHE_BLOCKS)

enum {
	MAPPINGS_ROOT = 1,
	MAPPINGS,
	DIRTY_ROOT = MAPPINGS + 2,
	DIRTY,
	BLOCKS
};

static struct fuzz_disk *original, *cached, *origin;

static void put_array(uint64_t root, uint32_t count, uint64_t (*value)(uint64_t index))
{
	uint8_t *node = fuzz_disk_edit(original, root);

	put_le32(node + PD_NODE_FLAGS, PD_LEAF);
	put_le32(put_le32(node + PD_NODE_ROOM, 252), sizeof(uint64_t));
	for (uint32_t index = 0; index * PD_ARRAY_ROOM < count; index++) {
		const uint64_t first = index * PD_ARRAY_ROOM;
		const uint32_t values = (uint32_t)min_u64(PD_ARRAY_ROOM, count - first);
		uint8_t *bytes = fuzz_disk_edit(original, root + 1 + index);

		put_le32(put_le32(put_le32(bytes + PD_ARRAY_ROOM_FIELD, PD_ARRAY_ROOM), values), 8);
		for (size_t i = 0; i < values; i++)
			put_le64(bytes + PD_ARRAY_HEADER_BYTES + 8 * i, value(first + i));
		pd_block_seal(bytes, PD_ARRAY, root + 1 + index);
		put_le64(node + pd_key_offset(index), index);
		put_le64(node + pd_value_offset(node, index), root + 1 + index);
		put_le32(node + PD_NODE_COUNT, index + 1);
	}
	pd_block_seal(node, PD_NODE, root);
}

static uint64_t mapping(uint64_t index)
{
	return 3 * index << 16 | index % 4;
}

void fuzz_set_up(void)
{
	uint8_t *super;

	original = fuzz_disk_create(BLOCKS, PD_BLOCK_BYTES);
	cached = fuzz_disk_create(CACHE_BLOCKS, CACHE_BLOCK_MIN_BYTES);
	origin = fuzz_disk_create(ORIGIN_BYTES / CACHE_BLOCK_MIN_BYTES, CACHE_BLOCK_MIN_BYTES);
	fuzz_disk_present(cached, true, false);
	fuzz_disk_present(origin, true, false);
	put_array(MAPPINGS_ROOT, CACHE_BLOCKS, mapping);
	put_array(DIRTY_ROOT, (CACHE_BLOCKS + 63) / 64, mapping);
	super = fuzz_disk_edit(original, 0);
	put_le32(super + 4, 1);
	put_le32(put_le64(super + 32, 06142003), 2);
	put_le64(super + 192, MAPPINGS_ROOT);
	put_le32(put_le32(put_le32(super + 232, CACHE_BLOCK_MIN_BYTES / 512), 8), CACHE_BLOCKS);
	put_le64(super + 284, DIRTY_ROOT);
	pd_block_seal(super, PD_CACHE_SUPERBLOCK, 0);
}

void fuzz_make_seeds(void)
{
	put_metadata_seeds(original);
}

void fuzz_run(struct fuzz_input *input)
{
	struct fuzz_disk *disk = take_damaged_metadata(original, input);
	struct line_input inputs[] = {{.device = fuzz_disk_present(disk, true, false)},
				      {.device = cached->adapted},
				      {.device = origin->adapted}};
	struct cache_parameters parameters = {.block_bytes = CACHE_BLOCK_MIN_BYTES};
	const struct line line = {&cache_target, ORIGIN_BYTES, &parameters, .inputs = inputs,
				  .input_count = CACHE_INPUTS};
	struct arena arena = {0};
	const struct target_context context = {.engine = fuzz_engine(), .arena = &arena};
	struct error error = {0};
	struct device *device = device_adapt(cache_target.open(&line, &context, &error), &error);
	bool is_changed = disk->device.size_bytes != original->device.size_bytes;

	for (uint64_t block = 0; block < BLOCKS; block++)
		is_changed |= fuzz_disk_differs(disk, original, block);
	assert(device || is_changed);
	if (!device)
		fuzz_check_error(&error);
	for (uint64_t at = 0; device && at < ORIGIN_BYTES; at += 57 * CACHE_BLOCK_MIN_BYTES) {
		struct extent extent;
		uint8_t byte;

		fuzz_expect(device_extent(device, at, ORIGIN_BYTES - at, &extent, &error), &error);
		assert(extent.damaged == (device_read(device, at, &byte, 1, &error) < 0));
	}
	fuzz_expect(device_close(device, &error), &error);
	arena_empty(&arena);
	fuzz_disk_destroy(disk);
}
