/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/fields.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "crypto/secret.h"
#include "util/hex.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
/* The shortest key, which is DES's, and the longest number. */
#define KEY_MIN_DIGITS 16
#define NUMBER_MAX_DIGITS 20
/* What a stray space or a line break may cut off a key. */
#define KEY_PART_MIN_DIGITS 6
#define UUID_DIGITS 32
#define FOUR "????"
#define UUID_PATTERN FOUR FOUR "-" FOUR "-" FOUR "-" FOUR "-" FOUR FOUR FOUR

static bool could_be_key(const char *run, size_t digits)
{
	return digits >= KEY_MIN_DIGITS &&
	       (digits > NUMBER_MAX_DIGITS || strspn(run, DIGITS) < digits);
}

bool field_is_like_key(const char *word)
{
	size_t digits = strspn(word, HEX_DIGITS);

	return !word[digits] && digits >= KEY_MIN_DIGITS;
}

bool field_is_digits(const char *word)
{
	return *word && !word[strspn(word, DIGITS)];
}

bool field_is_among(const char *word, const char *const *list)
{
	while (*list && strcasecmp(word, *list) != 0)
		list++;
	return *list;
}

bool field_starts_with(const char *word, const char *prefix)
{
	return strncasecmp(word, prefix, strlen(prefix)) == 0;
}

static bool may_hold_key(const char *word)
{
	size_t length = strlen(word), digits = 0;

	for (size_t i = 0; i < length; i++)
		digits += isxdigit((unsigned char)word[i]) != 0;
	if (field_is_digits(word))
		return length > NUMBER_MAX_DIGITS;
	if (digits == length)
		return length >= KEY_PART_MIN_DIGITS;
	/* Most systems name a LUKS volume luks-UUID. */
	if (fnmatch("*" UUID_PATTERN "*", word, 0) == 0)
		digits -= min_u64(digits, UUID_DIGITS);
	/* With slips of the hand, or with separators between its bytes. */
	return digits > NUMBER_MAX_DIGITS && 2 * digits > length;
}

struct quoted field_quote(const char *word)
{
	const int shown = sizeof(struct quoted) - sizeof("'...'");
	struct quoted quoted;

	if (may_hold_key(word) || strstr(word, "://") || field_starts_with(word, "rbd:"))
		snprintf(quoted.text, sizeof(quoted.text), "(not shown: it could hold a key)");
	else
		snprintf(quoted.text, sizeof(quoted.text), "'%.*s%s'", shown, word,
			 strlen(word) > (size_t)shown ? "..." : "");
	return quoted;
}

int field_conceal(struct error *error)
{
	static const char mark[] = "(hidden)";
	char *out = error->message;

	for (const char *at = error->message; *at;) {
		size_t digits = strspn(at, HEX_DIGITS);
		size_t length = max_u64(digits, 1);

		if (could_be_key(at, digits))
			out = mempcpy(out, mark, strlen(mark));
		else
			out = (char *)memmove(out, at, length) + length;
		at += length;
	}
	explicit_bzero(out, (size_t)(error->message + sizeof(error->message) - out));
	return -1;
}

char *field_word(struct fields *fields, const char *name)
{
	char *word = fields->next;

	if (!fields->left) {
		error_format(fields->error, ERROR_USAGE, "the %s is missing", name);
		return NULL;
	}
	fields->next += strlen(word) + 1;
	fields->left--;
	return word;
}

