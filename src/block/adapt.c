/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/adapt.h"

#include <assert.h>

#include "block/adapters.h"
#include "block/meter.h"

static struct device *upper_or_close(struct device *upper, struct device *lower)
{
	struct error ignored;

	if (upper)
		upper->wrapped = lower;
	else
		device_close(lower, &ignored);
	return upper;
}

struct device *device_adapt(struct device *device, struct error *error)
{
	struct device *top = device;

	if (!device)
		return NULL;
	assert(device->block_bytes <= DEVICE_BLOCK_MAX_BYTES);
	assert(device->size_bytes % device->block_bytes == 0);

	if (device->block_bytes > 1 || device->data_alignment_bytes > 1)
		top = upper_or_close(align_open(device, error), top);
	if (top)
		top = upper_or_close(split_open(top, device, error), top);
	if (top)
		top = upper_or_close(zeroes_open(top, device, error), top);
	if (top && device->engine->meters && device->ops->kind)
		top = upper_or_close(meter_open(top, device, error), top);
	return top;
}

struct device *device_core(struct device *device)
{
	while (device->wrapped)
		device = device->wrapped;
	return device;
}

int device_grow(struct device *device, uint64_t size_bytes, struct error *error)
{
	struct device *core = device_core(device);

	assert(size_bytes > device->size_bytes);
	if (core->ops->grow(core, size_bytes, error) < 0)
		return -1;
	for (; device; device = device->wrapped)
		device_set_size(device, size_bytes);
	return 0;
}
