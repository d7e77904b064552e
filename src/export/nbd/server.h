/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The NBD export. None of these calls is for a worker. */
#pragma once

#include "export/listener.h"
#include "export/port.h"
#include "export/tls.h"

/* How long nbd_server_stop gives clients to take the replies that they are owed. */
#define NBD_DRAIN_SECONDS 3

#define NBD_NAME_MAX_BYTES 64
#define NBD_NAMES_MAX 64 /* Besides the empty one. */

/* What a client can ask for. All of a server's have the same size and abilities. */
struct nbd_name {
	const char *text;
	struct export_port port;
};

/* All that these point to must outlive the server. */
struct nbd_server_options {
	const struct nbd_name *names; /* The first is the empty one. */
	unsigned name_count;
	struct listener *const *listeners;
	unsigned listener_count;
	struct tls_credentials *tls; /* Optional. With it, every client must use TLS. */
	/* Optional. On a worker, the first time that the last client leaves. Must not block. */
	void (*deserted)(void *context);
	void *context;
};

struct nbd_server *nbd_server_start(const struct nbd_server_options *options, struct error *error);

/* Serves a client on a Unix socket that is connected and non-blocking. It takes the socket over. */
int nbd_server_take(struct nbd_server *server, int fd, struct error *error);

/*
 * Takes no more connections or requests, finishes the requests in flight, disconnects every client
 * and frees the server. It does not flush.
 */
void nbd_server_stop(struct nbd_server *server);

/*
 * The URI by which a client on this machine reaches a listener that has a path or an address. tls
 * may be NULL. psk_file is where the client finds the first key, if tls has any. The caller frees
 * the result, which is NULL if out of memory.
 */
char *nbd_uri(const struct listener *listener, const struct tls_credentials *tls,
	      const char *psk_file);
