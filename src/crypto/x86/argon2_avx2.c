/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/x86/hash_kernels.h"

#define VECTOR_CODE __attribute__((target("avx2")))

#include "crypto/x86/transpose_256.h"

#define vector_multiply _mm256_mul_epu32
#define vector_straddle(a, b) _mm256_alignr_epi8(b, a, 8)

VECTOR_CODE __attribute__((always_inline)) static inline vector vector_rotate(vector a,
									      unsigned bits)
{
	static const uint8_t by_24[] = {3, 4, 5, 6, 7, 0, 1, 2, 11, 12, 13, 14, 15, 8, 9, 10};
	static const uint8_t by_16[] = {2, 3, 4, 5, 6, 7, 0, 1, 10, 11, 12, 13, 14, 15, 8, 9};

	if (bits == 32)
		return _mm256_shuffle_epi32(a, 0xb1);
	if (bits == 63)
		return _mm256_srli_epi64(a, 63) | _mm256_add_epi64(a, a);
	return _mm256_shuffle_epi8(a, vector_repeat_block(bits == 24 ? by_24 : by_16));
}

#include "crypto/argon2_vector.h"

const struct argon2_kernel argon2_avx2 = {"avx2", x86_has_avx2, argon2_mix};
