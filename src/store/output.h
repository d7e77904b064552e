/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A path that is about to be written from start to end. A regular file is built beside it, and
 * takes the name only when it is whole. Anything else is written in place, and never replaced or
 * removed.
 */
#pragma once

#include "store/store.h"
#include "util/hooks.h"

enum output_kind {
	OUTPUT_NEW,	 /* Nothing has the name. */
	OUTPUT_REPLACED, /* A regular file, which stays as it is, locked, until output_publish. */
	OUTPUT_DEVICE,	 /* A block device, or a disk in a store elsewhere. */
	OUTPUT_NEW_DISK, /* One that its store will make. It has its name from the start. */
	OUTPUT_STREAM, /* A pipe, a character device, a descriptor's file: the caller's to open. */
};

struct output {
	enum output_kind kind;
	const char *name;   /* As the user gave it, without secrets. */
	char *path;	    /* Absolute, with no symbolic link. Only for a regular file. */
	uint64_t old_bytes; /* The length of a file that is replaced. */

	/* Private. */
	const struct hooks *hooks;
	char *directory;
	char *temporary_path; /* The new file's, while it has one. */
	int old_fd;
	int new_fd;
	struct remote_output *remote; /* NULL for a path. */
};

/*
 * Looks at what is there, and changes nothing. The name and the hooks must outlive the result. With
 * in_place, a regular file that is not empty counts as a device.
 */
struct output *output_open(const char *name, bool in_place, const struct hooks *hooks,
			   struct error *error);

/* The same, for a name that is not a path. The engine must outlive the result too. */
struct output *output_open_remote(struct engine *engine, const char *name,
				  const struct store_options *options, struct error *error);

/*
 * Once, and not for a stream. An adapted device that the caller closes: on a new file of that size,
 * which reads as zeros, or on the block device, which is at least as large.
 */
struct device *output_start(struct output *output, struct engine *engine, uint64_t size_bytes,
			    bool direct, struct error *error);

/* Gives the new file its name. This and the next do nothing to a device. */
int output_publish(struct output *output, struct error *error);

/* Makes a published name survive a power cut. */
int output_sync_name(const struct output *output, struct error *error);

/* Drops a new file or disk that was not published. NULL is fine. */
void output_close(struct output *output);
