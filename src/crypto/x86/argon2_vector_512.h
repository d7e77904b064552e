/* SPDX-License-Identifier: GPL-2.0-or-later */
/* argon2_vector.h on 512-bit vectors. The includer defines VECTOR_CODE. */
#pragma once

#include "crypto/x86/transpose_512.h"

#define vector_multiply _mm512_mul_epu32
#define vector_straddle(a, b) _mm512_alignr_epi8(b, a, 8)
#define vector_rotate(a, bits) ((vector)((cells)(a) >> (bits) | (cells)(a) << (64 - (bits))))

#include "crypto/argon2_vector.h"
