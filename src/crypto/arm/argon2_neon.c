/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/argon2_kernel.h"

#ifdef __AARCH64EL__
#include <arm_neon.h>

typedef uint64x2_t vector;

#define VECTOR_CODE

#define vector_multiply(a, b) vmull_u32(vmovn_u64(a), vmovn_u64(b))
#define vector_straddle(a, b) vextq_u64(a, b, 1)
#define vector_transpose_blocks(out, in, step) (*(out) = *(in))

__attribute__((always_inline)) static inline vector vector_rotate(vector a, unsigned bits)
{
	const uint8x16_t by_24 = {3, 4, 5, 6, 7, 0, 1, 2, 11, 12, 13, 14, 15, 8, 9, 10};
	const uint8x16_t by_16 = {2, 3, 4, 5, 6, 7, 0, 1, 10, 11, 12, 13, 14, 15, 8, 9};

	if (bits == 32)
		return (vector)vrev64q_u32((uint32x4_t)a);
	if (bits == 63)
		return vsriq_n_u64(a + a, a, 63);
	return (vector)vqtbl1q_u8((uint8x16_t)a, bits == 24 ? by_24 : by_16);
}

#include "crypto/argon2_vector.h"

/* Every AArch64 CPU that Linux runs on has NEON. */
static bool runs_here(void)
{
	return true;
}

const struct argon2_kernel argon2_neon = {"neon", runs_here, argon2_mix};
#endif
