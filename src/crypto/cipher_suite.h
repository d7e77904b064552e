/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a dm-crypt cipher name and a key size select. docs/reference/ciphers.md has the spellings.
 */
#pragma once

#include "util/error.h"

/* As many as loop-AES has. */
#define CIPHER_SUITE_MAX_KEYS 64

struct cipher_suite {
	const struct block_cipher *cipher;
	const struct chain_mode *mode;
	const struct iv_generator *iv; /* NULL for ECB. */
	unsigned iv_bytes;
	/* The volume key is this many keys of key_bytes, which the sectors take in turn. */
	unsigned key_count;
	size_t key_bytes;
	/* Only for ESSIV. The digest's size picks this cipher's key size. */
	const struct iv_hash *iv_hash;
	const struct block_cipher *iv_cipher;
	unsigned chacha_rounds; /* Only for Adiantum. */
};

/* Anything unknown is ERROR_UNSUPPORTED, with a message that names it. */
int cipher_suite_parse(struct cipher_suite *suite, const char *name, size_t key_bytes,
		       struct error *error);

/* The same, but it also takes Kuznyechik, which VeraCrypt has and Linux lacks. */
int cipher_suite_parse_line(struct cipher_suite *suite, const char *name, size_t key_bytes,
			    struct error *error);
