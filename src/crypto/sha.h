/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Lamina's own SHA kernels, which hash several messages at once. For block_hash.h and pbkdf2.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHA_LANES_MAX 16
#define SHA_STATE_WORDS 8
#define SHA_CHUNK_WORDS 16

/* A compression function. SHA-224 shares SHA-256's, and SHA-384 shares SHA-512's. */
enum sha_family {
	SHA_FAMILY_NONE,
	SHA_FAMILY_1,
	SHA_FAMILY_256,
	SHA_FAMILY_512,
	/* These have kernels only for PBKDF2. */
	SHA_FAMILY_RIPEMD160,
	SHA_FAMILY_BLAKE2S,
	SHA_FAMILY_WHIRLPOOL,
	SHA_FAMILY_STREEBOG, /* It has none at all. */
	SHA_FAMILIES,
};

/* Whether its words have 64 bits, and not 32. */
static inline bool sha_is_wide(enum sha_family family)
{
	return family == SHA_FAMILY_512 || family == SHA_FAMILY_WHIRLPOOL;
}

/* Word w of lane l is at w * lanes + l. */
union sha_state {
	_Alignas(64) uint32_t narrow[SHA_STATE_WORDS * SHA_LANES_MAX];
	uint64_t wide[SHA_STATE_WORDS * SHA_LANES_MAX / 2]; /* If sha_is_wide. */
};

/* PBKDF2 with the family's full digest, one chain in each lane. */
struct sha_chains {
	union sha_state pads[2];   /* After HMAC's inner key, and after its outer key. */
	union sha_state last, sum; /* Their words are read as big-endian, whatever the family. */
};

struct sha_kernel {
	const char *name;
	enum sha_family family;
	unsigned lanes;
	uint32_t cost_ns_per_kib; /* Rough. */
	bool (*runs_here)(void);
	/* Each lane takes that many chunks of 16 words. Lane l's start at data + l * stride. */
	void (*compress)(union sha_state *state, const uint8_t *data, size_t stride_bytes,
			 size_t chunks);
	/* That many times, last becomes its own HMAC and is XORed into sum. */
	void (*iterate)(struct sha_chains *chains, uint32_t iterations);
};

/* Fastest first, then NULL. Empty where there are none for the architecture. */
extern const struct sha_kernel *const sha_kernels[];

/* Those that serve only PBKDF2, then NULL. Their compress need take only HMAC's padded key. */
extern const struct sha_kernel *const pbkdf2_only_kernels[];

/* The start of one lane's state, as bytes. */
void sha_store_digest(const struct sha_kernel *kernel, const union sha_state *state, size_t lane,
		      uint8_t *digest, size_t digest_bytes);

/* The first states. Whirlpool's is zeros. */
extern const uint64_t sha_initial[SHA_FAMILIES][SHA_STATE_WORDS];

/* The round constants of FIPS 180-4. */
extern const uint32_t sha256_constants[64];
extern const uint64_t sha512_constants[80];
