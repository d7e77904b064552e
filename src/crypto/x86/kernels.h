/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The AES kernels for x86-64, and what they share. */
#pragma once

#include "crypto/x86/registers.h"
#include "crypto/xts.h"

extern const struct xts_kernel xts_vaes_512;
extern const struct xts_kernel xts_vaes_256;

/* Each includes the ones before it, and that the system saves the registers. */
bool x86_has_aesni(void);
bool x86_has_vaes_256(void);
bool x86_has_vaes_512(void);

/* Both need x86_has_aesni. The first returns the number of rounds. */
unsigned x86_aes_expand(struct aes_schedule *schedule, const unsigned char *key, size_t key_bytes);
void x86_xts_expand(struct xts_key *expanded, const unsigned char *key, size_t key_bytes);
