/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Taking the kernel's text apart. A cursor moves past what was taken, and stays if nothing was. */
#pragma once

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "util/text.h"

/* Above any real counter, and low enough that two can be added. */
#define PARSE_NUMBER_MAX (UINT64_C(1) << 60)

static inline const char *skip_space(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

static inline bool at_end(const char *text)
{
	return *skip_space(text) == '\0';
}

static inline bool parse_text(const char **cursor, const char *text)
{
	if (!starts_with(*cursor, text))
		return false;
	*cursor += strlen(text);
	return true;
}

/* Decimal, after any spaces. */
static inline bool parse_number(const char **cursor, uint64_t *number)
{
	const char *digit = skip_space(*cursor);
	uint64_t value = 0;

	if (!isdigit((unsigned char)*digit))
		return false;
	for (; isdigit((unsigned char)*digit); digit++) {
		value = value * 10 + (uint64_t)(*digit - '0');
		if (value > PARSE_NUMBER_MAX)
			return false;
	}
	*cursor = digit;
	*number = value;
	return true;
}

/* The start of that word, counting from 0, or the text's end. */
static inline const char *find_word(const char *text, unsigned index)
{
	for (text = skip_space(text); index > 0; index--)
		text = skip_space(text + strcspn(text, " \t\r\n"));
	return text;
}

/* Whether the text starts with the whole of that word. */
static inline bool is_word(const char *text, const char *word)
{
	return parse_text(&text, word) && (*text == '\0' || isspace((unsigned char)*text));
}

static inline bool parse_field(const char *text, unsigned index, uint64_t *number)
{
	text = find_word(text, index);
	return parse_number(&text, number) && is_word(text, "");
}

/* Whether the name is the prefix and a number, like "dm-3". */
static inline bool parse_numbered(const char *name, const char *prefix, uint64_t *number)
{
	return parse_text(&name, prefix) && parse_number(&name, number) && *name == '\0';
}
