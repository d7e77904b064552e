/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The linear layer: one range of the device below. */
#pragma once

#include "block/device.h"

/* The lower device is adapted, and contains the range. */
struct device *linear_open(struct device *lower, uint64_t offset_bytes, uint64_t size_bytes,
			   struct error *error);
