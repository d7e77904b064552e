/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Copying files out. Each call waits. Damage costs only the files that it touches: they are
 * reported, the rest is copied, and then the call fails with ERROR_DAMAGED. So does a stale file
 * system. A damaged file is left out, unless the file system was opened to salvage.
 */
#pragma once

#include "block/copy.h"
#include "files/file_system.h"

struct extract_options {
	bool force; /* Replace what is in the way. */
	/* The rest is optional, and is called on the caller's thread. */
	struct copy_options progress;
	void (*problem)(void *context, const char *path, const struct error *cause);
	/* Whether a file must not be replaced even so, as the image itself. */
	bool (*is_protected)(void *context, const struct stat *file);
	void *context;
	/* Optional. Set once all was tried, so that only the problems can fail the call. */
	bool *has_verdict;
};

/*
 * What is in the path's folder, or else its one file, goes into the named folder, which is made
 * if it is missing. It is durable on success.
 */
int extract_to_folder(struct file_system *fs, const char *path, const char *name,
		      const struct extract_options *options, struct error *error);

/* The same as a pax archive, with write(2). */
int extract_to_tar(struct file_system *fs, const char *path, int fd,
		   const struct extract_options *options, struct error *error);

/*
 * One file's bytes, in order. Holes are the engine's zeros. Unless salvaging, nothing after damage
 * is passed. 1, with the error filled, if the copy is complete but is not to be trusted.
 */
int extract_to_stream(struct file_system *fs, const struct inode *file,
		      int (*write)(void *context, const void *data, size_t length_bytes,
				   struct error *error),
		      const struct extract_options *options, struct error *error);
