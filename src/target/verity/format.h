/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * dm-verity's format, with no I/O: the superblock, and where each block and digest lies.
 *
 * Levels are numbered from the data, which is level 0, up to the top level, which has one block.
 * The root hash is that block's digest. On disk the top level comes first.
 */
#pragma once

#include "crypto/block_hash.h"

#define VERITY_SUPERBLOCK_BYTES 512
#define VERITY_BLOCK_MIN_BYTES 512
#define VERITY_BLOCK_MAX_BYTES (512 * KIB)
#define VERITY_HASH_NAME_BYTES 32
/* 2^54 data blocks, at 8 digests to a hash block. */
#define VERITY_TOP_MAX 18

struct verity_parameters {
	uint32_t format; /* 0: the salt follows the block, and digests are packed. */
	uint32_t data_block_bytes, hash_block_bytes;
	uint64_t data_blocks;
	char hash[VERITY_HASH_NAME_BYTES + 1];
	uint8_t salt[BLOCK_HASH_SALT_MAX_BYTES];
	size_t salt_bytes;
	uint8_t uuid[16];

	/* Not in the superblock. */
	bool has_superblock;
	uint64_t hash_offset_bytes;
};

struct verity_geometry {
	struct verity_parameters parameters;
	size_t digest_bytes;
	size_t slot_bytes; /* From one digest of a hash block to the next. */
	unsigned fanout_bits;
	unsigned top;
	uint64_t level_blocks[VERITY_TOP_MAX + 1];
	uint64_t level_start[VERITY_TOP_MAX + 1]; /* In blocks from the start of the tree. */
	uint64_t tree_blocks;
	uint64_t tree_offset_bytes, tree_end_bytes; /* On the hash device. */
	uint64_t data_bytes;
};

struct verity_block {
	unsigned level;
	uint64_t index;
};

bool verity_superblock_present(const uint8_t superblock[VERITY_SUPERBLOCK_BYTES]);

/* Fills what a superblock holds. Only verity_geometry_init says whether the values make sense. */
int verity_superblock_decode(const uint8_t superblock[VERITY_SUPERBLOCK_BYTES],
			     struct verity_parameters *parameters, struct error *error);

void verity_superblock_encode(uint8_t superblock[VERITY_SUPERBLOCK_BYTES],
			      const struct verity_parameters *parameters);

/* The parameters may be anything. Those that no volume can have are an error of that kind. */
int verity_geometry_init(struct verity_geometry *geometry,
			 const struct verity_parameters *parameters, enum error_kind kind,
			 struct error *error);

static inline uint32_t verity_block_bytes(const struct verity_geometry *geometry, unsigned level)
{
	return level ? geometry->parameters.hash_block_bytes
		     : geometry->parameters.data_block_bytes;
}

/* A hash block's place in the tree. */
static inline uint64_t verity_tree_number(const struct verity_geometry *geometry,
					  struct verity_block block)
{
	return geometry->level_start[block.level] + block.index;
}

/* On the data device for level 0, and on the hash device for the others. */
static inline uint64_t verity_block_offset(const struct verity_geometry *geometry,
					   struct verity_block block)
{
	return (block.level ? geometry->tree_offset_bytes : 0) +
	       verity_tree_number(geometry, block) * verity_block_bytes(geometry, block.level);
}

static inline struct verity_block verity_parent(const struct verity_geometry *geometry,
						struct verity_block block)
{
	return (struct verity_block){block.level + 1, block.index >> geometry->fanout_bits};
}

static inline struct verity_block verity_first_child(const struct verity_geometry *geometry,
						     struct verity_block block)
{
	return (struct verity_block){block.level - 1, block.index << geometry->fanout_bits};
}

/* Where its digest is in its parent. */
static inline size_t verity_slot_offset(const struct verity_geometry *geometry,
					struct verity_block block)
{
	return (block.index & ((1U << geometry->fanout_bits) - 1)) * geometry->slot_bytes;
}

/* How many blocks from this one on, itself included, have the same parent. */
static inline uint64_t verity_siblings_left(const struct verity_geometry *geometry,
					    struct verity_block block)
{
	return min_u64(round_up(block.index + 1, 1U << geometry->fanout_bits),
		       geometry->level_blocks[block.level]) -
	       block.index;
}
