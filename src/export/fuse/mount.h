/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A FUSE file system, which may be just one file, mounted by libfuse. None of this is for a worker.
 */
#pragma once

#include <stdbool.h>

#include "util/error.h"

struct fuse_mount_options {
	const char *path; /* Missing, or empty. */
	bool is_folder;
	bool ignores_modes; /* Those of its files keep nothing from the user. */
	bool read_only;
	bool shared; /* The file's mode decides who may open it. Otherwise not even root may. */
};

/* Finds what it can of the reasons why mounting would fail, and changes nothing. */
int fuse_mount_check(const struct fuse_mount_options *options, struct error *error);

/* The part of that which needs no path. Opening /dev/fuse loads its module, so that is a choice. */
int fuse_mount_check_host(bool opens_device, struct error *error);

/* Whoever touches the path now waits until the descriptor is served. */
struct fuse_mount *fuse_mount_open(const struct fuse_mount_options *options, struct error *error);

/* The connection to the kernel, non-blocking. */
int fuse_mount_fd(const struct fuse_mount *mount);

/* Absolute. */
const char *fuse_mount_path(const struct fuse_mount *mount);

/* Unmounts, even if the file is open, and removes it if it was made here. NULL is fine. */
void fuse_mount_close(struct fuse_mount *mount);
