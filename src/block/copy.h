/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Whole-volume copies on all workers, in bounded memory. Each call waits, so never on a worker.
 * The devices are adapted ones. Nothing here flushes a device.
 */
#pragma once

#include "block/device.h"

enum copy_skip {
	COPY_SKIP_NOTHING, /* The source's holes are zeroed, by the quickest way there is. */
	COPY_SKIP_HOLES,   /* Leave the destination alone where the source's extents say "zero". */
	COPY_SKIP_ZEROS,   /* The destination reads as zeros already: skip holes, and zeros too. */
};

struct copy_options {
	enum copy_skip skip; /* copy_device only. */
	/*
	 * Optional. Called on the caller's thread, at least every 100 ms or so while data moves,
	 * and when a signal interrupts a stream. False stops the copy with an error.
	 */
	bool (*progress)(void *context, uint64_t done_bytes);
	void *context;
	/* copy_from_stream only: what was taken from the stream already, and comes first. */
	const char *head;
	size_t head_bytes;
};

/* All of from, to the start of to, which is at least as large. */
int copy_device(struct device *from, struct device *to, const struct copy_options *options,
		struct error *error);

/*
 * All of from, in order, with write(2). Nothing from a failed read onward is written. If the
 * descriptor is a file or a block device, it is flushed.
 */
int copy_to_stream(struct device *from, int fd, const char *name,
		   const struct copy_options *options, struct error *error);

/* From read(2) until its end. Input that does not fit is an error, once the device is full. */
int copy_from_stream(int fd, const char *name, struct device *to,
		     const struct copy_options *options, uint64_t *copied_bytes,
		     struct error *error);

/* Tells the options' progress function, if any. An error if that asks to stop. */
int copy_report(const struct copy_options *options, uint64_t done_bytes, struct error *error);
