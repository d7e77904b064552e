/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Turns data from one form of a reencryption into the other, and tells which form it is in. */
#pragma once

#include "crypto/block_hash.h"
#include "crypto/sector_cipher.h"
#include "format/luks/reencryption/keys.h"

/* Each call that takes a worker may run on all workers at once. */
struct luks_converter {
	struct sector_cipher *ciphers[2]; /* NULL for plain data. */

	/* The rest is for resilience by checksums. They are those of the hot zone's old blocks. */
	struct block_hash *hash;
	uint32_t block_bytes;
	size_t digest_bytes;
	uint8_t *checksums;
	uint8_t *scratch; /* Two blocks for each worker. */
};

/* With room for the checksums of a zone of that size. Free it after a failure too. */
int luks_converter_init(struct luks_converter *converter, const struct luks_reencryption *state,
			const struct luks_keys *keys, const struct engine *engine,
			uint64_t zone_bytes, struct error *error);
void luks_converter_free(struct luks_converter *converter);

static inline size_t luks_checksums_bytes(const struct luks_converter *converter,
					  uint64_t zone_bytes)
{
	return zone_bytes / converter->block_bytes * converter->digest_bytes;
}

/* Offsets are the volume's. */
void luks_convert_to_plain(const struct luks_converter *converter, unsigned worker,
			   enum luks_form from, uint64_t offset_bytes, uint8_t *data, size_t bytes);
void luks_convert(const struct luks_converter *converter, unsigned worker, enum luks_form from,
		  uint64_t offset_bytes, uint8_t *data, size_t bytes);

/*
 * Takes blocks of a hot zone, which starts at zone_bytes, as a crash left them, and gives them all
 * their old form. False if some block fits its checksum in no way. That one is taken to be new.
 */
bool luks_convert_back(const struct luks_converter *converter, unsigned worker, uint64_t zone_bytes,
		       uint64_t offset_bytes, uint8_t *data, size_t bytes);
