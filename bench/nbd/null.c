/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An NBD server with no storage, for load.c alone: the ceiling that the socket and that client set.
 * It drops writes and answers reads with zeros, a batch at a time. It never sleeps while it has a
 * client, so it is not slowed by being woken.
 */
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "socket.h"

#define BLOCK_MAX_BYTES MIB

static uint8_t input[NBD_REQUEST_BYTES + BLOCK_MAX_BYTES], zeros[BLOCK_MAX_BYTES];

static bool greet(int fd)
{
	uint8_t greeting[GREETING_BYTES], choice[CHOICE_BYTES], details[DETAILS_BYTES];

	put_be16(put_be64(put_be64(greeting, NBD_MAGIC), NBD_OPTION_MAGIC), HANDSHAKE_FLAGS);
	put_be16(put_be64(details, INT64_MAX), NBD_FLAG_HAS_FLAGS);
	return send_all(fd, greeting, sizeof(greeting)) &&
	       receive_all(fd, choice, sizeof(choice)) && send_all(fd, details, sizeof(details));
}

/* Answers the whole requests at the start of the input. Returns the bytes that they took. */
static size_t answer(int fd, size_t input_bytes)
{
	uint8_t replies[DEPTH_MAX][REPLY_BYTES];
	struct iovec parts[2 * DEPTH_MAX];
	size_t count = 0, used_bytes = 0;

	for (; count < DEPTH_MAX && input_bytes - used_bytes >= NBD_REQUEST_BYTES; count++) {
		const uint8_t *request = input + used_bytes;
		const size_t length_bytes = get_be32(request + 24);
		const size_t payload_bytes =
			get_be16(request + 6) == NBD_CMD_WRITE ? length_bytes : 0;

		if (length_bytes > BLOCK_MAX_BYTES)
			errx(1, "a request is too long");
		if (input_bytes - used_bytes < NBD_REQUEST_BYTES + payload_bytes)
			break;
		used_bytes += NBD_REQUEST_BYTES + payload_bytes;
		put_be64(put_be32(put_be32(replies[count], NBD_SIMPLE_REPLY_MAGIC), 0),
			 get_be64(request + 8));
		parts[2 * count] = (struct iovec){replies[count], REPLY_BYTES};
		parts[2 * count + 1] = (struct iovec){zeros, length_bytes - payload_bytes};
	}
	if (count && !send_parts(fd, parts, 2 * count))
		err(1, "cannot send");
	return used_bytes;
}

static void serve(int fd)
{
	size_t input_bytes = 0;

	for (;;) {
		ssize_t bytes =
			recv(fd, input + input_bytes, sizeof(input) - input_bytes, MSG_DONTWAIT);

		if (bytes > 0) {
			size_t used_bytes = answer(fd, input_bytes += (size_t)bytes);

			memmove(input, input + used_bytes, input_bytes -= used_bytes);
		} else if (bytes < 0 && errno == EAGAIN) {
			sched_yield(); /* The client may be waiting for this very CPU. */
		} else {
			return;
		}
	}
}

int main(int argc, char **argv)
{
	const int listener = socket(AF_UNIX, SOCK_STREAM, 0), buffer_bytes = 2 * MIB;
	struct sockaddr_un address;

	if (argc != 2)
		errx(1, "give SOCKET");
	address = address_of(argv[1]);
	if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, 1))
		err(1, "cannot listen on %s", argv[1]);
	for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof(buffer_bytes));
		if (greet(fd))
			serve(fd);
	}
	err(1, "cannot accept");
}
