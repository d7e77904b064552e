/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A file system's files, read-only, to the kernel's FUSE. One thread of its own answers in turn. */
#pragma once

#include <lamina/lamina.h>

#include "util/error.h"

struct files_server_options {
	struct lamina_files *files;
	int fd; /* The connection, non-blocking. */
	/* On the server's thread, if someone else has unmounted it. */
	void (*ended)(void *context);
	void *context;
};

struct files_server *files_server_start(const struct files_server_options *options,
					struct error *error);

/* Finishes the request in hand. NULL is fine. */
void files_server_stop(struct files_server *server);
