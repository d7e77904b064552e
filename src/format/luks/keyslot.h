/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A keyslot, of either version: the volume key, spread over 4000 stripes and encrypted under a key
 * that is derived from the passphrase. Nothing here does I/O.
 */
#pragma once

#include "format/luks/kdf.h"

/* The only number that cryptsetup has ever written, or reads. */
#define LUKS_STRIPES 4000
#define LUKS_KEY_MAX_BYTES 512
#define LUKS_DIGEST_MAX_BYTES 64
#define LUKS_CIPHER_BYTES 128

/* What tells the right key. */
struct luks_digest {
	struct luks_kdf kdf;
	uint8_t value[LUKS_DIGEST_MAX_BYTES];
	size_t value_bytes;
};

struct luks_keyslot {
	size_t key_bytes; /* Of the key that it holds. */
	struct luks_kdf kdf;
	char cipher[LUKS_CIPHER_BYTES];
	size_t cipher_key_bytes;
	char stripe_hash[LUKS_NAME_BYTES];
	uint64_t offset_bytes; /* Of its material, in the header. */
	struct luks_digest digest;
};

/* The length of the encrypted stripes of such a key: whole sectors of 512 bytes. */
size_t luks_material_bytes(size_t key_bytes);

static inline uint64_t luks_digest_steps(const struct luks_digest *digest)
{
	return luks_kdf_steps(&digest->kdf, digest->value_bytes);
}

/* Whether the key is the digest's: 1, 0 or -1. The budget may be NULL. */
int luks_digest_matches(const struct luks_digest *digest, const struct secret *key,
			struct key_budget *budget, struct error *error);

/*
 * For a keyslot that was parsed without an error. Fills the key, of the slot's size, from its
 * material, given what its derivation made of a passphrase. Only the digest can tell if it is
 * right.
 */
int luks_keyslot_open(const struct luks_keyslot *slot, const struct secret *slot_key,
		      const uint8_t *material, struct secret *key, struct error *error);

/* The reverse: fills the material. The scheduler may be NULL. */
int luks_keyslot_seal(struct lamina_scheduler *scheduler, const struct luks_keyslot *slot,
		      const struct secret *passphrase, const struct secret *key, uint8_t *material,
		      struct error *error);
