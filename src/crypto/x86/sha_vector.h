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

#include "crypto/x86/sha_rounds.h"

typedef uint32_t words32 __attribute__((vector_size(sizeof(vector)), may_alias));
typedef uint64_t words64 __attribute__((vector_size(sizeof(vector)), may_alias));

#define LANES_32 (sizeof(vector) / 4)
#define LANES_64 (sizeof(vector) / 8)

#define ROTATE(x, bits) ((x) >> (bits) | (x) << (8 * sizeof((x)[0]) - (bits)))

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

DEFINE_SHA2(sha256, 32, 64)
DEFINE_SHA2(sha512, 64, 80)

DEFINE_KERNEL(sha1, 32, 5)
DEFINE_KERNEL(sha256, 32, 8)
DEFINE_KERNEL(sha512, 64, 8)
