/* SPDX-License-Identifier: GPL-2.0-or-later */
/* BLAKE2b (RFC 7693) with no key. Argon2 needs digests of any length, and libgcrypt has four. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define BLAKE2B_DIGEST_MAX_BYTES 64
#define BLAKE2B_CHUNK_BYTES 128
#define BLAKE2_ORDERS 10

/* The order in which each round takes the chunk's words: a hexadecimal digit for each. */
extern const uint64_t blake2_orders[BLAKE2_ORDERS];

struct blake2b {
	uint64_t sums[8];
	uint64_t total_bytes;
	uint8_t chunk[BLAKE2B_CHUNK_BYTES];
	size_t chunk_bytes, digest_bytes;
};

void blake2b_start(struct blake2b *hash, size_t digest_bytes);
void blake2b_add(struct blake2b *hash, const void *data, size_t length_bytes);
void blake2b_finish(struct blake2b *hash, uint8_t *digest);
