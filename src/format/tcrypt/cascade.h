/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The ciphers that a volume can have: one, or a cascade of two or three. Nothing records which. */
#pragma once

#include "crypto/secret.h"

#define CASCADE_CIPHERS_MAX 3
/* The most key that any cascade takes, and the most that a single cipher does in XTS or LRW. */
#define CASCADE_KEY_BYTES 192
#define CASCADE_SINGLE_KEY_BYTES 64
#define CASCADE_PEEK_BYTES 16

enum cascade_mode {
	CASCADE_XTS,
	CASCADE_LRW,
	/* These two are only recognised. */
	CASCADE_LRW_64,
	CASCADE_CBC,
};

struct cascade {
	enum cascade_mode mode;
	unsigned count;
	/* In the order of encryption. Each is a row of a table in cascade.c. */
	uint8_t ciphers[CASCADE_CIPHERS_MAX];
};

struct cascade_name {
	char text[64];
};

/* As cryptsetup has it: "twofish-aes". VeraCrypt names the ciphers in the opposite order. */
struct cascade_name cascade_name(const struct cascade *cascade);

/* dm-crypt's name for one of its ciphers, and that one's part of the keys. Only for XTS and LRW. */
struct cascade_name cascade_line_name(const struct cascade *cascade, unsigned index);
struct secret *cascade_line_key(const struct cascade *cascade, unsigned index, const uint8_t *keys,
				struct error *error);

/* Decrypts a sector whose number is 0, in place. Only for XTS and LRW. */
int cascade_decrypt(const struct cascade *cascade, const uint8_t *keys, uint8_t *sector,
		    struct error *error);

/* Makes a set of ciphers from names with dashes between. It ignores those of modes. */
int cascade_parse_ciphers(const char *text, unsigned *set, struct error *error);

/* Tries the cascades on a header's first block, far more cheaply than by setting each one up. */
struct cascade_finder;

/* It tries those that have all of that set of ciphers. Call libgcrypt_start first. */
struct cascade_finder *cascade_finder_new(unsigned wanted, struct error *error);
void cascade_finder_free(struct cascade_finder *finder);

/* The cascade, of those that need no more keys, whose plain text of the block passes; or NULL. */
const struct cascade *cascade_find(struct cascade_finder *finder, const uint8_t *keys,
				   size_t key_bytes, const uint8_t block[CASCADE_PEEK_BYTES],
				   bool (*passes)(const uint8_t *plain));
