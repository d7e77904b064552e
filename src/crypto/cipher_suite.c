/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/cipher_suite.h"

#include "crypto/iv.h"
#include "crypto/mode/mode.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Linux has room for 128 bytes of algorithm; the rest is for the IV and its option. */
#define NAME_BYTES 256

#define refuse(error, ...) error_set(error, ERROR_UNSUPPORTED, __VA_ARGS__)

/* The pieces of a name, in either spelling. Those that it lacks are NULL. */
struct parts {
	char *cipher; /* For Adiantum, the stream cipher and the block cipher. */
	const char *key_count;
	const char *mode;
	const char *iv;
	const char *iv_option;
	const char *iv_hash;
};

static const struct chain_mode *const modes[] = {&mode_xts, &mode_cbc, &mode_ecb,
						 &mode_lrw, &mode_ctr, &mode_adiantum};

/* Whether the text names this algorithm, or one of Linux's drivers for it, as aes-generic does. */
static bool names(const char *text, const char *algorithm)
{
	static const char *const drivers[] = {
		"",	  "-generic",	"-asm",	      "-fixed-time",	 "-3way",
		"-sse2",  "-ssse3",	"-avx",	      "-avx2",		 "-ni",
		"-aesni", "-aesni-avx", "-vaes-avx2", "-vaes-avx10_256", "-vaes-avx10_512",
		"-simd",  "-arm64",	"-ce",	      "-aesni-avx2",	 "-neon",
		"-neonbs"};
	const size_t length = strlen(algorithm);

	if (strncmp(text, algorithm, length) != 0)
		return false;
	for (size_t i = 0; i < ARRAY_LENGTH(drivers); i++)
		if (!strcmp(text + length, drivers[i]))
			return true;
	return false;
}

/* Ends the text at its last separator, and returns what followed. NULL if there is none. */
static char *cut_last(char *text, char separator)
{
	char *found = strrchr(text, separator);

	if (!found)
		return NULL;
	*found = '\0';
	return found + 1;
}

/* Leaves NAME of NAME(INSIDE), and returns INSIDE. NULL if the text has another form. */
static char *cut_parentheses(char *text)
{
	char *open = strchr(text, '(');
	const size_t length = strlen(text);

	if (!open || text[length - 1] != ')')
		return NULL;
	*open = text[length - 1] = '\0';
	return open + 1;
}

/* CIPHER[:KEYS][-MODE[-IV[:OPTION]]] */
static int split_classic(struct parts *parts, char *text, struct error *error)
{
	if (strchr(text, '('))
		return refuse(error, "parentheses need the prefix capi:, as in "
				     "capi:xts(aes)-plain64");

	char *first = strsep(&text, "-");

	parts->cipher = strsep(&first, ":");
	parts->key_count = first;
	parts->mode = strsep(&text, "-");
	parts->iv = strsep(&text, ":");
	parts->iv_option = text;
	if (!parts->mode || (!strcmp(parts->mode, "plain") && !parts->iv)) {
		parts->mode = "cbc";
		parts->iv = "plain";
	}
	return 0;
}

/* ALGORITHM[-IV[:OPTION]], where the algorithm is in the notation of Linux's crypto API. */
static int split_capi(struct parts *parts, char *text, struct error *error)
{
	char *inside;

	parts->iv_option = cut_last(text, ':');
	parts->iv = cut_last(text, '-');
	/* Here lmk changes the number of keys, so that not even ECB may ignore it. */
	if (parts->iv && !strcmp(parts->iv, "lmk"))
		return refuse(error, "the IV generator 'lmk' is not supported");
	if (starts_with(text, "essiv(") && (inside = cut_parentheses(text))) {
		text = inside;
		parts->iv_hash = cut_last(text, ',');
		if (!parts->iv_hash)
			return refuse(error, "essiv needs a hash, as in essiv(cbc(aes),sha256)");
	}
	parts->cipher = cut_parentheses(text);
	/* A driver for a mode and a cipher together, such as xts-aes-aesni. */
	if (!parts->cipher && !strchr(text, '(') && (inside = strchr(text, '-'))) {
		*inside = '\0';
		parts->cipher = inside + 1;
	}
	if (!parts->cipher)
		return refuse(error, "expected capi:MODE(CIPHER)-IV, as in capi:xts(aes)-plain64");
	parts->mode = text;
	if (starts_with(parts->cipher, "ecb(") && (inside = cut_parentheses(parts->cipher)))
		parts->cipher = inside;
	return 0;
}

static int choose_mode(struct cipher_suite *suite, const char *name, struct error *error)
{
	for (size_t i = 0; i < ARRAY_LENGTH(modes); i++) {
		if (!strcmp(modes[i]->name, name)) {
			suite->mode = modes[i];
			return 0;
		}
	}
	return refuse(error, "the mode '%s' is not supported", name);
}

