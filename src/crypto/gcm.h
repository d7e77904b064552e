/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Lamina's own AES-GCM kernel, for sectors. sector_aead.h is the way to use it. */
#pragma once

#include "crypto/kernel_choice.h"
#include "crypto/xts.h"

#define GCM_NONCE_BYTES 12
/* A sector's number, and then the nonce. */
#define GCM_HEADER_BYTES (8 + GCM_NONCE_BYTES)
#define GCM_GROUP_BLOCKS 16

/* Lives in a secret. Constant once expanded, so all threads share it. */
struct gcm_key {
	unsigned char powers[GCM_GROUP_BLOCKS][AES_BLOCK_BYTES]; /* Of the hash key, descending. */
	struct aes_schedule schedule;
	unsigned rounds;
};

struct gcm_message {
	const uint8_t *header;
	uint8_t *out; /* It may be in. */
	const uint8_t *in;
	size_t length_bytes; /* Whole groups. */
	bool encrypts;
	uint8_t *mac; /* Gets AES_BLOCK_BYTES. */
};

struct gcm_kernel {
	uint32_t cost_ns_per_kib; /* Rough. */
	bool (*runs_here)(void);
	void (*expand)(struct gcm_key *expanded, const unsigned char *key, size_t key_bytes);
	void (*run)(const struct gcm_key *key, const struct gcm_message *message);
};

/* Only on x86-64. */
extern const struct gcm_kernel gcm_vaes_256;

/* NULL if this CPU runs none, or the user allows none. */
static inline const struct gcm_kernel *gcm_choose_kernel(void)
{
#ifdef __x86_64__
	if (!kernels_portable() && gcm_vaes_256.runs_here())
		return &gcm_vaes_256;
#endif
	return NULL;
}
