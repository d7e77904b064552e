/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The cost of a new keyslot. It is cryptsetup that unlocks a volume at boot, so the cost follows
 * cryptsetup's speed on this machine, and not Lamina's.
 */
#pragma once

#include "format/luks/kdf.h"

/*
 * Sets the cost at which cryptsetup takes that long to derive a key of this size.
 * Argon2 gets more memory first, up to the memory_kib that is set, and then more passes.
 */
int luks_kdf_calibrate(struct luks_kdf *kdf, size_t key_bytes, uint32_t time_ms,
		       struct error *error);
