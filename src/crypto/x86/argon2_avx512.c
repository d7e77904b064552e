/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/x86/hash_kernels.h"

#define VECTOR_CODE __attribute__((target("avx512f,avx512bw")))

#include "crypto/x86/argon2_vector_512.h"

const struct argon2_kernel argon2_avx512 = {"avx512", x86_has_avx512, argon2_mix};
