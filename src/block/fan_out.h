/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The fan-out: a device that only redirects. Its owner supplies a function from an offset to a
 * place. The fan-out cuts each request where the place changes, sends the parts down side by side,
 * and joins the results.
 */
#pragma once

#include "block/device.h"

/* Where a run of bytes really is. */
struct place {
	struct device *device; /* Adapted. NULL: nowhere; it reads as zeros, and drops writes. */
	uint64_t offset_bytes;
	uint64_t length_bytes; /* Above 0. */
	bool fails;	       /* With no device: all I/O fails instead. */

	/*
	 * Optional, for a run that is the rest of a chunk. For span_bytes from the start of the
	 * run, chunks go to that many stripes in turn, and lie end to end on each. A discard of any
	 * length then needs only one part for each stripe.
	 */
	unsigned stripes;
	uint64_t chunk_bytes, span_bytes;
};

/* All that this points to outlives the device. */
struct fan_out_options {
	const char *kind; /* For the statistics. */
	const char *name;
	uint64_t size_bytes;
	/* On any worker, and on several at once. It must not wait. */
	struct place (*locate)(const void *context, uint64_t offset_bytes);
	const void *context;
	struct device *const *lowers; /* Every device that a place can name. */
	size_t lower_count;
	/*
	 * Where a flush goes: each device that holds the lowers' writes, once. Through the lowers,
	 * a flush would reach a device as often as there are ways down to it.
	 */
	struct device *const *holders;
	size_t holder_count;
};

/* It is read-only if any lower device is. */
struct device *fan_out_open(struct engine *engine, const struct fan_out_options *options,
			    struct error *error);
