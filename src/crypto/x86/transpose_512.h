/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Moves 128-bit blocks between 512-bit vectors. The includer defines VECTOR_CODE. */
#pragma once

#include "crypto/x86/vector_512.h"

/* Block j of out[i * step] is block i of in[j * step]. */
VECTOR_CODE static inline void vector_transpose_blocks(vector *out, const vector *in, size_t step)
{
	vector front_01 = _mm512_shuffle_i32x4(in[0], in[step], 0x44);
	vector back_01 = _mm512_shuffle_i32x4(in[0], in[step], 0xee);
	vector front_23 = _mm512_shuffle_i32x4(in[2 * step], in[3 * step], 0x44);
	vector back_23 = _mm512_shuffle_i32x4(in[2 * step], in[3 * step], 0xee);

	out[0] = _mm512_shuffle_i32x4(front_01, front_23, 0x88);
	out[step] = _mm512_shuffle_i32x4(front_01, front_23, 0xdd);
	out[2 * step] = _mm512_shuffle_i32x4(back_01, back_23, 0x88);
	out[3 * step] = _mm512_shuffle_i32x4(back_01, back_23, 0xdd);
}
