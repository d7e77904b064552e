/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/command.h"
#include "cli/terminal/message.h"
#include "util/size.h"

static void print(const char *list, struct json_object *record)
{
	const char *image = record_text(record, "image"), *mode = record_text(record, "mode");

	if (record_number(record, "is_finished"))
		message("%sed %s of %s", mode,
			size_format(record_number(record, "size_bytes")).text, image);
	else
		message("%s is ready to be %sed; --resume-only does that", image, mode);
}

const struct command reencrypt_command = {
	.name = "reencrypt",
	.synopsis = "IMAGE... [VOLUME OPTIONS] [--resume-only | --encrypt | --decrypt]",
	.summary = "change a LUKS2 volume's key, cipher or sector size in place",
	.details = "Rewrites all the data under a new volume key. Give a --key-file for each\n"
		   "keyslot. After a crash or Ctrl-C the contents are intact: run it again, or\n"
		   "let cryptsetup finish.\n",
	.example = "disk.luks --key-file key --sector-size 4096",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON),
	.action = LAMINA_ACTION_REENCRYPT,
	.call = lamina_reencrypt,
	.print = print,
};
