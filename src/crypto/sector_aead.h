/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * dm-crypt's authenticated encryption. Each sector has a tag: a MAC of its number, its IV and its
 * ciphertext, and then the IV if that is random.
 */
#pragma once

#include <stdint.h>

#include "crypto/secret.h"

struct sector_aead_spec {
	/*
	 * "capi:authenc(hmac(HASH),MODE(CIPHER))-IV", "capi:gcm(CIPHER)-IV",
	 * "capi:rfc4309(ccm(aes))-IV", "capi:rfc7539(chacha20,poly1305)-IV" or "capi:aegis128-IV".
	 */
	const char *name;
	size_t key_bytes;
	size_t mac_key_bytes; /* For authenc, the end of the key. 0: as long as a digest. */
	uint32_t tag_bytes;   /* 0: with a whole MAC. */
	uint32_t sector_bytes;
	uint64_t iv_offset_sectors;
	bool iv_large_sectors;
};

/* The size of a tag, or -1 with the reason why this is not supported. */
int sector_aead_check(const struct sector_aead_spec *spec, struct error *error);

/* That many threads may work at once. */
struct sector_aead *sector_aead_new(const struct sector_aead_spec *spec, const struct secret *key,
				    unsigned contexts, struct error *error);

/* NULL is fine. */
void sector_aead_free(struct sector_aead *aead);

/*
 * One thread at a time in each context. The first sector's number is in units of 512 bytes, without
 * the IV offset. Sealed sectors are followed by all their tags. Both give 0 or a negative errno,
 * which is -EBADMSG for a wrong tag.
 */
int sector_aead_seal(struct sector_aead *aead, unsigned context, uint64_t sector, uint8_t *sealed,
		     const uint8_t *plain, size_t length_bytes);
int sector_aead_open(struct sector_aead *aead, unsigned context, uint64_t sector, uint8_t *plain,
		     const uint8_t *sealed, size_t length_bytes);

uint32_t sector_aead_cost_ns_per_kib(const struct sector_aead *aead);
