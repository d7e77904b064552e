/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "block/device.h"

/* Cheaper than this, moving a request and its data to another CPU costs more than doing it here. */
#define DEVICE_MOVE_MIN_COST_NS 8000

/*
 * Wraps a device so that it takes requests of any length, at any offset and address, and can
 * always write zeros. Large requests are spread over the workers. In a metered engine it also
 * gets a meter.
 *
 * The result owns the device, and closes it. On failure the device is closed at once. A NULL device
 * gives NULL and leaves the error alone, so that a constructor's result can be passed straight in.
 */
struct device *device_adapt(struct device *device, struct error *error);

/* The device that was adapted. */
struct device *device_core(struct device *device);

/*
 * Lengthens an adapted store whose core can grow. The next flush makes that durable. Not on a
 * worker, and with no request in flight.
 */
int device_grow(struct device *device, uint64_t size_bytes, struct error *error);
