/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/x86/hash_kernels.h"

#define VECTOR_CODE __attribute__((target("avx512f,avx512bw")))

#include "crypto/x86/sha_vector_512.h"

static bool runs_here(void)
{
	return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
}

const struct sha_kernel sha1_avx512 = {"avx512", SHA_FAMILY_1, LANES_32,
				       120,	 runs_here,    sha1_compress};
const struct sha_kernel sha256_avx512 = {"avx512", SHA_FAMILY_256, LANES_32,
					 250,	   runs_here,	   sha256_compress};
const struct sha_kernel sha512_avx512 = {"avx512", SHA_FAMILY_512, LANES_64,
					 300,	   runs_here,	   sha512_compress};
