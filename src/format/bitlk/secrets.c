/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/bitlk/secrets.h"

#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <uchar.h>

#include "util/bytes.h"

#define KEY_HEADER_BYTES 4
#define FILE_HEADER_BYTES 48
#define EXTERNAL_HEADER_BYTES 24
#define GROUPS 8
#define GROUP_DIGITS 6
#define DIGITS ((size_t)GROUPS * GROUP_DIGITS)

const uint8_t *bitlk_find_key(struct bitlk_bytes entries)
{
	const struct bitlk_bytes key = bitlk_skip(bitlk_find(entries, BITLK_KEY), KEY_HEADER_BYTES);

	return key.length == BITLK_KEY_BYTES ? key.start : NULL;
}

const uint8_t *bitlk_parse_startup_key(struct bitlk_bytes file)
{
	if (file.length < FILE_HEADER_BYTES || get_le32(file.start + 8) != FILE_HEADER_BYTES)
		return NULL;
	return bitlk_find_key(
		bitlk_skip(bitlk_find(bitlk_skip(file, FILE_HEADER_BYTES), BITLK_EXTERNAL_KEY),
			   EXTERNAL_HEADER_BYTES));
}

int bitlk_parse_recovery_password(struct bitlk_bytes text, uint8_t key[BITLK_RECOVERY_BYTES])
{
	size_t digits = 0;
	uint32_t group = 0;
	int mistyped = 0;

	for (size_t i = 0; i < text.length; i++) {
		const uint8_t byte = text.start[i];

		/* In UTF-16, every other byte is 0. */
		if (byte == '-' || byte == ' ' || byte == 0)
			continue;
		if (byte < '0' || byte > '9') {
			if (digits == DIGITS)
				break;
			digits = group = 0;
			mistyped = 0;
			continue;
		}
		group = group * 10 + (uint32_t)(byte - '0');
		if (++digits % GROUP_DIGITS || digits > DIGITS)
			continue;
		/* Each group is 11 times a number of 16 bits. */
		if (!mistyped && (group % 11 || group / 11 > UINT16_MAX))
			mistyped = (int)(digits / GROUP_DIGITS);
		put_le16(key + 2 * (digits / GROUP_DIGITS - 1), (uint16_t)(group / 11));
		group = 0;
	}
	return digits == DIGITS ? mistyped : -1;
}

/* Gives the thread's locale until now, for leave_utf8. iconv would leave a password on the heap. */
static locale_t enter_utf8(struct error *error)
{
	const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);

	if (!utf8)
		error_format_errno(error, errno, "cannot load the locale C.UTF-8");
	return utf8 ? uselocale(utf8) : NULL;
}

static void leave_utf8(locale_t before)
{
	freelocale(uselocale(before));
}

static bool encode(struct bitlk_bytes text, struct secret *password)
{
	mbstate_t state = {0};
	char16_t unit = 0;

	password->length = 0;
	while (text.length) {
		const size_t used = mbrtoc16(&unit, (const char *)text.start, text.length, &state);

		if (used == 0 || used > text.length)
			return false;
		put_le16(password->bytes + password->length, unit);
		password->length += 2;
		/* The second of a pair of surrogates takes no input. */
		if (unit >= 0xd800 && unit < 0xdc00) {
			mbrtoc16(&unit, "", 1, &state);
			put_le16(password->bytes + password->length, unit);
			password->length += 2;
		}
		text = bitlk_skip(text, used);
	}
	return true;
}

struct secret *bitlk_encode_password(struct bitlk_bytes text, struct error *error)
{
	struct secret *password = secret_new(2 * text.length, error);
	const locale_t before = password ? enter_utf8(error) : NULL;

	if (before) {
		const bool is_text = encode(text, password);

		leave_utf8(before);
		if (is_text)
			return password;
		error_format(error, ERROR_DENIED,
			     "the key is neither a startup key nor a password in UTF-8");
	}
	secret_free(password);
	return NULL;
}

char *bitlk_decode_text(struct bitlk_bytes text, struct arena *arena, struct error *error)
{
	char *decoded = arena_allocate(arena, 1, 2 * text.length + MB_LEN_MAX, error);
	const locale_t before = decoded ? enter_utf8(error) : NULL;
	mbstate_t state = {0};
	size_t length = 0;

	if (!before)
		return NULL;
	for (size_t i = 0; i + 1 < text.length; i += 2) {
		const size_t bytes = c16rtomb(decoded + length, get_le16(text.start + i), &state);

		if (bytes == (size_t)-1)
			break;
		length += bytes;
	}
	leave_utf8(before);
	return decoded;
}
