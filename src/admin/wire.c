/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "admin/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/describe.h"
#include "util/size.h"

#define VERSION 1

static const char *const commands[] = {
	[ADMIN_INFO] = "info", [ADMIN_RESIZE] = "resize", [ADMIN_BACKUP] = "backup"};

/* Releases the object. */
static char *line_of(struct json_object *object, bool is_whole)
{
	const char *text =
		is_whole ? json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN) : NULL;
	char *line = text ? strdup(text) : NULL;

	json_object_put(object);
	return line;
}

char *admin_format_request(const struct admin_request *request)
{
	struct json_object *object = json_object_new_object();

	return line_of(object,
		       object && describe_number(object, "version", VERSION) &&
			       describe_text(object, "command", commands[request->command]) &&
			       describe_number(object, "size_bytes", request->size_bytes) &&
			       describe_number(object, "physical_bytes", request->physical_bytes));
}

char *admin_format_record(const char *list, const char *json)
{
	struct json_object *object = json_object_new_object();

	return line_of(object, object && describe_text(object, "list", list) &&
				       (!json || describe_value(object, "record",
								json_tokener_parse(json))));
}

char *admin_format_result(const struct error *failure)
{
	struct json_object *object = json_object_new_object();

	return line_of(object,
		       object && describe_number(object, "status", failure ? failure->kind : 0) &&
			       (!failure || describe_text(object, "message", failure->message)));
}

/* NULL unless the line is one object and nothing more. */
static struct json_object *parse_object(const char *line)
{
	struct json_tokener *tokener = json_tokener_new();
	const size_t bytes = strlen(line);
	struct json_object *object = tokener && bytes <= ADMIN_REPLY_MAX_BYTES
					     ? json_tokener_parse_ex(tokener, line, (int)bytes)
					     : NULL;

	if (object && (!json_object_is_type(object, json_type_object) ||
		       json_tokener_get_parse_end(tokener) != bytes)) {
		json_object_put(object);
		object = NULL;
	}
	if (tokener)
		json_tokener_free(tokener);
	return object;
}

static struct json_object *member(struct json_object *object, const char *key, enum json_type type)
{
	struct json_object *value = json_object_object_get(object, key);

	return json_object_is_type(value, type) ? value : NULL;
}

static bool take_number(struct json_object *object, const char *key, uint64_t most,
			uint64_t *number)
{
	struct json_object *value = member(object, key, json_type_int);

	*number = json_object_get_uint64(value);
	return value && json_object_get_int64(value) >= 0 && *number <= most;
}

static int take_request(struct json_object *object, struct admin_request *request,
			struct error *error)
{
	const char *command = json_object_get_string(member(object, "command", json_type_string));
	uint64_t version;

	if (!command || !take_number(object, "version", UINT32_MAX, &version))
		return error_set(error, ERROR_USAGE, "that is no request for an admin socket");
	if (version != VERSION)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the server speaks version %d of the admin protocol, not %" PRIu64
				 "; use the lamina that it was started with",
				 VERSION, version);
	if (!take_number(object, "size_bytes", SIZE_LIMIT_BYTES, &request->size_bytes) ||
	    !take_number(object, "physical_bytes", SIZE_LIMIT_BYTES, &request->physical_bytes))
		return error_set(error, ERROR_USAGE, "the request has a size that is out of range");
	for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
		request->command = (enum admin_command)i;
		if (strcmp(command, commands[i]) == 0)
			return 0;
	}
	return error_set(error, ERROR_UNSUPPORTED,
			 "the server does not know that request; restart it with this lamina");
}

int admin_parse_request(const char *line, struct admin_request *request, struct error *error)
{
	struct json_object *object = parse_object(line);
	const int status = take_request(object, request, error);

	json_object_put(object);
	return status;
}

/* Whoever prints a record counts on this: each array in it has only objects, or only numbers. */
static bool is_record(struct json_object *object)
{
	struct json_object_iterator end;

	if (!json_object_is_type(object, json_type_object))
		return false;
	end = json_object_iter_end(object);
	for (struct json_object_iterator at = json_object_iter_begin(object);
	     !json_object_iter_equal(&at, &end); json_object_iter_next(&at)) {
		struct json_object *value = json_object_iter_peek_value(&at);
		const size_t count = json_object_is_type(value, json_type_array)
					     ? json_object_array_length(value)
					     : 0;
		const bool has_numbers =
			count &&
			json_object_is_type(json_object_array_get_idx(value, 0), json_type_int);

		for (size_t i = 0; i < count; i++) {
			struct json_object *item = json_object_array_get_idx(value, i);

			if (has_numbers ? !json_object_is_type(item, json_type_int)
					: !is_record(item))
				return false;
		}
	}
	return true;
}

static bool take_reply(struct json_object *object, struct admin_reply *reply)
{
	const char *message = json_object_get_string(member(object, "message", json_type_string));
	uint64_t status;

	reply->is_result = take_number(object, "status", ERROR_IO, &status);
	if (reply->is_result) {
		if (status && message)
			error_format(&reply->result, (enum error_kind)status, "%s", message);
		return !status || (message && *message);
	}
	reply->list = json_object_get_string(member(object, "list", json_type_string));
	reply->record = json_object_object_get(object, "record");
	return reply->record ? is_record(reply->record) : reply->list != NULL;
}

int admin_parse_reply(const char *line, struct admin_reply *reply, struct error *error)
{
	*reply = (struct admin_reply){.whole = parse_object(line)};
	if (take_reply(reply->whole, reply))
		return 0;
	admin_reply_release(reply);
	return error_set(error, ERROR_UNSUPPORTED, "its answer is not that of an admin socket");
}

void admin_reply_release(struct admin_reply *reply)
{
	json_object_put(reply->whole);
}
