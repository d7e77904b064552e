/* SPDX-License-Identifier: GPL-2.0-or-later */
/* PBKDF2 with RIPEMD-160 and with BLAKE2s, with one chain in each word of a vector. */
#include "crypto/x86/hash_kernels.h"

#include <immintrin.h>

#include "crypto/blake2b.h"
#include "util/bytes.h"

#define LANES 8
#define CHUNK_BYTES 64
#define VECTOR_CODE __attribute__((target("avx2")))
#define INLINE VECTOR_CODE __attribute__((always_inline)) static inline
#define unrolled_for(...) _Pragma("GCC unroll 80") for (__VA_ARGS__)

typedef uint32_t words __attribute__((vector_size(4 * LANES), may_alias));

/* Byte i of each word comes from the byte that the order's own byte i names. */
INLINE words pick_bytes(words x, uint32_t order)
{
	const words places = {0, 4, 8, 12, 0, 4, 8, 12};

	return (words)_mm256_shuffle_epi8((__m256i)x, (__m256i)(places * 0x01010101 + order));
}

INLINE words rotate_left(words x, unsigned bits)
{
	if (bits % 8 == 0)
		return pick_bytes(x, 0x03020100U << bits | 0x03020100U >> (32 - bits));
	return x << bits | x >> (32 - bits);
}

INLINE words ripemd_mix(size_t number, words x, words y, words z)
{
	return number == 0   ? x ^ y ^ z
	       : number == 1 ? ((y ^ z) & x) ^ z
	       : number == 2 ? (x | ~y) ^ z
	       : number == 3 ? ((x ^ y) & z) ^ y
			     : x ^ (y | ~z);
}

