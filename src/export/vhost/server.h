/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The vhost-user-blk export: one front end at a time. None of these calls is for a worker. */
#pragma once

#include "export/listener.h"
#include "export/port.h"

/* All that these point to must outlive the server. */
struct vhost_server_options {
	struct export_port port;
	const struct listener *listener; /* A Unix socket. */
	unsigned first_worker; /* The guest's queues are dealt out to the workers from here on. */
	uint32_t sector_bytes; /* The logical block that the guest is told of. */
	bool caches_writes;    /* Writes that are not flushed can die with this process. */
	uint64_t volume_mark;  /* Tells this volume from others, in every process. */
};

/* Once a front end shares memory, the process has a handler for SIGBUS: see memory.h. */
struct vhost_server *vhost_server_start(const struct vhost_server_options *options,
					struct error *error);

/* The port's device has grown. The guest is told soon. */
void vhost_server_grow(struct vhost_server *server);

/* Answers the requests that it has taken, disconnects and frees the server. */
void vhost_server_stop(struct vhost_server *server);
