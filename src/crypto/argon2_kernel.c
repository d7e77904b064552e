/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The portable kernel, and the choice among them all. */
#include "crypto/argon2_kernel.h"

#include "crypto/kernel_choice.h"

#define INLINE __attribute__((always_inline)) static inline

INLINE void stir(uint64_t *sum, uint64_t addend, uint64_t *other, unsigned bits)
{
	*sum += addend + 2 * (uint64_t)(uint32_t)*sum * (uint32_t)addend;
	*other ^= *sum;
	*other = *other >> bits | *other << (64 - bits);
}

/* The specification's P, on eight pairs of words that start step words apart. */
INLINE void permute(uint64_t *words, size_t step)
{
#define WORD(number) (&words[(number) / 2 * step + (number) % 2])
#pragma GCC unroll 8
	for (size_t i = 0; i < 8; i++) {
		const size_t slant = i / 4;
		uint64_t *a = WORD(i % 4), *b = WORD(4 + (i + slant) % 4);
		uint64_t *c = WORD(8 + (i + 2 * slant) % 4), *d = WORD(12 + (i + 3 * slant) % 4);

		stir(a, *b, d, 32);
		stir(c, *d, b, 24);
		stir(a, *b, d, 16);
		stir(c, *d, b, 63);
	}
#undef WORD
}

static void mix(struct argon2_block *out, const struct argon2_block *a,
		const struct argon2_block *b, bool xors, const struct argon2_place *next)
{
	uint64_t words[ARGON2_BLOCK_WORDS];

	for (size_t i = 0; i < ARGON2_BLOCK_WORDS; i++) {
		words[i] = a->words[i] ^ b->words[i];
		out->words[i] = xors ? out->words[i] ^ words[i] : words[i];
	}
	for (size_t row = 0; row < 8; row++)
		permute(words + 16 * row, 2);
	for (size_t column = 0; column < 8; column++)
		permute(words + 2 * column, 16);
	for (size_t i = 0; i < ARGON2_BLOCK_WORDS; i++)
		out->words[i] ^= words[i];
}

static bool runs_anywhere(void)
{
	return true;
}

const struct argon2_kernel argon2_portable = {"portable", runs_anywhere, mix};

const struct argon2_kernel *const argon2_kernels[] = {
#if defined(__x86_64__)
	&argon2_avx512,
	&argon2_avx2,
#elif defined(__AARCH64EL__)
	&argon2_neon,
#endif
	&argon2_portable,
	NULL,
};

/* A kernel may first meet a CPU, an emulator or a compiler on a user's machine. */
static bool agrees(const struct argon2_kernel *kernel)
{
	const struct argon2_block a = {{1}}, zeros = {0};
	struct argon2_block b, difference;

	mix(&b, &a, &zeros, false, NULL);
	kernel->mix(&difference, &a, &b, false, NULL);
	kernel->mix(&difference, &b, &zeros, true, NULL);
	mix(&difference, &a, &b, true, NULL);
	mix(&difference, &b, &zeros, true, NULL);
	return memcmp(&difference, &zeros, sizeof(zeros)) == 0;
}

const struct argon2_kernel *argon2_choose_kernel(void)
{
	for (size_t i = 0; argon2_kernels[i] && !kernels_portable(); i++) {
		if (argon2_kernels[i]->runs_here() && agrees(argon2_kernels[i]))
			return argon2_kernels[i];
	}
	return &argon2_portable;
}
