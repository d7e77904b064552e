/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Stands in for each AVX-512 intrinsic that the SHA and Argon2 kernels use. The compiler itself
 * cuts their arithmetic into narrower vectors.
 */
#pragma once

#include "crypto/x86/hash_kernels.h"

#include <immintrin.h>

#define VECTOR_CODE __attribute__((target("avx2")))
#define EMULATION VECTOR_CODE __attribute__((noinline, unused)) static

/* Only the includer's own functions pass such vectors, so their calling convention is moot. */
#pragma GCC diagnostic ignored "-Wpsabi"

union blocks {
	__m512i whole;
	__m128i block[4];
};

#define ON_BLOCKS(name)                                                                            \
	EMULATION __m512i emulated_##name(__m512i a, __m512i b)                                    \
	{                                                                                          \
		union blocks result = {a}, operand = {b};                                          \
                                                                                                   \
		for (size_t i = 0; i < 4; i++)                                                     \
			result.block[i] = _mm_##name(result.block[i], operand.block[i]);           \
		return result.whole;                                                               \
	}

ON_BLOCKS(mul_epu32)
ON_BLOCKS(shuffle_epi8)
ON_BLOCKS(unpacklo_epi32)
ON_BLOCKS(unpackhi_epi32)
ON_BLOCKS(unpacklo_epi64)
ON_BLOCKS(unpackhi_epi64)

/* Two blocks of a, then two of b, each picked by two bits of the selector. */
EMULATION __m512i emulated_shuffle_i32x4(__m512i a, __m512i b, unsigned selector)
{
	union blocks sources[2] = {{a}, {b}}, result;

	for (size_t i = 0; i < 4; i++)
		result.block[i] = sources[i / 2].block[selector >> 2 * i & 3];
	return result.whole;
}

/* By 8 bytes, which is all that is used. */
EMULATION __m512i emulated_alignr_epi8(__m512i a, __m512i b)
{
	union blocks result = {a}, operand = {b};

	for (size_t i = 0; i < 4; i++)
		result.block[i] = _mm_alignr_epi8(result.block[i], operand.block[i], 8);
	return result.whole;
}

/* Some compilers define the intrinsics that take constants as macros. */
#undef _mm512_alignr_epi8
#undef _mm512_shuffle_i32x4

#define _mm512_alignr_epi8(a, b, bytes) emulated_alignr_epi8(a, b)
#define _mm512_mul_epu32 emulated_mul_epu32
#define _mm512_shuffle_epi8 emulated_shuffle_epi8
#define _mm512_unpacklo_epi32 emulated_unpacklo_epi32
#define _mm512_unpackhi_epi32 emulated_unpackhi_epi32
#define _mm512_unpacklo_epi64 emulated_unpacklo_epi64
#define _mm512_unpackhi_epi64 emulated_unpackhi_epi64
#define _mm512_shuffle_i32x4 emulated_shuffle_i32x4
#define _mm512_loadu_si512(from) (*(const __m512i_u *)(from))
#define _mm512_broadcast_i32x4(a) ((union blocks){.block = {a, a, a, a}}.whole)

/* Unrolled, the narrowed arithmetic is slow to compile. */
#define unrolled_for for
