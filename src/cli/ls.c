/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "cli/command.h"
#include "cli/terminal/message.h"
#include "cli/terminal/text.h"

static void print_mode(struct json_object *file)
{
	const char *type = record_text(file, "type");
	const uint64_t mode = record_number(file, "mode");
	char letters[] = "rwxrwxrwx";

	for (unsigned i = 0; i < 9; i++) {
		const bool is_set = mode & (S_IRUSR >> i);

		if (i % 3 == 2 && mode & (S_ISUID >> i / 3))
			letters[i] = (is_set ? "sst" : "SST")[i / 3];
		else if (!is_set)
			letters[i] = '-';
	}
	printf("%c%s",
	       !strcmp(type, "file")	  ? '-'
	       : !strcmp(type, "symlink") ? 'l'
	       : !strcmp(type, "fifo")	  ? 'p'
					  : *type,
	       letters);
}

static void print(const char *list, struct json_object *file)
{
	const time_t seconds = json_object_get_int64(json_object_object_get(file, "mtime"));
	char size[48], date[48] = "?";
	struct tm local;

	if (strcmp(list, "problems") == 0) {
		fflush(stdout);
		message("%s: %s", record_text(file, "path"), record_text(file, "message"));
		return;
	}
	if (record_text(file, "major"))
		snprintf(size, sizeof(size), "%" PRIu64 ", %" PRIu64, record_number(file, "major"),
			 record_number(file, "minor"));
	else
		snprintf(size, sizeof(size), "%" PRIu64, record_number(file, "size_bytes"));
	if (localtime_r(&seconds, &local))
		strftime(date, sizeof(date), "%F %R", &local);
	print_mode(file);
	printf(" %5" PRIu64 " %5" PRIu64 " %11s %s ", record_number(file, "uid"),
	       record_number(file, "gid"), size, date);
	text_print(stdout, record_text(file, "path"));
	if (record_text(file, "target")) {
		fputs(" -> ", stdout);
		text_print(stdout, record_text(file, "target"));
	}
	puts(json_object_get_boolean(json_object_object_get(file, "encrypted")) ? " (encrypted)"
										: "");
}

const struct command ls_command = {
	.name = "ls",
	.synopsis = "IMAGE... [VOLUME OPTIONS] [--path PATH] [--recursive] [--json]",
	.summary = "list the files in a volume",
	.details = "Lists a folder of the volume's file system, and never changes the image.\n"
		   "Each line has a file's mode, owner, group, size, time and path.\n",
	.example = "laptop.img --key-file key --volume vg/home --path /me",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON),
	.action = LAMINA_ACTION_LIST,
	.call = lamina_list,
	.print = print,
};
