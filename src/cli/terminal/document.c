/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/terminal/document.h"

#include <json.h>
#include <stdio_ext.h>
#include <string.h>

#include "cli/terminal/text.h"

/* This much is held back, so that a command that fails has usually printed nothing. */
static char held_back[1 << 20];

static void end_list(struct document *document)
{
	if (document->list[0])
		fputs(document->has_items ? "\n  ]" : "]", stdout);
	document->list[0] = '\0';
}

static void begin_member(struct document *document, const char *key)
{
	end_list(document);
	printf("%s\n  \"%s\": ", document->has_members ? "," : "", key);
	document->has_members = true;
}

static int print_value(struct json_object *value)
{
	const char *text = json_object_to_json_string_ext(
		value, JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);

	if (text)
		text_print_json(stdout, text);
	return text ? 0 : -1;
}

int document_add(struct document *document, const char *list, struct json_object *record)
{
	if (!document->is_begun) {
		setvbuf(stdout, held_back, _IOFBF, sizeof(held_back));
		putchar('{');
	}
	document->is_begun = true;
	if (!list) {
		struct json_object_iter member;

		json_object_object_foreachC(record, member)
		{
			begin_member(document, member.key);
			if (print_value(member.val) < 0)
				return -1;
		}
		return 0;
	}
	if (strcmp(list, document->list) != 0) {
		begin_member(document, list);
		putchar('[');
		snprintf(document->list, sizeof(document->list), "%s", list);
		document->has_items = false;
	}
	if (!record)
		return 0;
	fputs(document->has_items ? ",\n    " : "\n    ", stdout);
	document->has_items = true;
	return print_value(record);
}

void document_begin_with(struct document *document, const char *key, const char *text,
			 size_t length)
{
	putchar('{');
	document->is_begun = true;
	begin_member(document, key);
	putchar('"');
	fwrite(text, 1, length, stdout);
	putchar('"');
}

void document_end(struct document *document)
{
	end_list(document);
	if (document->is_begun)
		puts("\n}");
}

void document_abandon(const struct document *document)
{
	if (document->is_begun)
		__fpurge(stdout);
}
