/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One front end's connection: its messages set up the memory and the queues. Not for workers. */
#pragma once

#include "export/vhost/channel.h"
#include "export/vhost/server.h"

/* Both arguments outlive it. NULL if out of memory. */
struct vhost_session *vhost_session_create(const struct vhost_server_options *options,
					   const struct vhost_channel *channel);

/* Handles one message. False if the session is over; the user has then been told of any fault. */
bool vhost_session_step(struct vhost_session *session);

/* If the device has grown, has the front end tell its guest: now, or once that uses the disk. */
void vhost_session_announce_size(struct vhost_session *session);

/* Answers the requests that were taken first. */
void vhost_session_destroy(struct vhost_session *session);
