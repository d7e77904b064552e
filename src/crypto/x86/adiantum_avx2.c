/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "crypto/x86/kernels.h"

#include <immintrin.h>

typedef uint32_t words __attribute__((vector_size(32)));

#define VECTOR_CODE __attribute__((target("avx2")))
#define load(from) _mm256_loadu_si256((const void *)(from))

/* By whole bytes, one shuffle does it. */
static inline __attribute__((always_inline)) VECTOR_CODE words rotate(words x, unsigned bits)
{
	const words word_starts = {0, 0x04040404, 0x08080808, 0x0c0c0c0c,
				   0, 0x04040404, 0x08080808, 0x0c0c0c0c};

	if (bits % 8)
		return x << bits | x >> (32 - bits);
	return (words)_mm256_shuffle_epi8(
		(__m256i)x, (__m256i)(word_starts + (bits == 8 ? 0x02010003 : 0x01000302)));
}

#include "crypto/mode/chacha_vector.h"

_Static_assert(LANES == HCHACHA_STRIDE && LANES * 64 == CHACHA_STRIDE_BYTES, "one pass a stride");

static VECTOR_CODE void derive(struct chacha_key *subkeys, const struct chacha_key *key,
			       const unsigned char *nonces, unsigned rounds)
{
	chacha_derive(subkeys, key, nonces, rounds);
	x86_wipe_registers();
}

/* Row i gets the four words of block i in its low half, and those of block i + 4 in its high. */
VECTOR_INLINE void transpose(__m256i rows[4], const words x[4])
{
	const __m256i low01 = _mm256_unpacklo_epi32((__m256i)x[0], (__m256i)x[1]);
	const __m256i high01 = _mm256_unpackhi_epi32((__m256i)x[0], (__m256i)x[1]);
	const __m256i low23 = _mm256_unpacklo_epi32((__m256i)x[2], (__m256i)x[3]);
	const __m256i high23 = _mm256_unpackhi_epi32((__m256i)x[2], (__m256i)x[3]);

	rows[0] = _mm256_unpacklo_epi64(low01, low23);
	rows[1] = _mm256_unpackhi_epi64(low01, low23);
	rows[2] = _mm256_unpacklo_epi64(high01, high23);
	rows[3] = _mm256_unpackhi_epi64(high01, high23);
}

/* XORs eight words of each of the eight blocks. */
VECTOR_INLINE void xor_halves(unsigned char *out, const unsigned char *in, const words x[8])
{
	__m256i first[4], second[4];

	transpose(first, x);
	transpose(second, x + 4);
#pragma GCC unroll 4
	for (size_t i = 0; i < 4; i++) {
		const size_t near = 64 * i;
		const size_t far = 64 * (i + 4);

		_mm256_storeu_si256((void *)(out + near),
				    load(in + near) ^
					    _mm256_permute2x128_si256(first[i], second[i], 0x20));
		_mm256_storeu_si256((void *)(out + far),
				    load(in + far) ^
					    _mm256_permute2x128_si256(first[i], second[i], 0x31));
	}
}

static VECTOR_CODE void stream(unsigned char *out, const unsigned char *in, size_t length_bytes,
			       const struct chacha_key *key, uint32_t nonce, unsigned rounds)
{
	words numbers = {0, 1, 2, 3, 4, 5, 6, 7};

	for (size_t done = 0; done < length_bytes; done += LANES * 64, numbers += (uint32_t)LANES) {
		words x[16];

		chacha_blocks(x, key, numbers, nonce, rounds);
		xor_halves(out + done, in + done, x);
		xor_halves(out + done + 32, in + done + 32, x + 8);
	}
	x86_wipe_registers();
}

VECTOR_INLINE __m256i multiply_pairs(__m256i message, __m256i key)
{
	const __m256i factors = _mm256_add_epi32(message, key);

	return _mm256_mul_epu32(factors, _mm256_srli_epi64(factors, 32));
}

VECTOR_INLINE __m256i load_unit(const void *from)
{
	return _mm256_set_m128i(_mm_setzero_si128(), _mm_loadu_si128(from));
}

VECTOR_INLINE __m256i add_neighbours(__m256i a, __m256i b)
{
	return _mm256_add_epi64(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
}

static VECTOR_CODE void nh(uint64_t sums[NH_PASSES], const uint32_t *key,
			   const unsigned char *message, size_t length_bytes)
{
	__m256i totals[NH_PASSES] = {0};
	size_t done = 0;

	for (; done + sizeof(__m256i) <= length_bytes; done += sizeof(__m256i), key += 8) {
		const __m256i units = _mm256_shuffle_epi32(load(message + done), 0xd8);

#pragma GCC unroll 4
		for (size_t pass = 0; pass < NH_PASSES; pass++)
			totals[pass] = _mm256_add_epi64(
				totals[pass], multiply_pairs(units, load(key + 4 * pass)));
	}
	if (done < length_bytes) {
		const __m256i unit = _mm256_shuffle_epi32(load_unit(message + done), 0xd8);

#pragma GCC unroll 4
		for (size_t pass = 0; pass < NH_PASSES; pass++)
			totals[pass] = _mm256_add_epi64(
				totals[pass], multiply_pairs(unit, load_unit(key + 4 * pass)));
	}

	const __m256i first = add_neighbours(totals[0], totals[1]);
	const __m256i second = add_neighbours(totals[2], totals[3]);

	_mm256_storeu_si256((void *)sums,
			    _mm256_add_epi64(_mm256_permute2x128_si256(first, second, 0x20),
					     _mm256_permute2x128_si256(first, second, 0x31)));
}

const struct adiantum_kernel adiantum_avx2 = {
	.name = "avx2",
	.hash_ns_per_kib = 180,
	.round_ns_per_kib = 20,
	.derive = derive,
	.stream = stream,
	.nh = nh,
};
