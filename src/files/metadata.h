/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The cache behind file_system_read. It is not the engine's (block/metadata.h), whose misses start
 * on a worker and end in a callback, and whose blocks are read whole or not at all. A reader waits
 * on its own thread, where a hit is a copy with no lock, and one bad sector must not cost it the
 * sectors around that.
 */
#pragma once

#include "block/device.h"

/* It grows on demand, up to a quarter of the exports' share of the memory. */
struct file_metadata_cache *metadata_create(const struct engine *engine, struct error *error);
void metadata_destroy(struct file_metadata_cache *metadata);

/* Always of the same device. */
int metadata_read(struct file_metadata_cache *metadata, struct device *device,
		  uint64_t offset_bytes, void *data, size_t length_bytes, struct error *error);
