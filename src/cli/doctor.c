/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The text is the JSON document laid out for people. */
#include "doctor/doctor.h"

#include <string.h>

#include "cli/command.h"
#include "cli/terminal/text.h"

#define LINE_COLUMNS 79
#define INDENT 4

/* Ends a line that has that many columns already, and breaks at spaces. */
static void print_wrapped(const char *text, int column, int indent)
{
	for (bool is_first = true; *text; is_first = false) {
		char word[ERROR_MESSAGE_BYTES];
		int length = (int)min_u64(strcspn(text, " "), sizeof(word) - 1);

		if (!is_first && column + 1 + length > LINE_COLUMNS)
			column = printf("\n%*s", indent, "") - 1;
		else if (!is_first)
			column += printf(" ");
		snprintf(word, sizeof(word), "%.*s", length, text);
		text_print(stdout, word);
		column += length;
		text += length + (text[length] == ' ');
	}
	putchar('\n');
}

static void print_line(const char *label, const char *text)
{
	print_wrapped(text, printf("%*s%s", INDENT / 2, "", label), INDENT);
}

static void print_lines(const char *label, struct json_object *lines)
{
	for (size_t i = 0; i < json_object_array_length(lines); i++)
		print_line(label, json_object_get_string(json_object_array_get_idx(lines, i)));
}

/* A command has a line to itself, however long, so that it can be pasted. */
static void print_remedies(const char *label, struct json_object *remedies)
{
	for (size_t i = 0; i < json_object_array_length(remedies); i++) {
		struct json_object *remedy = json_object_array_get_idx(remedies, i);
		const char *command = record_text(remedy, "command");

		print_line(label, record_text(remedy, "action"));
		if (command)
			printf("%*s%s\n", 2 * INDENT, "", command);
	}
}

static void print_report(struct json_object *report)
{
	const char *verdict = record_text(report, "verdict");

	printf("\n%s: %s (%s)\n", record_text(report, "name"),
	       strcmp(verdict, "not_affected") == 0 ? "not affected" : verdict,
	       record_text(report, "summary"));
	print_lines("- ", json_object_object_get(report, "evidence"));
	print_lines("- Could not read ", json_object_object_get(report, "unread"));
	print_remedies("Remedy: ", json_object_object_get(report, "remedies"));
}

static void print_feature(struct json_object *feature)
{
	struct json_object *usable = json_object_object_get(feature, "usable");
	const char *answer = json_object_get_boolean(usable) ? "yes" : "no";
	int column =
		printf("  %-12s%-9s", record_text(feature, "name"), usable ? answer : "unknown");

	print_wrapped(record_text(feature, "detail"), column, column);
}

static void print_text(struct json_object *document)
{
	struct json_object *reports = json_object_object_get(document, "reports");
	struct json_object *advice = json_object_object_get(document, "advice");
	struct json_object *features = json_object_object_get(document, "features");
	const char *kernel = record_text(document, "kernel");
	double sample_ms = json_object_get_double(json_object_object_get(document, "sample_ms"));

	fputs("Linux ", stdout);
	text_print(stdout, kernel ? kernel : "of unknown version");
	if (sample_ms > 0)
		printf(", sampled for %.1f s", sample_ms / 1000);
	putchar('\n');
	for (size_t i = 0; i < json_object_array_length(reports); i++)
		print_report(json_object_array_get_idx(reports, i));
	if (json_object_array_length(advice))
		puts("\nWorth a try:");
	print_remedies("- ", advice);
	if (json_object_array_length(features))
		puts("\nWhat Lamina can use here:");
	for (size_t i = 0; i < json_object_array_length(features); i++)
		print_feature(json_object_array_get_idx(features, i));
}

static int run(struct arguments *arguments, struct error *error)
{
	const char *replay = argument(arguments, ARGUMENT_REPLAY);
	const char *record = argument(arguments, ARGUMENT_RECORD);
	struct json_object *document;
	int status = 0;

	if (replay && record)
		return error_set(error, ERROR_USAGE, "give --record or --replay, not both");
	document = doctor_examine(replay, record, error);
	if (!document)
		return -1;
	if (argument(arguments, ARGUMENT_JSON))
		status = text_print_document(stdout, document) < 0 ? error_no_memory(error) : 0;
	else
		print_text(document);
	json_object_put(document);
	return status;
}

const struct command doctor_command = {
	.name = "doctor",
	.synopsis = "[--json] [--record DIR | --replay DIR]",
	.summary = "say why this host's own dm-crypt, dm-verity or dm-vdo is slow",
	.details =
		"Examines the kernel's stack for five known problems, and says what Lamina can\n"
		"use here. It changes nothing, and needs root only to read the devices' tables.\n"
		"A host is \"exposed\" by its configuration; a problem is \"seen\" if it shows in\n"
		"a sample of one second, so run it under the load that is slow.\n",
	.example = "--record slow-host",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON) | ARGUMENT_BIT(ARGUMENT_RECORD) |
		     ARGUMENT_BIT(ARGUMENT_REPLAY),
	.run = run,
};
