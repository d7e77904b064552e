/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/format.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "util/size.h"

/* FORMATS is ROW(name) for each name in the rows of meson.build. */
#define ROW(name) extern const struct format name##_format;
FORMATS
#undef ROW

#define ROW(name) &name##_format,
const struct format *const formats[] = {FORMATS NULL};

const struct format *format_find(const char *name, size_t name_length)
{
	const struct format *const *format = formats;

	while (*format &&
	       (strncmp((*format)->name, name, name_length) != 0 || (*format)->name[name_length]))
		format++;
	return *format;
}

static bool is_listed(const char *const *list, const char *word)
{
	while (list && *list && strcmp(*list, word) != 0)
		list++;
	return list && *list;
}

static const struct format *format_of_signature(const char *type)
{
	const struct format *const *format = formats;

	while (*format && !is_listed((*format)->signatures, type))
		format++;
	return *format;
}

const struct format *format_of_contents(const struct contents *contents)
{
	const struct format *format =
		format_of_signature(contents->footer ? contents->footer : contents->type);

	if (format && !format->is_container)
		return format;
	return contents->table ? format_of_signature(contents->table) : NULL;
}

const struct format *format_of_container(const struct contents *contents)
{
	const struct format *format = format_of_signature(contents->type);

	return format && format->is_container ? format : NULL;
}

const struct format *format_of_type(const char *type)
{
	const struct format *const *format = formats;

	while (*format && !is_listed((*format)->types, type))
		format++;
	return *format;
}

const struct format *format_demanded_by(const struct options *options)
{
	for (const struct format *const *format = formats; *format; format++) {
		for (unsigned i = 0; i < options->count; i++) {
			if (is_listed((*format)->demanding_options,
				      options->settings[i].spec->name))
				return *format;
		}
	}
	return NULL;
}

struct option_value layer_option(const struct layer *layer, const char *name)
{
	assert(option_spec_find(layer->format->options, name));
	return option(&layer->options, name);
}

int layer_check_first(const struct layer *layer, struct error *error)
{
	const struct node_store *store = layer->input->store;

	if (!store || store->origin == STORE_IN_CONTAINER)
		return error_set(
			error, ERROR_USAGE,
			"%s can only be the first layer of --stack, since a guest can write its "
			"header anywhere else; copy it out with 'lamina read' first",
			layer->format->name);
	return 0;
}

int format_refuse_shrinking(const char *option, uint64_t present_bytes, struct error *error)
{
	return error_set(error, ERROR_USAGE,
			 "a volume cannot shrink, and %s is below the present %" PRIu64
			 " bytes (%s); copy it to a new one",
			 option, present_bytes, size_format(present_bytes).text);
}
