/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Requests that the caller waits for: headers, set-up and shutdown. Never on a worker, and only
 * on adapted devices. A range that leaves the device, or a change to a read-only one, is an error.
 */
#pragma once

#include <semaphore.h>

#include "block/device.h"

int device_read(struct device *device, uint64_t offset_bytes, void *data, uint64_t length_bytes,
		struct error *error);
int device_write(struct device *device, uint64_t offset_bytes, const void *data,
		 uint64_t length_bytes, struct error *error);
int device_zero(struct device *device, uint64_t offset_bytes, uint64_t length_bytes,
		struct error *error);
int device_flush(struct device *device, struct error *error);

/* A write, and then a flush of the whole device. */
int device_write_durably(struct device *device, uint64_t offset_bytes, const void *data,
			 uint64_t length_bytes, struct error *error);

/* Describes the start of a range that is not empty. */
int device_extent(struct device *device, uint64_t offset_bytes, uint64_t length_bytes,
		  struct extent *extent, struct error *error);

/* For a caller that keeps several requests in flight. */
struct blocking_call {
	struct device *device;
	sem_t finished;
	struct request request; /* Last: the device's part of it follows. */
};

struct blocking_call *blocking_call_create(struct device *device, struct error *error);
void blocking_call_destroy(struct blocking_call *call);

/* Each start that succeeds needs one wait, after which the call can be used again. */
int blocking_call_start(struct blocking_call *call, enum request_op op, uint64_t offset_bytes,
			void *data, uint64_t length_bytes, struct error *error);
int blocking_call_wait(struct blocking_call *call, struct error *error);
