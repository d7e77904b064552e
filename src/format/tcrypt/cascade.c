/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * In XTS the keys are each cipher's own, and then each one's key for the tweak. In LRW and CBC they
 * start with 32 bytes for the tweak or the IV, which the ciphers share. So LRW's masks cancel
 * between the ciphers, and a cascade is a stack of crypt lines in either mode.
 */
#include "format/tcrypt/cascade.h"

#include <fnmatch.h>
#include <stdio.h>

#include "crypto/kuznyechik.h"
#include "crypto/libgcrypt.h"
#include "crypto/sector_cipher.h"
#include "target/target.h"

#define WIDE_KEY_BYTES ((size_t)32)
#define SHARED_BYTES 32
#define LRW_TWEAK_BYTES 16
#define WHITENING_BYTES 8

enum {
	AES,
	SERPENT,
	TWOFISH,
	CAMELLIA,
	KUZNYECHIK,
	BLOWFISH,
	CAST5,
	DES3,
	CIPHERS
};

static const struct {
	const char *name;
	int algorithm;
	size_t block_bytes, key_bytes;
} ciphers[CIPHERS] = {
	[AES] = {"aes", GCRY_CIPHER_AES256, 16, 32},
	[SERPENT] = {"serpent", GCRY_CIPHER_SERPENT256, 16, 32},
	[TWOFISH] = {"twofish", GCRY_CIPHER_TWOFISH, 16, 32},
	[CAMELLIA] = {"camellia", GCRY_CIPHER_CAMELLIA256, 16, 32},
	[KUZNYECHIK] = {"kuznyechik", GCRY_CIPHER_NONE, 16, 32},
	[BLOWFISH] = {"blowfish", GCRY_CIPHER_BLOWFISH, 8, 56},
	[CAST5] = {"cast5", GCRY_CIPHER_CAST5, 8, 16},
	[DES3] = {"des3_ede", GCRY_CIPHER_3DES, 8, 24},
};

/* clang-format off */
#define OF_TRUECRYPT(mode) \
	{mode, 1, {AES}}, {mode, 1, {SERPENT}}, {mode, 1, {TWOFISH}}, \
	{mode, 2, {TWOFISH, AES}}, {mode, 2, {AES, SERPENT}}, {mode, 2, {SERPENT, TWOFISH}}, \
	{mode, 3, {SERPENT, TWOFISH, AES}}, {mode, 3, {AES, TWOFISH, SERPENT}}
#define NARROW(mode) {mode, 1, {BLOWFISH}}, {mode, 1, {CAST5}}, {mode, 1, {DES3}}

static const struct cascade cascades[] = {
	OF_TRUECRYPT(CASCADE_XTS),
	{CASCADE_XTS, 1, {CAMELLIA}},
	{CASCADE_XTS, 1, {KUZNYECHIK}},
	{CASCADE_XTS, 2, {KUZNYECHIK, CAMELLIA}},
	{CASCADE_XTS, 2, {TWOFISH, KUZNYECHIK}},
	{CASCADE_XTS, 2, {SERPENT, CAMELLIA}},
	{CASCADE_XTS, 2, {AES, KUZNYECHIK}},
	{CASCADE_XTS, 3, {CAMELLIA, SERPENT, KUZNYECHIK}},
	OF_TRUECRYPT(CASCADE_LRW),
	NARROW(CASCADE_LRW_64),
	OF_TRUECRYPT(CASCADE_CBC),
	NARROW(CASCADE_CBC),
	{CASCADE_CBC, 2, {BLOWFISH, AES}},
	{CASCADE_CBC, 3, {SERPENT, BLOWFISH, AES}},
};
/* clang-format on */

/* It lives in a secret. */
struct cascade_finder {
	struct secret *self;
	unsigned wanted;
	gcry_cipher_hd_t handles[CIPHERS];
	struct kuznyechik kuznyechik;
};

struct cascade_name cascade_name(const struct cascade *cascade)
{
	struct cascade_name name = {""};

	for (unsigned i = 0; i < cascade->count; i++)
		snprintf(name.text + strlen(name.text), sizeof(name.text) - strlen(name.text),
			 "%s%s", i ? "-" : "", ciphers[cascade->ciphers[i]].name);
	return name;
}

struct cascade_name cascade_line_name(const struct cascade *cascade, unsigned index)
{
	struct cascade_name name;

