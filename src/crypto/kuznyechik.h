/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The block cipher Kuznyechik (RFC 7801), which neither libgcrypt nor Nettle has. */
#pragma once

#include "crypto/xor.h"

#define KUZNYECHIK_ROUND_KEYS 10

/* Keep it in a secret. */
struct kuznyechik {
	bits128 encrypting[KUZNYECHIK_ROUND_KEYS], decrypting[KUZNYECHIK_ROUND_KEYS];
};

/* The key has 32 bytes. */
void kuznyechik_set_key(struct kuznyechik *schedule, const uint8_t *key);

/* As Nettle's ciphers: whole blocks of 16 bytes, in buffers that are the same or disjoint. */
void kuznyechik_encrypt(const void *schedule, size_t length_bytes, uint8_t *out, const uint8_t *in);
void kuznyechik_decrypt(const void *schedule, size_t length_bytes, uint8_t *out, const uint8_t *in);
