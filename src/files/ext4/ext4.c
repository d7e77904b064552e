/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/ext4/ext4.h"

#include <assert.h>
#include <inttypes.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include "util/bytes.h"
#include "util/text.h"

#define ACL_PREFIX "system.posix_acl_"
#define ACL_DISK_VERSION 1
#define SECTOR_BYTES 512

static_assert(sizeof(struct ext4_inode) <= sizeof(((struct inode *)NULL)->own), "it must fit");

/*
 * Orphans need nothing. One that was deleted has no name left, and one that was being truncated has
 * its new size already.
 */
static int ext4_open(struct file_system *fs, struct error *error)
{
	struct ext4 *ext4 = ext4_of(fs);

	fs->root.number = EXT2_ROOT_INO;
	if (ext4_attach(ext4, error) || ext4_replay(ext4, error))
		return -1;
	return ext4->replayed_count ? ext4_attach(ext4, error) : 0;
}

static void ext4_close(struct file_system *fs)
{
	ext4_detach(ext4_of(fs));
	free(ext4_of(fs)->replayed);
}

/* The extra word, if the inode is large enough to have it, holds nanoseconds and two more bits. */
static struct timespec time_of(const struct ext2_inode_large *disk, uint32_t seconds,
			       const uint32_t *extra)
{
	size_t end_bytes = (size_t)((const char *)(extra + 1) - (const char *)disk);
	uint32_t word =
		end_bytes <= EXT2_GOOD_OLD_INODE_SIZE + (size_t)disk->i_extra_isize ? *extra : 0;

	return (struct timespec){(int32_t)seconds + ((int64_t)(word & EXT4_EPOCH_MASK) << 32),
				 word >> EXT4_EPOCH_BITS};
}

static bool is_fast_link(const struct ext4 *ext4, const struct ext2_inode_large *disk)
{
	struct ext2_super_block *super = ext4->handle->super;
	bool has_xattr_block = disk->i_file_acl || disk->osd2.linux2.l_i_file_acl_high;
	uint32_t xattr_sectors =
		has_xattr_block ? (uint32_t)EXT2_CLUSTER_SIZE(super) / SECTOR_BYTES : 0;

	return S_ISLNK(disk->i_mode) && !(disk->i_flags & EXT4_INLINE_DATA_FL) &&
	       disk->i_size < sizeof(disk->i_block) &&
	       (disk->i_blocks <= xattr_sectors || ext2fs_has_feature_ea_inode(super));
}

static void decode_inode(const struct ext4 *ext4, const struct ext2_inode_large *disk,
			 struct inode *inode)
{
	struct ext4_inode own = {.flags = disk->i_flags, .is_fast_link = is_fast_link(ext4, disk)};

	inode->mode = disk->i_mode;
	inode->links = disk->i_links_count;
	inode->uid = disk->i_uid | (uint32_t)disk->osd2.linux2.l_i_uid_high << 16;
	inode->gid = disk->i_gid | (uint32_t)disk->osd2.linux2.l_i_gid_high << 16;
	inode->size_bytes = disk->i_size;
	if (S_ISREG(inode->mode) || ext2fs_has_feature_largedir(ext4->handle->super))
		inode->size_bytes |= (uint64_t)disk->i_size_high << 32;
	inode->accessed = time_of(disk, disk->i_atime, &disk->i_atime_extra);
	inode->modified = time_of(disk, disk->i_mtime, &disk->i_mtime_extra);
	inode->changed = time_of(disk, disk->i_ctime, &disk->i_ctime_extra);
	inode->encrypted = disk->i_flags & EXT4_ENCRYPT_FL;
	if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode))
		inode_set_device(inode,
				 disk->i_block[0] ? disk->i_block[0] & 0xffff : disk->i_block[1]);
	/* The library has turned a block map into the host's byte order, and nothing else. */
	if (own.is_fast_link || own.flags & (EXT4_EXTENTS_FL | EXT4_INLINE_DATA_FL))
		memcpy(own.map, disk->i_block, sizeof(own.map));
	else
		for (size_t i = 0; i < EXT2_N_BLOCKS; i++)
			put_le32(own.map + 4 * i, disk->i_block[i]);
	memcpy(inode->own, &own, sizeof(own));
}

