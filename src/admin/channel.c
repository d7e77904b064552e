/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "admin/channel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/passed_fds.h"

#define FIRST_CAPACITY_BYTES (4 * KIB)

static int ended(struct error *error)
{
	return error_set(
		error, ERROR_UNSUPPORTED,
		"it gave no answer: the server has stopped, or this is not an admin socket");
}

/* Whether a call that has just failed is worth making again. */
static bool await_retry(const struct admin_channel *channel, short events)
{
	struct pollfd fds[] = {{.fd = channel->stop_fd, .events = POLLIN},
			       {.fd = channel->fd, .events = events}};

	return (errno == EAGAIN || errno == EINTR) &&
	       poll(fds, ARRAY_LENGTH(fds), channel->patience_ms) != 0 && !fds[0].revents;
}

int admin_channel_send(struct admin_channel *channel, char *line, const int *fds, unsigned fd_count,
		       struct error *error)
{
	struct iovec rest = {line, line ? strlen(line) + 1 : 0};
	struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
	union passed_fds control;

	if (!line)
		return error_no_memory(error);
	line[rest.iov_len - 1] = '\n';
	passed_fds_attach(&message, &control, fds, fd_count);
	while (rest.iov_len) {
		const ssize_t bytes = sendmsg(channel->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);

		if (bytes < 0 && await_retry(channel, POLLOUT))
			continue;
		if (bytes < 0)
			break;
		rest = (struct iovec){(char *)rest.iov_base + bytes, rest.iov_len - (size_t)bytes};
		message.msg_controllen = 0;
	}
	free(line);
	return rest.iov_len ? ended(error) : 0;
}

static int make_room(struct admin_channel *channel, struct error *error)
{
	const size_t capacity_bytes = max_u64(2 * channel->capacity_bytes, FIRST_CAPACITY_BYTES);
	char *buffer;

	if (channel->filled_bytes < channel->capacity_bytes)
		return 0;
	buffer = realloc(channel->buffer, capacity_bytes);
	if (!buffer)
		return error_no_memory(error);
	channel->buffer = buffer;
	channel->capacity_bytes = capacity_bytes;
	return 0;
}

static int receive_more(struct admin_channel *channel, struct error *error)
{
	union passed_fds control;
	struct iovec room = {channel->buffer + channel->filled_bytes,
			     channel->capacity_bytes - channel->filled_bytes};
	struct msghdr message = {.msg_iov = &room,
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control)};
	ssize_t bytes;

	do
		bytes = recvmsg(channel->fd, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
	while (bytes < 0 && await_retry(channel, POLLIN));
	if (bytes <= 0)
		return ended(error);
	passed_fds_take(&message, channel->fds, &channel->fd_count, ADMIN_FDS_MAX);
	channel->filled_bytes += (size_t)bytes;
	return 0;
}

const char *admin_channel_receive(struct admin_channel *channel, size_t limit_bytes,
				  struct error *error)
{
	size_t searched_bytes = 0;

	channel->filled_bytes -= channel->used_bytes;
	if (channel->used_bytes)
		memmove(channel->buffer, channel->buffer + channel->used_bytes,
			channel->filled_bytes);
	channel->used_bytes = 0;
	while (make_room(channel, error) == 0) {
		char *end = memchr(channel->buffer + searched_bytes, '\n',
				   channel->filled_bytes - searched_bytes);

		searched_bytes = end ? (size_t)(end - channel->buffer) : channel->filled_bytes;
		if (searched_bytes > limit_bytes) {
			error_format(error, ERROR_UNSUPPORTED, "a message has over %zu bytes",
				     limit_bytes);
			break;
		}
		if (end) {
			*end = '\0';
			channel->used_bytes = searched_bytes + 1;
			return channel->buffer;
		}
		if (receive_more(channel, error) < 0)
			break;
	}
	return NULL;
}

void admin_channel_close(struct admin_channel *channel)
{
	for (unsigned i = 0; i < channel->fd_count; i++) {
		if (channel->fds[i] >= 0)
			close(channel->fds[i]);
	}
	if (channel->fd >= 0)
		close(channel->fd);
	free(channel->buffer);
	*channel = (struct admin_channel){.fd = -1};
}
