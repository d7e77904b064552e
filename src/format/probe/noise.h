/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Telling noise from other data: all that can be seen of a volume that has no signature. */
#pragma once

#include "block/device.h"

#define NOISE_HINT "it looks random, as a TrueCrypt or VeraCrypt volume does: try --type tcrypt"

/* For 512 bytes. Random ones always pass, in practice. So can compressed ones. */
bool sector_looks_random(const uint8_t *sector);

/* By its first sector. False if that cannot be read. */
bool device_looks_random(struct device *device);
