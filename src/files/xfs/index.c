/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The tree that sorts the names of a folder, or of an inode's attributes, by their hashes. */
#include <inttypes.h>

#include "files/xfs/xfs.h"
#include "util/bytes.h"

enum {
	BLOCK_NEXT = 0,
	BLOCK_PREVIOUS = 4,
	BLOCK_MAGIC = 8,
	BLOCK_COUNT = 56
};

#define NODE_MAGIC 0x3ebe
#define NODE_HEADER_BYTES 64
#define NODE_ENTRY_BYTES 8 /* The highest hash in a child, and that child's block. */
#define DEPTH_MAX 5

static const struct xfs_header index_header = {"index of names", .checksum_at = 12, .sector_at = 16,
					       .uuid_at = 32, .owner_at = 48};

uint32_t xfs_hash_name(const char *name, size_t name_bytes)
{
	uint32_t hash = 0;

	for (size_t i = 0; i < name_bytes; i++)
		hash = (hash << 7 | hash >> 25) ^ (uint8_t)name[i];
	return hash;
}

static int read_block(struct xfs *xfs, struct xfs_index *index, uint64_t block, struct error *error)
{
	if (xfs_read_fork(xfs, index->fork, block, &index_header, xfs->leaf, index->block_bytes,
			  error))
		return -1;
	index->block = block;
	index->magic = get_be16(xfs->leaf + BLOCK_MAGIC);
	index->count = get_be16(xfs->leaf + BLOCK_COUNT);
	return 0;
}

static int report_damage(const struct xfs_index *index, struct error *error)
{
	return xfs_damaged(error, "the index of names in inode %" PRIu64 " is damaged",
			   index->fork->owner);
}

int xfs_index_descend(struct xfs *xfs, struct xfs_index *index, uint32_t hash, struct error *error)
{
	index->first = index->block;
	for (unsigned depth = 0; depth <= DEPTH_MAX; depth++) {
		const uint8_t *entry = xfs->leaf + NODE_HEADER_BYTES;

		if (read_block(xfs, index, index->first, error))
			return -1;
		if (index->magic != NODE_MAGIC)
			return 0;
		if (!index->count ||
		    NODE_HEADER_BYTES + index->count * NODE_ENTRY_BYTES > index->block_bytes)
			break;
		for (size_t i = 1; i < index->count && get_be32(entry) < hash; i++)
			entry += NODE_ENTRY_BYTES;
		index->first = get_be32(entry + 4);
	}
	return report_damage(index, error);
}

int xfs_index_advance(struct xfs *xfs, struct xfs_index *index, struct error *error)
{
	uint64_t previous = index->block, next = get_be32(xfs->leaf + BLOCK_NEXT);

	if (!next)
		return 0;
	if (read_block(xfs, index, next, error))
		return -1;
	/* Each leaf names the one before it, so a loop could only close at the first. */
	if (next == index->first || get_be32(xfs->leaf + BLOCK_PREVIOUS) != previous)
		return report_damage(index, error);
	return 1;
}
