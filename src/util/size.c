/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "util/size.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Each is 1024 of the one before. Those that users may type have a letter. */
static const struct {
	const char *name;
	const char *letter;
} units[] = {
	{"B", "B"},   {"KiB", "K"},  {"MiB", "M"},  {"GiB", "G"},
	{"TiB", "T"}, {"PiB", NULL}, {"EiB", NULL},
};

static size_t count_digits(const char *text)
{
	return strspn(text, "0123456789");
}

/* The text starts with a digit. strtoull saturates on overflow, which is also above the limit. */
static int scale(const char *text, size_t shift, uint64_t *result, struct error *error)
{
	uint64_t number = strtoull(text, NULL, 10);

	if (number > SIZE_LIMIT_BYTES >> shift)
		return error_set(error, ERROR_USAGE, "'%s' is too large", text);
	*result = number << shift;
	return 0;
}

int size_parse_number(const char *text, uint64_t *number, struct error *error)
{
	size_t digits = count_digits(text);

	if (digits == 0 || text[digits] != '\0')
		return error_set(error, ERROR_USAGE, "'%s' is not a whole number", text);
	return scale(text, 0, number, error);
}

int size_parse(const char *text, uint64_t *bytes, struct error *error)
{
	const char *unit = text + count_digits(text);

	for (size_t i = 0; unit != text && units[i].letter; i++) {
		if (strcasecmp(unit, units[i].letter) == 0 || strcasecmp(unit, units[i].name) == 0)
			return scale(text, 10 * i, bytes, error);
	}
	return error_set(error, ERROR_USAGE,
			 "'%s' is not a size; give a whole number and a unit (B, K, M, G or T), "
			 "such as 512M",
			 text);
}

struct size_text size_format(uint64_t bytes)
{
	struct size_text result;
	double amount = (double)bytes;
	size_t unit = 0;

	/* 1023.95 would be printed as 1024.0. */
	for (; amount >= 1023.95 && unit + 1 < ARRAY_LENGTH(units); unit++)
		amount /= 1024;
	snprintf(result.text, sizeof(result.text), "%.*f %s", unit ? 1 : 0, amount,
		 units[unit].name);
	return result;
}
