/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Stands in for each AVX-512 intrinsic that the 512-bit kernel uses. Those that work on 128-bit
 * blocks become the 128-bit instruction, four times over.
 */
#include "emulated_512.h"

#include "crypto/x86/kernels.h"

#include <immintrin.h>
#include <string.h>

#define VECTOR_CODE __attribute__((target("avx,aes,pclmul")))
#define vector_wipe_registers x86_wipe_registers

union blocks {
	__m512i whole;
	__m128i block[4];
	uint64_t half[8];
};

#define APPLY(operation, a, b)                                                                     \
	__extension__({                                                                            \
		union blocks result = {a};                                                         \
		union blocks operand = {b};                                                        \
		operation;                                                                         \
		result.whole;                                                                      \
	})

#define EMULATION VECTOR_CODE __attribute__((noinline)) static void

#define ON_BLOCKS(name, instruction)                                                               \
	EMULATION name(union blocks *a, const union blocks *b)                                     \
	{                                                                                          \
		for (size_t i = 0; i < 4; i++)                                                     \
			a->block[i] = instruction(a->block[i], b->block[i]);                       \
	}

ON_BLOCKS(aesenc, _mm_aesenc_si128)
ON_BLOCKS(aesenclast, _mm_aesenclast_si128)
ON_BLOCKS(aesdec, _mm_aesdec_si128)
ON_BLOCKS(aesdeclast, _mm_aesdeclast_si128)

/* Bit 0 of the selector picks a's half, and bit 4 picks b's. */
EMULATION clmul(union blocks *a, const union blocks *b, unsigned selector)
{
	for (size_t i = 0; i < 4; i++)
		a->block[i] = _mm_clmulepi64_si128(
			_mm_cvtsi64_si128((long long)a->half[2 * i + (selector & 1)]),
			_mm_cvtsi64_si128((long long)b->half[2 * i + (selector >> 4 & 1)]), 0);
}

EMULATION shift_bytes(union blocks *a, const union blocks *unused, int left)
{
	for (size_t i = 0; i < 4; i++) {
		unsigned char padded[48] = {0};

		memcpy(padded + 16, &a->block[i], 16);
		memcpy(&a->block[i], padded + 16 - left, 16);
	}
}

/* A count above 63 gives zero. */
EMULATION shift_bits(union blocks *a, const union blocks *counts, bool left)
{
	for (size_t i = 0; i < 8; i++) {
		uint64_t count = counts->half[i];

		if (count > 63)
			a->half[i] = 0;
		else
			a->half[i] = left ? a->half[i] << count : a->half[i] >> count;
	}
}

/* Some compilers define the intrinsics that take constants as macros. */
#undef _mm512_clmulepi64_epi128
#undef _mm512_bslli_epi128
#undef _mm512_bsrli_epi128

#define _mm512_aesenc_epi128(a, b) APPLY(aesenc(&result, &operand), a, b)
#define _mm512_aesenclast_epi128(a, b) APPLY(aesenclast(&result, &operand), a, b)
#define _mm512_aesdec_epi128(a, b) APPLY(aesdec(&result, &operand), a, b)
#define _mm512_aesdeclast_epi128(a, b) APPLY(aesdeclast(&result, &operand), a, b)
#define _mm512_clmulepi64_epi128(a, b, selector) APPLY(clmul(&result, &operand, selector), a, b)
#define _mm512_bslli_epi128(a, bytes) APPLY(shift_bytes(&result, &operand, (int)(bytes)), a, {0})
#define _mm512_bsrli_epi128(a, bytes) APPLY(shift_bytes(&result, &operand, -(int)(bytes)), a, {0})
#define _mm512_sllv_epi64(a, b) APPLY(shift_bits(&result, &operand, true), a, b)
#define _mm512_srlv_epi64(a, b) APPLY(shift_bits(&result, &operand, false), a, b)
#define _mm512_loadu_si512(from) (*(const __m512i_u *)(from))
#define _mm512_storeu_si512(to, value) (*(__m512i_u *)(to) = (value))
#define _mm512_set_epi64(h, g, f, e, d, c, b, a) ((__m512i){a, b, c, d, e, f, g, h})
#define _mm512_set1_epi64(a) ((__m512i){a, a, a, a, a, a, a, a})
#define _mm512_broadcast_i32x4(a) ((union blocks){.block = {a, a, a, a}}.whole)

/* Only inlined functions of this file pass such vectors, so their calling convention is moot. */
#pragma GCC diagnostic ignored "-Wpsabi"
/* APPLY nests. */
#pragma GCC diagnostic ignored "-Wshadow"

#include "crypto/x86/vector_512.h"
#include "crypto/x86/xts_vector.h"

const struct xts_kernel xts_emulated_512 = {
	.name = "emulated-512",
	.runs_here = x86_has_aesni,
	.expand = x86_xts_expand,
	.encrypt = xts_encrypt,
	.decrypt = xts_decrypt,
};
