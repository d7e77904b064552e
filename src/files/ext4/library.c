/* SPDX-License-Identifier: GPL-2.0-or-later */
/* libext2fs, reading from a device. */
#include "files/ext4/ext4.h"

#include <inttypes.h>

#include "util/bytes.h"

/* The library reads them all at once. This is enough for a file system of 1 PiB. */
#define DESCRIPTORS_MAX_BYTES (512 * MIB)

#define KNOWN_FEATURES                                                                             \
	(EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_RECOVER |                          \
	 EXT2_FEATURE_INCOMPAT_META_BG | EXT3_FEATURE_INCOMPAT_EXTENTS |                           \
	 EXT4_FEATURE_INCOMPAT_64BIT | EXT4_FEATURE_INCOMPAT_MMP | EXT4_FEATURE_INCOMPAT_FLEX_BG | \
	 EXT4_FEATURE_INCOMPAT_EA_INODE | EXT4_FEATURE_INCOMPAT_CSUM_SEED |                        \
	 EXT4_FEATURE_INCOMPAT_LARGEDIR | EXT4_FEATURE_INCOMPAT_INLINE_DATA |                      \
	 EXT4_FEATURE_INCOMPAT_ENCRYPT | EXT4_FEATURE_INCOMPAT_CASEFOLD)

static struct libext2fs_functions functions;

/* The library gives the function that opens a channel nothing but a name. */
static _Thread_local struct ext4 *attaching;

static errcode_t open_channel(const char *name, int flags, io_channel *channel)
{
	*channel = &attaching->channel;
	return 0;
}

static errcode_t do_nothing(io_channel channel)
{
	return 0;
}

static errcode_t set_block_size(io_channel channel, int bytes)
{
	channel->block_size = bytes;
	return 0;
}

/* A negative count is in bytes. */
static errcode_t read_blocks(io_channel channel, unsigned long long block, int count, void *data)
{
	struct ext4 *ext4 = CONTAINER_OF(channel, struct ext4, channel);
	const uint64_t block_bytes = (uint64_t)channel->block_size;

	if (block > INT64_MAX / block_bytes)
		return EXT2_ET_BAD_BLOCK_NUM;
	return ext4_read(ext4, block * block_bytes, data,
			 count < 0 ? (size_t)-count : (size_t)count * block_bytes,
			 &ext4->read_error)
		       ? EIO
		       : 0;
}

static errcode_t read_blocks_32(io_channel channel, unsigned long block, int count, void *data)
{
	return read_blocks(channel, block, count, data);
}

static struct struct_io_manager manager = {
	.magic = EXT2_ET_MAGIC_IO_MANAGER,
	.name = "lamina",
	.open = open_channel,
	.close = do_nothing,
	.set_blksize = set_block_size,
	.read_blk = read_blocks_32,
	.read_blk64 = read_blocks,
	.flush = do_nothing,
};

int ext4_error(struct ext4 *ext4, errcode_t code, struct error *error)
{
	const struct error_table *table = ext4->lib->et_ext2_error_table;

	/* After a bad inode, its cache may hold those bytes under another inode's number. */
	if (ext4->handle)
		ext4->lib->ext2fs_flush_icache(ext4->handle);
	if (code == EXT2_ET_NO_MEMORY || code == ENOMEM)
		return error_no_memory(error);
	if (code == EIO && ext4->read_error.kind) {
		*error = ext4->read_error;
		return -1;
	}
	return error_set(error, ERROR_DAMAGED, "%s",
			 code >= table->base && code < table->base + table->n_msgs
				 ? table->msgs[code - table->base]
				 : "its metadata is damaged");
}

/* What the library would refuse with no name, or allocate without limit. */
static int check_superblock(struct ext4 *ext4, struct error *error)
{
	static const char *const names[] = {
		[0] = "compression", [3] = "journal_dev", [12] = "dirdata"};
	struct ext2_super_block super;
	uint32_t features, descriptor_bytes = EXT2_MIN_DESC_SIZE;
	uint64_t blocks, groups;

	if (ext4_read(ext4, SUPERBLOCK_OFFSET, &super, sizeof(super), error))
		return -1;
	if (le16toh(super.s_magic) != EXT2_SUPER_MAGIC)
		return error_set(error, ERROR_DAMAGED, "its superblock is missing");
	features = le32toh(super.s_feature_incompat);
	if (file_system_refuse_features(&ext4->fs, features & ~(uint32_t)KNOWN_FEATURES, names,
					ARRAY_LENGTH(names), error))
		return -1;
	blocks = le32toh(super.s_blocks_count);
	if (features & EXT4_FEATURE_INCOMPAT_64BIT) {
		blocks |= (uint64_t)le32toh(super.s_blocks_count_hi) << 32;
		descriptor_bytes = (uint32_t)max_u64(descriptor_bytes, le16toh(super.s_desc_size));
	}
	groups = blocks / max_u64(1, le32toh(super.s_blocks_per_group));
	if (groups > min_u64(DESCRIPTORS_MAX_BYTES, ext4->fs.device->size_bytes) / descriptor_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "its superblock gives it %" PRIu64
				 " block groups, which is too many",
				 groups);
	return 0;
}

void ext4_detach(struct ext4 *ext4)
{
	if (ext4->handle)
		ext4->lib->ext2fs_free(ext4->handle);
	ext4->handle = NULL;
}

int ext4_attach(struct ext4 *ext4, struct error *error)
{
	static const char *const names[] = {EXT2FS_FUNCTIONS(LIBRARY_NAME) NULL};
	/* The features have been checked, and those that only matter to writers do not here. */
	const int flags = EXT2_FLAG_64BITS | EXT2_FLAG_SKIP_MMP | EXT2_FLAG_FORCE |
			  (ext4->fs.options.skip_checksums ? EXT2_FLAG_IGNORE_CSUM_ERRORS : 0);
	errcode_t code;

	ext4_detach(ext4);
	ext4->lib = &functions;
	if (check_superblock(ext4, error) ||
	    library_load("libext2fs.so.2", names, &functions, error))
		return -1;
	ext4->channel = (struct struct_io_channel){
		.magic = EXT2_ET_MAGIC_IO_CHANNEL, .manager = &manager, .refcount = 1};
	attaching = ext4;
	code = functions.ext2fs_open2("volume", NULL, flags, 0, 0, &manager, &ext4->handle);
	if (code)
		return ext4_error(ext4, code, error);
	if (ext4->block_bytes && ext4->block_bytes != ext4->handle->blocksize)
		return error_set(error, ERROR_DAMAGED,
				 "its journal changes the size of its blocks");
	ext4->block_bytes = ext4->handle->blocksize;
	ext4->blocks = functions.ext2fs_blocks_count(ext4->handle->super);
	return 0;
}
