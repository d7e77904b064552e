/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/options.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "util/size.h"

const struct option_spec *option_spec_find(const struct option_spec *list, const char *name)
{
	for (const struct option_spec *spec = list; spec && spec->name; spec++) {
		if (strcmp(name, spec->name) == 0 ||
		    (spec->alias && fnmatch(spec->alias, name, FNM_EXTMATCH) == 0))
			return spec;
	}
	return NULL;
}

static int parse_amount(const struct option_spec *spec, const char *text, uint64_t *number,
			struct error *error)
{
	const char *unit = spec->type == OPTION_IS_NUMBER ? "" : " bytes";
	int status = -1;

	if (spec->type != OPTION_IS_SIZE)
		status = size_parse_number(text, number, error);
	if (status < 0 && spec->type != OPTION_IS_NUMBER)
		status = size_parse(text, number, error);
	if (status < 0)
		return -1;
	if (*number == 0 && spec->minimum == 1 && spec->type != OPTION_IS_NUMBER)
		return error_set(error, ERROR_USAGE, "%s is too small; give a size above 0", text);
	if (*number < spec->minimum)
		return error_set(error, ERROR_USAGE,
				 "%s is too small; the minimum is %" PRIu64 "%s", text,
				 spec->minimum, unit);
	if (spec->maximum && *number > spec->maximum)
		return error_set(error, ERROR_USAGE,
				 "%s is too large; the maximum is %" PRIu64 "%s", text,
				 spec->maximum, unit);
	return 0;
}

int option_parse(const struct option_spec *spec, const char *text, struct option_value *value,
		 struct error *error)
{
	const bool is_path = option_is_path(spec);

	if (spec->type == OPTION_IS_FLAG) {
		value->text = "";
		return text ? error_set(error, ERROR_USAGE, "it takes no value") : 0;
	}
	if (!text || (is_path && text[0] == '\0'))
		return error_set(error, ERROR_USAGE, "it needs a value (%s)", spec->value_name);
	value->text = text;
	if (spec->type == OPTION_IS_TEXT || is_path)
		return 0;
	if (spec->type != OPTION_IS_SWITCH)
		return parse_amount(spec, text, &value->number, error);
	value->number = strcmp(text, "on") == 0;
	if (!value->number && strcmp(text, "off") != 0)
		return error_set(error, ERROR_USAGE, "'%s' is neither on nor off", text);
	return 0;
}

struct option_value option(const struct options *options, const char *name)
{
	for (unsigned i = options->count; i-- > 0;) {
		if (strcmp(options->settings[i].spec->name, name) == 0)
			return options->settings[i].value;
	}
	return (struct option_value){0};
}
