/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Moves 128-bit blocks between 256-bit vectors. The includer defines VECTOR_CODE. */
#pragma once

#include "crypto/x86/vector_256.h"

/* Block j of out[i * step] is block i of in[j * step]. */
VECTOR_CODE static inline void vector_transpose_blocks(vector *out, const vector *in, size_t step)
{
	out[0] = _mm256_permute2x128_si256(in[0], in[step], 0x20);
	out[step] = _mm256_permute2x128_si256(in[0], in[step], 0x31);
}
