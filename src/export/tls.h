/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The server's side of TLS on a non-blocking socket. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "crypto/psk_file.h"

/* One of the first two. The strings outlive the credentials. */
struct tls_options {
	const char *psk_file;	  /* Lines of USER:HEX, as psktool writes them. */
	const char *certificates; /* A folder: server-cert.pem, server-key.pem, ca-cert.pem. */
	bool any_client;	  /* With certificates: do not ask clients for one. */
};

/* Constant once loaded. What follows the options is private to the implementation. */
struct tls_credentials {
	struct tls_options options;
	const struct psk *first_key; /* Of the PSK file. */
	/* Any thread. NULL if out of memory. */
	struct tls_session *(*start)(struct tls_credentials *credentials, int fd);
	/* After every session has ended. */
	void (*destroy)(struct tls_credentials *credentials);
};

struct tls_session_ops {
	/* 0 when it is done, POLLIN or POLLOUT to be called again then, or -1 with *why set. */
	int (*handshake)(struct tls_session *session, const char **why);
	/* Like readv. More may be waiting, unseen by poll, until it fails with EAGAIN. */
	ssize_t (*receive)(struct tls_session *session, const struct iovec *parts, size_t count);
	/* Like writev. Whatever it did not take must start the next call. */
	ssize_t (*send)(struct tls_session *session, const struct iovec *parts, size_t count);
	/* Says goodbye if the socket takes that at once, and frees the session. */
	void (*end)(struct tls_session *session);
};

struct tls_session {
	const struct tls_session_ops *ops;
};

/* Reads every file now. Not for a worker. Only in a build with the tls feature. */
struct tls_credentials *tls_credentials_load(const struct tls_options *options,
					     struct error *error);
