/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Encrypts and decrypts runs of sectors exactly as Linux's dm-crypt does. */
#pragma once

#include "crypto/secret.h"
#include "util/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SECTOR_CIPHER_MAX_CONTEXTS 1024

struct sector_cipher;
struct xts_kernel;

/* Nothing in it is used after sector_cipher_new returns. */
struct sector_cipher_spec {
	const char *name; /* As dm-crypt spells it: "aes-xts-plain64". */
	const struct secret *key;
	uint32_t sector_bytes; /* 512, 1024, 2048 or 4096. */
	bool iv_large_sectors; /* IVs count sectors of sector_bytes, not of 512 bytes. */
	unsigned contexts;     /* How many threads may work at once: 1 or more. */
};

/* Whether this cipher and key size are supported. If not, ERROR_UNSUPPORTED names the reason. */
int sector_cipher_check(const char *name, size_t key_bytes, struct error *error);

/*
 * Picks the fastest kernel that this CPU runs and that agrees with the portable code on this key.
 * LAMINA_KERNELS=portable in the environment leaves all the work to libgcrypt and plain C.
 */
struct sector_cipher *sector_cipher_new(const struct sector_cipher_spec *spec, struct error *error);

/* The same, from a NULL-terminated list of AES-XTS kernels: for tests and benchmarks. */
struct sector_cipher *sector_cipher_new_among(const struct sector_cipher_spec *spec,
					      const struct xts_kernel *const *kernels,
					      struct error *error);

/* Wipes the key schedules. NULL is fine. */
void sector_cipher_free(struct sector_cipher *cipher);

/*
 * One thread at a time in each context. iv_sector is the first sector's number in units of 512
 * bytes, whatever the sector size, with the IV offset added. The length is whole sectors. The
 * buffers are the same or disjoint, at any alignment. These neither allocate nor fail.
 */
void sector_cipher_encrypt(struct sector_cipher *cipher, unsigned context, uint64_t iv_sector,
			   void *out, const void *in, size_t length_bytes);
void sector_cipher_decrypt(struct sector_cipher *cipher, unsigned context, uint64_t iv_sector,
			   void *out, const void *in, size_t length_bytes);

/* Roughly how long either call takes, for the scheduler. */
uint32_t sector_cipher_cost_ns(const struct sector_cipher *cipher, size_t length_bytes);

/*
 * What does the work, as a static string: "vaes-512", "vaes-256" or "libgcrypt"; for Adiantum,
 * "avx2" or "portable".
 */
const char *sector_cipher_kernel(const struct sector_cipher *cipher);
