/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The vdo layer: dm-vdo's deduplicated, compressed volumes. */
#pragma once

#include "block/device.h"

struct vdo_geometry;

struct vdo_layer_options {
	/* Optional. Stands in for the geometry block of a volume that is still being made. */
	const struct vdo_geometry *geometry;
	/*
	 * Optional. Lets a volume open although it is truncated or its journal is damaged, and is
	 * told so. Its blocks can then be older than they should be. The whole map is read,
	 * to tell whether it has lost or crossed any.
	 */
	void (*damaged)(void *context, const char *message);
	void *context;
	/* For what is written from now on. */
	bool no_deduplication, no_compression;
};

/*
 * It is writable if lower is, unless the kernel has made the volume read-only. A volume that needs
 * recovery is then recovered on the disk, and otherwise in memory.
 */
struct device *vdo_layer_open(struct device *lower, const struct vdo_layer_options *options,
			      struct error *error);
