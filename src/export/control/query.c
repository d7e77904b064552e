/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/control/query.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "export/control/wire.h"
#include "util/server_socket.h"
#include "work/os.h"

#define LIMIT_SECONDS 10
#define RETRY_MS 50

void control_query_end(struct control_query *query)
{
	if (query->is_open)
		close(query->fd);
	free(query->reply);
	*query = (struct control_query){.path = query->path};
}

/* This and the next return 1 when they are done, 0 if they would have to wait, or -1. */
static int ask(struct control_query *query, struct error *error)
{
	struct sockaddr_un address;

	if (server_socket_address(query->path, &address, error) < 0)
		return -1;
	query->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	query->is_open = query->fd >= 0;
	if (query->is_open &&
	    connect(query->fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
		/* It fits any socket's buffer, and a peer that has gone shows in the reply. */
		send(query->fd, WIRE_REQUEST, WIRE_REQUEST_BYTES, MSG_NOSIGNAL);
		/* Another kind of server, which would wait for more, then hangs up. */
		shutdown(query->fd, SHUT_WR);
		return 1;
	}
	if (errno != EAGAIN)
		return server_socket_refuse(query->path, "--control", errno, error);
	control_query_end(query);
	return 0;
}

static int receive(struct control_query *query, struct error *error)
{
	while (wire_may_be_reply(query->reply, query->reply_bytes)) {
		ssize_t bytes;

		if (query->reply_bytes == query->capacity_bytes) {
			size_t capacity_bytes = max_u64(2 * query->capacity_bytes, 64 * KIB);
			char *reply = realloc(query->reply, capacity_bytes);

			if (!reply)
				return error_no_memory(error);
			query->reply = reply;
			query->capacity_bytes = capacity_bytes;
		}
		bytes = recv(query->fd, query->reply + query->reply_bytes,
			     query->capacity_bytes - query->reply_bytes, 0);
		if (bytes < 0 && errno == EAGAIN)
			return 0;
		if (bytes <= 0)
			break;
		query->reply_bytes += (size_t)bytes;
	}
	if (query->reply_bytes)
		return 1;
	return error_set(
		error, ERROR_UNSUPPORTED,
		"the server at %s gave no answer: it has stopped, or this is not a control "
		"socket of this version",
		query->path);
}

int control_query_step(struct control_query *query, struct sample **sample, struct error *error)
{
	int status = query->is_open ? 1 : ask(query, error);

	if (status > 0)
		status = receive(query, error);
	if (status > 0) {
		*sample = wire_parse_reply(query->reply, query->reply_bytes, error);
		if (!*sample)
			status = error_prefix(error, "%s", query->path);
	}
	if (status)
		control_query_end(query);
	return status;
}

struct sample *control_query(const char *path, struct error *error)
{
	uint64_t deadline_ns = work_os_now_ns() + LIMIT_SECONDS * NS_PER_S;
	struct control_query query = {.path = path};
	struct sample *sample = NULL;

	while (control_query_step(&query, &sample, error) == 0) {
		if (work_os_now_ns() > deadline_ns) {
			control_query_end(&query);
			error_format(error, ERROR_BUSY,
				     "the server at %s did not answer in %d s; see whether it is "
				     "suspended",
				     path, LIMIT_SECONDS);
			break;
		}
		poll(&(struct pollfd){.fd = query.fd, .events = POLLIN}, query.is_open, RETRY_MS);
	}
	return sample;
}
