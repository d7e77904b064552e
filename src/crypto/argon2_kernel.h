/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The part of Argon2 that takes the time: making one block of two others. */
#pragma once

#include "crypto/argon2.h"

#define ARGON2_BLOCK_WORDS 128

struct argon2_block {
	_Alignas(CACHE_LINE_BYTES) uint64_t words[ARGON2_BLOCK_WORDS];
};

/* A block of the slice that is being filled. */
struct argon2_place {
	const struct argon2 *argon2;
	uint32_t lane, index;
};

struct argon2_kernel {
	const char *name;
	bool (*runs_here)(void);
	/*
	 * The specification's G(a, b), stored in out, or XORed into it. out is neither of them.
	 * If next is given, out's first word picks its reference, which a kernel can start to
	 * fetch before it has made the other words.
	 */
	void (*mix)(struct argon2_block *out, const struct argon2_block *a,
		    const struct argon2_block *b, bool xors, const struct argon2_place *next);
};

extern const struct argon2_kernel argon2_avx512, argon2_avx2, argon2_neon, argon2_portable;

/* This architecture's, fastest first, then NULL. */
extern const struct argon2_kernel *const argon2_kernels[];

/* The fastest that this CPU runs, that the user allows, and that agrees with the portable one. */
const struct argon2_kernel *argon2_choose_kernel(void);

/* The earlier block that a pseudo-random word picks, to be mixed into the one at this place. */
static inline const struct argon2_block *argon2_reference(const struct argon2_place *place,
							  uint64_t word)
{
	const struct argon2 *argon2 = place->argon2;
	const uint64_t segment = argon2->segment_blocks, row = ARGON2_SLICES * segment;
	const uint32_t lane = argon2->pass || argon2->slice ? (uint32_t)(word >> 32) % argon2->lanes
							    : place->lane;
	/* The finished segments, and in its own lane this one so far, less the latest block. */
	const uint64_t finished = (argon2->pass ? ARGON2_SLICES - 1 : argon2->slice) * segment;
	const uint64_t is_own = lane == place->lane;
	const uint64_t choices = finished + is_own * place->index - (is_own | !place->index);
	const uint64_t oldest = argon2->pass ? (argon2->slice + 1) * segment : 0;
	const uint64_t low = (uint32_t)word;
	const uint64_t at = oldest + choices - 1 - (choices * (low * low >> 32) >> 32);

	return &argon2->blocks[lane * row + (at < row ? at : at - row)];
}

/* Always inlined: GCC takes a function that only prefetches to have no effect. */
__attribute__((always_inline)) static inline void argon2_prefetch(const struct argon2_place *place,
								  uint64_t word)
{
	const char *block = (const char *)argon2_reference(place, word);

#pragma GCC unroll 16
	for (size_t at = 0; at < sizeof(struct argon2_block); at += CACHE_LINE_BYTES)
		__builtin_prefetch(block + at);
}
