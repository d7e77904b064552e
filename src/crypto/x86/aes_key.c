/* SPDX-License-Identifier: GPL-2.0-or-later */
/* AES key expansion (FIPS 197, 5.2, 5.3.5) on the CPU's S-box: no address depends on a key. */
#include "crypto/x86/kernels.h"

#include <assert.h>
#include <immintrin.h>

#define WITH_AES __attribute__((target("avx,aes")))
#define WORD_BYTES 4

/* With four equal columns ShiftRows changes nothing, so a last round is SubBytes alone. */
WITH_AES static __m128i substitute(__m128i word)
{
	return _mm_aesenclast_si128(_mm_shuffle_epi32(word, 0), _mm_setzero_si128());
}

/* Words stay in vector registers, which are wiped, and are never passed to the C library. */
WITH_AES unsigned x86_aes_expand(struct aes_schedule *schedule, const unsigned char *key,
				 size_t key_bytes)
{
	const size_t key_words = key_bytes / WORD_BYTES;
	const unsigned rounds = (unsigned)key_words + 6;
	unsigned char *words = (unsigned char *)schedule->round_keys;
	int round_constant = 1;

	assert(key_words == 4 || key_words == 6 || key_words == 8);
	for (size_t i = 0; i < key_words; i++)
		_mm_storeu_si32(words + i * WORD_BYTES, _mm_loadu_si32(key + i * WORD_BYTES));
	for (size_t i = key_words; i < 4 * (rounds + 1); i++) {
		__m128i word = _mm_loadu_si32(words + (i - 1) * WORD_BYTES);

		if (i % key_words == 0) {
			word = _mm_srli_si128(substitute(word), 1) ^
			       _mm_cvtsi32_si128(round_constant);
			round_constant = (round_constant << 1) ^ (round_constant >> 7) * 0x11b;
		} else if (key_words == 8 && i % key_words == 4) {
			word = substitute(word);
		}
		word ^= _mm_loadu_si32(words + (i - key_words) * WORD_BYTES);
		_mm_storeu_si32(words + i * WORD_BYTES, word);
	}
	return rounds;
}

WITH_AES static void invert(struct aes_schedule *inverse, const struct aes_schedule *schedule,
			    unsigned rounds)
{
	for (unsigned i = 0; i <= rounds; i++) {
		__m128i key = _mm_load_si128((const void *)schedule->round_keys[rounds - i]);

		if (i != 0 && i != rounds)
			key = _mm_aesimc_si128(key);
		_mm_store_si128((void *)inverse->round_keys[i], key);
	}
}

WITH_AES void x86_xts_expand(struct xts_key *expanded, const unsigned char *key, size_t key_bytes)
{
	const size_t half_bytes = key_bytes / 2;

	expanded->rounds = x86_aes_expand(&expanded->encrypt, key, half_bytes);
	x86_aes_expand(&expanded->tweak, key + half_bytes, half_bytes);
	invert(&expanded->decrypt, &expanded->encrypt, expanded->rounds);
	x86_wipe_registers();
}
