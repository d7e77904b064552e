/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <stdio.h>

#include "cli/command.h"

static void print(const char *list, struct json_object *result)
{
	if (record_text(result, "root_hash"))
		puts(record_text(result, "root_hash"));
}

const struct command create_command = {
	.name = "create",
	.synopsis = "IMAGE --stack LAYERS [VOLUME OPTIONS] [--size SIZE] [--from FILE] [--json]",
	.summary = "make a new volume, empty or from a plain image",
	.details =
		"Makes a volume in a new file of mode 0600, or on a whole block device.\n"
		"With --size alone only the header is written, and an encrypted volume reads as\n"
		"noise until it is written, as after luksFormat. With --from it reads as that\n"
		"file and then zeros, except that what --sparse skips is noise.\n"
		"With verity, IMAGE is the existing data: this adds its tree, and FEC if asked,\n"
		"and prints the root hash. So does avb, with FEC and Android's footer.\n",
	.example = "disk.luks --stack luks --key-file key --from plain.img",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON),
	.action = LAMINA_ACTION_CREATE,
	.call = lamina_create,
	.print = print,
};
