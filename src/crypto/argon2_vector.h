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
#ifndef unrolled_for
#define unrolled_for(...) _Pragma("GCC unroll 8") for (__VA_ARGS__)
#endif

/* Unsigned, so that sums may wrap. */
typedef uint64_t cells __attribute__((vector_size(sizeof(vector)), may_alias));

ARGON2_INLINE void argon2_stir(vector *sum, vector addend, vector *other, unsigned bits)
{
	const cells product = (cells)vector_multiply(*sum, addend);

	*sum = (vector)((cells)*sum + (cells)addend + product + product);
	*other = vector_rotate(*other ^ *sum, bits);
}

/* Two quartets, whose steps alternate since each waits for the one before it. */
ARGON2_INLINE void argon2_quartets(vector a[2], vector b[2], vector c[2], vector d[2])
{
	unrolled_for(size_t half = 0; half < 2; half++) {
		unrolled_for(size_t i = 0; i < 2; i++)
			argon2_stir(&a[i], b[i], &d[i], half ? 16 : 32);
		unrolled_for(size_t i = 0; i < 2; i++)
			argon2_stir(&c[i], d[i], &b[i], half ? 63 : 24);
	}
}

ARGON2_INLINE void argon2_permute(vector v[8])
{
	argon2_quartets(v, v + 2, v + 4, v + 6);

	vector b[2] = {vector_straddle(v[2], v[3]), vector_straddle(v[3], v[2])};
	vector c[2] = {v[5], v[4]};
	vector d[2] = {vector_straddle(v[7], v[6]), vector_straddle(v[6], v[7])};

	argon2_quartets(v, b, c, d);
	v[2] = vector_straddle(b[1], b[0]);
	v[3] = vector_straddle(b[0], b[1]);
	v[4] = c[1];
	v[5] = c[0];
	v[6] = vector_straddle(d[0], d[1]);
	v[7] = vector_straddle(d[1], d[0]);
}

/* Eight vectors that lie end to end: as many rows as a vector has cells. */
ARGON2_INLINE void argon2_permute_rows(vector *out, const vector *rows)
{
	vector turned[8], v[8];

	unrolled_for(size_t i = 0; i < ROW_VECTORS; i++)
		vector_transpose_blocks(turned + i, rows + i, ROW_VECTORS);
	unrolled_for(size_t i = 0; i < 8; i++)
		v[i] = turned[i % VECTOR_CELLS * ROW_VECTORS + i / VECTOR_CELLS];
	argon2_permute(v);
	unrolled_for(size_t i = 0; i < 8; i++)
		turned[i % VECTOR_CELLS * ROW_VECTORS + i / VECTOR_CELLS] = v[i];
	unrolled_for(size_t i = 0; i < ROW_VECTORS; i++)
		vector_transpose_blocks(out + i, turned + i, ROW_VECTORS);
}

VECTOR_CODE static void argon2_mix(struct argon2_block *out, const struct argon2_block *a,
				   const struct argon2_block *b, bool xors,
				   const struct argon2_place *next)
{
	cells *result = (cells *)out;
	vector block[8 * ROW_VECTORS], v[8];

	for (size_t first = 0; first < ARRAY_LENGTH(block); first += 8) {
		unrolled_for(size_t i = 0; i < 8; i++) {
			const size_t at = first + i;
			const cells sum = ((const cells *)a)[at] ^ ((const cells *)b)[at];

			if (xors)
				result[at] ^= sum;
			else
				result[at] = sum;
			v[i] = (vector)sum;
		}
		argon2_permute_rows(block + first, v);
	}
	for (size_t column = 0; column < ROW_VECTORS; column++) {
		unrolled_for(size_t i = 0; i < 8; i++)
			v[i] = block[i * ROW_VECTORS + column];
		argon2_permute(v);
		unrolled_for(size_t i = 0; i < 8; i++)
			result[i * ROW_VECTORS + column] ^= (cells)v[i];
		if (column == 0 && next)
			argon2_prefetch(next, out->words[0]);
	}
}
