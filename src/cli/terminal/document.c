/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/terminal/document.h"

#include <json.h>
#include <stdio_ext.h>
#include <string.h>

#include "cli/terminal/text.h"

/* This much is held back, so that a command that fails can usually take back its records. */
static char held_back[1 << 20];

/* The most that text_print_json makes of one byte, and more than surrounds any value. */
#define ESCAPE_BYTES 6
#define PUNCTUATION_BYTES 1024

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

static int print_value(struct document *document, struct json_object *value)
{
	const char *text = json_object_to_json_string_ext(
		value, JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);

	if (text && __fpending(stdout) + ESCAPE_BYTES * strlen(text) + PUNCTUATION_BYTES >
			    sizeof(held_back))
		document->is_shown = true;
	text_print_json(stdout, text ? text : "null");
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
			if (print_value(document, member.val) < 0)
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
	return print_value(document, record);
}

void document_begin_with(struct document *document, const char *key, const char *text,
			 size_t length)
{
	putchar('{');
	document->is_begun = document->is_shown = true;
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

void document_take_back(struct document *document)
{
	if (!document->is_begun || document->is_shown)
		return;
	__fpurge(stdout);
	*document = (struct document){0};
}

/* Without json-c, since the failure may be a lack of memory. */
void document_add_failure(struct document *document, const struct error *error)
{
	char text[ESCAPE_BYTES * ERROR_MESSAGE_BYTES], *end = text;

	for (const unsigned char *at = (const unsigned char *)error->message; *at; at++) {
		if (*at < ' ')
			end += snprintf(end, ESCAPE_BYTES + 1, "\\u%04x", (unsigned)*at);
		else
			end += snprintf(end, 3, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
	}
	*end = '\0';
	if (!document->is_begun)
		putchar('{');
	document->is_begun = true;
	begin_member(document, "error");
	printf("{ \"status\": %d, \"message\": \"", (int)error->kind);
	text_print_json(stdout, text);
	fputs("\" }", stdout);
}
