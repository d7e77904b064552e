/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The blocks of the kernel's persistent-data library, which dm-thin and dm-cache keep their
 * metadata in. Nothing here does I/O. A fault is text that can follow "metadata block N".
 */
#pragma once

#include "util/bytes.h"
#include "util/macros.h"

#define PD_BLOCK_BYTES 4096U

/* Every block has a checksum, which differs by kind, and its own number. */
enum pd_kind {
	PD_NODE,
	PD_ARRAY,
	PD_BITMAP,
	PD_INDEX,
	PD_THIN_SUPERBLOCK,
	PD_CACHE_SUPERBLOCK,
};

/* NULL if the block is sound in itself. Nothing else here may be given one that is not. */
const char *pd_block_fault(const uint8_t *bytes, enum pd_kind kind, uint64_t block);
void pd_block_seal(uint8_t *bytes, enum pd_kind kind, uint64_t block);

/* A node of a btree: a header, room for its keys, and room for as many values. */

#define PD_NODE_HEADER_BYTES 32
/* The kernel's trees are at most 5 deep, in the largest metadata device. */
#define PD_DEPTH_MAX 16

enum {
	PD_NODE_FLAGS = 4,
	PD_NODE_COUNT = 16,
	PD_NODE_ROOM = 20,
	PD_NODE_VALUE_BYTES = 24
};
enum {
	PD_INTERNAL = 1,
	PD_LEAF = 2
};

static inline bool pd_is_leaf(const uint8_t *node)
{
	return !(get_le32(node + PD_NODE_FLAGS) & PD_INTERNAL);
}

static inline unsigned pd_entries(const uint8_t *node)
{
	return get_le32(node + PD_NODE_COUNT);
}

static inline size_t pd_key_offset(size_t index)
{
	return PD_NODE_HEADER_BYTES + index * sizeof(uint64_t);
}

static inline size_t pd_value_offset(const uint8_t *node, size_t index)
{
	return pd_key_offset(get_le32(node + PD_NODE_ROOM)) +
	       index * get_le32(node + PD_NODE_VALUE_BYTES);
}

static inline uint64_t pd_key(const uint8_t *node, unsigned index)
{
	return get_le64(node + pd_key_offset(index));
}

static inline const uint8_t *pd_value(const uint8_t *node, unsigned index)
{
	return node + pd_value_offset(node, index);
}

/* How many of its keys are at most that one. */
unsigned pd_rank(const uint8_t *node, uint64_t key);

/* The index of its first key that is at least that one, or its count of entries. */
static inline unsigned pd_first_from(const uint8_t *node, uint64_t key)
{
	return key ? pd_rank(node, key - 1) : 0;
}

/* Where a node hangs in a tree. Its keys must be in the range, so no node hangs in two places. */
struct pd_place {
	uint64_t block;
	uint64_t first_key, last_key;
	unsigned depth;
};

static inline struct pd_place pd_root(uint64_t block)
{
	return (struct pd_place){.block = block, .last_key = UINT64_MAX};
}

struct pd_place pd_child(const uint8_t *node, const struct pd_place *place, unsigned index);

/* NULL if the node fits that place, in a tree whose values have that size. */
const char *pd_place_fault(const uint8_t *node, const struct pd_place *place, unsigned value_bytes);

/* A block of an array of 64-bit values. A btree maps its index to it. */

#define PD_ARRAY_HEADER_BYTES 24
#define PD_ARRAY_ROOM ((PD_BLOCK_BYTES - PD_ARRAY_HEADER_BYTES) / sizeof(uint64_t))

enum {
	PD_ARRAY_ROOM_FIELD = 4,
	PD_ARRAY_COUNT = 8,
	PD_ARRAY_VALUE_BYTES = 12
};

/*
 * A space map counts the references to each block. Bitmaps hold two bits a block, and a btree the
 * counts that do not fit there. The bitmaps' index is one block in the map of the metadata itself,
 * and a btree in any other.
 */

#define PD_HEADER_BYTES 16 /* Of a bitmap, and of an index block. */
#define PD_BITMAP_BLOCKS ((uint64_t)(PD_BLOCK_BYTES - PD_HEADER_BYTES) * 4)
#define PD_MANY 3U /* In a bitmap: the count is in the btree. */
#define PD_INDEX_ENTRY_BYTES 16
#define PD_METADATA_BLOCKS_MAX (255 * PD_BITMAP_BLOCKS)

/* In an index entry, after the bitmap's block. */
enum {
	PD_ENTRY_FREE = 8,
	PD_ENTRY_NONE_FREE_BEFORE = 12
};

struct pd_space {
	uint64_t blocks, used_blocks;
	uint64_t index_root, overflow_root;
	bool is_metadata;
};

struct pd_space pd_space_decode(const uint8_t *from, bool is_metadata);
void pd_space_encode(uint8_t *to, const struct pd_space *space);

static inline uint64_t pd_bitmap_count(uint64_t blocks)
{
	return blocks / PD_BITMAP_BLOCKS + (blocks % PD_BITMAP_BLOCKS != 0);
}

/* The lower of an entry's two bits is the more significant. */
static inline unsigned pd_swap_bits(unsigned bits)
{
	return (bits & 1) << 1 | (bits >> 1 & 1);
}

static inline unsigned pd_bits(const uint8_t *bitmap, uint64_t entry)
{
	return pd_swap_bits((unsigned)bitmap[PD_HEADER_BYTES + entry / 4] >> entry % 4 * 2);
}

static inline void pd_set_bits(uint8_t *bitmap, uint64_t entry, unsigned bits)
{
	bitmap[PD_HEADER_BYTES + entry / 4] ^=
		(uint8_t)(pd_swap_bits(pd_bits(bitmap, entry) ^ bits) << entry % 4 * 2);
}
