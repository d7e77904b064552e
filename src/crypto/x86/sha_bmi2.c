/* SPDX-License-Identifier: GPL-2.0-or-later */
/* SHA-512 in the ordinary registers. One chain of PBKDF2 ends sooner here than in a vector's lane.
 */
#include "crypto/x86/hash_kernels.h"

#include <immintrin.h>

#include "util/bytes.h"

#define VECTOR_CODE __attribute__((target("avx2,bmi,bmi2")))
#define ROTATE(x, bits) ((x) >> (bits) | (x) << (64 - (bits)))

#include "crypto/x86/sha_rounds.h"

typedef uint64_t words64;
typedef uint64_t pair __attribute__((vector_size(16), aligned(8), may_alias));

VECTOR_INLINE pair straddle(const pair w[8], size_t at)
{
	return (pair)_mm_alignr_epi8((__m128i)w[(at + 1) % 8], (__m128i)w[at % 8], 8);
}

VECTOR_INLINE void load_64(words64 *words, const uint8_t *data, size_t stride_bytes)
{
	for (size_t i = 0; i < SHA_CHUNK_WORDS; i++)
		words[i] = get_be64(data + 8 * i);
}

/* The vector unit, which would be idle, makes the schedule: two words at a time, 16 rounds ahead.
 */
VECTOR_INLINE void sixteen_rounds(words64 v[8], pair w[8], volatile pair *inputs, size_t first)
{
	unrolled_for(size_t i = 0; i < 16; i++) {
		const words64 a = v[(16 - i) % 8], e = v[(20 - i) % 8];
		const words64 sum = v[(23 - i) % 8] + ((volatile words64 *)inputs)[i] +
				    CHOOSE(e, v[(21 - i) % 8], v[(22 - i) % 8]) + SUM1_64(e);
		const size_t at = i / 2;

		v[(19 - i) % 8] += sum;
		v[(23 - i) % 8] = sum + SUM0_64(a) + MAJORITY(a, v[(17 - i) % 8], v[(18 - i) % 8]);
		if (i % 2 == 0 || first == 64)
			continue;
		w[at] += SIGMA0_64(straddle(w, at)) + straddle(w, at + 4) +
			 SIGMA1_64(w[(at + 7) % 8]);
		inputs[at] = w[at] + ((const pair *)sha512_constants)[first / 2 + 8 + at];
	}
}

VECTOR_INLINE void sha512_chunk(words64 sums[8], const words64 words[SHA_CHUNK_WORDS])
{
	/* In memory, since moving a word out of a vector costs more than loading it. */
	volatile pair inputs[8];
	words64 v[8];
	pair w[8];

	unrolled_for(size_t i = 0; i < 8; i++) {
		v[i] = sums[i];
		w[i] = (pair){words[2 * i], words[2 * i + 1]};
		inputs[i] = w[i] + ((const pair *)sha512_constants)[i];
	}
	for (size_t first = 0; first < 64; first += 16)
		sixteen_rounds(v, w, inputs, first);
	sixteen_rounds(v, w, inputs, 64);
	unrolled_for(size_t i = 0; i < 8; i++)
		sums[i] += v[i];
}

DEFINE_KERNEL(sha512, 64, 8)

static bool runs_here(void)
{
	return x86_has_avx2() && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

const struct sha_kernel sha512_bmi2 = {
	.name = "bmi2",
	.family = SHA_FAMILY_512,
	.lanes = 1,
	.cost_ns_per_kib = 1550,
	.runs_here = runs_here,
	.compress = sha512_compress,
	.iterate = sha512_iterate,
};
