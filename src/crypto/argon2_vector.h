/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Argon2's G on vectors of any width. A block is 8 by 8 cells of 128 bits, and G permutes each row
 * and then each column. A vector holds one cell of several columns, or, once transposed, of several
 * rows. The includer supplies:
 *
 *   vector, VECTOR_CODE       a vector of 64-bit words, and its functions' attribute
 *   vector_multiply(a, b)     the products of the words' low halves
 *   vector_rotate(a, bits)    each word, to the right, by 32, 24, 16 or 63
 *   vector_straddle(a, b)     in each cell, a's second word and then b's first
 *   vector_transpose_blocks   as for x86/sha_vector.h
 */
#pragma once

#include "crypto/argon2_kernel.h"

#define ARGON2_INLINE VECTOR_CODE __attribute__((always_inline)) static inline
#define VECTOR_CELLS (sizeof(vector) / 16)
#define ROW_VECTORS (8 / VECTOR_CELLS)
/* A permutation takes eight vectors. Its steps wait for each other, so two can take turns. */
#define PAIR_VECTORS 16
#ifndef unrolled_for
#define unrolled_for(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)
#endif

/* Unsigned, so that sums may wrap. */
typedef uint64_t cells __attribute__((vector_size(sizeof(vector)), may_alias));

ARGON2_INLINE void argon2_stir(vector *sum, vector addend, vector *other, unsigned bits)
{
	const cells product = (cells)vector_multiply(*sum, addend);

	*sum = (vector)((cells)*sum + (cells)addend + product + product);
	*other = vector_rotate(*other ^ *sum, bits);
}

/* Each eight vectors are two quartets: a, a, b, b, c, c, d, d. */
ARGON2_INLINE void argon2_quartets(vector *v, size_t count)
{
	unrolled_for(size_t half = 0; half < 2; half++) {
		unrolled_for(size_t i = 0; i < count / 4; i++) {
			vector *a = v + i / 2 * 8 + i % 2;

			argon2_stir(&a[0], a[2], &a[6], half ? 16 : 32);
		}
		unrolled_for(size_t i = 0; i < count / 4; i++) {
			vector *a = v + i / 2 * 8 + i % 2;

			argon2_stir(&a[4], a[6], &a[2], half ? 63 : 24);
		}
	}
}

/* Turns the diagonals of eight vectors into quartets, or back. */
ARGON2_INLINE void argon2_slant(vector v[8], bool back)
{
	const vector b[2] = {vector_straddle(v[2], v[3]), vector_straddle(v[3], v[2])};
	const vector c[2] = {v[5], v[4]};
	const vector d[2] = {vector_straddle(v[7], v[6]), vector_straddle(v[6], v[7])};

	unrolled_for(size_t i = 0; i < 2; i++) {
		v[2 + i] = b[i ^ back];
		v[4 + i] = c[i];
		v[6 + i] = d[i ^ back];
	}
}

ARGON2_INLINE void argon2_permute(vector *v, size_t count)
{
	unrolled_for(size_t half = 0; half < 2; half++) {
		argon2_quartets(v, count);
		unrolled_for(size_t first = 0; first < count; first += 8)
			argon2_slant(v + first, half);
	}
}

/* Each eight vectors lie end to end: as many rows as a vector has cells. */
ARGON2_INLINE void argon2_permute_rows(vector *out, const vector rows[PAIR_VECTORS])
{
	vector turned[8], v[PAIR_VECTORS];

	unrolled_for(size_t first = 0; first < PAIR_VECTORS; first += 8) {
		unrolled_for(size_t i = 0; i < ROW_VECTORS; i++)
			vector_transpose_blocks(turned + i, rows + first + i, ROW_VECTORS);
		unrolled_for(size_t i = 0; i < 8; i++)
			v[first + i] = turned[i % VECTOR_CELLS * ROW_VECTORS + i / VECTOR_CELLS];
	}
	argon2_permute(v, PAIR_VECTORS);
	unrolled_for(size_t first = 0; first < PAIR_VECTORS; first += 8) {
		unrolled_for(size_t i = 0; i < 8; i++)
			turned[i % VECTOR_CELLS * ROW_VECTORS + i / VECTOR_CELLS] = v[first + i];
		unrolled_for(size_t i = 0; i < ROW_VECTORS; i++)
			vector_transpose_blocks(out + first + i, turned + i, ROW_VECTORS);
	}
}

/*
 * Half of the time is the wait for the next reference, which the first column picks. So the rows go
 * in pairs, to be done sooner, and the columns singly, to leave the most work for that wait.
 */
VECTOR_CODE static void argon2_mix(struct argon2_block *out, const struct argon2_block *a,
				   const struct argon2_block *b, bool xors,
				   const struct argon2_place *next)
{
	static const struct argon2_block zeros;
	const cells *old = (const cells *)(xors ? out : &zeros);
	cells *result = (cells *)out;
	vector block[8 * ROW_VECTORS], v[PAIR_VECTORS];

	for (size_t first = 0; first < ARRAY_LENGTH(block); first += PAIR_VECTORS) {
		unrolled_for(size_t i = 0; i < PAIR_VECTORS; i++) {
			const size_t at = first + i;
			const cells sum = ((const cells *)a)[at] ^ ((const cells *)b)[at];

			result[at] = old[at] ^ sum;
			v[i] = (vector)sum;
		}
		argon2_permute_rows(block + first, v);
	}
	for (size_t column = 0; column < ROW_VECTORS; column++) {
		unrolled_for(size_t i = 0; i < 8; i++)
			v[i] = block[i * ROW_VECTORS + column];
		argon2_permute(v, 8);
		unrolled_for(size_t i = 0; i < 8; i++)
			result[i * ROW_VECTORS + column] ^= (cells)v[i];
		if (column == 0 && next)
			argon2_prefetch(next, out->words[0]);
	}
}
