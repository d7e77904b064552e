/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finding the parts of a device that cannot be read. */
#pragma once

#include "block/copy.h"
#include "block/losses.h"

/* What is found is whole chunks of this size, but for the last of the device. */
static inline uint64_t unreadable_chunk_bytes(const struct device *device)
{
	return max_u64(DEVICE_PIECE_BYTES, device->natural_block_bytes);
}

/*
 * Not on a worker. Reads the whole of an adapted device, but for its large holes. Notes what fails
 * in losses, and merges them.
 */
int unreadable_find(struct device *device, const struct copy_options *options,
		    struct losses *losses, struct error *error);
