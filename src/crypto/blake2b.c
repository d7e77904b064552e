/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/blake2b.h"

#include <stdbool.h>

#include "crypto/sha.h"
#include "util/bytes.h"
#include "util/macros.h"

#define ROUNDS 12

const uint64_t blake2_orders[BLAKE2_ORDERS] = {
	0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194, 0x7931dcbe265a40f8,
	0x905724afe1bc683d, 0x2c6a0b834d75fe19, 0xc51fed4a0763928b, 0xdb7ec13950f4862a,
	0x6fe9b308c2d714a5, 0xa2847615fb9e3cd0,
};

static uint64_t rotate(uint64_t word, unsigned bits)
{
	return word >> bits | word << (64 - bits);
}

static void compress(struct blake2b *hash, bool is_last)
{
	uint64_t v[16];

	memcpy(v, hash->sums, sizeof(hash->sums));
	memcpy(v + 8, sha_initial[SHA_FAMILY_512], sizeof(hash->sums));
	v[12] ^= hash->total_bytes;
	v[14] ^= is_last ? UINT64_MAX : 0;
	for (size_t round = 0; round < ROUNDS; round++) {
		uint64_t order = blake2_orders[round % BLAKE2_ORDERS];

		/* Four columns, then four diagonals. */
		for (size_t i = 0; i < 8; i++) {
			const size_t slant = i / 4;
			uint64_t *a = &v[i % 4], *b = &v[4 + (i + slant) % 4];
			uint64_t *c = &v[8 + (i + 2 * slant) % 4];
			uint64_t *d = &v[12 + (i + 3 * slant) % 4];

			for (size_t half = 0; half < 2; half++, order <<= 4) {
				*a += *b + get_le64(hash->chunk + 8 * (order >> 60));
				*d = rotate(*d ^ *a, half ? 16 : 32);
				*c += *d;
				*b = rotate(*b ^ *c, half ? 63 : 24);
			}
		}
	}
	for (size_t i = 0; i < 8; i++)
		hash->sums[i] ^= v[i] ^ v[8 + i];
}

void blake2b_start(struct blake2b *hash, size_t digest_bytes)
{
	*hash = (struct blake2b){.digest_bytes = digest_bytes};
	memcpy(hash->sums, sha_initial[SHA_FAMILY_512], sizeof(hash->sums));
	hash->sums[0] ^= 0x01010000 | digest_bytes; /* A fan-out and a depth of 1. */
}

void blake2b_add(struct blake2b *hash, const void *data, size_t length_bytes)
{
	for (size_t done = 0, part; done < length_bytes; done += part) {
		/* Only now is it known that a full chunk is not the last. */
		if (hash->chunk_bytes == BLAKE2B_CHUNK_BYTES) {
			compress(hash, false);
			hash->chunk_bytes = 0;
		}
		part = min_u64(length_bytes - done, BLAKE2B_CHUNK_BYTES - hash->chunk_bytes);
		memcpy(hash->chunk + hash->chunk_bytes, (const uint8_t *)data + done, part);
		hash->chunk_bytes += part;
		hash->total_bytes += part;
	}
}

void blake2b_finish(struct blake2b *hash, uint8_t *digest)
{
	memset(hash->chunk + hash->chunk_bytes, 0, BLAKE2B_CHUNK_BYTES - hash->chunk_bytes);
	compress(hash, true);
	for (size_t i = 0; i < hash->digest_bytes; i++)
		digest[i] = (uint8_t)(hash->sums[i / 8] >> 8 * (i % 8));
}
