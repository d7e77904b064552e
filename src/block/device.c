/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/device.h"

#include <assert.h>

static void lay_out_requests(struct device *device, size_t state_bytes, uint32_t lower_bytes)
{
	device->lower_offset_bytes =
		(uint32_t)round_up(sizeof(struct request) + state_bytes, alignof(struct request));
	device->request_bytes = device->lower_offset_bytes + lower_bytes;
}

void device_init(struct device *device, const struct device_ops *ops, struct engine *engine,
		 const char *name, size_t state_bytes)
{
	*device = (struct device){
		.ops = ops,
		.engine = engine,
		.name = name,
		.block_bytes = 1,
		.natural_block_bytes = 1,
		.data_alignment_bytes = 1,
	};
	lay_out_requests(device, state_bytes, 0);
}

void device_init_on(struct device *device, const struct device_ops *ops, const struct device *lower,
		    size_t state_bytes)
{
	*device = *lower;
	device->ops = ops;
	device->wrapped = NULL;
	lay_out_requests(device, state_bytes, lower->request_bytes);
}

void device_forward(struct device *lower, struct request *request)
{
	/* Checked between every two devices, so that none of them has to. */
	assert(device_contains(lower, request->offset_bytes, request->length_bytes));
	assert(((request->offset_bytes | request->length_bytes) & (lower->block_bytes - 1)) == 0);
	assert((request->length_bytes == 0) == (request->op == REQUEST_FLUSH));
	assert(!lower->read_only || !request_modifies(request));

	request->device = lower;
	lower->ops->submit(lower, request);
}

void device_submit_timed(struct device *device, struct request *request,
			 struct stopwatch *stopwatch)
{
	request->stopwatch = stopwatch;
	request->worker = work_self(device->engine->scheduler);
	assert(request->worker != WORK_NO_WORKER);
	device_forward(device, request);
}

void device_submit(struct device *device, struct request *request)
{
	device_submit_timed(device, request, NULL);
}

int device_close(struct device *device, struct error *error)
{
	return device ? device->ops->close(device, error) : 0;
}

int device_close_after(struct device *device, int status, struct error *error)
{
	struct error later_error;

	return device_close(device, status < 0 ? &later_error : error) < 0 ? -1 : status;
}
