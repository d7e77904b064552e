/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/x86/kernels.h"
#include "crypto/x86/vector_256.h"

#define VECTOR_CODE __attribute__((target("avx2,aes,pclmul,vaes,vpclmulqdq")))
#define vector_wipe_registers x86_wipe_registers

#include "crypto/x86/xts_vector.h"

const struct xts_kernel xts_vaes_256 = {
	.name = "vaes-256",
	.cost_ns_per_kib = 120,
	.runs_here = x86_has_vaes_256,
	.expand = x86_xts_expand,
	.encrypt = xts_encrypt,
	.decrypt = xts_decrypt,
};
