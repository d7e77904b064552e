/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * TCP carries no credentials. But on loopback the client's socket is in this kernel too, and
 * sock_diag, which ss(8) uses, finds it by its addresses and names its owner.
 */
#include "export/peer.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* In every network namespace. Naming it also finds a socket that is bound to that device. */
#define LOOPBACK_INDEX 1
#define DEFAULT_OVERFLOW_USER 65534

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	struct sockaddr_storage room;
};

static void put_end(const union socket_address *end, __be32 address[4], __be16 *port)
{
	if (end->any.sa_family == AF_INET6) {
		memcpy(address, &end->v6.sin6_addr, sizeof(end->v6.sin6_addr));
		*port = end->v6.sin6_port;
	} else {
		address[0] = end->v4.sin_addr.s_addr;
		*port = end->v4.sin_port;
	}
}

/*
 * Finds the socket with those two ends, or failing that one that listens at the first. The kernel
 * answers within the send, and takes IPv4 addresses that are mapped into IPv6 for what they are.
 */
static bool find_socket(int judge_fd, const union socket_address *own,
			const union socket_address *other, struct inet_diag_msg *found)
{
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} query = {
		{.nlmsg_len = sizeof(query),
		 .nlmsg_type = SOCK_DIAG_BY_FAMILY,
		 .nlmsg_flags = NLM_F_REQUEST},
		{.sdiag_family = (uint8_t)own->any.sa_family,
		 .sdiag_protocol = IPPROTO_TCP,
		 .id = {.idiag_if = LOOPBACK_INDEX,
			.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
	};
	struct {
		struct nlmsghdr header;
		struct inet_diag_msg body;
	} answer;

	put_end(own, query.body.id.idiag_src, &query.body.id.idiag_sport);
	put_end(other, query.body.id.idiag_dst, &query.body.id.idiag_dport);
	if (send(judge_fd, &query, sizeof(query), 0) < 0 ||
	    recv(judge_fd, &answer, sizeof(answer), 0) != sizeof(answer) ||
	    answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
		return false;
	*found = answer.body;
	return true;
}

static bool get_end(int fd, bool of_peer, union socket_address *end)
{
	socklen_t length = sizeof(*end);

	*end = (union socket_address){0};
	return !(of_peer ? getpeername(fd, &end->any, &length)
			 : getsockname(fd, &end->any, &length));
}

static bool find_user(int judge_fd, int fd, uid_t *user)
{
	union socket_address server, client;
	struct inet_diag_msg found;
	struct ucred credentials;

	if (!get_end(fd, false, &server) || !get_end(fd, true, &client))
		return false;
	if (server.any.sa_family == AF_UNIX) {
		if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials,
			       &(socklen_t){sizeof(credentials)}))
			return false;
		*user = credentials.uid;
		return true;
	}
	/* A socket that has been closed has no inode, and passes for root's. */
	if (!find_socket(judge_fd, &client, &server, &found) || found.idiag_state == TCP_LISTEN ||
	    !found.idiag_inode)
		return false;
	*user = found.idiag_uid;
	/* After a reset, the addresses may have gone to someone else's connection. */
	return get_end(fd, true, &client);
}

enum peer_verdict peer_judge(int judge_fd, int fd)
{
	uid_t user;

	if (!find_user(judge_fd, fd, &user))
		return PEER_UNKNOWN;
	return user == 0 || user == geteuid() ? PEER_TRUSTED : PEER_FOREIGN;
}

/* The number in that column of the file's first line: 0 if it is empty. */
static uint64_t number_in(const char *path, unsigned column, uint64_t otherwise)
{
	FILE *file = fopen(path, "re");
	uint64_t number = 0;
	char line[64];

	if (!file)
		return otherwise;
	if (fgets(line, sizeof(line), file)) {
		char *rest = line;

		for (unsigned i = 0; i <= column; i++)
			number = strtoull(rest, &rest, 10);
	}
	fclose(file);
	return number;
}

/* All the users whom a user namespace does not map appear in it as one: nobody, as a rule. */
static bool strangers_look_trusted(void)
{
	uint64_t stranger = number_in("/proc/sys/kernel/overflowuid", 0, DEFAULT_OVERFLOW_USER);

	return (stranger == 0 || stranger == geteuid()) &&
	       number_in("/proc/self/uid_map", 2, UINT32_MAX) != UINT32_MAX;
}

/* Not if it is in another network namespace, or the kernel lacks the module tcp_diag. */
static bool finds_listener(int judge_fd, int listening_fd)
{
	union socket_address own, nowhere = {0};
	struct inet_diag_msg found;

	if (!get_end(listening_fd, false, &own))
		return false;
	nowhere.any.sa_family = own.any.sa_family;
	return own.any.sa_family == AF_UNIX || find_socket(judge_fd, &own, &nowhere, &found);
}

int peer_open_judge(int listening_fd, struct error *error)
{
	int fd;

	if (strangers_look_trusted())
		return error_set(
			error, ERROR_UNSUPPORTED,
			"in this user namespace, users from outside it look like this one");
	fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
	if (fd < 0)
		return error_set_errno(error, errno, "cannot make a netlink socket");
	if (finds_listener(fd, listening_fd))
		return fd;
	close(fd);
	return error_set(
		error, ERROR_UNSUPPORTED,
		"the kernel has no tcp_diag, or the socket is in another network namespace");
}
