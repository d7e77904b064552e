/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>

#include "cli/command.h"
#include "cli/terminal/message.h"
#include "util/size.h"

static void print(const char *list, struct json_object *record)
{
	const char *image = record_text(record, "image"), *layer = record_text(record, "layer");
	const uint64_t size_bytes = record_number(record, "size_bytes");

	if (!list && !record_number(record, "has_grown"))
		message("%s has that size already; nothing grew", image);
	else if (list && !layer)
		message("grew %s to %s (%" PRIu64 " bytes)", image, size_format(size_bytes).text,
			size_bytes);
	else if (list && size_bytes)
		message("grew the %s layer, which now offers %s (%" PRIu64 " bytes)", layer,
			size_format(size_bytes).text, size_bytes);
	else if (list)
		message("grew the physical size of the %s layer", layer);
}

const struct command resize_command = {
	.name = "resize",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--size SIZE] [--physical-size SIZE] [--json]",
	.summary = "grow a volume",
	.details = "Grows the top layer to --size, and the layers and the file below as far as it\n"
		   "needs. Nothing shrinks. After a crash the contents are intact; run it again.\n"
		   "With --admin PATH in place of IMAGE, a running server does it, under its "
		   "clients.\n",
	.example = "disk.vdo --size 2T --physical-size 200G",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON),
	.action = LAMINA_ACTION_RESIZE,
	.call = lamina_resize,
	.print = print,
};
