/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Serves a device as the one file of a FUSE mount.
 *
 * It speaks the kernel's protocol itself: libfuse's request layer allocates and takes a shared lock
 * for each request, and before 3.14.1 it cannot ask for parallel writes.
 */
#pragma once

#include <sys/types.h>

#include "export/port.h"

#define FUSE_FILE_NAME "volume"

struct fuse_server_options {
	struct export_port port;
	int fd;		    /* Non-blocking. Stays the caller's. */
	mode_t permissions; /* Those for writing are dropped if the device is read-only. */
	bool is_in_folder;  /* The mount is a folder, which holds it as FUSE_FILE_NAME. */
	/* On a worker, at most once: the kernel has ended the connection, as unmounting does. */
	void (*ended)(void *context);
	void *context;
};

/* Neither is for a worker. */
struct fuse_server *fuse_server_start(const struct fuse_server_options *options,
				      struct error *error);

/* Answers the requests that it has read, and frees the server. Closing fd fails the rest. */
void fuse_server_stop(struct fuse_server *server);
