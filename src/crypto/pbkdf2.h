/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * PBKDF2 with HMAC (RFC 8018), in steps. keys/derive.h runs them.
 *
 * Each digest's length of the output is a chain of its own. Chains of one hash can share the lanes
 * of a kernel, whatever their passphrases and salts.
 */
#pragma once

#include "crypto/libgcrypt.h"
#include "crypto/secret.h"
#include "crypto/sha.h"

#define PBKDF2_DIGEST_MAX_BYTES 64

/* Keep it in a secret. */
struct pbkdf2_chain {
	enum sha_family family; /* SHA_FAMILY_NONE if no kernel can run it. */
	uint32_t iterations_left;
	uint8_t sum[PBKDF2_DIGEST_MAX_BYTES]; /* The output, once none are left. */

	/* Private. */
	uint8_t last[PBKDF2_DIGEST_MAX_BYTES];
	uint8_t key[SHA_CHUNK_WORDS * sizeof(uint64_t)]; /* HMAC's, for the kernels. */
	size_t digest_bytes;
	gcry_md_hd_t hmac;
};

struct pbkdf2_spec {
	int algorithm; /* libgcrypt's number. */
	uint32_t iterations;
	const struct secret *passphrase;
	const uint8_t *salt;
	size_t salt_bytes;
};

/* Chains are numbered from 0. Does the first iteration. */
int pbkdf2_start(struct pbkdf2_chain *chain, const struct pbkdf2_spec *spec, uint32_t number,
		 struct error *error);

/* Fine for a chain that is all zeros, or that failed to start. */
void pbkdf2_end(struct pbkdf2_chain *chain);

/* The best for that many chains on that many CPUs. NULL is libgcrypt, which has one lane. */
const struct sha_kernel *pbkdf2_choose_kernel(enum sha_family family, size_t chains, unsigned cpus);

/* Roughly what an iteration takes, in all the lanes at once. */
uint32_t pbkdf2_cost_ns(enum sha_family family, const struct sha_kernel *kernel);

/* Chains of the kernel's family, at most one for each lane, that have that many iterations left. */
void pbkdf2_iterate(const struct sha_kernel *kernel, struct pbkdf2_chain *const *chains,
		    size_t count, uint32_t iterations);
