/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * AES-GCM in groups of eight vectors. A group's ciphertext is hashed while it is in the cache.
 *
 * GHASH is computed as POLYVAL, on blocks whose bytes are reversed (RFC 8452, appendix A). Each
 * block of a group is multiplied by its own power of the hash key, so a group is reduced only once.
 */
#include "crypto/gcm.h"

#include <string.h>

#include "crypto/x86/kernels.h"
#include "crypto/x86/vector_256.h"

#define VECTOR_CODE __attribute__((target("avx2,aes,pclmul,vaes,vpclmulqdq")))
#define INLINE VECTOR_CODE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#define GROUP_VECTORS (GCM_GROUP_BLOCKS / 2)
#define GROUP_BYTES (GROUP_VECTORS * sizeof(vector))
/* The terms x^127, x^126 and x^121 of POLYVAL's modulus. The others are x^128 and 1. */
#define MODULUS_HIGH ((long long)0xc200000000000000)

/* Otherwise the compiler keeps keys in registers from group to group, and spills them. */
#define FORGET(pointer) __asm__ volatile("" : "+r"(pointer))
/* Has the value worked out here. Otherwise the compiler reorders the steps, and spills their terms.
 */
#define SETTLE(value) __asm__ volatile("" : "+x"(value))

/* A sum of products, for each of a vector's two blocks. The middle overlaps the others by half. */
struct products {
	vector low, middle, high;
};

INLINE vector reverse(vector blocks)
{
	static const uint8_t order[] = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};

	return _mm256_shuffle_epi8(blocks, vector_repeat_block(order));
}

INLINE void add_product(struct products *sum, vector a, vector b)
{
	sum->low ^= vector_carryless_multiply(a, b, 0x00);
	sum->middle ^= vector_carryless_multiply(a, b, 0x01);
	sum->middle ^= vector_carryless_multiply(a, b, 0x10);
	sum->high ^= vector_carryless_multiply(a, b, 0x11);
	SETTLE(sum->low);
	SETTLE(sum->middle);
	SETTLE(sum->high);
}

/* Divides by x^64. */
INLINE vector fold(vector blocks)
{
	return _mm256_shuffle_epi32(blocks, 0x4e) ^
	       vector_carryless_multiply(blocks, vector_repeat_half(MODULUS_HIGH), 0x00);
}

/* The total of both blocks, in the first. The second is zeros. */
INLINE vector reduce(struct products sum)
{
	const vector both = sum.high ^ fold(sum.middle ^ fold(sum.low));

	return _mm256_set_m128i(_mm_setzero_si128(),
				_mm256_castsi256_si128(both) ^ _mm256_extracti128_si256(both, 1));
}

INLINE vector multiply(vector a, vector b)
{
	struct products sum = {0};

	add_product(&sum, a, b);
	return reduce(sum);
}

INLINE vector round_key(const struct gcm_key *key, unsigned round)
{
	return vector_repeat_block(key->schedule.round_keys[round]);
}

INLINE vector encrypt_one(const struct gcm_key *key, vector state)
{
	state ^= round_key(key, 0);
	for (unsigned round = 1; round < key->rounds; round++)
		state = vector_aes_encrypt(state, round_key(key, round));
	return vector_aes_encrypt_last(state, round_key(key, key->rounds));
}

INLINE void run_round(vector *state, vector key)
{
	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++) {
		state[i] = vector_aes_encrypt(state[i], key);
		SETTLE(state[i]);
	}
}

INLINE vector hash_group(const struct gcm_key *key, vector hash, const uint8_t *text)
{
	struct products sum = {0};

	FORGET(key);
	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++) {
		add_product(&sum, reverse(vector_load(text + i * sizeof(vector))) ^ hash,
			    vector_load(key->powers[2 * i]));
		hash = _mm256_setzero_si256();
	}
	return reduce(sum);
}

