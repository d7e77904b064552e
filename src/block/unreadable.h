/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finding the chunks of a device that cannot be read. */
#pragma once

#include "block/copy.h"

struct unreadable {
	uint64_t chunk_bytes;
	uint8_t *failures; /* A bit for each. The caller frees it, if the search succeeded. */
};

/* Not on a worker. Reads the whole of an adapted device, but for its large holes. */
int unreadable_find(struct device *device, const struct copy_options *options,
		    struct unreadable *unreadable, struct error *error);

/* Whether a chunk that failed overlaps the range. */
bool unreadable_overlaps(const struct unreadable *unreadable, uint64_t offset_bytes,
			 uint64_t length_bytes);
