/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * SHA-1 and SHA-256 on the SHA instructions. Each round waits for the one before it, which leaves
 * the unit idle half of the time, so two messages take turns.
 */
#include "crypto/x86/hash_kernels.h"

#include <cpuid.h>
#include <immintrin.h>

#define LANES 2
#define SHA_NI_CODE __attribute__((target("avx,sha")))
#define INLINE SHA_NI_CODE __attribute__((always_inline)) static inline

union sums {
	__m128i halves[2];
	uint32_t words[SHA_STATE_WORDS];
};

/* The working variables as the instructions want them, and the last 16 words of the schedule. */
struct sha256_lane {
	__m128i abef, cdgh;
	__m128i words[4];
};

struct sha1_lane {
	__m128i abcd, earlier; /* e follows from abcd as it was four rounds earlier. */
	__m128i words[4];
};

static bool runs_here(void)
{
	unsigned eax, ebx, ecx, edx;

	return __builtin_cpu_supports("avx") && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
	       (ebx & bit_SHA);
}

/* The words for rounds 4 * step and the three after it. */
INLINE __m128i sha256_words(const __m128i words[4], const uint8_t *chunk, size_t step)
{
	const __m128i big_endian = _mm_set_epi64x(0x0c0d0e0f08090a0b, 0x0405060700010203);
	__m128i sum;

	if (step < 4)
		return _mm_shuffle_epi8(_mm_loadu_si128((const void *)(chunk + 16 * step)),
					big_endian);
	sum = _mm_sha256msg1_epu32(words[step % 4], words[(step + 1) % 4]);
	sum = _mm_add_epi32(sum, _mm_alignr_epi8(words[(step + 3) % 4], words[(step + 2) % 4], 4));
	return _mm_sha256msg2_epu32(sum, words[(step + 3) % 4]);
}

INLINE void sha256_rounds(struct sha256_lane *lane, const uint8_t *chunk, size_t step)
{
	__m128i input;

	lane->words[step % 4] = sha256_words(lane->words, chunk, step);
	input = _mm_add_epi32(lane->words[step % 4],
			      _mm_loadu_si128((const void *)(sha256_constants + 4 * step)));
	lane->cdgh = _mm_sha256rnds2_epu32(lane->cdgh, lane->abef, input);
	lane->abef = _mm_sha256rnds2_epu32(lane->abef, lane->cdgh, _mm_shuffle_epi32(input, 0x0e));
}

SHA_NI_CODE static void sha256_compress(union sha_state *state, const uint8_t *data,
					size_t stride_bytes, size_t chunks)
{
	static const size_t order[SHA_STATE_WORDS] = {5, 4, 1, 0, 7, 6, 3, 2};
	union sums sums[LANES];

	for (size_t l = 0; l < LANES; l++)
		for (size_t i = 0; i < SHA_STATE_WORDS; i++)
			sums[l].words[i] = state->narrow[order[i] * LANES + l];
	for (; chunks; chunks--, data += 64) {
		struct sha256_lane first = {.abef = sums[0].halves[0], .cdgh = sums[0].halves[1]};
		struct sha256_lane second = {.abef = sums[1].halves[0], .cdgh = sums[1].halves[1]};

#pragma GCC unroll 16
		for (size_t step = 0; step < 16; step++) {
			sha256_rounds(&first, data, step);
			sha256_rounds(&second, data + stride_bytes, step);
		}
		sums[0].halves[0] = _mm_add_epi32(sums[0].halves[0], first.abef);
		sums[0].halves[1] = _mm_add_epi32(sums[0].halves[1], first.cdgh);
		sums[1].halves[0] = _mm_add_epi32(sums[1].halves[0], second.abef);
		sums[1].halves[1] = _mm_add_epi32(sums[1].halves[1], second.cdgh);
	}
	for (size_t l = 0; l < LANES; l++)
		for (size_t i = 0; i < SHA_STATE_WORDS; i++)
			state->narrow[order[i] * LANES + l] = sums[l].words[i];
}

INLINE __m128i sha1_words(const __m128i words[4], const uint8_t *chunk, size_t step)
{
	const __m128i reversed = _mm_set_epi64x(0x0001020304050607, 0x08090a0b0c0d0e0f);

	if (step < 4)
		return _mm_shuffle_epi8(_mm_loadu_si128((const void *)(chunk + 16 * step)),
					reversed);
	return _mm_sha1msg2_epu32(_mm_sha1msg1_epu32(words[step % 4], words[(step + 1) % 4]) ^
					  words[(step + 2) % 4],
				  words[(step + 3) % 4]);
}

/* Before the first step, earlier holds e itself. */
INLINE void sha1_rounds(struct sha1_lane *lane, const uint8_t *chunk, size_t step)
{
	__m128i words = sha1_words(lane->words, chunk, step);
	__m128i input = step ? _mm_sha1nexte_epu32(lane->earlier, words)
			     : _mm_add_epi32(lane->earlier, words);

	lane->words[step % 4] = words;
	lane->earlier = lane->abcd;
	if (step < 5)
		lane->abcd = _mm_sha1rnds4_epu32(lane->abcd, input, 0);
	else if (step < 10)
		lane->abcd = _mm_sha1rnds4_epu32(lane->abcd, input, 1);
	else if (step < 15)
		lane->abcd = _mm_sha1rnds4_epu32(lane->abcd, input, 2);
	else
		lane->abcd = _mm_sha1rnds4_epu32(lane->abcd, input, 3);
}

SHA_NI_CODE static void sha1_compress(union sha_state *state, const uint8_t *data,
				      size_t stride_bytes, size_t chunks)
{
	static const size_t places[5] = {3, 2, 1, 0, 7};
	union sums sums[LANES] = {0};

	for (size_t l = 0; l < LANES; l++)
		for (size_t i = 0; i < 5; i++)
			sums[l].words[places[i]] = state->narrow[i * LANES + l];
	for (; chunks; chunks--, data += 64) {
		struct sha1_lane first = {.abcd = sums[0].halves[0], .earlier = sums[0].halves[1]};
		struct sha1_lane second = {.abcd = sums[1].halves[0], .earlier = sums[1].halves[1]};

#pragma GCC unroll 20
		for (size_t step = 0; step < 20; step++) {
			sha1_rounds(&first, data, step);
			sha1_rounds(&second, data + stride_bytes, step);
		}
		sums[0].halves[0] = _mm_add_epi32(sums[0].halves[0], first.abcd);
		sums[0].halves[1] = _mm_sha1nexte_epu32(first.earlier, sums[0].halves[1]);
		sums[1].halves[0] = _mm_add_epi32(sums[1].halves[0], second.abcd);
		sums[1].halves[1] = _mm_sha1nexte_epu32(second.earlier, sums[1].halves[1]);
	}
	for (size_t l = 0; l < LANES; l++)
		for (size_t i = 0; i < 5; i++)
			state->narrow[i * LANES + l] = sums[l].words[places[i]];
}

const struct sha_kernel sha1_shani = {"sha-ni", SHA_FAMILY_1, LANES, 330, runs_here, sha1_compress};
const struct sha_kernel sha256_shani = {"sha-ni", SHA_FAMILY_256, LANES,
					350,	  runs_here,	  sha256_compress};
