/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/lvm/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\n\v\f\r"
#define ENDS_KEY SPACES "#={}"
#define ENDS_VALUE ENDS_KEY ",]"

struct lvm_parser {
	const char *source, *at;
	/* Each string uses up a character of the source or more, and gains at most a NUL. */
	char *next_string;
	struct lvm_text *text;
	uint32_t count, room;
	struct error *error;
};

static int refuse(const struct lvm_parser *parser, const char *what)
{
	return error_set(parser->error, ERROR_DAMAGED, "%s at byte %td of the text", what,
			 parser->at - parser->source);
}

/* Skips spaces and comments. */
static char peek(struct lvm_parser *parser)
{
	for (;;) {
		parser->at += strspn(parser->at, SPACES);
		if (*parser->at != '#')
			return *parser->at;
		parser->at = strchrnul(parser->at, '\n');
	}
}

static bool take(struct lvm_parser *parser, char character)
{
	if (peek(parser) != character)
		return false;
	parser->at++;
	return true;
}

static bool is_quote(char character)
{
	return character == '"' || character == '\'';
}

static const char *take_string(struct lvm_parser *parser, const char *ends)
{
	const char first = peek(parser);
	char *string = parser->next_string, *end = string;

	if (is_quote(first)) {
		for (parser->at++; *parser->at != first; *end++ = *parser->at++) {
			parser->at += first == '"' && *parser->at == '\\';
			if (!*parser->at) {
				(void)refuse(parser, "a quote is not closed");
				return NULL;
			}
		}
		parser->at++;
	} else {
		const size_t length = strcspn(parser->at, ends);

		if (!length) {
			(void)refuse(parser, "a word is missing");
			return NULL;
		}
		end = mempcpy(string, parser->at, length);
		parser->at += length;
	}
	*end = '\0';
	parser->next_string = end + 1;
	return string;
}

static int add_item(struct lvm_parser *parser, struct lvm_item item)
{
	if (parser->count == LVM_ITEMS_MAX)
		return error_set(parser->error, ERROR_UNSUPPORTED,
				 "the text has more than %u values", LVM_ITEMS_MAX);
	if (parser->count == parser->room) {
		struct lvm_item *larger;

		parser->room = 2 * parser->room + 256;
		larger = realloc(parser->text->root, parser->room * sizeof(item));
		if (!larger)
			return error_no_memory(parser->error);
		parser->text->root = larger;
	}
	item.span = 1;
	parser->text->root[parser->count++] = item;
	return 0;
}

static int parse_value(struct lvm_parser *parser, const char *key)
{
	const char first = peek(parser);
	const char *words = take_string(parser, ENDS_VALUE);
	struct lvm_item item = {.key = key, .kind = LVM_NUMBER};
	char *end;

	if (!words)
		return -1;
	if (first >= '0' && first <= '9') {
		errno = 0;
		item.number = strtoull(words, &end, 0);
		if (!errno && !*end)
			return add_item(parser, item);
	}
	return add_item(parser, (struct lvm_item){.key = key, .words = words, .kind = LVM_WORDS});
}

static int parse_list(struct lvm_parser *parser, const char *key)
{
	const uint32_t index = parser->count;

	if (add_item(parser, (struct lvm_item){.key = key, .kind = LVM_LIST}) < 0)
		return -1;
	while (!take(parser, ']')) {
		if (parse_value(parser, "") < 0)
			return -1;
		take(parser, ',');
	}
	parser->text->root[index].span = parser->count - index;
	return 0;
}

/* The outermost has no braces. */
static int parse_section(struct lvm_parser *parser, const char *name, unsigned depth)
{
	const uint32_t index = parser->count;

	if (depth > LVM_SECTION_DEPTH_MAX)
		return refuse(parser, "sections are nested more than " TEXT_OF(
					      LVM_SECTION_DEPTH_MAX) " deep");
	if (add_item(parser, (struct lvm_item){.key = name, .kind = LVM_SECTION}) < 0)
		return -1;
	while (depth ? !take(parser, '}') : peek(parser) != '\0') {
		const char *key = take_string(parser, ENDS_KEY);
		int status;

		if (!key)
			return -1;
		if (take(parser, '{'))
			status = parse_section(parser, key, depth + 1);
		else if (!take(parser, '='))
			status = refuse(parser, "= or { is missing");
		else
			status = take(parser, '[') ? parse_list(parser, key)
						   : parse_value(parser, key);
		if (status < 0)
			return -1;
	}
	parser->text->root[index].span = parser->count - index;
	return 0;
}

int lvm_text_parse(const char *source, struct lvm_text *text, struct error *error)
{
	*text = (struct lvm_text){.strings = malloc(2 * strlen(source) + 1)};
	if (!text->strings)
		return error_no_memory(error);
	return parse_section(
		&(struct lvm_parser){source, source, text->strings, text, .error = error}, "", 0);
}

void lvm_text_release(struct lvm_text *text)
{
	free(text->root);
	free(text->strings);
	*text = (struct lvm_text){0};
}

const struct lvm_item *lvm_find(const struct lvm_item *section, const char *key,
				enum lvm_item_kind kind)
{
	LVM_FOR_EACH(item, section) {
		if (item->kind == kind && strcmp(item->key, key) == 0)
			return item;
	}
	return NULL;
}

const char *lvm_words(const struct lvm_item *section, const char *key)
{
	const struct lvm_item *item = lvm_find(section, key, LVM_WORDS);

	return item ? item->words : NULL;
}

uint64_t lvm_number_or(const struct lvm_item *section, const char *key, uint64_t otherwise)
{
	const struct lvm_item *item = lvm_find(section, key, LVM_NUMBER);

	return item ? item->number : otherwise;
}

int lvm_number(const struct lvm_item *section, const char *key, uint64_t least, uint64_t most,
	       uint64_t *number, struct error *error)
{
	const struct lvm_item *item = lvm_find(section, key, LVM_NUMBER);

	if (!item)
		return error_set(error, ERROR_DAMAGED, "%s is missing, or is not a whole number",
				 key);
	if (item->number < least || item->number > most)
		return error_set(error, ERROR_DAMAGED,
				 "%s is %" PRIu64 ", which is not from %" PRIu64 " to %" PRIu64,
				 key, item->number, least, most);
	*number = item->number;
	return 0;
}

static bool list_has(const struct lvm_item *list, const char *word)
{
	if (!list)
		return false;
	LVM_FOR_EACH(item, list) {
		if (item->kind == LVM_WORDS && strcmp(item->words, word) == 0)
			return true;
	}
	return false;
}

bool lvm_has_flag(const struct lvm_item *section, const char *flag)
{
	return list_has(lvm_find(section, "status", LVM_LIST), flag) ||
	       list_has(lvm_find(section, "flags", LVM_LIST), flag);
}

uint32_t lvm_count_sections(const struct lvm_item *section)
{
	uint32_t count = 0;

	LVM_FOR_EACH(item, section)
		count += item->kind == LVM_SECTION;
	return count;
}

bool lvm_items_equal(const struct lvm_item *a, const struct lvm_item *b)
{
	for (const struct lvm_item *end = a + a->span; a < end; a++, b++) {
		if (a->span != b->span || a->kind != b->kind || strcmp(a->key, b->key) != 0 ||
		    (a->kind == LVM_NUMBER && a->number != b->number) ||
		    (a->kind == LVM_WORDS && strcmp(a->words, b->words) != 0))
			return false;
	}
	return true;
}
