/* SPDX-License-Identifier: GPL-2.0-or-later */
/* CRCs, hashes and HMACs of a sector with a few bytes in front, as Linux computes them. */
#pragma once

#include <stdint.h>

#include "crypto/secret.h"

#define CHECKSUM_MAX_BYTES 64
#define CHECKSUM_PREFIX_MAX_BYTES 32
#define CHECKSUM_SECTOR_MAX_BYTES 4096

/* Names are Linux's: "crc32c", "crc32", "xxhash64", "sha256", "hmac(sha256)" and so on. */

/* 0 if there is no such algorithm. */
size_t checksum_bytes(const char *name);
bool checksum_needs_key(const char *name);

/* The key is for an HMAC, and is not used afterwards. */
struct checksum *checksum_new(const char *name, const struct secret *key, struct error *error);

/* NULL is fine. */
void checksum_free(struct checksum *checksum);

/* Any thread. The result has room for CHECKSUM_MAX_BYTES. Returns how many it got. */
size_t checksum_run(const struct checksum *checksum, const void *prefix, size_t prefix_bytes,
		    const void *sector, size_t sector_bytes, uint8_t *result);

uint32_t checksum_cost_ns_per_kib(const struct checksum *checksum);

/* Takes as long wherever they differ. */
static inline bool checksums_match(const uint8_t *a, const uint8_t *b, size_t bytes)
{
	unsigned difference = 0;

	for (size_t i = 0; i < bytes; i++)
		difference |= a[i] ^ b[i];
	return !difference;
}
