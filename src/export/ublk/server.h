/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Serves a device as a block device of the kernel's, through ublk. None of this is for a worker. */
#pragma once

#include "export/port.h"

struct ublk_server_options {
	struct export_port port;
	uint32_t sector_bytes; /* The logical block of a new device. */
	/* The kernel keeps these with its device, and a later server knows it by them. */
	uint32_t image_mark, contents_mark;
	/* The kernel's device outlives a server that dies, and a waiting one is taken over. */
	bool recovers;
	bool writes_through; /* Every change is durable before it is answered. */
	/* On a worker, at most once: someone else has stopped the kernel's device. */
	void (*ended)(void *context, const char *path);
	void *context;
};

/* Finds what it can of the reasons why starting would fail, and changes nothing. */
int ublk_server_check(struct error *error);

struct ublk_server *ublk_server_start(const struct ublk_server_options *options,
				      struct error *error);

/* The block device's. */
const char *ublk_server_path(const struct ublk_server *server);

/* An error if the block device could not be given that size. */
int ublk_server_check_growth(const struct ublk_server *server, uint64_t size_bytes,
			     struct error *error);

/* Gives it the size that the port's device has now. */
int ublk_server_grow(struct ublk_server *server, struct error *error);

/* Writes back what the kernel has cached, removes the block device, and frees the server. */
void ublk_server_stop(struct ublk_server *server);
