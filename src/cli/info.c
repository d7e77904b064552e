/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The text is the JSON description laid out for people, so a layer describes itself only once. */
#include <inttypes.h>
#include <json.h>
#include <string.h>

#include "cli/command.h"
#include "cli/terminal/text.h"
#include "util/size.h"

#define VALUE_COLUMN 18
#define INDENT 2
#define SIZE_SUFFIX "_bytes"

static bool is_size(const char *key)
{
	const char *suffix = strrchr(key, '_');

	return suffix && strcmp(suffix, SIZE_SUFFIX) == 0;
}

static void print_key(const char *key, int indent)
{
	size_t length = strlen(key) - (is_size(key) ? strlen(SIZE_SUFFIX) : 0);
	/* "image" and "image_bytes" must not look alike. */
	const char *suffix = strcmp(key, "image_bytes") == 0 ? " size:" : ":";
	int width = indent + (int)(length + strlen(suffix));

	printf("%*s", indent, "");
	for (size_t i = 0; i < length; i++)
		putchar(key[i] == '_' ? ' ' : key[i]);
	printf("%s%*s", suffix, width < VALUE_COLUMN ? VALUE_COLUMN - width : 1, "");
}

static void print_value(const char *key, struct json_object *value)
{
	uint64_t bytes = is_size(key) ? json_object_get_uint64(value) : 0;

	if (json_object_is_type(value, json_type_boolean))
		fputs(json_object_get_boolean(value) ? "yes" : "no", stdout);
	else if (bytes >= KIB)
		printf("%s (%" PRIu64 " bytes)", size_format(bytes).text, bytes);
	else if (is_size(key))
		printf("%" PRIu64 " bytes", bytes);
	else
		text_print(stdout, json_object_get_string(value));
	putchar('\n');
}

static bool is_list_of_numbers(struct json_object *value)
{
	return json_object_is_type(value, json_type_array) &&
	       json_object_is_type(json_object_array_get_idx(value, 0), json_type_int);
}

/* Arrays hold objects or numbers. Members that are null are left out. */
static void print_object(struct json_object *object, int indent)
{
	struct json_object_iterator end = json_object_iter_end(object);

	for (struct json_object_iterator member = json_object_iter_begin(object);
	     !json_object_iter_equal(&member, &end); json_object_iter_next(&member)) {
		const char *key = json_object_iter_peek_name(&member);
		struct json_object *value = json_object_iter_peek_value(&member);

		if (is_list_of_numbers(value)) {
			print_key(key, indent);
			for (size_t i = 0; i < json_object_array_length(value); i++)
				printf("%s%d", i ? ", " : "",
				       json_object_get_int(json_object_array_get_idx(value, i)));
			putchar('\n');
		} else if (json_object_is_type(value, json_type_array)) {
			for (size_t i = 0; i < json_object_array_length(value); i++) {
				putchar('\n');
				print_object(json_object_array_get_idx(value, i), indent + INDENT);
			}
		} else if (value) {
			print_key(key, indent);
			print_value(key, value);
		}
	}
}

static void print(const char *list, struct json_object *record)
{
	if (list)
		putchar('\n');
	print_object(record, list ? INDENT : 0);
}

const struct command info_command = {
	.name = "info",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--json]",
	.summary = "show what a volume's headers say",
	.details =
		"Shows the volume's size and layers, and never changes the image.\n"
		"Of a whole disk it lists the partitions, and the --stack that opens each.\n"
		"It needs a key only to look at a layer that lies inside an encrypted one.\n"
		"With --admin PATH in place of IMAGE, it shows the volume of a running server.\n",
	.example = "disk.luks --json",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON),
	.action = LAMINA_ACTION_DESCRIBE,
	.call = lamina_describe,
	.print = print,
};