/* As in Linux, the bytes that are left over when the key is shared out go unused. */
static int share_key(struct cipher_suite *suite, const char *count_text, size_t key_bytes,
		     struct error *error)
{
	unsigned long count = 1;

	if (count_text) {
		count = strtoul(count_text, NULL, 10);
		if (count_text[strspn(count_text, "0123456789")] || count > CIPHER_SUITE_MAX_KEYS ||
		    !is_power_of_2(count))
			return refuse(error,
				      "the key count '%s' is not supported; it takes a power of "
				      "two up to %d",
				      count_text, CIPHER_SUITE_MAX_KEYS);
	}
	suite->key_count = (unsigned)count;
	suite->key_bytes = key_bytes / count;
	return 0;
}

/* The cipher's first row. */
static const struct block_cipher *find_family(const char *name, struct error *error)
{
	for (const struct block_cipher *cipher = block_ciphers; cipher->name; cipher++)
		if (names(name, cipher->name))
			return cipher;
	(void)refuse(error, "the block cipher '%s' is not supported%s", name,
		     names(name, "aria") ? " by this build; it takes libgcrypt 1.11" : "");
	return NULL;
}

static size_t volume_key_bits(const struct cipher_suite *suite, size_t cipher_key_bytes)
{
	return (cipher_key_bytes * suite->mode->cipher_keys + suite->mode->extra_key_bytes) *
	       suite->key_count * 8;
}

static int refuse_key_size(const struct cipher_suite *suite, const struct block_cipher *family,
			   size_t key_bytes, struct error *error)
{
	char sizes[96] = "";

	for (const struct block_cipher *row = family; row->name && !strcmp(row->name, family->name);
	     row++) {
		const size_t least = volume_key_bits(suite, row->least_key_bytes);
		const size_t most = volume_key_bits(suite, row->most_key_bytes);
		const size_t used = strlen(sizes);

		if (least == most)
			snprintf(sizes + used, sizeof(sizes) - used, "%s%zu", used ? " or " : "",
				 least);
		else
			snprintf(sizes, sizeof(sizes), "a multiple of %zu from %zu to %zu",
				 volume_key_bits(suite, 1) - volume_key_bits(suite, 0), least,
				 most);
	}
	return refuse(error, "a key of %zu bits is not supported; it takes %s bits", key_bytes * 8,
		      sizes);
}

static int choose_cipher(struct cipher_suite *suite, const char *name, size_t key_bytes,
			 struct error *error)
{
	const struct chain_mode *mode = suite->mode;
	const struct block_cipher *family = find_family(name, error);

	if (!family)
		return -1;
	if (mode->needs_wide_blocks && family->block_bytes != WIDE_BLOCK_BYTES)
		return refuse(error, "%s is not supported with %s, whose blocks have only 64 bits",
			      mode->name, family->name);
	if (suite->key_bytes > mode->extra_key_bytes && suite->key_bytes % mode->cipher_keys == 0)
		suite->cipher =
			block_cipher_find(family->name, (suite->key_bytes - mode->extra_key_bytes) /
								mode->cipher_keys);
	if (!suite->cipher)
		return refuse_key_size(suite, family, key_bytes, error);
	suite->iv_bytes = mode == &mode_ecb ? 0 : family->block_bytes;
	return 0;
}

/* STREAM,BLOCK[,HASH] */
static int choose_adiantum_ciphers(struct cipher_suite *suite, char *text, size_t key_bytes,
				   struct error *error)
{
	const char *stream = strsep(&text, ",");
	const char *block = strsep(&text, ",");
	const struct block_cipher *family;

	suite->chacha_rounds = names(stream, "xchacha12") ? 12 : 20;
	if (!block || !(names(stream, "xchacha12") || names(stream, "xchacha20")))
		return refuse(error,
			      "adiantum is not supported with '%s'; it takes a pair such as "
			      "xchacha12,aes or xchacha20,aes",
			      stream);
	if (text && !names(text, "nhpoly1305"))
		return refuse(error, "the hash '%s' is not supported for adiantum", text);
	family = find_family(block, error);
	if (!family)
		return -1;
	suite->cipher = block_cipher_find(family->name, ADIANTUM_KEY_BYTES);
	if (!suite->cipher || family->block_bytes != WIDE_BLOCK_BYTES)
		return refuse(error,
			      "adiantum is not supported with %s; it needs a cipher with "
			      "128-bit blocks and 256-bit keys",
			      family->name);
	if (suite->key_bytes != ADIANTUM_KEY_BYTES)
		return refuse(error, "a key of %zu bits is not supported; it takes %u bits",
			      key_bytes * 8, ADIANTUM_KEY_BYTES * 8 * suite->key_count);
	suite->iv_bytes = ADIANTUM_TWEAK_BYTES;
	return 0;
}

