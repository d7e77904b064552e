/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>
#include <string.h>

#include "cli/command.h"
#include "cli/terminal/message.h"
#include "cli/terminal/text.h"

static void print_finding(struct json_object *finding)
{
	const uint64_t offset_bytes = record_number(finding, "offset_bytes");
	const uint64_t length_bytes = record_number(finding, "length_bytes");

	if (record_text(finding, "stack")) {
		fputs("in ", stdout);
		text_print(stdout, record_text(finding, "stack"));
		fputs(": ", stdout);
	}
	printf("%s %s: ", record_text(finding, "layer"), record_text(finding, "part"));
	if (record_text(finding, "file")) {
		text_print(stdout, record_text(finding, "file"));
		fputs(length_bytes ? ", " : ": ", stdout);
	}
	if (length_bytes)
		printf("bytes %" PRIu64 " to %" PRIu64 ": ", offset_bytes,
		       offset_bytes + length_bytes - 1);
	text_print(stdout, record_text(finding, "message"));
	puts(record_number(finding, "repairable") ? " (repairable)" : "");
}

static void print(const char *list, struct json_object *record)
{
	static bool has_skipped, has_signatures;

	if (list && strcmp(list, "findings") == 0) {
		print_finding(record);
	} else if (list && strcmp(list, "signatures") == 0) {
		text_print(stdout, record_text(record, "message"));
		putchar('\n');
		has_signatures = true;
	} else if (list) {
		message("%s", record_text(record, "message"));
		has_skipped = true;
	} else if (strcmp(record_text(record, "status"), "clean") == 0) {
		puts(has_skipped ? "no damage found, but the check stopped short of a volume inside"
		     : record_number(record, "verified") ? "no damage found"
		     : has_signatures
			     ? "no damage found: what is listed is verified, and the rest can be "
			       "read"
			     : "no damage found: all of it can be read, but it has no checksums to "
			       "verify");
	}
}

const struct command check_command = {
	.name = "check",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--json] [--repair]",
	.summary = "verify a whole volume, and list what is damaged",
	.details = "Lists each damaged range, what is at fault and whether it is repairable, and "
		   "exits\n"
		   "with 6 if there is any. Only --repair changes the image. A volume with no\n"
		   "checksums, such as LUKS alone, is opened and read from end to end.\n"
		   "Without --stack it goes on into the volumes and partitions that it finds.\n",
	.example = "root.img --hash-device root.hash --root-hash-file root.roothash",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON),
	.action = LAMINA_ACTION_CHECK,
	.call = lamina_check,
	.print = print,
};
