/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Copying a whole header, with its keyslots, from one device to another. */
#pragma once

#include "format/luks/header.h"

/*
 * Durably, and byte for byte unless one of LUKS2's copies is flawed, which is then mended.
 * If the device has a header for the same key, that is given as present, and is used up. After a
 * power cut, all its keys or all the source's then open the volume, if there was spare room.
 */
int luks_write_over(struct device *device, const struct luks_header *source,
		    struct luks_header *present, struct error *error);