static int choose_iv_hash(struct cipher_suite *suite, const char *name, struct error *error)
{
	if (suite->iv_bytes != suite->cipher->block_bytes)
		return refuse(error, "essiv is not supported with %s", suite->mode->name);
	for (const struct iv_hash *hash = iv_hashes; hash->name; hash++) {
		if (names(name, hash->name)) {
			suite->iv_hash = hash;
			suite->iv_cipher =
				block_cipher_find(suite->cipher->name, hash->digest_bytes);
		}
	}
	if (!suite->iv_cipher)
		return refuse(error,
			      "the hash '%s' is not supported for essiv, which needs a "
			      "digest of the size of a key for %s",
			      name, suite->cipher->name);
	return 0;
}

/* As in Linux, ECB ignores any IV but essiv, and only essiv heeds its option. */
static int choose_iv(struct cipher_suite *suite, struct parts *parts, struct error *error)
{
	if (parts->iv && !strcmp(parts->iv, "essiv")) {
		if (parts->iv_hash)
			return refuse(error, "essiv within essiv is not supported");
		if (!parts->iv_option)
			return refuse(error, "essiv needs a hash, as in essiv:sha256");
		parts->iv = "plain64";
		parts->iv_hash = parts->iv_option;
	}
	if (suite->mode == &mode_ecb)
		return 0;
	if (!parts->iv)
		return refuse(error, "%s needs an IV generator; add one, such as -plain64",
			      suite->mode->name);
	if (!strcmp(parts->iv, mode_eboiv.name) || !strcmp(parts->iv, mode_elephant.name)) {
		if (suite->mode != &mode_cbc || !names(parts->cipher, "aes") || parts->key_count ||
		    parts->iv_hash)
			return refuse(error,
				      "the IV generator '%s' is not supported, except with aes-cbc",
				      parts->iv);
		suite->mode = strcmp(parts->iv, mode_eboiv.name) ? &mode_elephant : &mode_eboiv;
		suite->iv = &iv_byte_offset;
		return 0;
	}
	for (suite->iv = iv_generators; suite->iv->name; suite->iv++)
		if (!strcmp(suite->iv->name, parts->iv))
			return 0;
	return refuse(error, "the IV generator '%s' is not supported", parts->iv);
}

/* cryptsetup also spells it "null". */
static bool is_null_cipher(const char *name)
{
	return strcasestr(name, "cipher_null") || !strcasecmp(name, "null") ||
	       !strncasecmp(name, "null-", 5);
}

static int parse(struct cipher_suite *suite, char *text, size_t key_bytes, struct error *error)
{
	struct parts parts = {0};

	if (is_null_cipher(text))
		return refuse(error, "the null cipher is refused, since it stores data in the "
				     "clear");
	if (starts_with(text, "capi:") ? split_capi(&parts, text + strlen("capi:"), error)
				       : split_classic(&parts, text, error))
		return -1;
	/* The IV comes before the key's size: lmk, tcw and elephant take keys of their own. */
	if (choose_mode(suite, parts.mode, error) || choose_iv(suite, &parts, error) ||
	    share_key(suite, parts.key_count, key_bytes, error))
		return -1;
	if (suite->mode == &mode_adiantum
		    ? choose_adiantum_ciphers(suite, parts.cipher, key_bytes, error)
		    : choose_cipher(suite, parts.cipher, key_bytes, error))
		return -1;
	return parts.iv_hash ? choose_iv_hash(suite, parts.iv_hash, error) : 0;
}

int cipher_suite_parse_line(struct cipher_suite *suite, const char *name, size_t key_bytes,
			    struct error *error)
{
	char text[NAME_BYTES];

	*suite = (struct cipher_suite){0};
	if ((size_t)snprintf(text, sizeof(text), "%s", name) >= sizeof(text))
		return refuse(error, "cipher %.64s...: the name is too long", text);
	if (parse(suite, text, key_bytes, error))
		return error_prefix(error, "cipher %s", name);
	if (block_cipher_is_kuznyechik(suite->cipher) && suite->mode != &mode_xts)
		return refuse(error, "cipher %s: kuznyechik is not supported, except with xts",
			      name);
	return 0;
}

int cipher_suite_parse(struct cipher_suite *suite, const char *name, size_t key_bytes,
		       struct error *error)
{
	if (cipher_suite_parse_line(suite, name, key_bytes, error) < 0)
		return -1;
	if (block_cipher_is_kuznyechik(suite->cipher))
		return refuse(
			error,
			"cipher %s: Linux lacks kuznyechik, so it is not supported, except in "
			"VeraCrypt volumes and in tables",
			name);
	return 0;
}