/* Its two lines do not wait for each other, so they take turns. */
INLINE void ripemd_chunk(words sums[5], const words w[SHA_CHUNK_WORDS])
{
	static const uint32_t constants[2][5] = {
		{0, 0x5a827999, 0x6ed9eba1, 0x8f1bbcdc, 0xa953fd4e},
		{0x50a28be6, 0x5c4dd124, 0x6d703ef3, 0x7a6d76e9, 0}};
	/* The left line's order of words. The right line's step i takes place 9 * i + 5. */
	static const uint8_t orders[5][16] = {
		{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
		{7, 4, 13, 1, 10, 6, 15, 3, 12, 0, 9, 5, 2, 14, 11, 8},
		{3, 10, 14, 4, 9, 15, 8, 1, 2, 7, 0, 6, 13, 11, 5, 12},
		{1, 9, 11, 10, 0, 8, 12, 4, 13, 3, 7, 15, 14, 5, 6, 2},
		{4, 0, 5, 9, 7, 12, 2, 10, 14, 1, 3, 8, 11, 6, 15, 13}};
	/* By round and by word. */
	static const uint8_t shifts[5][16] = {
		{11, 14, 15, 12, 5, 8, 7, 9, 11, 13, 14, 15, 6, 7, 9, 8},
		{12, 13, 11, 15, 6, 9, 9, 7, 12, 15, 11, 13, 7, 8, 7, 7},
		{13, 15, 14, 11, 7, 7, 6, 8, 13, 14, 13, 12, 5, 5, 6, 9},
		{14, 11, 12, 14, 8, 6, 5, 5, 15, 12, 15, 14, 9, 9, 8, 6},
		{15, 12, 13, 13, 9, 5, 8, 6, 14, 11, 12, 11, 8, 6, 5, 5}};
	words lines[2][5], next[5];

	unrolled_for(size_t i = 0; i < 5; i++)
		lines[0][i] = lines[1][i] = sums[i];
	unrolled_for(size_t step = 0; step < 80; step++) {
		unrolled_for(size_t side = 0; side < 2; side++) {
			const size_t round = step / 16;
			const size_t word = orders[round][(side ? 9 * step + 5 : step) % 16];
			words *v = lines[side], *a = &v[(80 - step) % 5], *c = &v[(82 - step) % 5];

			*a += w[word] + constants[side][round] +
			      ripemd_mix(side ? 4 - round : round, v[(81 - step) % 5], *c,
					 v[(83 - step) % 5]);
			*a = rotate_left(*a, shifts[round][word]) + v[(84 - step) % 5];
			*c = rotate_left(*c, 10);
		}
	}
	unrolled_for(size_t i = 0; i < 5; i++)
		next[i] = sums[(i + 1) % 5] + lines[0][(i + 2) % 5] + lines[1][(i + 3) % 5];
	unrolled_for(size_t i = 0; i < 5; i++)
		sums[i] = next[i];
}

/* The message has that many bytes up to the chunk's end. Only its last chunk is short. */
INLINE void blake2s_chunk(words sums[8], const words w[SHA_CHUNK_WORDS], uint32_t bytes)
{
	words v[16];

	unrolled_for(size_t i = 0; i < 8; i++) {
		v[i] = sums[i];
		v[8 + i] = (words){0} + (uint32_t)sha_initial[SHA_FAMILY_256][i];
	}
	v[12] ^= bytes;
	v[14] ^= bytes % CHUNK_BYTES ? UINT32_MAX : 0;
	for (size_t round = 0; round < BLAKE2_ORDERS; round++) {
		/* The columns, and then the diagonals. */
		unrolled_for(size_t i = 0; i < 16; i++) {
			const size_t slant = i / 8, half = i / 4 % 2, at = i % 4;
			words *a = &v[at], *b = &v[4 + (at + slant) % 4];
			words *c = &v[8 + (at + 2 * slant) % 4], *d = &v[12 + (at + 3 * slant) % 4];

			*a += *b +
			      w[blake2_orders[round] >> (60 - 4 * (8 * slant + 2 * at + half)) &
				15];
			*d = rotate_left(*d ^ *a, half ? 24 : 16);
			*c += *d;
			*b = rotate_left(*b ^ *c, half ? 25 : 20);
		}
	}
	unrolled_for(size_t i = 0; i < 8; i++)
		sums[i] ^= v[i] ^ v[8 + i];
}

VECTOR_CODE static void run_chunk(bool is_blake2s, words *sums, const words *w, uint32_t bytes)
{
	if (is_blake2s)
		blake2s_chunk(sums, w, bytes);
	else
		ripemd_chunk(sums, w);
}

INLINE void take_key(bool is_blake2s, union sha_state *state, const uint8_t *data,
		     size_t stride_bytes)
{
	words w[SHA_CHUNK_WORDS] = {0};

	for (size_t i = 0; i < SHA_CHUNK_WORDS; i++) {
		for (size_t l = 0; l < LANES; l++)
			w[i][l] = get_le32(data + l * stride_bytes + 4 * i);
	}
	run_chunk(is_blake2s, (words *)state, w, CHUNK_BYTES);
}

INLINE void iterate(bool is_blake2s, struct sha_chains *chains, uint32_t iterations)
{
	const uint32_t count = is_blake2s ? 8 : 5, bytes = CHUNK_BYTES + 4 * count;
	const uint32_t swap = 0x00010203;
	words *last = (words *)&chains->last, w[SHA_CHUNK_WORDS] = {0}, sums[8];

	if (!is_blake2s) {
		w[count] += 0x80;
		w[14] += 8 * bytes;
	}
	for (size_t i = 0; i < count; i++)
		w[i] = pick_bytes(last[i], swap);
	for (uint64_t half = 0; half < 2 * (uint64_t)iterations; half++) {
		unrolled_for(size_t i = 0; i < count; i++)
			sums[i] = ((words *)&chains->pads[half % 2])[i];
		run_chunk(is_blake2s, sums, w, bytes);
		unrolled_for(size_t i = 0; i < count; i++)
			w[i] = sums[i];
		for (size_t i = 0; half % 2 && i < count; i++)
			((words *)&chains->sum)[i] ^= last[i] = pick_bytes(sums[i], swap);
	}
}

VECTOR_CODE static void ripemd_take_key(union sha_state *state, const uint8_t *data,
					size_t stride_bytes, size_t chunks)
{
	take_key(false, state, data, stride_bytes);
}

VECTOR_CODE static void ripemd_iterate(struct sha_chains *chains, uint32_t iterations)
{
	iterate(false, chains, iterations);
}

VECTOR_CODE static void blake2s_take_key(union sha_state *state, const uint8_t *data,
					 size_t stride_bytes, size_t chunks)
{
	take_key(true, state, data, stride_bytes);
}

VECTOR_CODE static void blake2s_iterate(struct sha_chains *chains, uint32_t iterations)
{
	iterate(true, chains, iterations);
}

const struct sha_kernel ripemd160_avx2 = {
	.name = "avx2",
	.family = SHA_FAMILY_RIPEMD160,
	.lanes = LANES,
	.cost_ns_per_kib = 430,
	.runs_here = x86_has_avx2,
	.compress = ripemd_take_key,
	.iterate = ripemd_iterate,
};

const struct sha_kernel blake2s_avx2 = {
	.name = "avx2",
	.family = SHA_FAMILY_BLAKE2S,
	.lanes = LANES,
	.cost_ns_per_kib = 420,
	.runs_here = x86_has_avx2,
	.compress = blake2s_take_key,
	.iterate = blake2s_iterate,
};
