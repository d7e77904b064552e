/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The rounds of SHA-2, and a kernel's two functions, on vectors or on single words. The includer
 * supplies VECTOR_CODE and ROTATE, and words32 and load_32 or words64 and load_64.
 */
#pragma once

#include "crypto/sha.h"

#define VECTOR_INLINE VECTOR_CODE __attribute__((always_inline)) static inline
#ifndef unrolled_for
#define unrolled_for(...) _Pragma("GCC unroll 80") for (__VA_ARGS__)
#endif

#define CHOOSE(x, y, z) ((((y) ^ (z)) & (x)) ^ (z))
#define MAJORITY(x, y, z) ((((x) ^ (y)) & ((y) ^ (z))) ^ (y))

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
