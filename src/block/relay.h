/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * For a device that only watches requests go by. It does what request_clone, device_submit and
 * request_pass_up would, without repeating their checks or queueing the completion a second time.
 */
#pragma once

#include <string.h>

#include "block/device.h"

/* Makes the nested request an exact copy, for a device that takes all that this one does. */
static inline struct request *relay_prepare(struct request *request, struct device *to,
					    void (*done)(struct request *lower))
{
	struct request *lower = (void *)((char *)request + request->device->lower_offset_bytes);

	memcpy(lower, request, offsetof(struct request, done));
	lower->done = done;
	lower->owner = request;
	lower->sender = request->sender;
	lower->worker = request->worker;
	lower->device = to;
	lower->stopwatch = request->stopwatch;
	return lower;
}

static inline void relay_submit(struct request *lower)
{
	lower->device->ops->submit(lower->device, lower);
}

/* Only from the copy's done, which runs on the submitting worker and outside any submit. */
static inline void relay_complete(const struct request *lower)
{
	struct request *request = lower->owner;

	if (lower->op == REQUEST_EXTENT)
		request->extent = lower->extent;
	request->status = lower->status;
	request->done(request);
}
