/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The AVX-512 kernel's source, on instructions that any CPU with AVX2 has. */
#include "emulated_avx512.h"

#include "crypto/x86/argon2_vector_512.h"

const struct argon2_kernel argon2_emulated_512 = {"emulated", x86_has_avx2, argon2_mix};
