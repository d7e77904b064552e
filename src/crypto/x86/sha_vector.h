/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * SHA-1, SHA-256 and SHA-512 with one message in each word of a vector. The arithmetic is the
 * compiler's own vector arithmetic. The includer supplies, for its width:
 *
 *   vector, VECTOR_CODE, vector_load, vector_repeat_block
 *   vector_pick_bytes, vector_{low,high}_{32,64}   within each 128-bit block: pshufb and punpck
 *   vector_transpose_blocks(out, in, step)         block j of out[i * step] is
 *                                                  block i of in[j * step]
 *
 * Every loop over words is unrolled, so that the arrays become registers.
 */
#pragma once

#include "crypto/sha.h"

#define VECTOR_INLINE VECTOR_CODE __attribute__((always_inline)) static inline
#ifndef unrolled_for
#define unrolled_for(...) _Pragma("GCC unroll 80") for (__VA_ARGS__)
#endif

typedef uint32_t words32 __attribute__((vector_size(sizeof(vector)), may_alias));
typedef uint64_t words64 __attribute__((vector_size(sizeof(vector)), may_alias));

#define LANES_32 (sizeof(vector) / 4)
#define LANES_64 (sizeof(vector) / 8)

#define ROTATE(x, bits) ((x) >> (bits) | (x) << (8 * sizeof((x)[0]) - (bits)))
#define CHOOSE(x, y, z) ((((y) ^ (z)) & (x)) ^ (z))
#define MAJORITY(x, y, z) ((((x) ^ (y)) & ((y) ^ (z))) ^ (y))

/* One chunk from each lane, turned so that words[i] holds word i of them all. */
VECTOR_INLINE void load_32(words32 *words, const uint8_t *data, size_t stride_bytes)
{
	static const uint8_t swap[16] = {3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12};

	unrolled_for(size_t first = 0; first < SHA_CHUNK_WORDS; first += LANES_32) {
		vector rows[LANES_32], columns[LANES_32];

		unrolled_for(size_t l = 0; l < LANES_32; l++)
			rows[l] =
				vector_pick_bytes(vector_load(data + l * stride_bytes + first * 4),
						  vector_repeat_block(swap));
		unrolled_for(size_t l = 0; l < LANES_32; l += 4) {
			vector a = vector_low_32(rows[l], rows[l + 1]);
			vector b = vector_high_32(rows[l], rows[l + 1]);
			vector c = vector_low_32(rows[l + 2], rows[l + 3]);
			vector d = vector_high_32(rows[l + 2], rows[l + 3]);

			rows[l] = vector_low_64(a, c);
			rows[l + 1] = vector_high_64(a, c);
			rows[l + 2] = vector_low_64(b, d);
			rows[l + 3] = vector_high_64(b, d);
		}
		unrolled_for(size_t i = 0; i < 4; i++)
			vector_transpose_blocks(columns + i, rows + i, 4);
		unrolled_for(size_t i = 0; i < LANES_32; i++)
			words[first + i] = (words32)columns[i];
	}
}

VECTOR_INLINE void load_64(words64 *words, const uint8_t *data, size_t stride_bytes)
{
	static const uint8_t swap[16] = {7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8};

	unrolled_for(size_t first = 0; first < SHA_CHUNK_WORDS; first += LANES_64) {
		vector rows[LANES_64], columns[LANES_64];

		unrolled_for(size_t l = 0; l < LANES_64; l++)
			rows[l] =
				vector_pick_bytes(vector_load(data + l * stride_bytes + first * 8),
						  vector_repeat_block(swap));
		unrolled_for(size_t l = 0; l < LANES_64; l += 2) {
			vector low = vector_low_64(rows[l], rows[l + 1]);

			rows[l + 1] = vector_high_64(rows[l], rows[l + 1]);
			rows[l] = low;
		}
		unrolled_for(size_t i = 0; i < 2; i++)
			vector_transpose_blocks(columns + i, rows + i, 2);
		unrolled_for(size_t i = 0; i < LANES_64; i++)
			words[first + i] = (words64)columns[i];
	}
}

/* The working variables stay where they are, and their names move on by one each round. */
VECTOR_INLINE void sha1_round(words32 v[5], words32 w[SHA_CHUNK_WORDS], size_t round)
{
	static const uint32_t constants[] = {0x5a827999, 0x6ed9eba1, 0x8f1bbcdc, 0xca62c1d6};
	words32 a = v[(80 - round) % 5], b = v[(81 - round) % 5];
	words32 c = v[(82 - round) % 5], d = v[(83 - round) % 5];
	words32 mixed = round < 20	  ? CHOOSE(b, c, d)
			: round / 20 == 2 ? MAJORITY(b, c, d)
					  : b ^ c ^ d;

	if (round >= 16) {
		words32 word = w[(round - 3) % 16] ^ w[(round - 8) % 16] ^ w[(round - 14) % 16] ^
			       w[round % 16];

		w[round % 16] = ROTATE(word, 31);
	}
	v[(84 - round) % 5] += w[round % 16] + constants[round / 20] + mixed + ROTATE(a, 27);
	v[(81 - round) % 5] = ROTATE(b, 2);
}

