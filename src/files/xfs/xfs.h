/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * XFS, version 5. An inode has two forks, one for data and one for extended attributes. A fork
 * holds its contents, or a list of extents, or the root of a tree of extents. Numbers are
 * big-endian but for checksums. Nothing here reads the records of free space, of inodes or of
 * shared blocks.
 */
#pragma once

#include "files/file_system.h"

#define XFS_BLOCK_MAX_BYTES (64 * KIB)
#define XFS_INODE_MAX_BYTES 2048
#define XFS_UUID_BYTES 16
/* Below the root of a tree of extents. With the smallest blocks, Linux needs 11. */
#define XFS_EXTENT_LEVELS_MAX 12

enum xfs_fork_format {
	XFS_FORK_DEVICE,
	XFS_FORK_LOCAL,
	XFS_FORK_EXTENTS,
	XFS_FORK_TREE
};

struct xfs_fork {
	uint64_t owner; /* The inode's number. */
	enum xfs_fork_format format;
	uint64_t extent_count;
	size_t size_bytes;
	uint8_t bytes[XFS_INODE_MAX_BYTES];
};

/* In the file system's blocks. */
struct xfs_extent {
	uint64_t start, end; /* In the fork. */
	uint64_t device_offset_bytes;
	bool unwritten;
};

/* Where a kind of block keeps the fields that say what it is, and whose. */
struct xfs_header {
	const char *name;
	uint8_t checksum_at, sector_at, uuid_at, owner_at;
};

struct xfs {
	struct file_system fs;
	uint32_t block_bytes, inode_bytes, folder_block_bytes;
	uint32_t group_count, group_blocks;
	uint64_t blocks;
	unsigned group_block_bits, block_inode_bits; /* The parts of a block's or inode's number. */
	unsigned type_bytes;			     /* In a folder's entry: 0 or 1. */
	bool ignores_case;
	uint8_t uuid[XFS_UUID_BYTES]; /* As metadata has it. */

	/* The verified block of a tree of extents that was last used, at each level. */
	struct xfs_level {
		uint64_t owner, block; /* The owner is 0 if there is none. */
		uint8_t *bytes;
	} levels[XFS_EXTENT_LEVELS_MAX];
	uint8_t block[XFS_BLOCK_MAX_BYTES]; /* Of a folder, a link or attributes. */
	uint8_t leaf[XFS_BLOCK_MAX_BYTES];  /* Of an index of names. */
	uint8_t value[64 * KIB];	    /* Of an attribute. */
};

#define xfs_damaged(error, ...) error_set(error, ERROR_DAMAGED, __VA_ARGS__)

/* xfs.c */

bool xfs_checksum_holds(const struct xfs *xfs, const uint8_t *bytes, size_t length_bytes,
			size_t checksum_at);
/* Where some blocks start on the device. They must lie in one allocation group. */
int xfs_locate(const struct xfs *xfs, uint64_t block, uint64_t count, uint64_t *offset_bytes,
	       struct error *error);
/* Checks a block that was read from offset_bytes: all of its header but the magic. */
int xfs_verify(const struct xfs *xfs, const struct xfs_header *header, uint64_t owner,
	       uint64_t offset_bytes, const uint8_t *bytes, size_t length_bytes,
	       struct error *error);

/* inode.c */

int xfs_load(struct file_system *fs, struct inode *inode, struct error *error);
int xfs_data_fork(struct xfs *xfs, const struct inode *inode, struct xfs_fork *fork,
		  struct error *error);
/* If there is none, it is an empty list of extents. */
int xfs_attribute_fork(struct xfs *xfs, const struct inode *inode, struct xfs_fork *fork,
		       struct error *error);
int xfs_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	    struct error *error);
int xfs_read_link(struct file_system *fs, const struct inode *link,
		  char target[FILE_LINK_MAX_BYTES], struct error *error);

/* fork.c */

/*
 * The first extent that ends after a block, cut to start no sooner than that block. 1, or 0 if
 * there is none. After -1, extent->end is where the damage ends, and is beyond the block.
 */
int xfs_next_extent(struct xfs *xfs, const struct xfs_fork *fork, uint64_t block,
		    struct xfs_extent *extent, struct error *error);
/* Reads and verifies one piece of metadata, which is whole blocks of a fork. */
int xfs_read_fork(struct xfs *xfs, const struct xfs_fork *fork, uint64_t block,
		  const struct xfs_header *header, uint8_t *bytes, size_t length_bytes,
		  struct error *error);
/* A link's target or an attribute's value, in blocks that have a header in each piece_bytes. */
int xfs_read_remote(struct xfs *xfs, const struct xfs_fork *fork, uint64_t block, uint32_t magic,
		    size_t piece_bytes, void *value, size_t value_bytes, struct error *error);

/* index.c: folders and attributes share one kind of tree, which sorts names by their hashes. */

struct xfs_index {
	const struct xfs_fork *fork;
	size_t block_bytes;
	uint64_t block; /* The root's, and then that of the leaf in xfs->leaf. */
	uint64_t first; /* The leaf that the descent reached. */
	uint16_t magic; /* The leaf's. */
	size_t count;	/* Of the leaf's entries, which is not yet checked. */
};

uint32_t xfs_hash_name(const char *name, size_t name_bytes);
/* Reads the first leaf that may have this hash. */
int xfs_index_descend(struct xfs *xfs, struct xfs_index *index, uint32_t hash, struct error *error);
/* Reads the next leaf: 1, or 0 at the end. */
int xfs_index_advance(struct xfs *xfs, struct xfs_index *index, struct error *error);

/* folder.c */

int xfs_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	     struct error *error);
int xfs_find(struct file_system *fs, const struct inode *folder, const char *name,
	     struct inode_id *id, struct error *error);

/* attribute.c */

int xfs_list_xattrs(struct file_system *fs, const struct inode *inode, struct xattr_sink *sink,
		    struct error *error);

/* log.c */

/* 1 if Linux would replay more than the superblock from it, 0 if not, or -1. */
int xfs_log_holds_changes(struct file_system *fs, uint64_t offset_bytes, uint64_t length_bytes,
			  const uint8_t uuid[XFS_UUID_BYTES], struct error *error);
