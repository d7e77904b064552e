/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Descriptors that travel with a message on a Unix socket. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PASSED_FDS_MAX 8

/* What a message's msg_control points to. */
union passed_fds {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(PASSED_FDS_MAX * sizeof(int))];
};

/* Before sendmsg. The room lasts until then. */
static inline void passed_fds_attach(struct msghdr *message, union passed_fds *room, const int *fds,
				     unsigned count)
{
	assert(count <= PASSED_FDS_MAX);
	if (!count)
		return;
	memset(room, 0, sizeof(*room));
	room->header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
					.cmsg_level = SOL_SOCKET,
					.cmsg_type = SCM_RIGHTS};
	memcpy(room->bytes + CMSG_LEN(0), fds, count * sizeof(int));
	message->msg_control = room;
	message->msg_controllen = CMSG_SPACE(count * sizeof(int));
}

/* After recvmsg. Appends those that came to fds, up to most. False if any is lost or closed. */
static inline bool passed_fds_take(struct msghdr *message, int *fds, unsigned *count, unsigned most)
{
	struct cmsghdr *header = CMSG_FIRSTHDR(message);
	bool has_all = !(message->msg_flags & MSG_CTRUNC);

	if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
		return has_all;
	for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
		int fd;

		memcpy(&fd, CMSG_DATA(header) + at, sizeof(fd));
		if (*count < most) {
			fds[(*count)++] = fd;
		} else {
			close(fd);
			has_all = false;
		}
	}
	return has_all;
}
