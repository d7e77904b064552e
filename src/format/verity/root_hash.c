/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/root_hash.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "util/blank.h"
#include "util/hex.h"

#define FILE_MAX_BYTES MIB

int small_file_read(const struct layer *layer, const char *id, struct small_file *contents,
		    struct error *error)
{
	const char *path = layer_option(layer, id).text;
	const struct setup_file *file =
		setup_read_file(layer->setup, path, FILE_MAX_BYTES, false, error);

	if (!file)
		return -1;
	*contents = (struct small_file){path, file->bytes, (unsigned)file->length};
	return 0;
}

static int refuse_byte(const char *text, size_t length, size_t at, size_t digest_bytes,
		       struct error *error)
{
	char cause[96];

	if (length == digest_bytes)
		snprintf(cause, sizeof(cause),
			 "this may be its raw bytes, which 'xxd -p' turns to hex");
	else if (memchr(text, '\0', min_u64(length, 4)))
		snprintf(cause, sizeof(cause),
			 "this looks like UTF-16 or UTF-32, so save it as UTF-8");
	else if (isgraph((unsigned char)text[at]))
		snprintf(cause, sizeof(cause),
			 "remove any label, prefix or quotes, such as the '%c' at byte %zu",
			 text[at], at + 1);
	else
		snprintf(cause, sizeof(cause), "byte %zu is 0x%02x", at + 1,
			 (unsigned char)text[at]);
	return error_set(error, ERROR_USAGE,
			 "the root hash must be %zu hex digits and nothing else; %s",
			 2 * digest_bytes, cause);
}

/* Blanks may be anywhere, since programs such as xxd and mail wrap long lines. */
static int parse(const char *text, size_t length, uint8_t *root, size_t digest_bytes,
		 struct error *error)
{
	char digits[2 * BLOCK_HASH_DIGEST_MAX_BYTES];
	size_t count = 0;

	for (size_t at = 0; at < length;) {
		size_t blank = blank_bytes(text + at, text + length);

		if (!blank && !isxdigit((unsigned char)text[at]))
			return refuse_byte(text, length, at, digest_bytes, error);
		if (blank && count == 2 * digest_bytes && at + blank < length &&
		    isxdigit((unsigned char)text[at + blank]))
			return error_set(error, ERROR_USAGE,
					 "the root hash must be %zu hex digits and nothing else; "
					 "more follows them",
					 count);
		if (!blank && count++ < sizeof(digits))
			digits[count - 1] = text[at];
		at += blank ? blank : 1;
	}
	if (count != 2 * digest_bytes || !hex_decode(digits, count, root))
		return error_set(
			error, ERROR_USAGE,
			"the root hash is too %s: it has %zu hex digits, and this volume's has %zu",
			count < 2 * digest_bytes ? "short" : "long", count, 2 * digest_bytes);
	return 0;
}

static int obtain_text(const struct layer *layer, struct small_file *text, struct error *error)
{
	const char *word = layer_option(layer, "root-hash").text;

	if (!word == !layer_has(layer, "root-hash-file"))
		return error_set(
			error, ERROR_USAGE,
			"verity needs one root hash; give either --root-hash or --root-hash-file");
	if (!word)
		return small_file_read(layer, "root-hash-file", text, error);
	*text = (struct small_file){NULL, (unsigned char *)word, (unsigned)strlen(word)};
	return 0;
}

int root_hash_obtain(const struct layer *layer, size_t digest_bytes, struct verity_root *root,
		     struct error *error)
{
	struct small_file text;

	if (obtain_text(layer, &text, error) < 0)
		return -1;
	root->length = digest_bytes;
	if (parse((const char *)text.data, text.size_bytes, root->bytes, digest_bytes, error) == 0)
		return 0;
	return text.path ? error_prefix(error, "%s", text.path) : -1;
}

/* A length that no hash has is a mistake, which is told in terms of the usual one. */
int root_hash_peek(const struct layer *layer, struct verity_root *root, struct error *error)
{
	static const size_t lengths[] = {16, 20, 28, 48, 64};
	size_t digits = 0, digest_bytes = 32;
	struct small_file text;

	root->length = 0;
	if (!root_hash_is_given(layer))
		return 0;
	if (obtain_text(layer, &text, error) < 0)
		return -1;
	for (unsigned i = 0; i < text.size_bytes; i++)
		digits += isxdigit(text.data[i]) != 0;
	for (size_t i = 0; i < ARRAY_LENGTH(lengths); i++) {
		if (digits == 2 * lengths[i])
			digest_bytes = lengths[i];
	}
	return root_hash_obtain(layer, digest_bytes, root, error);
}
