/* SPDX-License-Identifier: GPL-2.0-or-later */
/* sha_vector.h on 512-bit vectors. The includer defines VECTOR_CODE. */
#pragma once

#include "crypto/x86/transpose_512.h"

#define vector_pick_bytes _mm512_shuffle_epi8
#define vector_low_32 _mm512_unpacklo_epi32
#define vector_high_32 _mm512_unpackhi_epi32
#define vector_low_64 _mm512_unpacklo_epi64
#define vector_high_64 _mm512_unpackhi_epi64

#include "crypto/x86/sha_vector.h"
