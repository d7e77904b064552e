/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A valve: a device on top of a volume that can hold all requests back for a moment, so that what
 * lies below can be changed or replaced. While it is open it only counts, each worker by itself.
 *
 * None of these calls is for a worker, and only one thread makes them at a time.
 */
#pragma once

#include "block/device.h"

/* A device with no more request_bytes than this, or than the first, can be put below. */
#define VALVE_ROOM_BYTES 512

/* It does not own lower, which is adapted. So is the result. */
struct device *valve_open(struct device *lower, struct error *error);

/* New requests wait from now on. Returns once all earlier ones have completed. */
void valve_shut(struct device *device);

/* Whether it can stand in for what was there. It may be read-only: changes then fail. */
bool valve_fits(const struct device *valve, const struct device *lower);

/* Lets requests go on to a device that fits, and takes on its size. With NULL they all fail. */
void valve_resume(struct device *device, struct device *lower);

/* The device that requests last went to, or NULL. */
struct device *valve_lower(const struct device *valve);

/* Whether requests fail for want of a device below that takes them. */
bool valve_is_impaired(const struct device *valve);
