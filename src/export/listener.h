/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Listening sockets. Not for workers: name look-ups block. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

#define LISTENER_SOCKETS_MAX 8

struct listener {
	int fds[LISTENER_SOCKETS_MAX]; /* A host name can have several addresses. Non-blocking. */
	unsigned count;
	bool is_tcp;
	bool checks_users; /* Each client is to pass peer_judge, with judge_fd. */
	int judge_fd;
	bool read_only;	     /* For its owner to set: no client of it may change anything. */
	bool has_one_client; /* The program that made it, which connects once. */
	char *path;	     /* A Unix socket's, or NULL. */
	char *address;	     /* A TCP socket's HOST:PORT as clients should name it, or NULL. */
	dev_t path_device;
	ino_t path_inode;
};

/*
 * Mode 0600. The path appears only once it takes connections. A socket that a dead server left
 * there is replaced; a live one, or any other kind of file, is an error.
 */
struct listener *listener_open_unix(const char *path, struct error *error);

/*
 * HOST:PORT or [HOST]:PORT; port 0 picks a free one. Unless insecure, it must be on loopback, and
 * checks users.
 */
struct listener *listener_open_tcp(const char *address, bool insecure, struct error *error);

/* Each finds most of the mistakes that opening would, and does not listen. */
int listener_check_unix(const char *path, struct error *error);
int listener_check_tcp(const char *address, bool insecure, struct error *error);

/* Takes over a socket that listens already, unless that fails. It has no path and no address. */
struct listener *listener_adopt(int fd, bool insecure, struct error *error);

/* Also removes a Unix socket's path. NULL is fine. */
void listener_close(struct listener *listener);
