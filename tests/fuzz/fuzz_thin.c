/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Thin metadata. An input damages a pool, which is then checked, read and written. */
#include "block/adapt.h"
#include "block/blocking.h"
#include "persistent.h"
#include "small_pool.h"

static struct fuzz_disk *original;
static struct device *data;

static struct place nowhere(const void *context, uint64_t offset_bytes)
{
	return (struct place){.length_bytes = UINT64_MAX - offset_bytes};
}

void fuzz_set_up(void)
{
	const struct fan_out_options options = {.name = "data",
						.size_bytes = SMALL_DATA_BLOCKS * SMALL_BLOCK_BYTES,
						.locate = nowhere};
	struct error error;

	data = device_adapt(fan_out_open(fuzz_engine(), &options, &error), &error);
	assert(data);
	original = fuzz_disk_create(SMALL_METADATA_BLOCKS, PD_BLOCK_BYTES);
	small_pool_make(fuzz_disk_present(original, false, false));
}

void fuzz_make_seeds(void)
{
	put_metadata_seeds(original);
}

/* Extents and reads agree about damage, and a sound volume has none. */
static void read_volume(struct device *device, bool is_sound)
{
	struct extent extent;
	struct error error;
	uint8_t byte;

	for (uint64_t at = 0; at < device->size_bytes; at += 37 * SMALL_BLOCK_BYTES) {
		fuzz_expect(device_extent(device, at, device->size_bytes - at, &extent, &error),
			    &error);
		assert(extent.length_bytes && device_contains(device, at, extent.length_bytes));
		assert(!extent.damaged || !is_sound);
		assert(extent.damaged ==
		       (device_read(device, at + extent.length_bytes - 1, &byte, 1, &error) < 0));
	}
}

static void write_volume(struct device *device)
{
	struct error error;

	/* They may fail: a hostile pool can be sound and full. */
	(void)device_write(device, SMALL_VOLUME_BYTES - SMALL_BLOCK_BYTES - 1, "ab", 2, &error);
	(void)device_zero(device, SMALL_BLOCK_BYTES, SMALL_VOLUME_BYTES / 2, &error);
	fuzz_expect(device_flush(device, &error), &error);
}

void fuzz_run(struct fuzz_input *input)
{
	struct fuzz_disk *disk = take_damaged_metadata(original, input);
	struct small_pool pool;
	struct error error = {0};
	int findings = -1;

	if (small_pool_open(&pool, fuzz_disk_present(disk, false, false), data, &error) == 0)
		findings = small_pool_check(&pool, &error);
	if (findings < 0)
		fuzz_check_error(&error);
	for (unsigned id = 0; id < SMALL_VOLUMES && pool.volumes[id].device; id++)
		read_volume(pool.volumes[id].device, findings == 0);
	assert(!disk->changes);
	if (findings >= 0 && pool.volumes[0].device && pool.volumes[1].device &&
	    !pool.volumes[1].device->read_only) {
		write_volume(pool.volumes[1].device);
		read_volume(pool.volumes[0].device, findings == 0);
		assert(findings || small_pool_check(&pool, &error) == 0);
	}
	fuzz_expect(small_pool_close(&pool, &error), &error);
	fuzz_disk_destroy(disk);
}
