/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-crypt's ways to turn a sector's number into its IV. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* IV i comes from the number (first + i * step) >> shift, where the sum wraps at 2^64. */
struct iv_series {
	uint64_t first;
	uint64_t step;
	unsigned shift;
	unsigned iv_bytes;    /* 8 or more. */
	unsigned block_bytes; /* The cipher's. */
};

struct iv_generator {
	const char *name;
	/* The IVs lie end to end, and are zeros at first. */
	void (*fill)(unsigned char *ivs, size_t count, struct iv_series series);
};

/* The last row has no name. ESSIV is not here: it is plain64, then encrypted. */
extern const struct iv_generator iv_generators[];

/* The sector's offset in bytes, from which BitLocker's modes start. */
extern const struct iv_generator iv_byte_offset;

/* A hash for ESSIV, whose digest of the volume key is the key that encrypts the IVs. */
struct iv_hash {
	const char *name;      /* Linux's. */
	int algorithm;	       /* libgcrypt's. */
	unsigned digest_bytes; /* The start of libgcrypt's digest, if that is longer. */
};

/* The last row has no name. */
extern const struct iv_hash iv_hashes[];
