/* SPDX-License-Identifier: GPL-2.0-or-later */
/* For the clients of a server's control and admin sockets. */
#pragma once

#include <sys/un.h>

#include "util/error.h"

/* An error if the path is too long for a socket. */
int server_socket_address(const char *path, struct sockaddr_un *address, struct error *error);

/* Explains the errno of a failed connect. The option of serve makes such a socket. Returns -1. */
int server_socket_refuse(const char *path, const char *option, int code, struct error *error);
