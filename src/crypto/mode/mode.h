/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The ways to encrypt a sector with a block cipher. sector_cipher.h is the way to use them. */
#pragma once

#include "crypto/block_cipher.h"
#include "crypto/cipher_suite.h"
#include "crypto/sector_run.h"

#define ADIANTUM_KEY_BYTES 32
#define ADIANTUM_TWEAK_BYTES 32

struct mode_traits {
	const char *kernel;
	uint32_t cost_ns_per_kib; /* Rough. */
};

struct chain_mode {
	const char *name;
	/* A key is this many of the block cipher's, and then these bytes. */
	unsigned cipher_keys;
	unsigned extra_key_bytes;
	bool needs_wide_blocks;
	bool is_stream; /* To Linux its blocks are single bytes, which the IV benbi counts. */
	/* The state lives in a secret, zeroed at first. One thread uses it at a time. */
	size_t state_bytes;
	/* The key has suite->key_bytes. The state is closed even if this fails. */
	int (*open)(void *state, const struct cipher_suite *suite, const unsigned char *key,
		    struct error *error);
	void (*close)(void *state);
	void (*run)(void *state, enum cipher_direction direction, const struct sector_run *run);
	/* Any thread. */
	struct mode_traits (*traits)(const void *state);
};

extern const struct chain_mode mode_adiantum;
extern const struct chain_mode mode_cbc;
extern const struct chain_mode mode_ctr;
extern const struct chain_mode mode_eboiv;
extern const struct chain_mode mode_ecb;
extern const struct chain_mode mode_elephant;
extern const struct chain_mode mode_lrw;
extern const struct chain_mode mode_xts;

/* An open and a close for a state that starts with its only struct block_key. */
static inline int mode_open_key(void *state, const struct cipher_suite *suite,
				const unsigned char *key, struct error *error)
{
	return block_key_open(state, suite->cipher, key, suite->key_bytes, error);
}

static inline void mode_close_key(void *state)
{
	block_key_close(state);
}

/* The sectors from `first` on, but no more than `most` of them. */
static inline struct sector_run part_of_run(const struct sector_run *run, size_t iv_bytes,
					    size_t first, size_t most)
{
	return (struct sector_run){.out = run->out + first * run->sector_bytes,
				   .in = run->in + first * run->sector_bytes,
				   .ivs = (void *)((unsigned char *)run->ivs + first * iv_bytes),
				   .sectors = min_u64(run->sectors - first, most),
				   .sector_bytes = run->sector_bytes};
}