	snprintf(name.text, sizeof(name.text), "%s-%s", ciphers[cascade->ciphers[index]].name,
		 cascade->mode == CASCADE_XTS ? "xts-plain64" : "lrw-benbi");
	return name;
}

/* With the count as the index, where the ciphers' own keys end. */
static size_t key_offset(const struct cascade *cascade, unsigned index)
{
	size_t offset = cascade->mode == CASCADE_XTS ? 0 : SHARED_BYTES;

	for (unsigned i = 0; i < index; i++)
		offset += ciphers[cascade->ciphers[i]].key_bytes;
	return offset;
}

static size_t tweak_offset(const struct cascade *cascade, unsigned index)
{
	return cascade->mode == CASCADE_XTS ? (cascade->count + index) * WIDE_KEY_BYTES : 0;
}

struct secret *cascade_line_key(const struct cascade *cascade, unsigned index, const uint8_t *keys,
				struct error *error)
{
	const size_t tweak_bytes = cascade->mode == CASCADE_XTS ? WIDE_KEY_BYTES : LRW_TWEAK_BYTES;
	struct secret *key = secret_new(WIDE_KEY_BYTES + tweak_bytes, error);

	if (key)
		memcpy(mempcpy(key->bytes, keys + key_offset(cascade, index), WIDE_KEY_BYTES),
		       keys + tweak_offset(cascade, index), tweak_bytes);
	secret_wipe_traces();
	return key;
}

int cascade_decrypt(const struct cascade *cascade, const uint8_t *keys, uint8_t *sector,
		    struct error *error)
{
	for (unsigned i = cascade->count; i-- > 0;) {
		const struct cascade_name name = cascade_line_name(cascade, i);
		struct secret *key = cascade_line_key(cascade, i, keys, error);
		const struct sector_cipher_spec spec = {name.text, key, SECTOR_BYTES,
							.contexts = 1};
		struct sector_cipher *cipher = key ? sector_cipher_new(&spec, error) : NULL;

		secret_free(key);
		if (!cipher)
			return -1;
		sector_cipher_decrypt(cipher, 0, 0, sector, sector, SECTOR_BYTES);
		sector_cipher_free(cipher);
	}
	return 0;
}

int cascade_parse_ciphers(const char *text, unsigned *set, struct error *error)
{
	struct cascade_name copy;
	char *rest = copy.text;

	snprintf(copy.text, sizeof(copy.text), "%s", text);
	for (*set = 0; rest;) {
		const char *word = strsep(&rest, "-");
		unsigned i = 0;

		while (i < CIPHERS && strcasecmp(word, ciphers[i].name) != 0)
			i++;
		if (i < CIPHERS)
			*set |= 1U << i;
		else if (fnmatch("@(xts|lrw|plain64|benbi)", word, FNM_EXTMATCH | FNM_CASEFOLD))
			return error_set(error, ERROR_USAGE,
					 "'%s' is none of aes, serpent, twofish, camellia and "
					 "kuznyechik",
					 word);
	}
	return 0;
}

struct cascade_finder *cascade_finder_new(unsigned wanted, struct error *error)
{
	static const uint8_t any_key[CASCADE_KEY_BYTES] = {1};
	struct secret *memory = secret_new(sizeof(struct cascade_finder), error);
	struct cascade_finder *finder = memory ? (void *)memory->bytes : NULL;

	if (!finder)
		return NULL;
	finder->self = memory;
	finder->wanted = wanted;
	for (size_t i = 0; i < CIPHERS; i++) {
		if (i == KUZNYECHIK)
			continue;
		finder->handles[i] =
			libgcrypt_open_cipher(ciphers[i].algorithm, GCRY_CIPHER_MODE_ECB, any_key,
					      ciphers[i].key_bytes, error);
		if (!finder->handles[i]) {
			cascade_finder_free(finder);
			return NULL;
		}
	}
	return finder;
}

void cascade_finder_free(struct cascade_finder *finder)
{
	if (!finder)
		return;
	for (size_t i = 0; i < CIPHERS; i++)
		gcry_cipher_close(finder->handles[i]);
	secret_free(finder->self);
}

/* TrueCrypt's Blowfish takes its words as little-endian. */
static void swap_words(uint8_t *block)
{
	for (size_t i = 0; i < CASCADE_PEEK_BYTES; i += 4)
		put_le32(block + i, get_be32(block + i));
}

