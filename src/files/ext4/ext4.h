/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * ext2, ext3 and ext4. libext2fs reads the superblock, the inodes and the extended attributes, and
 * checks all checksums. Block maps and folders are followed here, since it can neither go on past
 * damage in them nor start in their middle. So is the journal, for which it has no code.
 */
#pragma once

#include <ext2fs/ext2fs.h>

#include "files/buffer.h"
#include "files/file_system.h"
#include "util/library.h"

/* clang-format off */
#define EXT2FS_FUNCTIONS(EACH) \
	EACH(et_ext2_error_table) EACH(ext2fs_blocks_count) EACH(ext2fs_casefold_cmp) \
	EACH(ext2fs_crc32_be) EACH(ext2fs_crc32c_le) EACH(ext2fs_dir_block_csum_verify) \
	EACH(ext2fs_dirhash2) EACH(ext2fs_extent_block_csum_verify) EACH(ext2fs_flush_icache) \
	EACH(ext2fs_free) EACH(ext2fs_inline_data_get) EACH(ext2fs_open2) \
	EACH(ext2fs_read_inode_full) EACH(ext2fs_xattrs_close) EACH(ext2fs_xattrs_iterate) \
	EACH(ext2fs_xattrs_open) EACH(ext2fs_xattrs_read)
/* clang-format on */

#define EXT4_BLOCK_MAX_BYTES (64 * KIB)
/* Those in the inode's block map, and then one extended attribute. */
#define EXT4_INLINE_MAX_BYTES (EXT4_MIN_INLINE_DATA_SIZE + 64 * KIB)

/* A block whose true contents are in the journal. */
struct replayed_block {
	uint64_t block;
	uint64_t place; /* The block of the device that holds them. */
	uint32_t order; /* Of its record in the log. */
	uint32_t transaction, checksum;
	bool is_escaped; /* Its first four bytes are the journal's magic, and stored as zeros. */
	bool is_revoke;	 /* Only while the log is being read. */
};

struct ext4 {
	struct file_system fs;
	const struct libext2fs_functions *lib;
	ext2_filsys handle;
	struct struct_io_channel channel;
	struct error read_error; /* Why the library's last read failed. */
	uint32_t block_bytes;
	uint64_t blocks;

	struct replayed_block *replayed; /* In the order of their blocks. */
	size_t replayed_count;
	uint8_t inline_data[EXT4_INLINE_MAX_BYTES];
};

/* What is kept in an inode's own words. */
struct ext4_inode {
	uint32_t flags;
	bool is_fast_link;
	alignas(4) uint8_t map[EXT4_MIN_INLINE_DATA_SIZE];
};

/* Blocks of a file that lie together. */
struct ext4_run {
	uint64_t start, count;
	uint64_t place; /* 0 if the block that says where is damaged. */
};

/* As the sinks in files/file_system.h. It gets the runs that overlap its blocks, in order. */
struct run_sink {
	uint64_t start, end;
	int (*take)(struct run_sink *sink, const struct ext4_run *run, struct error *error);
};

static inline struct ext4 *ext4_of(struct file_system *fs)
{
	return CONTAINER_OF(fs, struct ext4, fs);
}

static inline struct ext4_inode ext4_own(const struct inode *inode)
{
	struct ext4_inode own;

	memcpy(&own, inode->own, sizeof(own));
	return own;
}

/* library.c */

struct libext2fs_functions {
	EXT2FS_FUNCTIONS(LIBRARY_MEMBER)
};

/* Opens the handle, anew if it is open, on the blocks as they now read. */
int ext4_attach(struct ext4 *ext4, struct error *error);
void ext4_detach(struct ext4 *ext4);

/* After a call of the library has failed. */
int ext4_error(struct ext4 *ext4, errcode_t code, struct error *error);

/* journal.c */

/* Fills replayed, if the file system needs recovery. */
int ext4_replay(struct ext4 *ext4, struct error *error);

/* The first at or after that block, or NULL. */
const struct replayed_block *ext4_next_replayed(const struct ext4 *ext4, uint64_t block);

/* Any range, as it is after replay. */
int ext4_read(struct ext4 *ext4, uint64_t offset_bytes, void *data, size_t length_bytes,
	      struct error *error);

/* map.c */

int ext4_find_runs(struct ext4 *ext4, const struct inode *inode, struct run_sink *sink,
		   struct error *error);

/* Into inline_data. Returns how many bytes there are, or -1. */
long ext4_read_inline(struct ext4 *ext4, const struct inode *inode, struct error *error);
int ext4_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	     struct error *error);

/* folder.c */

int ext4_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	      struct error *error);
int ext4_find(struct file_system *fs, const struct inode *folder, const char *name,
	      struct inode_id *id, struct error *error);

/* ext4.c */

/* Any inode, even one that no folder may name. */
int ext4_load_any(struct ext4 *ext4, struct inode *inode, struct error *error);
