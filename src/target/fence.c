/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/fence.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

struct fence {
	struct device device;
	struct device *lower;
	struct fence_parameters range;
	atomic_bool is_shut;
};

static void fence_submit(struct device *device, struct request *request)
{
	struct fence *fence = CONTAINER_OF(device, struct fence, device);
	const struct fence_parameters *range = &fence->range;
	const bool writes = request->op == REQUEST_WRITE || request->op == REQUEST_ZERO;
	const bool changes = writes || (request->op == REQUEST_DISCARD && device->discards);
	const bool touches = request->offset_bytes < range->end_bytes &&
			     request->offset_bytes + request->length_bytes > range->start_bytes;

	if (!changes || (!touches && !atomic_load(&fence->is_shut))) {
		device_forward(fence->lower, request);
		return;
	}
	if (writes && !atomic_exchange(&fence->is_shut, true))
		engine_warn(device->engine,
			    "%s: a write was refused, to protect %s, and so are all further ones "
			    "until it is opened again; only the first %" PRIu64
			    " bytes are free of it",
			    device->name, range->what, range->start_bytes);
	request_complete(request, -EPERM);
}

static int fence_close(struct device *device, struct error *error)
{
	free(CONTAINER_OF(device, struct fence, device));
	return 0;
}

static struct device *fence_open(const struct line *line, const struct target_context *context,
				 struct error *error)
{
	static const struct device_ops ops = {.submit = fence_submit, .close = fence_close};
	struct fence *fence = calloc(1, sizeof(*fence));

	if (!fence) {
		(void)error_no_memory(error);
		return NULL;
	}
	fence->lower = line->inputs->device;
	fence->range = *(const struct fence_parameters *)line->parameters;
	device_init_on(&fence->device, &ops, fence->lower, 0);
	fence->device.size_bytes = line->size_bytes;
	return &fence->device;
}

const struct target fence_target = {.name = "fence",
				    .parameter_bytes = sizeof(struct fence_parameters),
				    .passes_flushes = true,
				    .open = fence_open};
