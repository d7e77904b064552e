/* SPDX-License-Identifier: GPL-2.0-or-later */
/* AEGIS-128, which libgcrypt and Nettle lack. Keys, IVs and tags have 16 bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AEGIS_BYTES 16

struct aegis_message {
	const uint8_t *key, *iv;
	const uint8_t *header; /* Authenticated, and not encrypted. */
	size_t header_bytes;
	uint8_t *out;
	const uint8_t *in;
	size_t length_bytes; /* A multiple of AEGIS_BYTES. */
	bool encrypts;
	uint8_t *tag; /* Computed in either direction. */
};

typedef void aegis_function(const struct aegis_message *message);

/* With the CPU's AES instructions, if it has them and LAMINA_KERNELS allows it. */
aegis_function *aegis_choose(void);