static void run(struct cascade_finder *finder, unsigned cipher, bool encrypts, const uint8_t *key,
		uint8_t *block)
{
	if (cipher == KUZNYECHIK) {
		kuznyechik_set_key(&finder->kuznyechik, key);
		(encrypts ? kuznyechik_encrypt : kuznyechik_decrypt)(
			&finder->kuznyechik, CASCADE_PEEK_BYTES, block, block);
		return;
	}
	/* It can only complain of a weak key, which it sets all the same. */
	(void)gcry_cipher_setkey(finder->handles[cipher], key, ciphers[cipher].key_bytes);
	if (cipher == BLOWFISH)
		swap_words(block);
	(encrypts ? gcry_cipher_encrypt : gcry_cipher_decrypt)(finder->handles[cipher], block,
							       CASCADE_PEEK_BYTES, NULL, 0);
	if (cipher == BLOWFISH)
		swap_words(block);
}

/* The first block's mask is the encrypted 0 in XTS, and the tweak's key itself in LRW. */
static void peek_tweaked(struct cascade_finder *finder, const struct cascade *cascade,
			 const uint8_t *keys, uint8_t *block)
{
	for (unsigned i = cascade->count; i-- > 0;) {
		uint8_t mask[CASCADE_PEEK_BYTES] = {0};

		if (cascade->mode == CASCADE_XTS)
			run(finder, cascade->ciphers[i], true, keys + tweak_offset(cascade, i),
			    mask);
		else
			memcpy(mask, keys, sizeof(mask));
		xor_two(block, block, mask, sizeof(mask));
		run(finder, cascade->ciphers[i], false, keys + key_offset(cascade, i), block);
		xor_two(block, block, mask, sizeof(mask));
	}
}

/* One chain goes round all the ciphers, unless their blocks differ in size: then each has its own.
 */
static void peek_chained(struct cascade_finder *finder, const struct cascade *cascade, unsigned set,
			 const uint8_t *keys, uint8_t *block)
{
	const bool has_chain_each = set >> BLOWFISH & 1;
	uint8_t links[2 * CASCADE_PEEK_BYTES];

	for (unsigned i = cascade->count; i-- > 0;) {
		const size_t block_bytes = ciphers[cascade->ciphers[i]].block_bytes;

		if (has_chain_each || i + 1 == cascade->count) {
			for (size_t j = 0; j < CASCADE_PEEK_BYTES; j++)
				block[j] ^= keys[WHITENING_BYTES + j % WHITENING_BYTES];
		}
		memcpy(mempcpy(links, keys, block_bytes), block, CASCADE_PEEK_BYTES);
		run(finder, cascade->ciphers[i], false, keys + key_offset(cascade, i), block);
		if (has_chain_each || i == 0)
			xor_two(block, block, links, CASCADE_PEEK_BYTES);
	}
}

__attribute__((noinline)) static bool fits(struct cascade_finder *finder,
					   const struct cascade *cascade, const uint8_t *keys,
					   size_t key_bytes, const uint8_t *block,
					   bool (*passes)(const uint8_t *plain))
{
	uint8_t plain[CASCADE_PEEK_BYTES];
	unsigned set = 0;

	for (unsigned i = 0; i < cascade->count; i++)
		set |= 1U << cascade->ciphers[i];
	if (finder->wanted & ~set || key_offset(cascade, cascade->count) > key_bytes ||
	    tweak_offset(cascade, cascade->count) > key_bytes)
		return false;
	memcpy(plain, block, sizeof(plain));
	if (cascade->mode == CASCADE_CBC)
		peek_chained(finder, cascade, set, keys, plain);
	else
		peek_tweaked(finder, cascade, keys, plain);
	return passes(plain);
}

const struct cascade *cascade_find(struct cascade_finder *finder, const uint8_t *keys,
				   size_t key_bytes, const uint8_t block[CASCADE_PEEK_BYTES],
				   bool (*passes)(const uint8_t *plain))
{
	const struct cascade *found = NULL;

	for (size_t i = 0; !found && i < ARRAY_LENGTH(cascades); i++) {
		if (fits(finder, &cascades[i], keys, key_bytes, block, passes))
			found = &cascades[i];
	}
	secret_wipe_deep_traces();
	return found;
}
