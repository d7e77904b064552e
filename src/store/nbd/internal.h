/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the parts of the NBD store share. */
#pragma once

#include <libnbd.h>
#include <sys/queue.h>

#include "store/nbd.h"
#include "work/loop.h"

/* The store's state for a request. */
struct nbd_store_command {
	struct remote_command base;
	TAILQ_ENTRY(nbd_store_command) link;
	uint64_t deadline_ns;
	uint64_t received_bytes; /* READ: what the reply's chunks have covered. */
};

/* A server that this process has started. */
struct local_server {
	/* On the owner, before a command is sent. True if it has succeeded without that. */
	bool (*answer)(struct local_server *server, struct request *request);
	/* The last step of closing the device, after the connection. Its result is the close's. */
	int (*stop)(struct local_server *server, const struct device *device, struct error *error);
	bool is_writable;
};

struct nbd_store {
	struct remote_store remote;
	struct local_server *server; /* NULL for anyone else's. */
	uint64_t request_limit_ns;
	bool can_flush, can_zero, can_fast_zero, can_map;
	uint32_t change_flags; /* Sent with every write, discard and zeroing. */

	/* Once the store is open, the rest is the owner's. */
	struct nbd_handle *handle; /* NULL once the connection is lost. */
	/* On a duplicate, since libnbd closes its own descriptor before it reports a failure. */
	struct work_watch watch;
	struct work_timer timer;
	TAILQ_HEAD(, nbd_store_command) sent; /* Oldest first. */
	uint64_t received_bytes;	      /* By reads, in this turn at the socket. */
	bool server_is_stopping;
};

/* Refuses a URI whose protection would be less than it seems. The device gives the name to show. */
int nbd_store_check_uri(const struct device *device, const char *uri, struct error *error);

/* Loads the library for transmit.c, and sets up the store's side of that. */
int nbd_transmit_init(struct nbd_store *store, struct error *error);

/* On the owner. Leaves the event loop. */
void nbd_transmit_stop(void *argument);

/*
 * The URI to give libnbd, which the caller frees. If it names a tidy copy of the user's key file,
 * keys_fd changes from -1 to that copy, which the caller closes, after a failure too.
 */
char *nbd_store_tidy_uri(const char *uri, int *keys_fd, struct error *error);