VECTOR_INLINE void sha1_chunk(words32 sums[5], words32 w[SHA_CHUNK_WORDS])
{
	words32 v[5];

	unrolled_for(size_t i = 0; i < 5; i++)
		v[i] = sums[i];
	unrolled_for(size_t round = 0; round < 80; round++)
		sha1_round(v, w, round);
	unrolled_for(size_t i = 0; i < 5; i++)
		sums[i] += v[i];
}

/* The four sigma functions of FIPS 180-4, for each size of word. */
#define SUM0_32(x) (ROTATE(x, 2) ^ ROTATE(x, 13) ^ ROTATE(x, 22))
#define SUM1_32(x) (ROTATE(x, 6) ^ ROTATE(x, 11) ^ ROTATE(x, 25))
#define SIGMA0_32(x) (ROTATE(x, 7) ^ ROTATE(x, 18) ^ (x) >> 3)
#define SIGMA1_32(x) (ROTATE(x, 17) ^ ROTATE(x, 19) ^ (x) >> 10)
#define SUM0_64(x) (ROTATE(x, 28) ^ ROTATE(x, 34) ^ ROTATE(x, 39))
#define SUM1_64(x) (ROTATE(x, 14) ^ ROTATE(x, 18) ^ ROTATE(x, 41))
#define SIGMA0_64(x) (ROTATE(x, 1) ^ ROTATE(x, 8) ^ (x) >> 7)
#define SIGMA1_64(x) (ROTATE(x, 19) ^ ROTATE(x, 61) ^ (x) >> 6)

#define DEFINE_SHA2(name, bits, rounds)                                                            \
	VECTOR_INLINE void name##_16_rounds(words##bits v[8], words##bits w[16], size_t first,     \
					    bool expand)                                           \
	{                                                                                          \
		unrolled_for(size_t i = 0; i < 16; i++) {                                          \
			words##bits a = v[(16 - i) % 8], e = v[(20 - i) % 8], sum;                 \
                                                                                                   \
			if (expand)                                                                \
				w[i] += SIGMA0_##bits(w[(i + 1) % 16]) + w[(i + 9) % 16] +         \
					SIGMA1_##bits(w[(i + 14) % 16]);                           \
			sum = v[(23 - i) % 8] + w[i] + name##_constants[first + i] +               \
			      CHOOSE(e, v[(21 - i) % 8], v[(22 - i) % 8]) + SUM1_##bits(e);        \
			v[(19 - i) % 8] += sum;                                                    \
			v[(23 - i) % 8] = sum + SUM0_##bits(a) +                                   \
					  MAJORITY(a, v[(17 - i) % 8], v[(18 - i) % 8]);           \
		}                                                                                  \
	}                                                                                          \
                                                                                                   \
	VECTOR_INLINE void name##_chunk(words##bits sums[8], words##bits w[SHA_CHUNK_WORDS])       \
	{                                                                                          \
		words##bits v[8];                                                                  \
                                                                                                   \
		unrolled_for(size_t i = 0; i < 8; i++)                                             \
			v[i] = sums[i];                                                            \
		name##_16_rounds(v, w, 0, false);                                                  \
		for (size_t first = 16; first < (rounds); first += 16)                             \
			name##_16_rounds(v, w, first, true);                                       \
		unrolled_for(size_t i = 0; i < 8; i++)                                             \
			sums[i] += v[i];                                                           \
	}

DEFINE_SHA2(sha256, 32, 64)
DEFINE_SHA2(sha512, 64, 80)

/* In iterate, each message is the key's chunk and then a digest, so its padding is constant. */
#define DEFINE_KERNEL(name, bits, digest_words)                                                    \
	VECTOR_CODE static void name##_compress(union sha_state *state, const uint8_t *data,       \
						size_t stride_bytes, size_t chunks)                \
	{                                                                                          \
		for (; chunks; chunks--, data += SHA_CHUNK_WORDS * (bits) / 8) {                   \
			words##bits w[SHA_CHUNK_WORDS];                                            \
                                                                                                   \
			load_##bits(w, data, stride_bytes);                                        \
			name##_chunk((words##bits *)state, w);                                     \
		}                                                                                  \
	}                                                                                          \
                                                                                                   \
	VECTOR_CODE static void name##_iterate(struct sha_chains *chains, uint32_t iterations)     \
	{                                                                                          \
		words##bits *last = (words##bits *)&chains->last;                                  \
                                                                                                   \
		for (uint64_t half = 0; half < 2 * (uint64_t)iterations; half++) {                 \
			words##bits w[SHA_CHUNK_WORDS] = {0};                                      \
                                                                                                   \
			unrolled_for(size_t i = 0; i < (digest_words); i++) {                      \
				w[i] = last[i];                                                    \
				last[i] = ((words##bits *)&chains->pads[half % 2])[i];             \
			}                                                                          \
			w[digest_words] += (uint##bits##_t)1 << ((bits)-1);                        \
			w[SHA_CHUNK_WORDS - 1] +=                                                  \
				(uint##bits##_t)(SHA_CHUNK_WORDS + (digest_words)) * (bits);       \
			name##_chunk(last, w);                                                     \
			for (size_t i = 0; half % 2 && i < (digest_words); i++)                    \
				((words##bits *)&chains->sum)[i] ^= last[i];                       \
		}                                                                                  \
	}

DEFINE_KERNEL(sha1, 32, 5)
DEFINE_KERNEL(sha256, 32, 8)
DEFINE_KERNEL(sha512, 64, 8)
