/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The block ciphers of dm-crypt, applied to many blocks at a time. */
#pragma once

#include "util/error.h"

#include <gcrypt.h>
#include <stdbool.h>

#define WIDE_BLOCK_BYTES 16
#define BLOCK_STAGE_BYTES 4096

enum cipher_direction {
	CIPHER_ENCRYPT,
	CIPHER_DECRYPT,
};

/* A block cipher at a range of key sizes. */
struct block_cipher {
	const char *name; /* Linux's. */
	int algorithm;	  /* libgcrypt's, or GCRY_CIPHER_NONE if it lacks this one. */
	unsigned block_bytes;
	unsigned least_key_bytes;
	unsigned most_key_bytes;
	/* Rough, on x86-64 with AVX2: for blocks side by side, and for one after another. */
	uint32_t bulk_ns_per_kib;
	uint32_t serial_ns_per_kib;
};

/* The rows of one name are adjacent, shortest keys first. The last row has no name. */
extern const struct block_cipher block_ciphers[];

/* NULL if that cipher takes no such key. */
const struct block_cipher *block_cipher_find(const char *name, size_t key_bytes);

bool block_cipher_is_aes(const struct block_cipher *cipher);

/* It has no block_key_chain. */
bool block_cipher_is_kuznyechik(const struct block_cipher *cipher);

/* "libgcrypt", "nettle", or "portable" for Lamina's own code. */
const char *block_cipher_library(const struct block_cipher *cipher);

typedef void block_function(const void *schedule, size_t length_bytes, uint8_t *out,
			    const uint8_t *in);

/* Lives in a secret, zeroed at first. One thread uses it at a time. */
struct block_key {
	const struct block_cipher *cipher;
	gcry_cipher_hd_t cfb;
	gcry_cipher_hd_t cbc;
	/* In place of those two, for a cipher that libgcrypt lacks. */
	struct secret *schedule;
	block_function *encrypt, *decrypt;
	/* The blocks at work, between two spare ones. The first spare one stays zero. */
	_Alignas(CACHE_LINE_BYTES) unsigned char stage[BLOCK_STAGE_BYTES + 2 * CACHE_LINE_BYTES];
};

/* Close it even if this fails. */
int block_key_open(struct block_key *key, const struct block_cipher *cipher,
		   const unsigned char *bytes, size_t key_bytes, struct error *error);
void block_key_close(struct block_key *key);

/*
 * Each block by itself: out = cipher(in ^ masks) ^ masks, where the masks may be NULL. The length
 * is whole blocks, up to BLOCK_STAGE_BYTES. `in` and `out` are the same or disjoint.
 */
void block_key_run(struct block_key *key, enum cipher_direction direction, void *out,
		   const void *in, const void *masks, size_t length_bytes);

/* One chain of CBC, of any number of blocks. It may change the IV. */
void block_key_chain(struct block_key *key, enum cipher_direction direction, void *iv, void *out,
		     const void *in, size_t length_bytes);
