/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * ChaCha on as many blocks as a vector has words: vector i holds word i of each block. The
 * including file defines the type `words`, VECTOR_CODE, and rotate(words, constant bits).
 */
#pragma once

#include "crypto/mode/adiantum_kernel.h"
#include "util/bytes.h"

#define LANES (sizeof(words) / sizeof(uint32_t))
#define VECTOR_INLINE static inline __attribute__((always_inline)) VECTOR_CODE

/* The last four words are left to the caller. */
VECTOR_INLINE void chacha_start(words x[16], const struct chacha_key *key)
{
	static const char constant[] = "expand 32-byte k";

#pragma GCC unroll 4
	for (size_t i = 0; i < 4; i++)
		x[i] = (words){0} + get_le32(constant + 4 * i);
#pragma GCC unroll 8
	for (size_t i = 0; i < CHACHA_KEY_WORDS; i++)
		x[4 + i] = (words){0} + key->words[i];
}

VECTOR_INLINE void chacha_quarter(words x[16], size_t a, size_t b, size_t c, size_t d)
{
	x[a] += x[b];
	x[d] = rotate(x[d] ^ x[a], 16);
	x[c] += x[d];
	x[b] = rotate(x[b] ^ x[c], 12);
	x[a] += x[b];
	x[d] = rotate(x[d] ^ x[a], 8);
	x[c] += x[d];
	x[b] = rotate(x[b] ^ x[c], 7);
}

VECTOR_INLINE void chacha_permute(words x[16], unsigned rounds)
{
	for (unsigned done = 0; done < rounds; done += 2) {
		chacha_quarter(x, 0, 4, 8, 12);
		chacha_quarter(x, 1, 5, 9, 13);
		chacha_quarter(x, 2, 6, 10, 14);
		chacha_quarter(x, 3, 7, 11, 15);
		chacha_quarter(x, 0, 5, 10, 15);
		chacha_quarter(x, 1, 6, 11, 12);
		chacha_quarter(x, 2, 7, 8, 13);
		chacha_quarter(x, 3, 4, 9, 14);
	}
}

/* The blocks of the stream that have these numbers. */
VECTOR_INLINE void chacha_blocks(words x[16], const struct chacha_key *key, words numbers,
				 uint32_t nonce, unsigned rounds)
{
	words start[16];

	chacha_start(start, key);
	start[12] = numbers;
	start[13] = start[15] = (words){0};
	start[14] = (words){0} + nonce;
#pragma GCC unroll 16
	for (size_t i = 0; i < 16; i++)
		x[i] = start[i];
	chacha_permute(x, rounds);
#pragma GCC unroll 16
	for (size_t i = 0; i < 16; i++)
		x[i] += start[i];
}

/* HChaCha, for LANES nonces. */
VECTOR_INLINE void chacha_derive(struct chacha_key *subkeys, const struct chacha_key *key,
				 const unsigned char *nonces, unsigned rounds)
{
	words x[16] = {0};

	chacha_start(x, key);
	for (size_t lane = 0; lane < LANES; lane++)
		for (size_t i = 0; i < 4; i++)
			x[12 + i][lane] = get_le32(nonces + lane * HCHACHA_NONCE_BYTES + 4 * i);
	chacha_permute(x, rounds);
	for (size_t lane = 0; lane < LANES; lane++) {
		for (size_t i = 0; i < 4; i++) {
			subkeys[lane].words[i] = x[i][lane];
			subkeys[lane].words[4 + i] = x[12 + i][lane];
		}
	}
}