/* Returns the next group's counters. */
INLINE vector cipher_group(const struct gcm_key *key, vector counters, uint8_t *out,
			   const uint8_t *in)
{
	vector state[GROUP_VECTORS];

	FORGET(key);
	FORGET(in);
	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++) {
		state[i] = reverse(counters) ^ round_key(key, 0);
		counters = _mm256_add_epi32(counters, _mm256_set_epi64x(0, 2, 0, 2));
		SETTLE(counters);
	}
	UNROLLED
	for (unsigned round = 1; round < 10; round++)
		run_round(state, round_key(key, round));
	for (unsigned round = 10; round < key->rounds; round += 2) {
		run_round(state, round_key(key, round));
		run_round(state, round_key(key, round + 1));
	}
	UNROLLED
	for (size_t i = 0; i < GROUP_VECTORS; i++) {
		const vector last =
			round_key(key, key->rounds) ^ vector_load(in + i * sizeof(vector));

		vector_store(out + i * sizeof(vector), vector_aes_encrypt_last(state[i], last));
	}
	return counters;
}

VECTOR_CODE static void run(const struct gcm_key *key, const struct gcm_message *message)
{
	const size_t bytes = message->length_bytes;
	const vector lengths =
		_mm256_set_epi64x(0, 0, 8LL * GCM_HEADER_BYTES, 8 * (long long)bytes);
	uint8_t header[sizeof(vector)] = {0};
	vector first, counters, hash;

	memcpy(header, message->header, GCM_HEADER_BYTES);
	/* The nonce, and a count of 1, which is kept for the MAC. */
	first = reverse(vector_repeat_block(header + GCM_HEADER_BYTES - GCM_NONCE_BYTES)) |
		_mm256_set_epi64x(0, 1, 0, 1);
	counters = _mm256_add_epi32(first, _mm256_set_epi64x(0, 2, 0, 1));
	hash = multiply(reverse(vector_load(header)),
			vector_load(key->powers[GCM_GROUP_BLOCKS - 2]));
	for (size_t at = 0; at < bytes; at += GROUP_BYTES) {
		if (!message->encrypts)
			hash = hash_group(key, hash, message->in + at);
		counters = cipher_group(key, counters, message->out + at, message->in + at);
		if (message->encrypts)
			hash = hash_group(key, hash, message->out + at);
	}
	hash = multiply(hash ^ lengths, vector_repeat_block(key->powers[GCM_GROUP_BLOCKS - 1]));
	_mm_storeu_si128((void *)message->mac,
			 _mm256_castsi256_si128(reverse(hash) ^ encrypt_one(key, reverse(first))));
	x86_wipe_registers();
}

INLINE vector times_x(vector blocks)
{
	const vector overflows = _mm256_srai_epi32(_mm256_shuffle_epi32(blocks, 0xff), 31);

	return _mm256_slli_epi64(blocks, 1) ^ vector_bytes_left(_mm256_srli_epi64(blocks, 63), 8) ^
	       (overflows & _mm256_set_epi64x(MODULUS_HIGH, 1, MODULUS_HIGH, 1));
}

VECTOR_CODE static void expand(struct gcm_key *expanded, const unsigned char *key, size_t key_bytes)
{
	vector hash_key, power;

	expanded->rounds = x86_aes_expand(&expanded->schedule, key, key_bytes);
	hash_key = times_x(reverse(encrypt_one(expanded, _mm256_setzero_si256())));
	power = hash_key & _mm256_set_epi64x(0, 0, -1, -1);
	for (size_t i = GCM_GROUP_BLOCKS; i-- > 0; power = multiply(power, hash_key))
		_mm_storeu_si128((void *)expanded->powers[i], _mm256_castsi256_si128(power));
	x86_wipe_registers();
}

const struct gcm_kernel gcm_vaes_256 = {
	.cost_ns_per_kib = 160,
	.runs_here = x86_has_vaes_256,
	.expand = expand,
	.run = run,
};
