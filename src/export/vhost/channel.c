/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/vhost/channel.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/passed_fds.h"

static_assert(VHOST_TABLE_REGIONS_MAX <= PASSED_FDS_MAX, "each region comes with a descriptor");

static int ended(struct error *error)
{
	return error_set(error, ERROR_NONE, "the connection has ended");
}

/* Whether a call that has just failed is worth making again. */
static bool await_retry(const struct vhost_channel *channel, short events)
{
	struct pollfd fds[] = {{.fd = channel->stop_fd, .events = POLLIN},
			       {.fd = channel->fd, .events = events}};

	if (errno != EAGAIN && errno != EINTR)
		return false;
	poll(fds, ARRAY_LENGTH(fds), -1);
	return !fds[0].revents;
}

static int receive_part(const struct vhost_channel *channel, struct vhost_message *message,
			struct iovec part, struct error *error)
{
	while (part.iov_len) {
		union passed_fds control;
		struct msghdr received = {.msg_iov = &part,
					  .msg_iovlen = 1,
					  .msg_control = &control,
					  .msg_controllen = sizeof(control)};
		ssize_t bytes = recvmsg(channel->fd, &received, MSG_CMSG_CLOEXEC);

		if (bytes < 0 && await_retry(channel, POLLIN))
			continue;
		if (bytes <= 0)
			return ended(error);
		if (!passed_fds_take(&received, message->fds, &message->fd_count,
				     ARRAY_LENGTH(message->fds)))
			return error_set(error, ERROR_USAGE,
					 "a message passes more than %d descriptors, or more than "
					 "the limit on open files allows",
					 VHOST_TABLE_REGIONS_MAX);
		part.iov_base = (char *)part.iov_base + bytes;
		part.iov_len -= (size_t)bytes;
	}
	return 0;
}

int vhost_channel_receive(const struct vhost_channel *channel, struct vhost_message *message,
			  struct error *error)
{
	struct vhost_header *header = &message->header;

	memset(message, 0, sizeof(*message));
	if (receive_part(channel, message, (struct iovec){header, sizeof(*header)}, error) < 0)
		return -1;
	if ((header->flags & VHOST_FLAG_VERSION_MASK) != VHOST_FLAG_VERSION)
		return error_set(error, ERROR_USAGE, "it does not speak version 1 of vhost-user");
	if (header->payload_bytes > sizeof(message->payload))
		return error_set(error, ERROR_USAGE, "a message has %u bytes; the limit is %zu",
				 header->payload_bytes, sizeof(message->payload));
	return receive_part(channel, message,
			    (struct iovec){&message->payload, header->payload_bytes}, error);
}

int vhost_channel_send(const struct vhost_channel *channel, struct vhost_message *message,
		       struct error *error)
{
	struct iovec parts[] = {{&message->header, sizeof(message->header)},
				{&message->payload, message->header.payload_bytes}};
	struct msghdr sent = {.msg_iov = parts, .msg_iovlen = ARRAY_LENGTH(parts)};
	union passed_fds control;
	ssize_t bytes;

	passed_fds_attach(&sent, &control, message->fds, message->fd_count);
	/* A Unix socket takes so short a message whole, or not at all. */
	do
		bytes = sendmsg(channel->fd, &sent, MSG_NOSIGNAL);
	while (bytes < 0 && await_retry(channel, POLLOUT));
	return bytes == (ssize_t)(parts[0].iov_len + parts[1].iov_len) ? 0 : ended(error);
}

void vhost_message_close(struct vhost_message *message)
{
	for (unsigned i = 0; i < message->fd_count; i++) {
		if (message->fds[i] >= 0)
			close(message->fds[i]);
	}
	message->fd_count = 0;
}
