/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The key derivations of LUKS, as its headers describe them. */
#pragma once

#include "keys/budget.h"
#include "keys/derive.h"

#define LUKS_SALT_BYTES 32
#define LUKS_NAME_BYTES 32
/* MD5's. A shorter one could be matched by a wrong key. */
#define LUKS_DIGEST_MIN_BYTES 16
/* The least that cryptsetup gives a new keyslot or digest. */
#define LUKS_PBKDF2_ITERATIONS_MIN 1000
#define LUKS_ARGON2_PASSES_MIN 4

enum luks_kdf_type {
	LUKS_KDF_PBKDF2,
	LUKS_KDF_ARGON2I,
	LUKS_KDF_ARGON2ID,
};

extern const char *const luks_kdf_names[LUKS_KDF_ARGON2ID + 1];

struct luks_kdf {
	enum luks_kdf_type type;
	char hash[LUKS_NAME_BYTES]; /* PBKDF2's. */
	uint32_t iterations;
	uint32_t memory_kib; /* This and the lanes are Argon2's, and 0 otherwise. */
	uint32_t lanes;
	uint8_t salt[LUKS_SALT_BYTES];
};

/* libgcrypt's number for a hash that PBKDF2 and the stripes can use, or -1. */
int luks_hash_find(const char *name, struct error *error);

/* cryptsetup's name for libgcrypt's Whirlpool before 1.6. Only the stripes meet the flaw. */
bool luks_hash_is_flawed(const char *name);

/* Whether it is a derivation that could be run, given time and memory. */
int luks_kdf_check(const struct luks_kdf *kdf, struct error *error);

/* What an output of that length costs, in the steps of a key_budget. */
uint64_t luks_kdf_steps(const struct luks_kdf *kdf, size_t output_bytes);

/* Makes a job of a derivation that passed luks_kdf_check. The other arguments outlive the job. */
int luks_kdf_plan(struct derivation *job, const struct luks_kdf *kdf, const struct secret *input,
		  struct secret *output, struct error *error);

/* Fills the output, with such a derivation. The scheduler may be NULL. */
int luks_kdf_derive(struct lamina_scheduler *scheduler, const struct luks_kdf *kdf,
		    const struct secret *input, struct secret *output, struct error *error);
