/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/verity/format.h"

#include <inttypes.h>

#include "util/bytes.h"

/* Offsets in the superblock, whose numbers are little-endian. */
enum {
	AT_VERSION = 8,
	AT_FORMAT = 12,
	AT_UUID = 16,
	AT_HASH = 32,
	AT_DATA_BLOCK_BYTES = 64,
	AT_HASH_BLOCK_BYTES = 68,
	AT_DATA_BLOCKS = 72,
	AT_SALT_BYTES = 80,
	AT_SALT = 88,
};

#define SUPERBLOCK_VERSION 1
/* Far above any device, and low enough that no offset in the tree or its FEC overflows. */
#define AREA_MAX_BYTES (UINT64_C(1) << 61)

static const uint8_t signature[AT_VERSION] = "verity";

bool verity_superblock_present(const uint8_t superblock[VERITY_SUPERBLOCK_BYTES])
{
	return memcmp(superblock, signature, sizeof(signature)) == 0;
}

int verity_superblock_decode(const uint8_t superblock[VERITY_SUPERBLOCK_BYTES],
			     struct verity_parameters *parameters, struct error *error)
{
	uint32_t version = get_le32(superblock + AT_VERSION);

	if (version != SUPERBLOCK_VERSION)
		return error_set(error, ERROR_UNSUPPORTED, "version %" PRIu32 " is not supported",
				 version);
	parameters->format = get_le32(superblock + AT_FORMAT);
	parameters->data_block_bytes = get_le32(superblock + AT_DATA_BLOCK_BYTES);
	parameters->hash_block_bytes = get_le32(superblock + AT_HASH_BLOCK_BYTES);
	parameters->data_blocks = get_le64(superblock + AT_DATA_BLOCKS);
	parameters->salt_bytes = get_le16(superblock + AT_SALT_BYTES);
	memcpy(parameters->uuid, superblock + AT_UUID, sizeof(parameters->uuid));
	memcpy(parameters->salt, superblock + AT_SALT, sizeof(parameters->salt));
	memcpy(parameters->hash, superblock + AT_HASH, VERITY_HASH_NAME_BYTES);
	parameters->hash[VERITY_HASH_NAME_BYTES] = '\0';
	return 0;
}

void verity_superblock_encode(uint8_t superblock[VERITY_SUPERBLOCK_BYTES],
			      const struct verity_parameters *parameters)
{
	memset(superblock, 0, VERITY_SUPERBLOCK_BYTES);
	memcpy(superblock, signature, sizeof(signature));
	put_le32(superblock + AT_VERSION, SUPERBLOCK_VERSION);
	put_le32(superblock + AT_FORMAT, parameters->format);
	put_le32(superblock + AT_DATA_BLOCK_BYTES, parameters->data_block_bytes);
	put_le32(superblock + AT_HASH_BLOCK_BYTES, parameters->hash_block_bytes);
	put_le64(superblock + AT_DATA_BLOCKS, parameters->data_blocks);
	put_le16(superblock + AT_SALT_BYTES, (uint16_t)parameters->salt_bytes);
	memcpy(superblock + AT_UUID, parameters->uuid, sizeof(parameters->uuid));
	memcpy(superblock + AT_SALT, parameters->salt, parameters->salt_bytes);
	memcpy(superblock + AT_HASH, parameters->hash, strlen(parameters->hash));
}

static int check_block_size(const char *what, uint32_t bytes, enum error_kind kind,
			    struct error *error)
{
	if (bytes < VERITY_BLOCK_MIN_BYTES || bytes > VERITY_BLOCK_MAX_BYTES ||
	    !is_power_of_2(bytes))
		return error_set(error, kind,
				 "a %s block size of %" PRIu32
				 " is not a power of two from %d to %" PRIu64,
				 what, bytes, VERITY_BLOCK_MIN_BYTES, VERITY_BLOCK_MAX_BYTES);
	return 0;
}

static int check_parameters(const struct verity_parameters *parameters, enum error_kind kind,
			    struct error *error)
{
	if (parameters->format > 1)
		return error_set(error, ERROR_UNSUPPORTED,
				 "format %" PRIu32 " is not supported; 0 and 1 are",
				 parameters->format);
	if (!block_hash_digest_bytes(parameters->hash))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the hash '%s' is not supported; sha256 and sha512 are usual",
				 parameters->hash);
	if (check_block_size("data", parameters->data_block_bytes, kind, error) ||
	    check_block_size("hash", parameters->hash_block_bytes, kind, error))
		return -1;
	if (parameters->salt_bytes > BLOCK_HASH_SALT_MAX_BYTES)
		return error_set(error, kind, "a salt of %zu bytes is too long; the limit is %d",
				 parameters->salt_bytes, BLOCK_HASH_SALT_MAX_BYTES);
	if (parameters->data_blocks == 0)
		return error_set(error, kind, "there are no data blocks");
	if (parameters->data_blocks > AREA_MAX_BYTES / parameters->data_block_bytes)
		return error_set(error, kind,
				 "the data device is too small, as any would be, for %" PRIu64
				 " blocks",
				 parameters->data_blocks);
	if (parameters->hash_offset_bytes > AREA_MAX_BYTES)
		return error_set(error, kind, "the hash offset is too large");
	return 0;
}

int verity_geometry_init(struct verity_geometry *geometry,
			 const struct verity_parameters *parameters, enum error_kind kind,
			 struct error *error)
{
	const uint32_t hash_block_bytes = parameters->hash_block_bytes;
	const size_t digest_bytes = block_hash_digest_bytes(parameters->hash);
	uint64_t *blocks = geometry->level_blocks;
	unsigned bits;

	if (check_parameters(parameters, kind, error))
		return -1;
	/* Even where digests are packed, a block holds a power of two of them. */
	bits = 63 - (unsigned)__builtin_clzll(hash_block_bytes / digest_bytes);
	*geometry = (struct verity_geometry){
		.parameters = *parameters,
		.digest_bytes = digest_bytes,
		.slot_bytes = parameters->format ? hash_block_bytes >> bits : digest_bytes,
		.fanout_bits = bits,
		.level_blocks = {parameters->data_blocks},
		.data_bytes = parameters->data_blocks * parameters->data_block_bytes,
	};
	for (; blocks[geometry->top] > 1; geometry->top++)
		blocks[geometry->top + 1] = ((blocks[geometry->top] - 1) >> bits) + 1;
	for (unsigned level = geometry->top; level > 0; level--) {
		geometry->level_start[level] = geometry->tree_blocks;
		geometry->tree_blocks += blocks[level];
	}
	/* The kernel counts the tree's start in hash blocks, so veritysetup rounds it. */
	geometry->tree_offset_bytes =
		parameters->has_superblock
			? round_up(parameters->hash_offset_bytes + VERITY_SUPERBLOCK_BYTES,
				   hash_block_bytes)
			: round_down(parameters->hash_offset_bytes, hash_block_bytes);
	geometry->tree_end_bytes =
		geometry->tree_offset_bytes + geometry->tree_blocks * hash_block_bytes;
	return 0;
}
