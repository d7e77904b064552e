/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Carries requests from any threads to a device's workers, and knows when the last has ended. */
#pragma once

#include <lamina/lamina.h>

#include "block/device.h"

/* A request as the caller made it, with a range and flags that suit the device. */
struct order {
	enum request_op op;
	unsigned flags; /* Of enum request_flag. */
	uint64_t offset_bytes;
	uint64_t length_bytes; /* It may be 0. */
	void *data;	       /* For an extent, where to put it. */
	lamina_done_function *done;
	void *context;
};

struct intake *intake_create(struct device *device, struct error *error);

/* Any thread. After success, done runs exactly once, on a worker, and never inside this call. */
int intake_submit(struct intake *intake, const struct order *order, struct error *failure);

/* Not on a worker, and once. Refuses further orders, and waits until every done has returned. */
void intake_drain(struct intake *intake);

/* Once it is drained, or was never used. NULL is fine. */
void intake_destroy(struct intake *intake);
