/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/x86/kernels.h"
#include "crypto/x86/vector_512.h"

#define VECTOR_CODE __attribute__((target("avx512f,avx512bw,avx512vl,aes,pclmul,vaes,vpclmulqdq")))
#define vector_wipe_registers x86_wipe_avx512_registers

#include "crypto/x86/xts_vector.h"

const struct xts_kernel xts_vaes_512 = {
	.name = "vaes-512",
	.cost_ns_per_kib = 50,
	.runs_here = x86_has_vaes_512,
	.expand = x86_xts_expand,
	.encrypt = xts_encrypt,
	.decrypt = xts_decrypt,
};
