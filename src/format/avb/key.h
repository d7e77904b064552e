/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Public keys in AVB's form: RSA with the exponent 65537, as a count of bits, a word and a number
 * that speed a boot loader's arithmetic, and between those two the modulus.
 */
#pragma once

#include <string.h>

#include "util/arena.h"

#define AVB_MODULUS_MAX_BYTES 1024

/* Someone else's memory. */
struct avb_bytes {
	const uint8_t *at;
	size_t length;
};

static inline bool avb_bytes_equal(struct avb_bytes a, struct avb_bytes b)
{
	return a.length == b.length && (!a.length || memcmp(a.at, b.at, a.length) == 0);
}

/* Which is also the size of a signature. 0 if these bytes are no such key. */
size_t avb_key_modulus_bytes(struct avb_bytes key);

/* From big-endian numbers, into the arena. */
int avb_key_make(struct avb_bytes modulus, struct avb_bytes exponent, struct arena *arena,
		 struct avb_bytes *key, struct error *error);

/* The hash is "sha256" or "sha512". 1 if the key made that signature, 0 if not, or -1. */
int avb_key_verify(struct avb_bytes key, const char *hash, struct avb_bytes digest,
		   struct avb_bytes signature, struct error *error);

/* These are built only if HAVE_TLS. */

struct gnutls_privkey_st;

/* From a public key, a certificate or a private key. */
int avb_key_from_pem(struct avb_bytes text, struct arena *arena, struct avb_bytes *key,
		     struct error *error);
int avb_key_of_signer(struct gnutls_privkey_st *signer, struct arena *arena, struct avb_bytes *key,
		      struct error *error);

/* Signs a SHA-256 digest. The signature has the size of the modulus. */
int avb_sign(struct gnutls_privkey_st *signer, struct avb_bytes digest, uint8_t *signature,
	     size_t signature_bytes, struct error *error);
