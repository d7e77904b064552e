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
#define unrolled_for(...) _Pragma("GCC unroll 20") for (__VA_ARGS__)

/* A lane's state as the instructions want it: abef and cdgh, or for SHA-1 abcd and e. */
union sums {
	__m128i halves[2];
	uint32_t words[SHA_STATE_WORDS];
};

/* The working variables, and the last 16 words of the schedule. */
struct lane {
	__m128i halves[2];
	__m128i words[4];
};

static bool runs_here(void)
{
	unsigned eax, ebx, ecx, edx;

	return __builtin_cpu_supports("avx") && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
	       (ebx & bit_SHA);
}

/* Where a word of the state goes. SHA-1 has five. */
INLINE size_t place(bool is_sha1, size_t word)
{
	static const size_t places[2][SHA_STATE_WORDS] = {{3, 2, 7, 6, 1, 0, 5, 4},
							  {3, 2, 1, 0, 7}};

	return places[is_sha1][word];
}

INLINE void load_state(bool is_sha1, union sums sums[LANES], const union sha_state *state)
{
	for (size_t l = 0; l < LANES; l++) {
		sums[l].halves[1] = _mm_setzero_si128();
		for (size_t i = 0; i < (is_sha1 ? 5 : 8); i++)
			sums[l].words[place(is_sha1, i)] = state->narrow[i * LANES + l];
	}
}

INLINE void store_state(bool is_sha1, union sha_state *state, const union sums sums[LANES])
{
	for (size_t l = 0; l < LANES; l++)
		for (size_t i = 0; i < (is_sha1 ? 5 : 8); i++)
			state->narrow[i * LANES + l] = sums[l].words[place(is_sha1, i)];
}

/* Rounds 4 * step and the three after it. */
INLINE void sha256_rounds(struct lane *lane, size_t step)
{
	__m128i *words = lane->words, *abef = &lane->halves[0], *cdgh = &lane->halves[1];
	__m128i input = words[step % 4];

	if (step >= 4) {
		input = _mm_add_epi32(
			_mm_sha256msg1_epu32(input, words[(step + 1) % 4]),
			_mm_alignr_epi8(words[(step + 3) % 4], words[(step + 2) % 4], 4));
		input = words[step % 4] = _mm_sha256msg2_epu32(input, words[(step + 3) % 4]);
	}
	input = _mm_add_epi32(input, _mm_loadu_si128((const void *)(sha256_constants + 4 * step)));
	*cdgh = _mm_sha256rnds2_epu32(*cdgh, *abef, input);
	*abef = _mm_sha256rnds2_epu32(*abef, *cdgh, _mm_shuffle_epi32(input, 0x0e));
}

/* After the first step, e follows from abcd as it was four rounds earlier, which takes its place.
 */
INLINE void sha1_rounds(struct lane *lane, size_t step)
{
	__m128i *words = lane->words, *abcd = &lane->halves[0], *earlier = &lane->halves[1];
	__m128i input = words[step % 4];

	if (step >= 4)
		input = words[step % 4] = _mm_sha1msg2_epu32(
			_mm_sha1msg1_epu32(input, words[(step + 1) % 4]) ^ words[(step + 2) % 4],
			words[(step + 3) % 4]);
	input = step ? _mm_sha1nexte_epu32(*earlier, input) : _mm_add_epi32(*earlier, input);
	*earlier = *abcd;
	if (step < 5)
		*abcd = _mm_sha1rnds4_epu32(*abcd, input, 0);
	else if (step < 10)
		*abcd = _mm_sha1rnds4_epu32(*abcd, input, 1);
	else if (step < 15)
		*abcd = _mm_sha1rnds4_epu32(*abcd, input, 2);
	else
		*abcd = _mm_sha1rnds4_epu32(*abcd, input, 3);
}

/* Takes each lane from that state, through the chunk in its words, to the next state. */
INLINE void run_chunk(bool is_sha1, struct lane lanes[LANES], const union sums from[LANES])
{
	unrolled_for(size_t l = 0; l < LANES; l++) {
		lanes[l].halves[0] = from[l].halves[0];
		lanes[l].halves[1] = from[l].halves[1];
	}
	unrolled_for(size_t step = 0; step < 20; step++) {
		unrolled_for(size_t l = 0; l < LANES; l++) {
			if (is_sha1)
				sha1_rounds(&lanes[l], step);
			else if (step < 16)
				sha256_rounds(&lanes[l], step);
		}
	}
	unrolled_for(size_t l = 0; l < LANES; l++) {
		__m128i *halves = lanes[l].halves;

		halves[0] = _mm_add_epi32(halves[0], from[l].halves[0]);
		halves[1] = is_sha1 ? _mm_sha1nexte_epu32(halves[1], from[l].halves[1])
				    : _mm_add_epi32(halves[1], from[l].halves[1]);
	}
}

