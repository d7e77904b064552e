/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The file store: a regular file or a block device. Only device_grow changes its size. */
#pragma once

#include "block/device.h"

struct file_store_options {
	bool read_only;
	bool direct; /* Bypass the page cache. If the length rules that out, there is a warning. */
	bool is_for_qemu; /* Only its header is used here, so that warning would mislead. */
	/* If not 0, its size, towards which writing lengthens it. Read only what was written. */
	uint64_t grows_to_bytes;
};

/*
 * Opens and locks an existing file or block device: shared if read-only, otherwise exclusive.
 * An image in use is ERROR_BUSY. Returns the descriptor, whose closing releases the lock.
 */
int file_open_locked(const char *path, bool read_only, struct error *error);

/* $TMPDIR, or else /var/tmp, which unlike /tmp is seldom in memory. */
const char *file_temporary_folder(void);

/* Makes an empty file there that has no name, and returns its descriptor. */
int file_open_temporary(struct error *error);

/* A store on a duplicate of the descriptor, which it does not lock. direct may change both. */
struct device *file_store_on(struct engine *engine, int fd, const char *name,
			     const struct file_store_options *options, struct error *error);

/* The store's own, which has any lock. Not for an adapted device. */
int file_store_descriptor(struct device *device);

/* file_open_locked, then file_store_on. */
struct device *file_store_open(struct engine *engine, const char *path,
			       const struct file_store_options *options, struct error *error);
