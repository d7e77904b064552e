/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What is said on the admin socket. Each message is a JSON object on a line of its own. A client
 * sends one request, and the server answers with any number of records, and then a result.
 *
 * With the request for a backup come two descriptors: a file for the old blocks, and a socket on
 * which the server is to speak NBD. A first result says that it does. The client then reads the
 * volume there and shuts its side of the admin socket, and a second result says how things went.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"

#define ADMIN_REQUEST_MAX_BYTES KIB
#define ADMIN_REPLY_MAX_BYTES (16 * MIB)

enum admin_command {
	ADMIN_INFO,
	ADMIN_RESIZE,
	ADMIN_BACKUP,
};

enum {
	ADMIN_BACKUP_FILE,
	ADMIN_BACKUP_SOCKET,
	ADMIN_FDS_MAX
};

struct admin_request {
	enum admin_command command;
	uint64_t size_bytes, physical_bytes; /* For resizing. 0: no change. */
};

struct admin_reply {
	bool is_result;
	struct error result; /* Its kind is ERROR_NONE for success. */
	/* Otherwise, as for lamina_record_function. Both last until the reply is released. */
	const char *list;
	struct json_object *record;

	struct json_object *whole; /* Private. */
};

/* These give a line without its end, which the caller frees, or NULL if out of memory. */
char *admin_format_request(const struct admin_request *request);
char *admin_format_record(const char *list, const char *json);
char *admin_format_result(const struct error *failure); /* NULL for success. */

int admin_parse_request(const char *line, struct admin_request *request, struct error *error);

/* After a success, admin_reply_release must follow. */
int admin_parse_reply(const char *line, struct admin_reply *reply, struct error *error);
void admin_reply_release(struct admin_reply *reply);
