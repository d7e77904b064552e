/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * PBKDF2 with Whirlpool, four chains at once. A vector holds one column of each chain's 8 by 8
 * bytes, so shifting a column is a shuffle, and mixing the rows is arithmetic on whole vectors. The
 * substitution is made of three boxes of 4 bits, which are shuffles too.
 */
#include "crypto/x86/hash_kernels.h"

#include <immintrin.h>
#include <pthread.h>

#define LANES 4
#define SIDE 8
#define ROUNDS 10
#define VECTOR_CODE __attribute__((target("avx2")))
#define INLINE VECTOR_CODE __attribute__((always_inline)) static inline
#define unrolled_for(...) _Pragma("GCC unroll 8") for (__VA_ARGS__)
#define BOTH_HALVES(...) ((column){__VA_ARGS__, __VA_ARGS__})

typedef uint8_t column __attribute__((vector_size(SIDE * LANES), may_alias));
typedef column square[SIDE];

INLINE column pick(column table, column places)
{
	return (column)_mm256_shuffle_epi8((__m256i)table, (__m256i)places);
}

INLINE column substitute(column x)
{
	const column e = BOTH_HALVES(1, 11, 9, 12, 13, 6, 15, 3, 14, 8, 7, 4, 10, 2, 5, 0);
	const column inverse = BOTH_HALVES(15, 0, 13, 7, 11, 14, 5, 10, 9, 2, 12, 1, 3, 4, 8, 6);
	const column r = BOTH_HALVES(7, 12, 11, 13, 14, 4, 9, 15, 6, 3, 8, 10, 2, 5, 1, 0);
	const column high = pick(e, x >> 4), low = pick(inverse, x & 15);
	const column mixed = pick(r, high ^ low);

	return pick(e * 16, high ^ mixed) | pick(inverse, low ^ mixed);
}

/* Modulo x^8 + x^4 + x^3 + x^2 + 1, plus 0x1d: a shuffle gives 0 where the top bit is set. */
INLINE column double_askew(column x)
{
	return (x + x) ^ pick((column){0} + 0x1d, x);
}

/* What the three doublings of a round leave over: 0x1d times 7. */
#define SKEW 0x53

/* Each row is multiplied by the circulant matrix of 1, 1, 4, 1, 8, 5, 2, 9. */
VECTOR_CODE static void run_round(square out, const square in, const square key)
{
	const column rows = BOTH_HALVES(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
	square s;

	unrolled_for(size_t j = 0; j < SIDE; j++)
		s[j] = substitute(j ? pick(in[j], (rows & 8) | ((rows - (uint8_t)j) & 7)) : in[j]);
	unrolled_for(size_t j = 0; j < SIDE; j++) {
		const column back5 = s[(j - 5) % SIDE], back7 = s[(j - 7) % SIDE];
		column sum = double_askew(s[(j - 4) % SIDE] ^ back7);

		sum = double_askew(sum ^ s[(j - 2) % SIDE] ^ back5);
		sum = double_askew(sum ^ s[(j - 6) % SIDE]);
		out[j] = sum ^ s[j] ^ s[(j - 1) % SIDE] ^ s[(j - 3) % SIDE] ^ back5 ^ back7 ^
			 key[j] ^ SKEW;
	}
}

static square constants[ROUNDS]; /* Set by make_constants. */

VECTOR_CODE static void make_constants(void)
{
	const column top_row = BOTH_HALVES(255, 0, 0, 0, 0, 0, 0, 0, 255, 0, 0, 0, 0, 0, 0, 0);

	for (uint8_t i = 0; i < ROUNDS * SIDE; i++)
		constants[i / SIDE][i % SIDE] = substitute((column){0} + i) & top_row;
}

/* The keys for the chunk that follows a state. */
VECTOR_CODE static void schedule(square keys[ROUNDS + 1], const square state)
{
	unrolled_for(size_t j = 0; j < SIDE; j++)
		keys[0][j] = state[j];
	for (size_t i = 0; i < ROUNDS; i++)
		run_round(keys[i + 1], keys[i], constants[i]);
}

/* The next state, which may take the place of the chunk. */
VECTOR_CODE static void absorb(square state, square keys[ROUNDS + 1], const square chunk)
{
	square text;

	unrolled_for(size_t j = 0; j < SIDE; j++)
		text[j] = chunk[j] ^ keys[0][j];
	for (size_t i = 1; i <= ROUNDS; i++)
		run_round(text, text, keys[i]);
	unrolled_for(size_t j = 0; j < SIDE; j++)
		state[j] = text[j] ^ chunk[j] ^ keys[0][j];
}

/* Between rows as big-endian words, and columns. */
static void transpose(union sha_state *out, const union sha_state *in, bool to_columns)
{
	for (size_t i = 0; i < sizeof(square); i++) {
		const size_t j = i / SIDE / LANES, lane = i / SIDE % LANES, row = i % SIDE;
		const size_t in_rows = (row * LANES + lane) * SIDE + SIDE - 1 - j;

		((uint8_t *)out)[to_columns ? i : in_rows] =
			((const uint8_t *)in)[to_columns ? in_rows : i];
	}
}

/* It leaves the state as columns. */
VECTOR_CODE static void take_key(union sha_state *state, const uint8_t *data, size_t stride_bytes,
				 size_t chunks)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	square keys[ROUNDS + 1], chunk = {0};

	pthread_once(&once, make_constants);
	for (size_t i = 0; i < sizeof(square); i++)
		chunk[i % SIDE][i / SIDE] = data[i / SIDE / SIDE * stride_bytes + i % 64];
	schedule(keys, (column *)state);
	absorb((column *)state, keys, chunk);
}

/* The digest's chunk always follows the same state, so its keys are made only once. */
VECTOR_CODE static void iterate(struct sha_chains *chains, uint32_t iterations)
{
	/* A one bit, and the length: 1024 bits. */
	const square padding = {
		BOTH_HALVES(128, 0, 0, 0, 0, 0, 0, 0, 128, 0, 0, 0, 0, 0, 0, 0), [6] = BOTH_HALVES(
											 0, 0, 0, 0,
											 0, 0, 0, 4,
											 0, 0, 0, 0,
											 0, 0, 0,
											 4)};
	square pad_keys[2][ROUNDS + 1], keys[ROUNDS + 1];
	union sha_state last, sum;
	column *digest = (column *)&last;

	transpose(&last, &chains->last, true);
	transpose(&sum, &chains->sum, true);
	for (size_t i = 0; i < 2; i++)
		schedule(pad_keys[i], (column *)&chains->pads[i]);
	for (uint64_t half = 0; half < 2 * (uint64_t)iterations; half++) {
		absorb(digest, pad_keys[half % 2], digest);
		schedule(keys, digest);
		absorb(digest, keys, padding);
		for (size_t j = 0; half % 2 && j < SIDE; j++)
			((column *)&sum)[j] ^= digest[j];
	}
	transpose(&chains->last, &last, false);
	transpose(&chains->sum, &sum, false);
}

const struct sha_kernel whirlpool_avx2 = {
	.name = "avx2",
	.family = SHA_FAMILY_WHIRLPOOL,
	.lanes = LANES,
	.cost_ns_per_kib = 3000,
	.runs_here = x86_has_avx2,
	.compress = take_key,
	.iterate = iterate,
};
