/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the NBD client and the server with no storage share. */
#pragma once

#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "export/nbd/protocol.h"
#include "util/bytes.h"
#include "util/macros.h"

/* The oldest handshake that is still in use: a greeting, one option, and the export's details. */
#define GREETING_BYTES 18
#define CHOICE_BYTES (4 + NBD_OPTION_HEADER_BYTES)
#define DETAILS_BYTES 10
#define HANDSHAKE_FLAGS (NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES)

#define REPLY_BYTES 16
#define DEPTH_MAX 128

static inline struct sockaddr_un address_of(const char *path)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	if ((size_t)snprintf(address.sun_path, sizeof(address.sun_path), "%s", path) >=
	    sizeof(address.sun_path))
		errx(1, "%s is too long for a socket", path);
	return address;
}

static inline bool receive_all(int fd, void *data, size_t bytes)
{
	return recv(fd, data, bytes, MSG_WAITALL) == (ssize_t)bytes;
}

/* The socket blocks, and no signal is handled, so one call sends all. */
static inline bool send_parts(int fd, struct iovec *parts, size_t count)
{
	const struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};

	return sendmsg(fd, &message, MSG_NOSIGNAL) >= 0;
}

static inline bool send_all(int fd, void *data, size_t bytes)
{
	return send_parts(fd, &(struct iovec){data, bytes}, 1);
}
