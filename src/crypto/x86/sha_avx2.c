/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/x86/hash_kernels.h"

#define VECTOR_CODE __attribute__((target("avx2")))

#include "crypto/x86/transpose_256.h"

#define vector_pick_bytes _mm256_shuffle_epi8
#define vector_low_32 _mm256_unpacklo_epi32
#define vector_high_32 _mm256_unpackhi_epi32
#define vector_low_64 _mm256_unpacklo_epi64
#define vector_high_64 _mm256_unpackhi_epi64

#include "crypto/x86/sha_vector.h"

const struct sha_kernel sha1_avx2 = {"avx2",	   SHA_FAMILY_1,  LANES_32,    300,
				     x86_has_avx2, sha1_compress, sha1_iterate};
const struct sha_kernel sha256_avx2 = {"avx2",	     SHA_FAMILY_256,  LANES_32,	     800,
				       x86_has_avx2, sha256_compress, sha256_iterate};
const struct sha_kernel sha512_avx2 = {"avx2",	     SHA_FAMILY_512,  LANES_64,	     700,
				       x86_has_avx2, sha512_compress, sha512_iterate};