INLINE void compress(bool is_sha1, union sha_state *state, const uint8_t *data, size_t stride_bytes,
		     size_t chunks)
{
	/* The words are big-endian, and SHA-1 wants the first one on top. */
	const __m128i order = is_sha1 ? _mm_set_epi64x(0x0001020304050607, 0x08090a0b0c0d0e0f)
				      : _mm_set_epi64x(0x0c0d0e0f08090a0b, 0x0405060700010203);
	union sums sums[LANES];
	struct lane lanes[LANES];

	load_state(is_sha1, sums, state);
	for (; chunks; chunks--, data += 64) {
		unrolled_for(size_t l = 0; l < LANES; l++) {
			const __m128i_u *chunk = (const void *)(data + l * stride_bytes);

			unrolled_for(size_t i = 0; i < 4; i++)
				lanes[l].words[i] =
					_mm_shuffle_epi8(_mm_loadu_si128(chunk + i), order);
		}
		run_chunk(is_sha1, lanes, sums);
		unrolled_for(size_t l = 0; l < LANES; l++) {
			sums[l].halves[0] = lanes[l].halves[0];
			sums[l].halves[1] = lanes[l].halves[1];
		}
	}
	store_state(is_sha1, state, sums);
}

/* The lane's state becomes its next chunk: a digest, padded as a message's second chunk. */
INLINE void feed_back(bool is_sha1, struct lane *lane)
{
	const __m128i first = lane->halves[0], second = lane->halves[1];

	if (is_sha1) {
		lane->words[0] = first;
		lane->words[1] = second | _mm_set_epi32(0, INT32_MIN, 0, 0);
		lane->words[2] = _mm_setzero_si128();
		lane->words[3] = _mm_set_epi32(0, 0, 0, 512 + 160);
	} else {
		lane->words[0] = (__m128i)_mm_shuffle_ps((__m128)first, (__m128)second, 0xbb);
		lane->words[1] = (__m128i)_mm_shuffle_ps((__m128)first, (__m128)second, 0x11);
		lane->words[2] = _mm_set_epi32(0, 0, 0, INT32_MIN);
		lane->words[3] = _mm_set_epi32(512 + 256, 0, 0, 0);
	}
}

INLINE void iterate(bool is_sha1, struct sha_chains *chains, uint32_t iterations)
{
	union sums pads[2][LANES], last[LANES], sums[LANES];
	struct lane lanes[LANES];

	load_state(is_sha1, pads[0], &chains->pads[0]);
	load_state(is_sha1, pads[1], &chains->pads[1]);
	load_state(is_sha1, last, &chains->last);
	load_state(is_sha1, sums, &chains->sum);
	for (; iterations; iterations--) {
		unrolled_for(size_t l = 0; l < LANES; l++) {
			lanes[l].halves[0] = last[l].halves[0];
			lanes[l].halves[1] = last[l].halves[1];
		}
		unrolled_for(size_t half = 0; half < 2; half++) {
			unrolled_for(size_t l = 0; l < LANES; l++)
				feed_back(is_sha1, &lanes[l]);
			run_chunk(is_sha1, lanes, pads[half]);
		}
		unrolled_for(size_t l = 0; l < LANES; l++) {
			sums[l].halves[0] ^= last[l].halves[0] = lanes[l].halves[0];
			sums[l].halves[1] ^= last[l].halves[1] = lanes[l].halves[1];
		}
	}
	store_state(is_sha1, &chains->last, last);
	store_state(is_sha1, &chains->sum, sums);
}

SHA_NI_CODE static void sha1_compress(union sha_state *state, const uint8_t *data,
				      size_t stride_bytes, size_t chunks)
{
	compress(true, state, data, stride_bytes, chunks);
}

SHA_NI_CODE static void sha1_iterate(struct sha_chains *chains, uint32_t iterations)
{
	iterate(true, chains, iterations);
}

SHA_NI_CODE static void sha256_compress(union sha_state *state, const uint8_t *data,
					size_t stride_bytes, size_t chunks)
{
	compress(false, state, data, stride_bytes, chunks);
}

SHA_NI_CODE static void sha256_iterate(struct sha_chains *chains, uint32_t iterations)
{
	iterate(false, chains, iterations);
}

const struct sha_kernel sha1_shani = {"sha-ni",	 SHA_FAMILY_1,	LANES,	     330,
				      runs_here, sha1_compress, sha1_iterate};
const struct sha_kernel sha256_shani = {"sha-ni",  SHA_FAMILY_256,  LANES,	   350,
					runs_here, sha256_compress, sha256_iterate};
