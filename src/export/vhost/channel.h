/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Messages, and the descriptors that come with them, on a front end's socket. Not for workers. */
#pragma once

#include "export/vhost/protocol.h"
#include "util/error.h"

struct vhost_channel {
	int fd;	     /* Non-blocking. */
	int stop_fd; /* Once it is readable, no call waits. */
};

struct vhost_message {
	struct vhost_header header;
	union vhost_payload payload;
	int fds[VHOST_TABLE_REGIONS_MAX]; /* The message's own. Whoever takes one leaves -1. */
	unsigned fd_count;
};

/* Both fail with ERROR_NONE if the front end has left, or the server is stopping. */

/* vhost_message_close must follow, after a failure too. The rest of the payload is zeros. */
int vhost_channel_receive(const struct vhost_channel *channel, struct vhost_message *message,
			  struct error *error);

/* The descriptors stay the message's. */
int vhost_channel_send(const struct vhost_channel *channel, struct vhost_message *message,
		       struct error *error);

void vhost_message_close(struct vhost_message *message);
