/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Inodes, and the contents of files and links. */
#include <inttypes.h>

#include "files/xfs/xfs.h"
#include "util/bytes.h"

enum {
	INODE_MODE = 2,
	INODE_VERSION = 4,
	INODE_DATA_FORMAT = 5,
	INODE_UID = 8,
	INODE_GID = 12,
	INODE_LINKS = 16,
	INODE_WIDE_DATA_EXTENTS = 24,
	INODE_ACCESSED = 32,
	INODE_MODIFIED = 40,
	INODE_CHANGED = 48,
	INODE_SIZE = 56,
	INODE_DATA_EXTENTS = 76,
	INODE_WIDE_ATTRIBUTE_EXTENTS = 76,
	INODE_ATTRIBUTE_EXTENTS = 80,
	INODE_ATTRIBUTE_OFFSET = 82,
	INODE_ATTRIBUTE_FORMAT = 83,
	INODE_FLAGS = 90,
	INODE_CHECKSUM = 100,
	INODE_MORE_FLAGS = 120,
	INODE_NUMBER = 152,
	INODE_UUID = 160,
	INODE_FORKS = 176,
};

#define FLAG_REALTIME 0x1
#define MORE_FLAG_BIG_TIME 0x8
#define MORE_FLAG_WIDE_COUNTS 0x10

#define LINK_MAGIC 0x58534c4d /* XSLM */
#define LINK_MAX_BYTES 1024

/* 0 if there is none. */
static size_t attribute_fork_offset(const uint8_t *raw)
{
	return (size_t)raw[INODE_ATTRIBUTE_OFFSET] * 8;
}

static int read_inode(struct xfs *xfs, struct inode_id id, uint8_t *raw, struct error *error)
{
	uint64_t block = id.number >> xfs->block_inode_bits, offset_bytes;
	uint64_t slot = id.number - (block << xfs->block_inode_bits);

	if (id.tree || xfs_locate(xfs, block, 1, &offset_bytes, error))
		return xfs_damaged(error, "there is no inode %" PRIu64, id.number);
	if (file_system_read(&xfs->fs, offset_bytes + slot * xfs->inode_bytes, raw,
			     xfs->inode_bytes, error))
		return -1;
	if (!xfs_checksum_holds(xfs, raw, xfs->inode_bytes, INODE_CHECKSUM))
		return xfs_damaged(error, "inode %" PRIu64 " fails its checksum", id.number);
	if (memcmp(raw, "IN", 2) != 0 || raw[INODE_VERSION] != 3 ||
	    get_be64(raw + INODE_NUMBER) != id.number ||
	    memcmp(raw + INODE_UUID, xfs->uuid, XFS_UUID_BYTES) != 0 ||
	    INODE_FORKS + attribute_fork_offset(raw) >= xfs->inode_bytes)
		return xfs_damaged(error, "inode %" PRIu64 " is damaged", id.number);
	if (!get_be16(raw + INODE_MODE))
		return xfs_damaged(error, "inode %" PRIu64 " is not in use", id.number);
	return 0;
}

static struct timespec decode_time(const uint8_t *raw, size_t at)
{
	uint64_t ns = get_be64(raw + at);

	/* A big time counts from the earliest second that the old form can hold. */
	if (get_be64(raw + INODE_MORE_FLAGS) & MORE_FLAG_BIG_TIME)
		return (struct timespec){(time_t)(ns / NS_PER_S) + INT32_MIN,
					 (long)(ns % NS_PER_S)};
	return (struct timespec){(int32_t)get_be32(raw + at), get_be32(raw + at + 4)};
}

int xfs_load(struct file_system *fs, struct inode *inode, struct error *error)
{
	uint8_t raw[XFS_INODE_MAX_BYTES];

	if (read_inode(CONTAINER_OF(fs, struct xfs, fs), inode->id, raw, error))
		return -1;
	inode->mode = get_be16(raw + INODE_MODE);
	inode->links = get_be32(raw + INODE_LINKS);
	inode->uid = get_be32(raw + INODE_UID);
	inode->gid = get_be32(raw + INODE_GID);
	inode->size_bytes = get_be64(raw + INODE_SIZE);
	inode->accessed = decode_time(raw, INODE_ACCESSED);
	inode->modified = decode_time(raw, INODE_MODIFIED);
	inode->changed = decode_time(raw, INODE_CHANGED);
	if (S_ISREG(inode->mode) && inode->size_bytes &&
	    get_be16(raw + INODE_FLAGS) & FLAG_REALTIME)
		inode->withheld = "it is a realtime file, whose data is on another device";
	if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode)) {
		inode->major = get_be32(raw + INODE_FORKS) >> 18 & 0x1ff;
		inode->minor = get_be32(raw + INODE_FORKS) & 0x3ffff;
	}
	return 0;
}

