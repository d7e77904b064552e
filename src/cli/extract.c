/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <sys/resource.h>

#include "cli/command.h"
#include "cli/terminal/message.h"

static void print(const char *list, struct json_object *problem)
{
	message("%s: %s", record_text(problem, "path"), record_text(problem, "message"));
}

/* Each level of folders takes a descriptor. */
static int extract(const char *image, const struct lamina_options *options,
		   lamina_record_function *record, void *context, struct lamina_error **error)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
	return lamina_extract(image, options, record, context, error);
}

const struct command extract_command = {
	.name = "extract",
	.synopsis = "IMAGE... [VOLUME OPTIONS] [--path PATH] (--output DIR | --tar)",
	.summary = "copy files out of a volume, to a folder or a tar",
	.details =
		"Copies what is in a folder of the volume's file system, or one file, and never\n"
		"changes the image. It keeps holes, times, modes, links and extended attributes;\n"
		"and owners and device nodes in a tar, or as root. A new DIR has mode 0700.\n"
		"Damaged files are listed and left out, the rest is copied, and the status is 6.\n",
	.example = "laptop.img --key-file key --volume vg/home --output rescued",
	.action = LAMINA_ACTION_EXTRACT,
	.call = extract,
	.print = print,
};
