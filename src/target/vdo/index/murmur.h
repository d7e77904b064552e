/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The step of MurmurHash3 x64 128, and the kernel that takes it for many blocks at once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MURMUR_BLOCK_SEED UINT32_C(0x62ea60be)
#define MURMUR_STEP_BYTES 16
#define MURMUR_FIRST_FACTOR UINT64_C(0x87c37b91114253d5)
#define MURMUR_SECOND_FACTOR UINT64_C(0x4cf5ad432745937f)

struct murmur {
	uint64_t first, second;
};

/* Macros, so that they work on 64-bit words and on vectors of them. */
#define MURMUR_ROTATE(value, bits) ((value) << (bits) | (value) >> (64 - (bits)))
#define MURMUR_STEP(first, second, low, high)                                                      \
	do {                                                                                       \
		(first) ^= MURMUR_ROTATE(MURMUR_FIRST_FACTOR * (low), 31) * MURMUR_SECOND_FACTOR;  \
		(first) = (MURMUR_ROTATE(first, 27) + (second)) * 5 + 0x52dce729;                  \
		(second) ^=                                                                        \
			MURMUR_ROTATE(MURMUR_SECOND_FACTOR * (high), 33) * MURMUR_FIRST_FACTOR;    \
		(second) = (MURMUR_ROTATE(second, 31) + (first)) * 5 + 0x38495ab5;                 \
	} while (0)

/* Only on x86-64. From the seed, it absorbs this many blocks of VDO_BLOCK_BYTES. */
#define MURMUR_AVX512_BLOCKS 16
bool murmur_avx512_runs_here(void);
void murmur_avx512_absorb(const void *const *blocks, struct murmur *states);
