/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <stdio.h>

#include "cli/command.h"

/* The library refuses a name with control characters, and escaping would change what it means. */
static void print(const char *list, struct json_object *line)
{
	puts(record_text(line, "text"));
}

const struct command table_command = {
	.name = "table",
	.synopsis = "IMAGE... [VOLUME OPTIONS] [--showkeys]",
	.summary = "print a volume as device-mapper tables",
	.details = "Prints the tables from the bottom up, as 'dmsetup table' does. Keys are zeros\n"
		   "unless --showkeys is given. With them, --table reads the same bytes from this\n"
		   "text, and so does the kernel once block devices stand in place of the files.\n",
	.example = "disk.img --stack partition=2,luks --key-file key --showkeys",
	.action = LAMINA_ACTION_TABLE,
	.call = lamina_table,
	.print = print,
};
