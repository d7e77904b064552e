/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "emulated_sha_512.h"

#include "emulated_avx512.h"

#include "crypto/x86/sha_vector_512.h"

const struct sha_kernel sha1_emulated_512 = {"emulated",   SHA_FAMILY_1,  LANES_32,    0,
					     x86_has_avx2, sha1_compress, sha1_iterate};
const struct sha_kernel sha256_emulated_512 = {"emulated",   SHA_FAMILY_256,  LANES_32,	     0,
					       x86_has_avx2, sha256_compress, sha256_iterate};
const struct sha_kernel sha512_emulated_512 = {"emulated",   SHA_FAMILY_512,  LANES_64,	     0,
					       x86_has_avx2, sha512_compress, sha512_iterate};
