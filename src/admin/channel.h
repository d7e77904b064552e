/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Lines, and the descriptors that come with them, on a connection to the admin socket. */
#pragma once

#include <stddef.h>

#include "admin/wire.h"

/* The rest starts zeroed. */
struct admin_channel {
	int fd;
	int stop_fd;	 /* Once it is readable, no call waits. -1 if there is none. */
	int patience_ms; /* The longest wait for the other side. -1: no limit. */

	int fds[ADMIN_FDS_MAX]; /* Those that have come. Whoever takes one leaves -1. */
	unsigned fd_count;

	/* Private. */
	char *buffer;
	size_t capacity_bytes, filled_bytes, used_bytes;
};

/* Takes over the line, which is NULL if making it failed. The descriptors stay the caller's. */
int admin_channel_send(struct admin_channel *channel, char *line, const int *fds, unsigned fd_count,
		       struct error *error);

/* The next line, without its end. It lasts until the next call. */
const char *admin_channel_receive(struct admin_channel *channel, size_t limit_bytes,
				  struct error *error);

/* Closes fd, and the descriptors that came. */
void admin_channel_close(struct admin_channel *channel);
