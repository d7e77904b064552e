/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/files.h"

#include <stdio.h>
#include <stdlib.h>

#include "files/unpack.h"
#include "format/format.h"
#include "format/probe/noise.h"
#include "util/describe.h"

struct file_system *plan_open_files(struct plan *plan, struct error *error)
{
	const struct file_system_options options = {
		.salvage = option_given(&plan->setup.options, "salvage")};
	struct file_system *fs;
	struct contents contents;
	struct device *device;

	plan->finds_volume |= !plan->stack.is_named;
	device = plan_open(plan, error);
	if (!device || probe_device(device, &contents, error) < 0)
		return NULL;
	if (contents.class != CONTENTS_PLAIN && !file_system_is_known(contents.type)) {
		error_format(error, ERROR_UNSUPPORTED,
			     "%s has no file system there: it holds %s; %s", device->name,
			     contents.class == CONTENTS_UNKNOWN ? "nothing that Lamina recognises"
								: contents.title,
			     contents.class == CONTENTS_UNKNOWN && !plan_top(plan)->line.key &&
					     device_looks_random(device)
				     ? NOISE_HINT
				     : "see 'lamina scan'");
		return NULL;
	}
	fs = file_system_open(device, contents.type, &options, error);
	if (fs)
		fs->stale |= plan->is_doubtful;
	/* Whoever keeps it open, such as a server, may give up the right to load libraries. */
	for (int i = 0; fs && plan->setup.action == ACTION_BROWSE && i < PACKING_COUNT; i++)
		unpack_prepare((enum packing)i, &(struct error){0});
	return fs;
}

const char *plan_path(const struct plan *plan)
{
	const char *path = option(&plan->setup.options, "path").text;

	return path ? path : "/";
}

bool describe_bytes(struct json_object *object, const char *key, const char *hex_key,
		    const char *text)
{
	const size_t bytes = strlen(text);
	bool is_described = describe_text(object, key, text), is_ascii = true;
	char *hex;

	for (size_t i = 0; i < bytes; i++)
		is_ascii &= !(text[i] & 0x80);
	if (!is_described || is_ascii)
		return is_described;
	hex = malloc(2 * bytes + 1);
	for (size_t i = 0; hex && i < bytes; i++)
		sprintf(hex + 2 * i, "%02x", (unsigned char)text[i]);
	is_described = hex && describe_text(object, hex_key, hex);
	free(hex);
	return is_described;
}

struct json_object *describe_problem(const char *path, const struct error *cause)
{
	struct json_object *object = json_object_new_object();

	if (object && describe_bytes(object, "path", "path_hex", path) &&
	    describe_text(object, "message", cause->message))
		return object;
	json_object_put(object);
	return NULL;
}
