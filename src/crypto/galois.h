/* SPDX-License-Identifier: GPL-2.0-or-later */
/* GF(256) modulo x^8 + x^4 + x^3 + x^2 + 1: the field of dm-verity's FEC and of RAID 6. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define GALOIS_ORDER 255U

struct galois {
	/* sums[i] ^= products[data[i]], over a multiple of 32 bytes. */
	void (*add_products)(uint8_t *sums, const uint8_t *data, size_t length_bytes,
			     const uint8_t products[256]);
	uint8_t products[256][256];
	uint8_t powers[GALOIS_ORDER]; /* Of 2. */
	uint8_t inverses[256];
};

/* Any thread. It is made on first use, and is constant. */
const struct galois *galois_field(void);

/* Adds the data times the factor, over a multiple of 32 bytes. */
void galois_add(const struct galois *field, uint8_t *sums, const uint8_t *data, size_t length_bytes,
		uint8_t factor);
