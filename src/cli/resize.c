/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <inttypes.h>

#include "cli/command.h"
#include "cli/terminal/message.h"
#include "volume/size.h"
#include "volume/store.h"

static void print_report(const char *image, const struct growth_report *report)
{
	if (report->count == 0)
		message("%s has that size already; nothing grew", image);
	for (unsigned i = 0; i < report->count; i++) {
		const char *name = report->parts[i].name;
		uint64_t size_bytes = report->parts[i].size_bytes;

		if (!name)
			message("grew %s to %s (%" PRIu64 " bytes)", image,
				size_format(size_bytes).text, size_bytes);
		else if (size_bytes)
			message("grew the %s layer, which now offers %s (%" PRIu64 " bytes)", name,
				size_format(size_bytes).text, size_bytes);
		else
			message("grew the physical size of the %s layer", name);
	}
}

static int run(struct arguments *arguments, struct error *error)
{
	const struct volume_options *options = &arguments->volume.options;
	const char *size = argument(arguments, ARGUMENT_SIZE);
	struct growth_report report;
	uint64_t size_bytes = 0;

	if (option_given(volume_option(options, OPTION_READ_ONLY)))
		return error_set(error, ERROR_USAGE, "resize cannot be --read-only; leave it out");
	if (!size && !option_given(volume_option(options, OPTION_PHYSICAL_SIZE)))
		return error_set(error, ERROR_USAGE, "resize needs --size or --physical-size");
	if (size && size_parse(size, &size_bytes, error) < 0)
		return error_prefix(error, "--size");
	if (size && size_bytes == 0)
		return error_set(error, ERROR_USAGE, "--size must be more than 0");
	if (volume_resize(&arguments->volume, size_bytes, &report, error) < 0)
		return -1;
	print_report(store_label(arguments->volume.image).text, &report);
	return 0;
}

const struct command resize_command = {
	.name = "resize",
	.synopsis = "IMAGE [VOLUME OPTIONS] [--size SIZE] [--physical-size SIZE]",
	.summary = "grow a volume that is not in use",
	.details = "Grows the top layer to --size, and the layers and the file below as far as it\n"
		   "needs. Nothing shrinks. After a crash the contents are intact; run it again.\n",
	.example = "disk.vdo --size 2T --physical-size 200G",
	.arguments = ARGUMENT_BIT(ARGUMENT_SIZE),
	.resizes = true,
	.run = run,
};
