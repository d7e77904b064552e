/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/terminal/message.h"
#include "cli/terminal/text.h"

/* A part of a file, for a terminal. It may hold NULs. */
static void print_text(struct json_object *string)
{
	const char *text = json_object_get_string(string);
	const char *end = text + json_object_get_string_len(string);

	while (text < end) {
		const size_t bytes = strcspn(text, "\t\n");
		char *line = strndup(text, bytes);

		text_print(stdout, line ? line : text);
		free(line);
		text += bytes;
		if (text < end)
			fputs(!*text ? "\\x00" : *text == '\t' ? "\t" : "\n", stdout);
		text++;
	}
}

static void print(const char *list, struct json_object *record)
{
	if (strcmp(list, "text") == 0)
		print_text(json_object_object_get(record, "text"));
	else if (strcmp(list, "instant") == 0)
		message("copying the volume as it is at this instant");
	else
		message("unreadable: %" PRIu64 " bytes at offset %" PRIu64,
			record_number(record, "length_bytes"),
			record_number(record, "offset_bytes"));
}

const struct command read_command = {
	.name = "read",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--path PATH] [--output FILE]",
	.summary = "copy a volume's contents, or one file in it, out",
	.details =
		"Copies the volume's contents out, and never changes the image.\n"
		"With --path it copies that file of the volume's file system, as cat would.\n"
		"A regular FILE appears, or is replaced, only once it is whole; it has mode 0600,\n"
		"and holes for zeros. A device or a pipe is written in place.\n"
		"One that holds a volume, such as LUKS, is overwritten only with --force.\n"
		"Damage stops the copy. With --salvage it goes on, and ends with status 6.\n"
		"With --admin PATH in place of IMAGE, it copies a running server's volume as it\n"
		"is at this instant. What clients overwrite meanwhile is kept in $TMPDIR.\n",
	.example = "disk.luks --key-file key --output plain.img",
	.action = LAMINA_ACTION_READ,
	.call = lamina_copy_out,
	.print = print,
};
