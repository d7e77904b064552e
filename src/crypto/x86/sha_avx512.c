/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/x86/hash_kernels.h"

#define VECTOR_CODE __attribute__((target("avx512f,avx512bw")))

#include "crypto/x86/sha_vector_512.h"

const struct sha_kernel sha1_avx512 = {"avx512",       SHA_FAMILY_1,  LANES_32,	   120,
				       x86_has_avx512, sha1_compress, sha1_iterate};
const struct sha_kernel sha256_avx512 = {"avx512",	 SHA_FAMILY_256,  LANES_32,	 250,
					 x86_has_avx512, sha256_compress, sha256_iterate};
const struct sha_kernel sha512_avx512 = {"avx512",	 SHA_FAMILY_512,  LANES_64,	 300,
					 x86_has_avx512, sha512_compress, sha512_iterate};
