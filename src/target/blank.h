/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-zero and dm-error: devices that store nothing. They take any request, unadapted. */
#pragma once

#include "block/device.h"

/* Both are as large as a device can be. This one reads as zeros, and drops what is written. */
struct device *blank_open_zero(struct engine *engine, struct error *error);

/* Everything but a flush fails with EIO. */
struct device *blank_open_error(struct engine *engine, struct error *error);
