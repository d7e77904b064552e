/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The segments layer: ranges of other devices, end to end. It is a device-mapper table's data path,
 * with dm-linear and dm-stripe: a segment deals its chunks out to its legs in turn, and a linear
 * one has one leg and one chunk.
 */
#pragma once

#include "block/device.h"

struct segment_leg {
	struct device *device; /* Adapted. It contains the leg's share of the segment. */
	uint64_t offset_bytes;
};

struct segment {
	uint64_t end_bytes; /* It starts where the one before ends, and is whole rows of chunks. */
	uint64_t chunk_bytes;
	const struct segment_leg *legs;
	unsigned leg_count;
	struct segment_leg only_leg; /* Room for legs to point to, which saves a cache miss. */
};

/* All that this points to outlives the layer. */
struct segments_options {
	const char *name;
	const struct segment *segments;
	size_t segment_count; /* 1 or more. */
	/*
	 * Where a flush goes: each device that holds the legs' writes, once. Through the legs, a
	 * flush would reach a device as often as there are ways down to it.
	 */
	struct device *const *holders;
	size_t holder_count;
};

/* It is read-only if any leg is. */
struct device *segments_open(const struct segments_options *options, struct error *error);