static int read_fork(struct xfs *xfs, const struct inode *inode, bool of_attributes,
		     struct xfs_fork *fork, struct error *error)
{
	uint8_t raw[XFS_INODE_MAX_BYTES];
	size_t room_bytes = xfs->inode_bytes - INODE_FORKS, split, start = 0;
	bool is_wide;

	if (read_inode(xfs, inode->id, raw, error))
		return -1;
	split = attribute_fork_offset(raw);
	is_wide = get_be64(raw + INODE_MORE_FLAGS) & MORE_FLAG_WIDE_COUNTS;
	fork->owner = inode->id.number;
	if (!of_attributes) {
		fork->format = raw[INODE_DATA_FORMAT];
		fork->extent_count = is_wide ? get_be64(raw + INODE_WIDE_DATA_EXTENTS)
					     : get_be32(raw + INODE_DATA_EXTENTS);
		fork->size_bytes = split ? split : room_bytes;
	} else if (split) {
		fork->format = raw[INODE_ATTRIBUTE_FORMAT];
		fork->extent_count = is_wide ? get_be32(raw + INODE_WIDE_ATTRIBUTE_EXTENTS)
					     : get_be16(raw + INODE_ATTRIBUTE_EXTENTS);
		fork->size_bytes = room_bytes - split;
		start = split;
	} else {
		fork->format = XFS_FORK_EXTENTS;
		fork->extent_count = fork->size_bytes = 0;
	}
	memcpy(fork->bytes, raw + INODE_FORKS + start, fork->size_bytes);
	return 0;
}

int xfs_data_fork(struct xfs *xfs, const struct inode *inode, struct xfs_fork *fork,
		  struct error *error)
{
	if (read_fork(xfs, inode, false, fork, error))
		return -1;
	if (fork->format == XFS_FORK_LOCAL &&
	    (S_ISREG(inode->mode) || inode->size_bytes > fork->size_bytes))
		return xfs_damaged(error, "inode %" PRIu64 " cannot hold its contents",
				   fork->owner);
	return 0;
}

int xfs_attribute_fork(struct xfs *xfs, const struct inode *inode, struct xfs_fork *fork,
		       struct error *error)
{
	return read_fork(xfs, inode, true, fork, error);
}

int xfs_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	    struct error *error)
{
	struct xfs *xfs = CONTAINER_OF(fs, struct xfs, fs);
	uint64_t end = (sink->end_bytes - 1) / xfs->block_bytes + 1;
	struct xfs_extent extent;
	struct xfs_fork fork;

	if (xfs_data_fork(xfs, file, &fork, error))
		return -1;
	for (uint64_t block = sink->start_bytes / xfs->block_bytes; block < end;
	     block = extent.end) {
		int status = xfs_next_extent(xfs, &fork, block, &extent, error);
		struct file_extent result = {.kind = FILE_EXTENT_LOST};

		if (status < 0 && error->kind == ERROR_MEMORY)
			return -1;
		if (!status || (status > 0 && extent.start >= end))
			break;
		if (status > 0) {
			result.kind = extent.unwritten ? FILE_EXTENT_HOLE : FILE_EXTENT_PLAIN;
			result.device_offset_bytes = extent.device_offset_bytes;
			block = extent.start;
		}
		result.offset_bytes = block * xfs->block_bytes;
		result.length_bytes = (min_u64(extent.end, end) - block) * xfs->block_bytes;
		status = sink->take(sink, &result, error);
		if (status)
			return status;
	}
	return 0;
}

int xfs_read_link(struct file_system *fs, const struct inode *link,
		  char target[FILE_LINK_MAX_BYTES], struct error *error)
{
	struct xfs *xfs = CONTAINER_OF(fs, struct xfs, fs);
	size_t length_bytes = link->size_bytes;
	struct xfs_fork fork;

	if (!length_bytes || length_bytes > LINK_MAX_BYTES)
		return xfs_damaged(error, "the link has a target of %zu bytes", length_bytes);
	if (xfs_data_fork(xfs, link, &fork, error))
		return -1;
	target[length_bytes] = '\0';
	if (fork.format != XFS_FORK_LOCAL)
		/* Each extent has one header, however many blocks it has. */
		return xfs_read_remote(xfs, &fork, 0, LINK_MAGIC, sizeof(xfs->block), target,
				       length_bytes, error);
	memcpy(target, fork.bytes, length_bytes);
	return 0;
}
