/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/reencryption/converter.h"

#include <stdlib.h>
#include <string.h>

/* A power cut can tear a block into this many parts: 4096 bytes, on a disk with sectors of 512. */
#define TORN_PARTS_MAX 8

int luks_converter_init(struct luks_converter *converter, const struct luks_reencryption *state,
			const struct luks_keys *keys, const struct engine *engine,
			uint64_t zone_bytes, struct error *error)
{
	const unsigned workers = engine->options.threads;
	const struct block_hash_spec hash = {state->hash, (const uint8_t *)"", .users = workers};

	*converter = (struct luks_converter){.block_bytes = state->block_bytes};
	for (enum luks_form form = LUKS_OLD; form <= LUKS_NEW; form++) {
		const struct sector_cipher_spec spec = {state->forms[form].cipher, keys->of[form],
							state->forms[form].sector_bytes,
							.contexts = workers};

		if (!spec.key)
			continue;
		converter->ciphers[form] = sector_cipher_new(&spec, error);
		if (!converter->ciphers[form])
			return -1;
	}
	if (state->resilience != LUKS_RESILIENCE_CHECKSUM)
		return 0;
	converter->hash = block_hash_new(&hash, error);
	if (!converter->hash)
		return -1;
	converter->digest_bytes = block_hash_digest_bytes(state->hash);
	converter->checksums = malloc(luks_checksums_bytes(converter, zone_bytes) + 1);
	converter->scratch = calloc(2 * (size_t)workers, state->block_bytes);
	return converter->checksums && converter->scratch ? 0 : error_no_memory(error);
}

void luks_converter_free(struct luks_converter *converter)
{
	sector_cipher_free(converter->ciphers[LUKS_OLD]);
	sector_cipher_free(converter->ciphers[LUKS_NEW]);
	block_hash_free(converter->hash);
	free(converter->checksums);
	free(converter->scratch);
}

void luks_convert_to_plain(const struct luks_converter *converter, unsigned worker,
			   enum luks_form from, uint64_t offset_bytes, uint8_t *data, size_t bytes)
{
	if (converter->ciphers[from])
		sector_cipher_decrypt(converter->ciphers[from], worker,
				      offset_bytes / LUKS_UNIT_BYTES, data, data, bytes);
}

void luks_convert(const struct luks_converter *converter, unsigned worker, enum luks_form from,
		  uint64_t offset_bytes, uint8_t *data, size_t bytes)
{
	struct sector_cipher *to = converter->ciphers[from == LUKS_OLD ? LUKS_NEW : LUKS_OLD];

	luks_convert_to_plain(converter, worker, from, offset_bytes, data, bytes);
	if (to)
		sector_cipher_encrypt(to, worker, offset_bytes / LUKS_UNIT_BYTES, data, data,
				      bytes);
}

static bool fits(const struct luks_converter *converter, unsigned worker, const uint8_t *block,
		 const uint8_t *checksum)
{
	uint8_t digest[BLOCK_HASH_DIGEST_MAX_BYTES];

	block_hash_run(converter->hash, worker, block, converter->block_bytes, 1, digest,
		       sizeof(digest));
	return memcmp(digest, checksum, converter->digest_bytes) == 0;
}

/*
 * A block that is not old is new, or torn. In XTS, and wherever the sectors are no larger than the
 * parts, each part converts without the others, so some choice among them is the old block.
 */
static bool restore_block(const struct luks_converter *converter, unsigned worker,
			  uint64_t offset_bytes, uint8_t *block, const uint8_t *checksum)
{
	const size_t bytes = converter->block_bytes;
	const size_t parts = min_u64(TORN_PARTS_MAX, bytes / LUKS_UNIT_BYTES);
	const size_t part_bytes = bytes / parts;
	uint8_t *found = converter->scratch + 2 * bytes * worker, *converted = found + bytes;

	if (fits(converter, worker, block, checksum))
		return true;
	memcpy(found, block, bytes);
	memcpy(converted, block, bytes);
	luks_convert(converter, worker, LUKS_NEW, offset_bytes, converted, bytes);
	for (unsigned new_parts = (1U << parts) - 1; new_parts; new_parts--) {
		for (size_t i = 0; i < parts; i++)
			memcpy(block + i * part_bytes,
			       (new_parts >> i & 1 ? converted : found) + i * part_bytes,
			       part_bytes);
		if (fits(converter, worker, block, checksum))
			return true;
	}
	memcpy(block, converted, bytes);
	return false;
}

bool luks_convert_back(const struct luks_converter *converter, unsigned worker, uint64_t zone_bytes,
		       uint64_t offset_bytes, uint8_t *data, size_t bytes)
{
	bool is_sound = true;

	for (size_t at = 0; at < bytes; at += converter->block_bytes)
		is_sound &= restore_block(
			converter, worker, offset_bytes + at, data + at,
			converter->checksums +
				luks_checksums_bytes(converter, offset_bytes + at - zone_bytes));
	return is_sound;
}
