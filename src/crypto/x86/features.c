/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What this CPU can run. */
#include "crypto/x86/hash_kernels.h"
#include "crypto/x86/kernels.h"

#include <cpuid.h>

bool x86_has_avx2(void)
{
	return __builtin_cpu_supports("avx2");
}

bool x86_has_avx512(void)
{
	return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
}

bool x86_has_aesni(void)
{
	return __builtin_cpu_supports("avx") && __builtin_cpu_supports("aes") &&
	       __builtin_cpu_supports("pclmul");
}

bool x86_has_vaes_256(void)
{
	unsigned eax, ebx, ecx, edx;

	/* Clang 14's __builtin_cpu_supports does not know VAES. */
	return x86_has_aesni() && x86_has_avx2() &&
	       __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ecx & bit_VAES) &&
	       (ecx & bit_VPCLMULQDQ);
}

bool x86_has_vaes_512(void)
{
	return x86_has_vaes_256() && x86_has_avx512() && __builtin_cpu_supports("avx512vl");
}
