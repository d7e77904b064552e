/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/server_socket.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

int server_socket_address(const char *path, struct sockaddr_un *address, struct error *error)
{
	const size_t length = strlen(path);

	if (length >= sizeof(address->sun_path))
		return error_set(error, ERROR_USAGE,
				 "a socket's path takes 1 to %zu bytes, not %zu: %s",
				 sizeof(address->sun_path) - 1, length, path);
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	memcpy(address->sun_path, path, length);
	return 0;
}

int server_socket_refuse(const char *path, const char *option, int code, struct error *error)
{
	if (code == ENOENT || code == ECONNREFUSED)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"no server is listening at %s; start one with 'lamina serve %s PATH'", path,
			option);
	return error_set_errno(error, code, "cannot connect to %s", path);
}
