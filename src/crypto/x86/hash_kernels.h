/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The SHA and Reed-Solomon kernels for x86-64. */
#pragma once

#include "crypto/sha.h"

extern const struct sha_kernel sha1_avx512, sha256_avx512, sha512_avx512;
extern const struct sha_kernel sha1_avx2, sha256_avx2, sha512_avx2;
extern const struct sha_kernel sha1_shani, sha256_shani;
extern const struct sha_kernel sha512_bmi2, ripemd160_avx2, blake2s_avx2, whirlpool_avx2;

bool x86_has_avx2(void);
bool x86_has_avx512(void); /* F and BW. */

/* Needs AVX2. sums[i] ^= products[data[i]], over a multiple of 32 bytes. */
void x86_add_products(uint8_t *sums, const uint8_t *data, size_t length_bytes,
		      const uint8_t products[256]);
