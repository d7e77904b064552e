/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "cli/serve/client_option.h"

#include <stdlib.h>
#include <string.h>

#include "util/size.h"

/* These need no escaping in a URI, a shell or a metric's label. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

static int parse_weight(struct fair_terms *terms, const char *value, struct error *error)
{
	uint64_t weight;

	if (size_parse_number(value, &weight, error) < 0 || weight < 1 || weight > FAIR_WEIGHT_MAX)
		return error_set(error, ERROR_USAGE, "'%s' is not a whole number from 1 to %d",
				 value, FAIR_WEIGHT_MAX);
	terms->weight = (unsigned)weight;
	return 0;
}

static int parse_class(struct fair_terms *terms, const char *value, struct error *error)
{
	static const char *const names[] = {
		[FAIR_REAL_TIME] = "real-time",
		[FAIR_BEST_EFFORT] = "best-effort",
		[FAIR_IDLE] = "idle",
	};

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		if (strcmp(value, names[i]) == 0) {
			terms->class = (enum fair_class)i;
			return 0;
		}
	}
	return error_set(error, ERROR_USAGE, "'%s' is not real-time, best-effort or idle", value);
}

static int check_limit(uint64_t limit, struct error *error)
{
	if (!limit)
		return error_set(error, ERROR_USAGE,
				 "0 would let nothing through; for no limit, leave it out");
	return 0;
}

static int parse_iops(struct fair_terms *terms, const char *value, struct error *error)
{
	if (size_parse_number(value, &terms->iops, error) < 0)
		return -1;
	return check_limit(terms->iops, error);
}

static int parse_bandwidth(struct fair_terms *terms, const char *value, struct error *error)
{
	if (size_parse(value, &terms->bytes_per_s, error) < 0)
		return -1;
	return check_limit(terms->bytes_per_s, error);
}

static const struct {
	const char *name;
	int (*parse)(struct fair_terms *terms, const char *value, struct error *error);
} settings[] = {
	{"weight", parse_weight},
	{"class", parse_class},
	{"iops", parse_iops},
	{"bandwidth", parse_bandwidth},
};

/* given has a bit for each setting that has been seen. */
static int parse_setting(struct fair_terms *terms, char *value, unsigned *given,
			 struct error *error)
{
	const char *name = strsep(&value, "=");

	for (unsigned i = 0; i < ARRAY_LENGTH(settings); i++) {
		if (strcmp(name, settings[i].name) != 0)
			continue;
		if (!value)
			return error_set(error, ERROR_USAGE, "%s needs = and a value", name);
		if (*given & 1U << i)
			return error_set(error, ERROR_USAGE, "%s is given twice", name);
		*given |= 1U << i;
		return settings[i].parse(terms, value, error) < 0 ? error_prefix(error, "%s", name)
								  : 0;
	}
	return error_set(error, ERROR_USAGE,
			 "'%s' is not a setting; there are weight, class, iops and bandwidth",
			 name);
}

static int parse_settings(struct fair_terms *terms, const char *text, struct error *error)
{
	char *copy = strdup(text), *rest = copy;
	unsigned given = 0;
	int status = copy ? 0 : error_no_memory(error);

	while (status == 0 && rest)
		status = parse_setting(terms, strsep(&rest, ","), &given, error);
	free(copy);
	return status;
}

int client_option_parse(struct client_option *option, const char *text, struct error *error)
{
	size_t length = strcspn(text, ":");

	if (!length || length > CLIENT_NAME_MAX_BYTES || strspn(text, NAME_CHARACTERS) != length)
		return error_set(
			error, ERROR_USAGE,
			"--client: '%s' must start with a name of 1 to %d letters, digits, "
			"'-', '_' or '.', as in backup:weight=50,class=idle",
			text, CLIENT_NAME_MAX_BYTES);
	*option = (struct client_option){.terms = CLIENT_DEFAULT_TERMS};
	memcpy(option->name, text, length);
	if (text[length] && parse_settings(&option->terms, text + length + 1, error) < 0)
		return error_prefix(error, "--client %s", option->name);
	return 0;
}
