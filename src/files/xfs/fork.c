/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finds and reads the blocks of a fork. */
#include <inttypes.h>
#include <stdlib.h>

#include "files/xfs/xfs.h"
#include "util/bytes.h"

#define NODE_MAGIC 0x424d4133 /* BMA3 */
#define NODE_LEVEL 4
#define NODE_COUNT 6
#define NODE_HEADER_BYTES 72
#define ROOT_HEADER_BYTES 4
/* An extent, or a key and its pointer. All the pointers come after the room for all the keys. */
#define RECORD_BYTES 16
#define KEY_BYTES 8

#define REMOTE_OFFSET 4
#define REMOTE_LENGTH 8
#define REMOTE_HEADER_BYTES 56

/* Beyond every block that a fork can have. */
#define FORK_END (UINT64_C(1) << 55)

static const struct xfs_header node_header = {"block of extents", .checksum_at = 64,
					      .sector_at = 24, .uuid_at = 40, .owner_at = 56};
static const struct xfs_header remote_header = {"block of a value", .checksum_at = 12,
						.sector_at = 40, .uuid_at = 16, .owner_at = 32};

struct fork_node {
	const uint8_t *records;
	uint64_t count, room;
	unsigned level; /* 0 has extents. */
};

/* The first block that a record covers. */
static uint64_t key_at(const struct fork_node *node, size_t i)
{
	if (node->level)
		return get_be64(node->records + i * KEY_BYTES);
	return get_be64(node->records + i * RECORD_BYTES) << 1 >> 10;
}

static uint64_t extent_end(const struct fork_node *leaf, size_t i)
{
	return key_at(leaf, i) + (get_be32(leaf->records + i * RECORD_BYTES + 12) & 0x1fffff);
}

static bool is_sound(const struct fork_node *node)
{
	if (node->count > node->room)
		return false;
	for (size_t i = 0; i < node->count; i++) {
		uint64_t key = key_at(node, i), end = node->level ? key + 1 : extent_end(node, i);

		if (key >= end || end > (i + 1 < node->count ? key_at(node, i + 1) : FORK_END))
			return false;
	}
	return true;
}

