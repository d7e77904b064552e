/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/linear.h"

#include <assert.h>
#include <stdlib.h>

struct linear {
	struct device device;
	struct device *lower;
	uint64_t offset_bytes;
};

static void linear_submit(struct device *device, struct request *request)
{
	const struct linear *linear = CONTAINER_OF(device, struct linear, device);
	struct request *lower;

	if (request->op == REQUEST_FLUSH || !linear->offset_bytes) {
		device_forward(linear->lower, request);
		return;
	}
	lower = request_clone(request, request_pass_up);
	lower->offset_bytes += linear->offset_bytes;
	device_submit_timed(linear->lower, lower, request->stopwatch);
}

static int linear_close(struct device *device, struct error *error)
{
	free(CONTAINER_OF(device, struct linear, device));
	return 0;
}

static const struct device_ops linear_ops = {
	.kind = "linear",
	.submit = linear_submit,
	.close = linear_close,
};

struct device *linear_open(struct device *lower, uint64_t offset_bytes, uint64_t size_bytes,
			   struct error *error)
{
	struct linear *linear = calloc(1, sizeof(*linear));

	assert(device_contains(lower, offset_bytes, size_bytes));
	if (!linear) {
		error_no_memory(error);
		return NULL;
	}
	device_init_on(&linear->device, &linear_ops, lower, 0);
	linear->device.size_bytes = size_bytes;
	linear->lower = lower;
	linear->offset_bytes = offset_bytes;
	return &linear->device;
}
