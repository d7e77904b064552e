/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A block in each 64-bit lane. AVX2 has no 64-bit multiplication, so it has no such kernel. */
#include "target/vdo/index/murmur.h"

#include <immintrin.h>

#include "target/vdo/format/mapping.h"

#define VECTOR_CODE __attribute__((target("avx512f,avx512dq")))
#define LANES 8
/* Each step waits for the one before, so two sets of lanes take turns. */
#define SETS (MURMUR_AVX512_BLOCKS / LANES)

typedef uint64_t words __attribute__((vector_size(LANES * sizeof(uint64_t))));

bool murmur_avx512_runs_here(void)
{
	return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
}

static inline __m128i load_step(const void *block, size_t at)
{
	return _mm_loadu_si128((const void *)((const uint8_t *)block + at));
}

/* A step's bytes from every other block, which is the order that unpacking undoes. */
VECTOR_CODE static inline __m512i load_alternate(const void *const *blocks, size_t at)
{
	__m512i steps = _mm512_castsi128_si512(load_step(blocks[0], at));

	steps = _mm512_inserti32x4(steps, load_step(blocks[2], at), 1);
	steps = _mm512_inserti32x4(steps, load_step(blocks[4], at), 2);
	return _mm512_inserti32x4(steps, load_step(blocks[6], at), 3);
}

VECTOR_CODE void murmur_avx512_absorb(const void *const *blocks, struct murmur *states)
{
	words first[SETS], second[SETS];

	for (size_t set = 0; set < SETS; set++)
		first[set] = second[set] = (words){0} + MURMUR_BLOCK_SEED;
	for (size_t at = 0; at < VDO_BLOCK_BYTES; at += MURMUR_STEP_BYTES) {
#pragma GCC unroll 2
		for (size_t set = 0; set < SETS; set++) {
			__m512i even = load_alternate(blocks + set * LANES, at);
			__m512i odd = load_alternate(blocks + set * LANES + 1, at);
			words low = (words)_mm512_unpacklo_epi64(even, odd);
			words high = (words)_mm512_unpackhi_epi64(even, odd);

			MURMUR_STEP(first[set], second[set], low, high);
		}
	}
	for (size_t i = 0; i < MURMUR_AVX512_BLOCKS; i++)
		states[i] =
			(struct murmur){first[i / LANES][i % LANES], second[i / LANES][i % LANES]};
}
