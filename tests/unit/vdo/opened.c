/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "vdo/opened.h"

#include "block/adapt.h"
#include "block/memory_device.h"
#include "target/vdo/check.h"
#include "target/vdo/usage.h"
#include "unit.h"

void fill_block(uint8_t *block, uint32_t value)
{
	const size_t noise_bytes[VALUE_KINDS] = {VDO_BLOCK_BYTES, 1200, 8, 8 + value * 104 % 4000};

	memset(block, 0, VDO_BLOCK_BYTES);
	if (value)
		fill_with_noise(block, noise_bytes[value % VALUE_KINDS], value);
	put_le32(block, value);
}

uint32_t value_in_block(const uint8_t *block)
{
	uint8_t expected[VDO_BLOCK_BYTES];

	fill_block(expected, get_le32(block));
	if (memcmp(block, expected, sizeof(expected)) != 0)
		fail_msg("a block holds bytes that were never written");
	return get_le32(block);
}

struct device *try_to_open(struct cut_store *store, const struct vdo_layer_options *options,
			   struct error *error)
{
	const struct vdo_layer_options defaults = {0};

	return device_adapt(
		vdo_layer_open(cut_store_device(store), options ? options : &defaults, error),
		error);
}

struct device *open_volume(struct cut_store *store, const struct vdo_layer_options *options)
{
	struct error error;
	struct device *device = try_to_open(store, options, &error);

	if (!device)
		fail_msg("%s", error.message);
	return device;
}

struct device *open_to_read(struct cut_store *store)
{
	struct device *device;

	cut_store_device(store)->read_only = true;
	device = open_volume(store, NULL);
	cut_store_device(store)->read_only = false;
	return device;
}

void close_volume(struct device *device)
{
	struct error error;

	if (device_close(device, &error))
		fail_msg("%s", error.message);
}

struct vdo_disk disk_of(struct cut_store *store)
{
	struct vdo_disk disk;
	struct error error;

	assert_int_equal(vdo_disk_load(&disk, cut_store_device(store), &error), 0);
	return disk;
}

struct vdo_usage usage_of(struct cut_store *store)
{
	const struct vdo_disk disk = disk_of(store);
	struct vdo_usage usage;
	struct error error;

	assert_int_equal(vdo_measure_usage(&disk, &usage, &error), 0);
	return usage;
}

static void count_fault(void *context, const struct vdo_finding *finding)
{
	++*(unsigned *)context;
}

static void print_fault(void *context, const struct vdo_finding *finding)
{
	print_error("%s\n", finding->message);
	count_fault(context, finding);
}

static unsigned check(struct cut_store *store, vdo_reporter *report)
{
	const struct vdo_disk disk = disk_of(store);
	struct error error;
	unsigned faults = 0;

	assert_int_equal(vdo_check(&disk, &(struct hooks){0}, report, &faults, &error), 0);
	return faults;
}

unsigned faults_of(struct cut_store *store)
{
	return check(store, count_fault);
}

void assert_sound(struct cut_store *store)
{
	assert_int_equal(check(store, print_fault), 0);
}