char *field_name(struct fields *fields, const char *name)
{
	const char *word = field_word(fields, name);
	char *copy = word ? arena_print(fields->arena, fields->error, "%s", word) : NULL;

	for (char *at = copy; at && *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return copy;
}

int field_parse_number(struct fields *fields, const char *name, const char *word, uint64_t least,
		       uint64_t most, uint64_t *number)
{
	if (!field_is_digits(word))
		return error_set(fields->error, ERROR_USAGE, "the %s %s is not a whole number",
				 name, field_quote(word).text);
	errno = 0;
	*number = strtoull(word, NULL, 10);
	if (errno || *number > most)
		return error_set(fields->error, ERROR_USAGE,
				 "the %s %s is too large; the most is %" PRIu64, name,
				 field_quote(word).text, most);
	if (*number < least)
		return error_set(fields->error, ERROR_USAGE,
				 "the %s %s is too small; the least is %" PRIu64, name,
				 field_quote(word).text, least);
	return 0;
}

int field_number(struct fields *fields, const char *name, uint64_t least, uint64_t most,
		 uint64_t *number)
{
	const char *word = field_word(fields, name);

	return word ? field_parse_number(fields, name, word, least, most, number) : -1;
}

int field_bytes(struct fields *fields, const char *name, uint64_t unit_bytes, uint64_t *bytes)
{
	if (field_number(fields, name, 0, FIELD_MAX_BYTES / unit_bytes, bytes) < 0)
		return -1;
	*bytes *= unit_bytes;
	return 0;
}

int field_block_size(struct fields *fields, uint64_t least_bytes, uint64_t most_bytes,
		     uint64_t *bytes)
{
	const uint64_t least = least_bytes / SECTOR_BYTES;
	uint64_t sectors;

	if (field_number(fields, "block size", least, most_bytes / SECTOR_BYTES, &sectors) < 0)
		return -1;
	if (sectors % least)
		return error_set(fields->error, ERROR_USAGE,
				 "the block size '%" PRIu64 "' must be a multiple of %" PRIu64,
				 sectors, least);
	*bytes = sectors * SECTOR_BYTES;
	return 0;
}

int field_switch(struct fields *fields, const char *name, bool *is_on)
{
	const char *word = field_word(fields, name);

	if (!word)
		return -1;
	*is_on = strcasecmp(word, "on") == 0;
	if (!*is_on && strcasecmp(word, "off") != 0)
		return error_set(fields->error, ERROR_USAGE, "the %s %s is neither on nor off",
				 name, field_quote(word).text);
	return 0;
}

int field_device(struct fields *fields, const char *name, struct line_input *input)
{
	const char *word = field_word(fields, name);

	input->node = word ? fields->find(fields, name, word) : NULL;
	return input->node ? 0 : -1;
}

int field_device_or_none(struct fields *fields, const char *name, struct line_input *input)
{
	if (fields->left && strcmp(fields->next, "-") == 0)
		return field_word(fields, name) ? 0 : -1;
	return field_device(fields, name, input);
}

int field_key(struct fields *fields)
{
	char *word = field_word(fields, "key");
	struct secret *key =
		word ? arena_allocate(fields->arena, 1, sizeof(*key), fields->error) : NULL;
	size_t digits;

	if (!key)
		return -1;
	fields->line->key = key;
	key->bytes = (unsigned char *)word;
	if (strcmp(word, "-") == 0)
		return 0;
	if (word[0] == ':')
		return error_set(
			fields->error, ERROR_UNSUPPORTED,
			"the key is a reference to the kernel's keyring, which is not "
			"supported; put the key there in hex, or open the LUKS image itself");
	digits = strspn(word, HEX_DIGITS);
	if (word[digits])
		return error_set(fields->error, ERROR_USAGE,
				 "the key must be hex digits, and its character %zu is not one",
				 digits + 1);
	if (digits % 2)
		return error_set(fields->error, ERROR_USAGE,
				 "the key has %zu hex digits, which is not whole bytes", digits);
	if (strspn(word, "0") == digits)
		return error_set(fields->error, ERROR_DENIED,
				 "the key is all zeros, which is how it is hidden when a table is "
				 "printed; print the table with --showkeys");
	/* In place, since the text is in memory that is fit for keys. */
	hex_decode(word, digits, key->bytes);
	key->length = digits / 2;
	return 0;
}

int field_range(struct fields *fields, struct line_input *input, uint64_t length_bytes)
{
	input->length_bytes = length_bytes;
	if (field_device(fields, "device", input) < 0)
		return -1;
	return field_bytes(fields, "offset", SECTOR_BYTES, &input->offset_bytes);
}

/* The kernel ignores words beyond the count. That would drop a flag that the user meant. */
int field_option_count(struct fields *fields)
{
	uint64_t count;

	if (!fields->left)
		return 0;
	if (field_number(fields, "count of options", 0, UINT32_MAX, &count) < 0)
		return -1;
	if (count != fields->left)
		return error_set(fields->error, ERROR_USAGE,
				 "the count of options '%" PRIu64
				 "' must be %u, the number of words after it",
				 count, fields->left);
	return 0;
}

int field_refuse_option(struct fields *fields, const char *word, const char *reason)
{
	return error_set(fields->error, ERROR_UNSUPPORTED, "the option %s is not supported%s",
			 field_quote(word).text, reason);
}

int fields_make_inputs(struct fields *fields, unsigned count)
{
	fields->line->inputs =
		arena_allocate(fields->arena, count, sizeof(struct line_input), fields->error);
	fields->line->input_count = count;
	return fields->line->inputs ? 0 : -1;
}

int fields_check_length(struct fields *fields, uint64_t unit_bytes, const char *units)
{
	if (fields->line->size_bytes % unit_bytes)
		return error_set(fields->error, ERROR_USAGE,
				 "the length '%" PRIu64
				 "' is not whole %s; it must be a multiple of %" PRIu64,
				 fields->line->size_bytes / SECTOR_BYTES, units,
				 unit_bytes / SECTOR_BYTES);
	return 0;
}

void print_words(struct printer *printer, const char *format, ...)
{
	va_list arguments;

	fputc(' ', printer->file);
	va_start(arguments, format);
	vfprintf(printer->file, format, arguments);
	va_end(arguments);
}

void print_bytes(struct printer *printer, uint64_t unit_bytes, uint64_t bytes)
{
	printer->is_inexact |= bytes % unit_bytes != 0;
	print_words(printer, "%" PRIu64, bytes / unit_bytes);
}

void print_device(struct printer *printer, const struct line_input *input)
{
	fputs(input->node ? " " : " -", printer->file);
	if (input->node)
		printer->print_name(printer, input->node);
}

void print_range(struct printer *printer, const struct line_input *input)
{
	print_device(printer, input);
	print_bytes(printer, SECTOR_BYTES, input->offset_bytes);
}

void print_key(struct printer *printer, const struct secret *key)
{
	fputs(key->length ? " " : " -", printer->file);
	print_key_digits(printer, key);
}

void print_key_digits(struct printer *printer, const struct secret *key)
{
	for (size_t i = 0; i < key->length; i++)
		fprintf(printer->file, "%02x", printer->shows_keys ? key->bytes[i] : 0);
}