int ext4_load_any(struct ext4 *ext4, struct inode *inode, struct error *error)
{
	const uint64_t number = inode->id.number;
	struct ext2_inode_large disk = {0};
	errcode_t code = EXT2_ET_BAD_INODE_NUM;

	if (!inode->id.tree && number <= UINT32_MAX)
		code = ext4->lib->ext2fs_read_inode_full(ext4->handle, (ext2_ino_t)number,
							 EXT2_INODE(&disk), sizeof(disk));
	if (code) {
		ext4_error(ext4, code, error);
		return error_prefix(error, "inode %" PRIu64, number);
	}
	if (!disk.i_links_count)
		return error_set(error, ERROR_DAMAGED, "inode %" PRIu64 " is not in use", number);
	decode_inode(ext4, &disk, inode);
	return 0;
}

static int ext4_load(struct file_system *fs, struct inode *inode, struct error *error)
{
	struct ext4 *ext4 = ext4_of(fs);

	if (inode->id.number != EXT2_ROOT_INO &&
	    inode->id.number < EXT2_FIRST_INODE(ext4->handle->super))
		return error_set(error, ERROR_DAMAGED, "inode %" PRIu64 " is a reserved one",
				 inode->id.number);
	if (ext4_load_any(ext4, inode, error))
		return -1;
	/* A file's blocks are numbered with 32 bits. */
	if (inode->size_bytes > (uint64_t)ext4->block_bytes << 32)
		return error_set(error, ERROR_DAMAGED,
				 "inode %" PRIu64 " has the impossible size of %" PRIu64 " bytes",
				 inode->id.number, inode->size_bytes);
	return 0;
}

/* On the disk, entries that name nobody have no room for an id. */
static int convert_acl(const uint8_t *disk, size_t bytes, struct buffer *acl, struct error *error)
{
	uint8_t entry[8];
	size_t at = 4;

	put_le32(entry, POSIX_ACL_XATTR_VERSION);
	if (buffer_append(acl, entry, 4, error))
		return -1;
	while (at + 4 <= bytes) {
		bool has_id = get_le16(disk + at) == ACL_USER || get_le16(disk + at) == ACL_GROUP;
		size_t entry_bytes = has_id ? 8 : 4;

		if (entry_bytes > bytes - at)
			break;
		put_le32(entry + 4, (uint32_t)ACL_UNDEFINED_ID);
		memcpy(entry, disk + at, entry_bytes);
		if (buffer_append(acl, entry, sizeof(entry), error))
			return -1;
		at += entry_bytes;
	}
	if (at != bytes || get_le32(disk) != ACL_DISK_VERSION)
		return error_set(error, ERROR_DAMAGED, "its ACL is damaged");
	return 0;
}

struct xattr_pass {
	struct xattr_sink *sink;
	struct error *error;
	int status;
};

/* Linux shows no others, such as those that hold inline data or an encryption's context. */
static int pass_xattr(char *name, char *value, size_t value_bytes, void *context)
{
	struct xattr_pass *pass = context;
	struct buffer acl = {0};

	if (starts_with(name, ACL_PREFIX)) {
		pass->status = convert_acl((uint8_t *)value, value_bytes, &acl, pass->error);
		if (!pass->status)
			pass->status = pass->sink->take(pass->sink, name, "", 0, acl.data,
							acl.bytes, pass->error);
		buffer_release(&acl);
	} else if (starts_with(name, "user.") || starts_with(name, "trusted.") ||
		   starts_with(name, "security.") || starts_with(name, "gnu.")) {
		pass->status =
			pass->sink->take(pass->sink, name, "", 0, value, value_bytes, pass->error);
	}
	return pass->status ? XATTR_ABORT : 0;
}

static int ext4_list_xattrs(struct file_system *fs, const struct inode *inode,
			    struct xattr_sink *sink, struct error *error)
{
	struct ext4 *ext4 = ext4_of(fs);
	struct xattr_pass pass = {sink, error, 0};
	struct ext2_xattr_handle *handle;
	errcode_t code =
		ext4->lib->ext2fs_xattrs_open(ext4->handle, (ext2_ino_t)inode->id.number, &handle);

	if (code)
		return code == EXT2_ET_MISSING_EA_FEATURE ? 0 : ext4_error(ext4, code, error);
	code = ext4->lib->ext2fs_xattrs_read(handle);
	if (!code)
		code = ext4->lib->ext2fs_xattrs_iterate(handle, pass_xattr, &pass);
	ext4->lib->ext2fs_xattrs_close(&handle);
	return code ? ext4_error(ext4, code, error) : pass.status;
}

const struct file_system_type ext4_file_system = {
	.names = {"ext4", "ext3", "ext2", "ext4dev"},
	.bytes = sizeof(struct ext4),
	.open = ext4_open,
	.close = ext4_close,
	.load = ext4_load,
	.list = ext4_list,
	.find = ext4_find,
	.map = ext4_map,
	.list_xattrs = ext4_list_xattrs,
};
