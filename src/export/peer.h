/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which user is at the other end of a connection within this machine. No call here waits. */
#pragma once

#include "util/error.h"

enum peer_verdict {
	PEER_TRUSTED, /* The user who runs this program, or root. */
	PEER_FOREIGN,
	PEER_UNKNOWN, /* Mostly because it has closed its end already. */
};

/*
 * Makes sure that the clients of a listening socket can be told apart: one on a loopback address,
 * or a Unix socket. Returns a descriptor for peer_judge, which the caller closes.
 */
int peer_open_judge(int listening_fd, struct error *error);

/* For a connection that was accepted there. One thread at a time. It opens no file. */
enum peer_verdict peer_judge(int judge_fd, int fd);
