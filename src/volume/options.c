/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/options.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "volume/layer.h"
#include "volume/size.h"

/* The user that a name such as luks.hash is qualified with, or 0. */
static unsigned qualifier_of(const char *name)
{
	const char *dot = strchr(name, '.');
	const struct layer_kind *kind = dot ? layer_kind_find(name, (size_t)(dot - name)) : NULL;

	return kind ? kind->user : 0;
}

const struct option_spec *option_find(const char *name)
{
	const char *bare_name = qualifier_of(name) ? strchr(name, '.') + 1 : name;

	for (size_t i = 0; i < OPTION_COUNT; i++) {
		const struct option_spec *spec = &option_specs[i];

		if (strcmp(bare_name, spec->name) == 0 ||
		    (spec->alias && fnmatch(spec->alias, bare_name, FNM_EXTMATCH) == 0))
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

static int parse_value(const struct option_spec *spec, const char *text, struct option_value *value,
		       struct error *error)
{
	if (spec->type == OPTION_IS_FLAG) {
		value->text = "";
		return text ? error_set(error, ERROR_USAGE, "it takes no value") : 0;
	}
	if (!text || (spec->type == OPTION_IS_PATH && text[0] == '\0'))
		return error_set(error, ERROR_USAGE, "it needs a value (%s)", spec->value_name);
	value->text = text;
	if (spec->type == OPTION_IS_TEXT || spec->type == OPTION_IS_PATH)
		return 0;
	if (spec->type != OPTION_IS_SWITCH)
		return parse_amount(spec, text, &value->number, error);
	value->number = strcmp(text, "on") == 0;
	if (!value->number && strcmp(text, "off") != 0)
		return error_set(error, ERROR_USAGE, "'%s' is neither on nor off", text);
	return 0;
}

int volume_options_add(struct volume_options *options, const char *name, const char *value,
		       struct error *error)
{
	const struct option_spec *spec = option_find(name);
	struct option_setting setting = {.qualifier = qualifier_of(name)};
	unsigned users;

	if (!spec)
		return error_set(error, ERROR_USAGE, "unknown option --%s", name);
	users = spec->open_users | spec->create_users;
	if (!users && spec->help)
		return error_set(error, ERROR_USAGE, "--%s %s", spec->name, spec->help);
	if (!users)
		return error_set(error, ERROR_UNSUPPORTED, "--%s is not supported by this version",
				 spec->name);
	if (setting.qualifier && !(users & setting.qualifier))
		return error_set(error, ERROR_USAGE, "--%s: that layer has no option --%s", name,
				 spec->name);
	if (options->count == VOLUME_OPTIONS_MAX)
		return error_set(error, ERROR_USAGE, "too many volume options; the limit is %d",
				 VOLUME_OPTIONS_MAX);
	if (parse_value(spec, value, &setting.value, error) < 0)
		return error_prefix(error, "--%s", name);
	setting.id = (enum option_id)(spec - option_specs);
	options->settings[options->count++] = setting;
	return 0;
}

struct option_value volume_option(const struct volume_options *options, enum option_id id)
{
	for (unsigned i = options->count; i-- > 0;) {
		if (options->settings[i].id == id)
			return options->settings[i].value;
	}
	return (struct option_value){0};
}
