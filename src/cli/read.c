/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>

#include "cli/command.h"
#include "cli/terminal/message.h"

static void print(const char *list, struct json_object *loss)
{
	message("unreadable: %" PRIu64 " bytes at offset %" PRIu64,
		record_number(loss, "length_bytes"), record_number(loss, "offset_bytes"));
}

const struct command read_command = {
	.name = "read",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--output FILE] [--salvage] [--force]",
	.summary = "copy a volume's contents to a file or standard output",
	.details =
		"Copies the volume's contents out, and never changes the image.\n"
		"A regular FILE appears, or is replaced, only once it is whole; it has mode 0600,\n"
		"and holes for zeros. A device or a pipe is written in place.\n"
		"One that holds a volume, such as LUKS, is overwritten only with --force.\n"
		"Damage stops the copy. With --salvage it goes on, and ends with status 6.\n",
	.example = "disk.luks --key-file key --output plain.img",
	.action = LAMINA_ACTION_READ,
	.call = lamina_copy_out,
	.print = print,
};
