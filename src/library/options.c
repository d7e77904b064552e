/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "library/internal.h"
#include "plan/options.h"

#define IS_SAME_ACTION(name) ((int)LAMINA_ACTION_##name == (int)ACTION_##name)
static_assert(IS_SAME_ACTION(SCAN) && IS_SAME_ACTION(OPEN) && IS_SAME_ACTION(READ) &&
		      IS_SAME_ACTION(WRITE) && IS_SAME_ACTION(CREATE) && IS_SAME_ACTION(RESIZE) &&
		      IS_SAME_ACTION(DESCRIBE) && IS_SAME_ACTION(CHECK) && IS_SAME_ACTION(TABLE) &&
		      IS_SAME_ACTION(KEY_LIST) && IS_SAME_ACTION(HEADER_RESTORE) &&
		      IS_SAME_ACTION(REENCRYPT),
	      "the public actions are the internal ones");

int lamina_options_create(struct lamina_options **created, struct lamina_error **error)
{
	struct error failure;

	*created = calloc(1, sizeof(**created));
	if (*created)
		return 0;
	(void)error_no_memory(&failure);
	return library_fail(&failure, error);
}

void lamina_options_destroy(struct lamina_options *options)
{
	if (options)
		arena_empty(&options->arena);
	free(options);
}

static int add(struct lamina_options *options, const char *name, const char *value,
	       struct error *error)
{
	struct option_setting setting;

	if (name[0] == '-')
		return error_set(error, ERROR_USAGE,
				 "unknown option '%s'; leave out the dashes in front", name);
	if (options->count == OPTIONS_MAX)
		return error_set(error, ERROR_USAGE, "too many volume options; the limit is %d",
				 OPTIONS_MAX);
	if (options_parse(name, value, &setting, error) < 0)
		return -1;
	if (!options->callbacks.is_command_line && option_is_path(setting.spec) &&
	    strcmp(value, "-") == 0)
		return error_set(error, ERROR_USAGE,
				 "--%s: the library does not use standard input or output; name a "
				 "file",
				 name);
	setting.value.text = arena_print(&options->arena, error, "%s", setting.value.text);
	if (!setting.value.text)
		return -1;
	options->settings[options->count++] = setting;
	return 0;
}

int lamina_options_set(struct lamina_options *options, const char *name, const char *value,
		       struct lamina_error **error)
{
	struct error failure;

	if (add(options, name, value, &failure) < 0)
		return library_fail_with_options(&failure, options, error);
	return 0;
}

static int add_key(struct lamina_options *options, const char *name, const void *bytes,
		   size_t length_bytes, struct error *error)
{
	const struct option_spec *spec = options_find(name);
	struct secret *key;

	if (!spec || spec->type != OPTION_IS_KEY)
		return error_set(error, ERROR_USAGE,
				 "%s takes no key from memory; use key-file or volume-key-file",
				 name);
	if (length_bytes > PASSPHRASE_EXACT_MAX_BYTES)
		return error_set(error, ERROR_USAGE, "a key of %zu bytes is over the limit of 1G",
				 length_bytes);
	key = secret_keep(&options->arena, secret_new(length_bytes, error), error);
	if (!key || add(options, name, "(memory)", error) < 0)
		return -1;
	if (length_bytes)
		memcpy(key->bytes, bytes, length_bytes);
	secret_wipe_traces();
	options->settings[options->count - 1].value.key = key;
	return 0;
}

int lamina_options_set_key(struct lamina_options *options, const char *name, const void *key,
			   size_t length_bytes, struct lamina_error **error)
{
	struct error failure;

	if (add_key(options, name, key, length_bytes, &failure) < 0)
		return library_fail_with_options(&failure, options, error);
	return 0;
}

int lamina_options_add_image(struct lamina_options *options, const char *image,
			     struct lamina_error **error)
{
	const char *copy = NULL;
	struct error failure;

	if (options->further_image_count + 1 == IMAGES_MAX)
		error_format(&failure, ERROR_USAGE, "too many images; the limit is %d", IMAGES_MAX);
	else
		copy = arena_print(&options->arena, &failure, "%s", image);
	if (!copy)
		return library_fail(&failure, error);
	options->images[++options->further_image_count] = copy;
	return 0;
}

void lamina_options_on_warning(struct lamina_options *options, lamina_warning_function *warn,
			       void *context)
{
	options->callbacks.warn = warn;
	options->callbacks.warn_context = context;
}

void lamina_options_on_progress(struct lamina_options *options, lamina_progress_function *progress,
				void *context)
{
	options->callbacks.progress = progress;
	options->callbacks.progress_context = context;
}

void lamina_options_on_prompt(struct lamina_options *options, lamina_prompt_function *prompt,
			      void *context)
{
	options->callbacks.prompt = prompt;
	options->callbacks.prompt_context = context;
}

void lamina_options_for_command_line(struct lamina_options *options,
				     lamina_temporary_file_function *temporary_file, void *context)
{
	options->callbacks.is_command_line = true;
	options->callbacks.temporary_file = temporary_file;
	options->callbacks.temporary_file_context = context;
}

void lamina_options_use_workers(struct lamina_options *options, struct lamina_workers *workers)
{
	options->workers = workers;
}

void library_meter(struct lamina_options *options)
{
	options->is_metered = true;
}

void library_allow_admin(struct lamina_options *options)
{
	options->allows_admin = true;
}

int lamina_option_takes_value(const char *name)
{
	const struct option_spec *spec = options_find(name);

	return spec ? spec->type != OPTION_IS_FLAG : -1;
}

static void list_options(const struct option_spec *list, const char *layer, int action,
			 lamina_option_function *each, void *context)
{
	for (const struct option_spec *spec = list; spec && spec->name; spec++) {
		if (spec->help && (spec->actions & (unsigned)action))
			each(context, layer, spec->name, spec->value_name, spec->help);
	}
}

void lamina_list_options(int action, lamina_option_function *each, void *context)
{
	list_options(action_options, NULL, action, each, context);
	list_options(volume_options, "", action, each, context);
	for (const struct format *const *format = formats; *format; format++) {
		each(context, (*format)->name, NULL, (*format)->argument_name, NULL);
		list_options((*format)->options, (*format)->name, action, each, context);
	}
}
