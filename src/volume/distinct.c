/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Refusing a file that is given two parts to play, such as the image and the output. */
#include "volume/volume.h"

#include <string.h>
#include <unistd.h>

#include "volume/store.h"

static bool setting_names_file(const struct option_setting *setting, const struct stat *file)
{
	struct stat input;

	if (option_specs[setting->id].type != OPTION_IS_PATH)
		return false;
	if ((setting->id == OPTION_KEY_FILE || setting->id == OPTION_VOLUME_KEY_FILE ||
	     setting->id == OPTION_TABLE) &&
	    strcmp(setting->value.text, "-") == 0)
		return fstat(STDIN_FILENO, &input) == 0 && store_same_file(&input, file);
	return store_names_file(setting->value.text, file);
}

/* Verity's tree and FEC may share a file, so neither option's file is compared with the other's. */
static bool may_share(const struct volume_options *options, const char *name, enum option_id id)
{
	return (id == OPTION_HASH_DEVICE || id == OPTION_FEC_DEVICE) &&
	       (name == volume_option(options, OPTION_HASH_DEVICE).text ||
		name == volume_option(options, OPTION_FEC_DEVICE).text);
}

int volume_check_distinct(const struct volume_request *request, const struct stat *file,
			  const char *name, struct error *error)
{
	struct stat input;

	/* A terminal or a socket can be read and written at once, with no harm to either side. */
	if (!S_ISREG(file->st_mode) && !S_ISBLK(file->st_mode))
		return 0;
	if (request->image != name && store_names_file(request->image, file))
		return error_set(error, ERROR_USAGE,
				 "%s is the same file as the image; name another file", name);
	if (request->input && store_same_file(request->input, file))
		return error_set(error, ERROR_USAGE,
				 "%s is the same file as the input; name another file", name);
	for (unsigned i = 0; i < request->options.count; i++) {
		const struct option_setting *setting = &request->options.settings[i];

		if (setting->value.text != name &&
		    !may_share(&request->options, name, setting->id) &&
		    setting_names_file(setting, file))
			return error_set(error, ERROR_USAGE,
					 "%s is the same file as --%s; name another file", name,
					 option_specs[setting->id].name);
	}
	if (request->hooks.prompt && fstat(STDIN_FILENO, &input) == 0 &&
	    store_same_file(&input, file))
		return error_set(error, ERROR_USAGE,
				 "%s is the same file as standard input, which may hold a "
				 "passphrase; name another file",
				 name);
	return 0;
}

int volume_set_output(struct volume_request *request, const struct stat *file, const char *name,
		      struct error *error)
{
	request->output = *file;
	return volume_check_distinct(request, file, name, error);
}