/* How many records start at or before a block. */
static size_t count_up_to(const struct fork_node *node, uint64_t block)
{
	size_t low = 0, high = node->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (key_at(node, middle) <= block)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int open_root(const struct xfs_fork *fork, struct fork_node *root, struct error *error)
{
	*root = (struct fork_node){fork->bytes, fork->extent_count, fork->size_bytes / RECORD_BYTES,
				   0};
	if (fork->format == XFS_FORK_EXTENTS && is_sound(root))
		return 0;
	if (fork->format == XFS_FORK_TREE) {
		*root = (struct fork_node){fork->bytes + ROOT_HEADER_BYTES,
					   get_be16(fork->bytes + 2),
					   (fork->size_bytes - ROOT_HEADER_BYTES) / RECORD_BYTES,
					   get_be16(fork->bytes)};
		if (root->count && root->level && root->level <= XFS_EXTENT_LEVELS_MAX &&
		    is_sound(root))
			return 0;
	}
	return xfs_damaged(error, "the extents of inode %" PRIu64 " are damaged", fork->owner);
}

/* Replaces a node by its child number i. */
static int descend(struct xfs *xfs, uint64_t owner, struct fork_node *node, size_t i,
		   struct error *error)
{
	uint64_t block = get_be64(node->records + (node->room + i) * KEY_BYTES), offset_bytes;
	struct xfs_level *kept = &xfs->levels[node->level - 1];
	bool is_kept = kept->owner == owner && kept->block == block;

	if (!kept->bytes)
		kept->bytes = malloc(xfs->block_bytes);
	if (!kept->bytes)
		return error_no_memory(error);
	kept->owner = 0;
	if (!is_kept &&
	    (xfs_locate(xfs, block, 1, &offset_bytes, error) ||
	     file_system_read(&xfs->fs, offset_bytes, kept->bytes, xfs->block_bytes, error) ||
	     xfs_verify(xfs, &node_header, owner, offset_bytes, kept->bytes, xfs->block_bytes,
			error)))
		return -1;
	*node = (struct fork_node){
		kept->bytes + NODE_HEADER_BYTES, get_be16(kept->bytes + NODE_COUNT),
		(xfs->block_bytes - NODE_HEADER_BYTES) / RECORD_BYTES, node->level - 1};
	if (!is_kept &&
	    (get_be32(kept->bytes) != NODE_MAGIC ||
	     get_be16(kept->bytes + NODE_LEVEL) != node->level || !node->count || !is_sound(node)))
		return xfs_damaged(error, "the extents in block %" PRIu64 " are damaged", block);
	kept->owner = owner;
	kept->block = block;
	return 0;
}

/* From the top bit down: unwritten, 54 bits of start, 52 of place, and 21 of length. */
static int decode_extent(const struct xfs *xfs, const struct fork_node *leaf, size_t i,
			 uint64_t block, struct xfs_extent *extent, struct error *error)
{
	const uint8_t *record = leaf->records + i * RECORD_BYTES;
	uint64_t place = (get_be64(record) & 0x1ff) << 43 | get_be64(record + 8) >> 21;
	uint64_t start = key_at(leaf, i);

	extent->start = max_u64(start, block);
	extent->end = extent_end(leaf, i);
	extent->unwritten = record[0] >> 7;
	if (xfs_locate(xfs, place, extent->end - start, &extent->device_offset_bytes, error))
		return -1;
	extent->device_offset_bytes += (extent->start - start) * xfs->block_bytes;
	return 1;
}

int xfs_next_extent(struct xfs *xfs, const struct xfs_fork *fork, uint64_t block,
		    struct xfs_extent *extent, struct error *error)
{
	/* Each round looks in one leaf. extent->end is where the next leaf starts. */
	for (; block < FORK_END; block = extent->end) {
		struct fork_node node;
		size_t i;

		extent->end = UINT64_MAX;
		if (open_root(fork, &node, error))
			return -1;
		while (node.level) {
			i = max_u64(count_up_to(&node, block), 1);
			if (i < node.count)
				extent->end = min_u64(extent->end, key_at(&node, i));
			if (descend(xfs, fork->owner, &node, i - 1, error))
				return -1;
		}
		i = count_up_to(&node, block);
		if (i && extent_end(&node, i - 1) > block)
			i--;
		if (i < node.count)
			return decode_extent(xfs, &node, i, block, extent, error);
	}
	return 0;
}

/* Reads from one extent, and so may shorten *length_bytes. */
static int read_run(struct xfs *xfs, const struct xfs_fork *fork, uint64_t block, uint8_t *bytes,
		    size_t *length_bytes, uint64_t *offset_bytes, struct error *error)
{
	struct xfs_extent extent;
	int status = xfs_next_extent(xfs, fork, block, &extent, error);

	if (status < 0)
		return -1;
	if (!status || extent.start != block)
		return xfs_damaged(error, "inode %" PRIu64 " lacks its block %" PRIu64, fork->owner,
				   block);
	*length_bytes = min_u64(*length_bytes, (extent.end - block) * xfs->block_bytes);
	*offset_bytes = extent.device_offset_bytes;
	return file_system_read(&xfs->fs, *offset_bytes, bytes, *length_bytes, error);
}

int xfs_read_fork(struct xfs *xfs, const struct xfs_fork *fork, uint64_t block,
		  const struct xfs_header *header, uint8_t *bytes, size_t length_bytes,
		  struct error *error)
{
	uint64_t first_offset_bytes = 0, offset_bytes;

	for (size_t done_bytes = 0, run_bytes; done_bytes < length_bytes; done_bytes += run_bytes) {
		run_bytes = length_bytes - done_bytes;
		if (read_run(xfs, fork, block + done_bytes / xfs->block_bytes, bytes + done_bytes,
			     &run_bytes, &offset_bytes, error))
			return -1;
		if (!done_bytes)
			first_offset_bytes = offset_bytes;
	}
	return xfs_verify(xfs, header, fork->owner, first_offset_bytes, bytes, length_bytes, error);
}

int xfs_read_remote(struct xfs *xfs, const struct xfs_fork *fork, uint64_t block, uint32_t magic,
		    size_t piece_bytes, void *value, size_t value_bytes, struct error *error)
{
	for (size_t done_bytes = 0, part_bytes; done_bytes < value_bytes;
	     done_bytes += part_bytes) {
		size_t run_bytes = piece_bytes;
		uint64_t offset_bytes;

		if (read_run(xfs, fork, block, xfs->block, &run_bytes, &offset_bytes, error) ||
		    xfs_verify(xfs, &remote_header, fork->owner, offset_bytes, xfs->block,
			       run_bytes, error))
			return -1;
		part_bytes = min_u64(value_bytes - done_bytes, run_bytes - REMOTE_HEADER_BYTES);
		if (get_be32(xfs->block) != magic ||
		    get_be32(xfs->block + REMOTE_OFFSET) != done_bytes ||
		    get_be32(xfs->block + REMOTE_LENGTH) != part_bytes)
			return xfs_damaged(error, "the value at byte %" PRIu64 " is damaged",
					   offset_bytes);
		memcpy((uint8_t *)value + done_bytes, xfs->block + REMOTE_HEADER_BYTES, part_bytes);
		block += run_bytes / xfs->block_bytes;
	}
	return 0;
}
