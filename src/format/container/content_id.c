/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/container/content_id.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/random.h"

#define ID_DIGITS 8

struct id_guard {
	struct device device;
	struct device *disk, *descriptor;
	uint64_t offset_bytes;
	unsigned digits; /* The descriptor has room for only so many of the last. */
	char text[ID_DIGITS + 1];
	/* Until it is set, every change writes the ID. They all write the same, so none waits. */
	atomic_bool is_written;
};

static struct id_guard *guard_of(struct device *device)
{
	return CONTAINER_OF(device, struct id_guard, device);
}

static void id_written(struct request *lower)
{
	struct request *request = lower->owner;
	struct id_guard *guard = guard_of(request->device);

	if (lower->status) {
		request_complete(request, lower->status);
		return;
	}
	atomic_store(&guard->is_written, true);
	device_forward(guard->disk, request);
}

static void guard_submit(struct device *device, struct request *request)
{
	struct id_guard *guard = guard_of(device);
	struct request *lower = request_lower(request);

	if (!request_modifies(request) || atomic_load(&guard->is_written)) {
		device_forward(guard->disk, request);
		return;
	}
	*lower = (struct request){.op = REQUEST_WRITE,
				  .flags = REQUEST_FUA,
				  .offset_bytes = guard->offset_bytes,
				  .length_bytes = guard->digits,
				  .data = guard->text + ID_DIGITS - guard->digits,
				  .done = id_written,
				  .owner = request};
	device_submit_timed(guard->descriptor, lower, request->stopwatch);
}

static int guard_close(struct device *device, struct error *error)
{
	struct device *disk = guard_of(device)->disk;

	free(guard_of(device));
	return device_close(disk, error);
}

/* Its last digit differs from the old one's, and it is never the ID that means "no parent". */
static int choose_id(struct id_guard *guard, uint32_t old_id, struct error *error)
{
	uint32_t id;

	do {
		if (random_fill(&id, sizeof(id), error) < 0)
			return -1;
	} while (id % 16 == old_id % 16 || id == UINT32_MAX);
	snprintf(guard->text, sizeof(guard->text), "%08" PRIx32, id);
	return 0;
}

struct device *content_id_guard(struct device *disk, struct device *descriptor,
				const struct container *container, struct error *error)
{
	static const struct device_ops ops = {.submit = guard_submit, .close = guard_close};
	struct id_guard *guard;
	struct error ignored;

	if (!disk)
		return NULL;
	guard = calloc(1, sizeof(*guard));
	if (!guard)
		(void)error_no_memory(error);
	if (!guard || choose_id(guard, container->content_id, error) < 0) {
		free(guard);
		device_close(disk, &ignored);
		return NULL;
	}
	guard->disk = disk;
	guard->descriptor = descriptor;
	guard->offset_bytes = container->id_offset_bytes;
	guard->digits = container->id_digits;
	device_init_on(&guard->device, &ops, disk, 0);
	guard->device.wrapped = disk;
	guard->device.request_bytes =
		(uint32_t)max_u64(guard->device.request_bytes,
				  guard->device.lower_offset_bytes + descriptor->request_bytes);
	return &guard->device;
}
