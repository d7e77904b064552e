/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * btrfs, on one device. All metadata is items in trees, sorted by keys. Trees and data have logical
 * addresses, which chunks map to the device. Each subvolume is a tree, and the tree of roots lists
 * them. Nothing here reads the records of space, such as the extent tree or the block group tree.
 */
#pragma once

#include "files/buffer.h"
#include "files/file_system.h"

#define BTRFS_UUID_BYTES 16
#define BTRFS_KEY_BYTES 17
#define BTRFS_CHECKSUM_MAX_BYTES 32
#define BTRFS_SECTOR_MIN_BYTES (4 * KIB)
#define BTRFS_NODE_MAX_BYTES (64 * KIB)
#define BTRFS_NODES_KEPT 32

/* Subvolumes and inodes are numbered within these, and a subvolume's root folder has the first. */
#define BTRFS_FIRST_OBJECT UINT64_C(256)
#define BTRFS_LAST_OBJECT (-UINT64_C(256))

enum btrfs_item_type {
	BTRFS_INODE = 1,
	BTRFS_XATTR = 24,
	BTRFS_NAME_BY_HASH = 84,
	BTRFS_NAME_BY_INDEX = 96,
	BTRFS_FILE_EXTENT = 108,
	BTRFS_CHECKSUMS = 128,
	BTRFS_ROOT = 132,
	BTRFS_ROOT_REFERENCE = 156,
	BTRFS_CHUNK = 228,
};

struct btrfs_key {
	uint64_t object;
	uint8_t type;
	uint64_t offset;
};

/* Of a tree's node, with what that node must say of itself. */
struct btrfs_pointer {
	uint64_t address, generation;
	unsigned level; /* 0 is a leaf. */
};

struct btrfs_chunk {
	uint64_t address, length_bytes;
	uint64_t offsets_bytes[2]; /* On the device. The second is 0 if there is one copy. */
};

struct btrfs {
	struct file_system fs;
	uint32_t sector_bytes, node_bytes;
	uint8_t uuid[BTRFS_UUID_BYTES]; /* As metadata has it. */
	const struct btrfs_checksum *checksum;
	struct buffer chunks; /* Of struct btrfs_chunk, in order of address. */
	struct btrfs_pointer root_tree;
	bool has_warned_of_checksums;

	/* Verified nodes. */
	struct btrfs_node {
		struct btrfs_pointer pointer;
		uint64_t used_at; /* 0: it is empty. */
		uint8_t *bytes;
	} nodes[BTRFS_NODES_KEPT];
	uint64_t clock;
	uint8_t names[BTRFS_NODE_MAX_BYTES]; /* A copy of the item of a folder that is at hand. */
};

#define btrfs_damaged(error, ...) error_set(error, ERROR_DAMAGED, __VA_ARGS__)

/* checksum.c */

struct btrfs_checksum {
	size_t bytes;
	int (*prepare)(struct error *error);
	void (*compute)(const uint8_t *bytes, size_t length_bytes, uint8_t *sum);
};

int btrfs_choose_checksum(struct btrfs *btrfs, unsigned type, struct error *error);
/* Any thread. */
bool btrfs_checksum_holds(const struct btrfs *btrfs, const uint8_t *bytes, size_t length_bytes,
			  const uint8_t *sum);

/* chunk.c */

/* From the superblock's chunks, which map the tree of all chunks. */
int btrfs_load_chunks(struct btrfs *btrfs, const uint8_t *first_chunks, size_t size_bytes,
		      struct btrfs_pointer tree, struct error *error);
/* Where a range is on the device, as in struct btrfs_chunk. It must lie in one chunk. */
int btrfs_locate(const struct btrfs *btrfs, uint64_t address, uint64_t length_bytes,
		 uint64_t offsets_bytes[2], struct error *error);

/* tree.c */

/* Goes through the items of one object and type, whose keys' offsets lie in a range. */
struct btrfs_cursor {
	struct btrfs_pointer tree;
	struct btrfs_key next;
	uint64_t last_offset;
	bool has_ended;

	/* The item. Its bytes last until any cursor is used again. */
	uint64_t offset;
	const uint8_t *bytes;
	size_t size_bytes;
};

static inline struct btrfs_cursor btrfs_items(struct btrfs_pointer tree, uint64_t object,
					      uint8_t type, uint64_t first_offset,
					      uint64_t last_offset)
{
	return (struct btrfs_cursor){
		.tree = tree, .next = {object, type, first_offset}, .last_offset = last_offset};
}

struct btrfs_key btrfs_decode_key(const uint8_t *bytes);
/* 1, or 0 at the end. After -1, the cursor has moved past the node that cannot be read. */
int btrfs_next(struct btrfs *btrfs, struct btrfs_cursor *cursor, struct error *error);
/* The same, but it starts with the last item at or before the range's start, if there is one. */
int btrfs_first(struct btrfs *btrfs, struct btrfs_cursor *cursor, struct error *error);
/* The tree that has this number in the tree of roots. */
int btrfs_find_tree(struct btrfs *btrfs, uint64_t number, struct btrfs_pointer *tree,
		    struct error *error);

/* inode.c */

int btrfs_load(struct file_system *fs, struct inode *inode, struct error *error);
struct btrfs_pointer btrfs_tree_of(const struct inode *inode);
bool btrfs_has_checksums(const struct inode *inode);
int btrfs_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	       struct error *error);
int btrfs_find(struct file_system *fs, const struct inode *folder, const char *name,
	       struct inode_id *id, struct error *error);
int btrfs_list_xattrs(struct file_system *fs, const struct inode *inode, struct xattr_sink *sink,
		      struct error *error);

/* extent.c */

int btrfs_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	      struct error *error);

/* decode.c */

/* The most that is compressed as one, and the most that is verified as one. */
#define BTRFS_PIECE_BYTES (128 * KIB)

enum btrfs_compression {
	BTRFS_UNCOMPRESSED,
	BTRFS_ZLIB,
	BTRFS_LZO,
	BTRFS_ZSTD
};

/* A coded extent's note. It ends after its checksums: one for each stored sector, or none. */
struct btrfs_note {
	uint8_t compression;
	uint8_t sums[BTRFS_PIECE_BYTES / BTRFS_SECTOR_MIN_BYTES * BTRFS_CHECKSUM_MAX_BYTES];
};

/* Before an extent with that compression is decoded. */
int btrfs_prepare_compression(unsigned compression, struct error *error);
int btrfs_decode(const struct decoding *decoding, struct error *error);
