/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Both ends of the admin socket: bytes become lines, and each is read as a request and a reply. */
#include <json.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "admin/channel.h"
#include "fuzz.h"
#include "util/size.h"

/* Less than a socket's buffer takes, and enough for the channel's to grow. */
#define INPUT_MAX_BYTES (32 * KIB)
#define LINE_MAX_BYTES (8 * KIB)

void fuzz_set_up(void)
{
}

static void put_line(char *line)
{
	fuzz_put(line, strlen(line));
	fuzz_put("\n", 1);
	free(line);
}

void fuzz_make_seeds(void)
{
	for (enum admin_command command = ADMIN_INFO; command <= ADMIN_BACKUP; command++) {
		put_line(
			admin_format_request(&(struct admin_request){command, GIB, command * MIB}));
		fuzz_end_seed();
	}
	put_line(admin_format_record(NULL, "{\"image\":\"a\\n\xff\",\"slots\":[0,1]}"));
	put_line(admin_format_record("layers", NULL));
	put_line(admin_format_record("layers", "{\"members\":[{\"size_bytes\":512,\"a\":[]}]}"));
	put_line(admin_format_result(NULL));
	put_line(admin_format_result(&(struct error){ERROR_BUSY, .message = "it is busy"}));
	fuzz_end_seed();
}

static void check_request(const char *line)
{
	struct admin_request request, again;
	struct error error = {0};
	char *text;

	if (admin_parse_request(line, &request, &error) < 0) {
		fuzz_check_error(&error);
		return;
	}
	assert(request.size_bytes <= SIZE_LIMIT_BYTES &&
	       request.physical_bytes <= SIZE_LIMIT_BYTES);
	text = admin_format_request(&request);
	assert(strlen(text) <= ADMIN_REQUEST_MAX_BYTES);
	fuzz_expect(admin_parse_request(text, &again, &error), &error);
	assert(again.command == request.command && again.size_bytes == request.size_bytes &&
	       again.physical_bytes == request.physical_bytes);
	free(text);
}

static void check_reply(const char *line)
{
	struct admin_reply reply, again;
	struct error error = {0};
	char *text;

	if (admin_parse_reply(line, &reply, &error) < 0) {
		fuzz_check_error(&error);
		return;
	}
	assert(reply.result.kind <= ERROR_IO && (reply.is_result || reply.list || reply.record));
	if (reply.is_result)
		text = admin_format_result(reply.result.kind ? &reply.result : NULL);
	else
		text = admin_format_record(reply.list, reply.record ? "{}" : NULL);
	assert(!strchr(text, '\n'));
	fuzz_expect(admin_parse_reply(text, &again, &error), &error);
	assert(again.is_result == reply.is_result && again.result.kind == reply.result.kind &&
	       strcmp(again.result.message, reply.result.message) == 0 &&
	       !again.list == !reply.list);
	free(text);
	admin_reply_release(&again);
	admin_reply_release(&reply);
}

void fuzz_run(struct fuzz_input *input)
{
	const struct fuzz_input sent = fuzz_take_part(input, INPUT_MAX_BYTES);
	struct admin_channel channel = {.stop_fd = -1};
	struct error error = {0};
	size_t at = 0;
	int ends[2];

	assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	assert(!sent.bytes || write(ends[1], sent.data, sent.bytes) == (ssize_t)sent.bytes);
	close(ends[1]);
	channel.fd = ends[0];
	for (const char *line; (line = admin_channel_receive(&channel, LINE_MAX_BYTES, &error));) {
		const uint8_t *end = memchr(sent.data + at, '\n', sent.bytes - at);
		const size_t bytes = (size_t)(end - sent.data) - at;

		assert(end && bytes <= LINE_MAX_BYTES && memcmp(line, sent.data + at, bytes) == 0);
		at += bytes + 1;
		check_request(line);
		check_reply(line);
	}
	fuzz_check_error(&error);
	admin_channel_close(&channel);
}
