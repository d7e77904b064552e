/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/command.h"

const struct command write_command = {
	.name = "write",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--input FILE] [--force]",
	.summary = "copy a file or standard input into a volume",
	.details =
		"Overwrites the volume from its start, leaves the rest as it is, and flushes.\n"
		"It never resizes: a file that is too large is refused before anything changes.\n"
		"It needs --force to overwrite the header of a volume, or to write contents that\n"
		"Linux could not use on the volume's sectors.\n",
	.example = "disk.luks --key-file key --input plain.img",
	.action = LAMINA_ACTION_WRITE,
	.call = lamina_copy_in,
};
