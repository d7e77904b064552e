/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Files that are not what they seem. A reparse point makes a file a link or a node, or says that
 * some driver keeps its data elsewhere. ntfs-3g writes links and nodes as Interix did instead.
 */
#include "files/ntfs/ntfs.h"

#include "util/bytes.h"

#define TAG_JUNCTION 0xa0000003
#define TAG_LINK 0xa000000c
#define TAG_DEDUPLICATED 0x80000013
#define TAG_WOF 0x80000017
#define TAG_CLOUD 0x9000001a
#define TAG_CLOUD_VARIANTS 0x0000f000U
#define TAG_LINUX_LINK 0xa000001d
#define TAG_SOCKET 0x80000023
#define TAG_FIFO 0x80000024
#define TAG_CHARACTER_DEVICE 0x80000025
#define TAG_BLOCK_DEVICE 0x80000026

#define FETCHED_WHEN_READ 0x400000
#define INTERIX_MAGIC_BYTES 8

static int refuse_link(struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "it is a link whose target is damaged, or too long");
}

static void set_type(struct inode *inode, uint32_t type, size_t size_bytes)
{
	inode->mode = type | (type == S_IFLNK ? ACCESSPERMS : inode->mode & ALLPERMS);
	inode->size_bytes = size_bytes;
}

static int get_parent(struct ntfs *ntfs, ntfs_inode *record, uint64_t *parent, struct error *error)
{
	uint8_t *name;
	size_t bytes;

	if (ntfs_read_attribute(ntfs, record, AT_FILE_NAME, &name, &bytes, error))
		return -1;
	*parent = name && bytes >= 8 ? get_le64(name) : 0;
	free(name);
	return 0;
}

/* As Linux does, this takes the drive to be the volume itself, and climbs to its root. */
static int make_relative(struct ntfs *ntfs, ntfs_inode *record, char *target, struct error *error)
{
	char path[FILE_LINK_MAX_BYTES], *end = stpcpy(path, "./");
	const char *rest = target + (target[2] == '/' ? 3 : 2);
	uint64_t parent;

	if (get_parent(ntfs, record, &parent, error))
		return -1;
	for (;; end = stpcpy(end, "../")) {
		ntfs_inode *folder;
		int status;

		if ((size_t)(end - path) + 3 + strlen(rest) >= sizeof(path))
			return refuse_link(error);
		if (MREF(parent) == FILE_root)
			break;
		folder = ntfs->lib->ntfs_inode_open(ntfs->volume, parent);
		if (!folder)
			return ntfs_fail(ntfs, "a folder above it", error);
		status = get_parent(ntfs, folder, &parent, error);
		ntfs->lib->ntfs_inode_close(folder);
		if (status)
			return -1;
	}
	end = stpcpy(end, rest);
	memcpy(target, path, (size_t)(end - path) + 1);
	return 0;
}

/* It has two names: one that Windows follows, and one to show, which may be empty. */
static int decode_link(struct ntfs *ntfs, ntfs_inode *record, const uint8_t *point, size_t bytes,
		       char *target, struct error *error)
{
	const bool is_junction = get_le32(point) == TAG_JUNCTION;
	const size_t names_at = is_junction ? 16 : 20;
	const uint8_t *place;

	if (bytes < names_at)
		return refuse_link(error);
	place = point + (is_junction || !get_le16(point + 14) ? 8 : 12);
	if (names_at + get_le16(place) + get_le16(place + 2) > bytes ||
	    ntfs_to_text(ntfs, point + names_at + get_le16(place), get_le16(place + 2) / 2, target,
			 FILE_LINK_MAX_BYTES) <= 0)
		return refuse_link(error);
	for (char *slash = target; (slash = strchr(slash, '\\'));)
		*slash = '/';
	if (!strncmp(target, "/?\?/", 4))
		memmove(target, target + 4, strlen(target + 4) + 1);
	if (is_junction && target[0] && target[1] == ':')
		return make_relative(ntfs, record, target, error);
	return 0;
}

/* A file in OneDrive keeps its reparse point when all of it has been fetched. */
static bool is_fetched(const ntfs_inode *record)
{
	return !(record->flags & (FILE_ATTR_OFFLINE | htole32(FETCHED_WHEN_READ))) &&
	       (record->mrec->flags & MFT_RECORD_IS_DIRECTORY ||
		record->allocated_size >= record->data_size);
}

static const char *why_withheld(const ntfs_inode *record, uint32_t tag)
{
	if ((tag & ~TAG_CLOUD_VARIANTS) == TAG_CLOUD)
		return is_fetched(record) ? NULL
					  : "it is a placeholder for a file that is in the cloud";
	if (tag == TAG_WOF)
		return "its data is kept by Windows' overlay filter (WOF compression, or a WIM "
		       "file), which Lamina cannot read";
	if (tag == TAG_DEDUPLICATED)
		return "its data is in Windows' deduplication store, which Lamina cannot read";
	return "it is a reparse point whose data only a Windows driver can give";
}

static int classify_reparse_point(struct ntfs *ntfs, ntfs_inode *record, const uint8_t *point,
				  size_t bytes, struct inode *inode, char *target,
				  struct error *error)
{
	static const uint32_t nodes[] = {S_IFSOCK, S_IFIFO, S_IFCHR, S_IFBLK};
	const uint32_t tag = get_le32(point);

	if (tag == TAG_LINK || tag == TAG_JUNCTION) {
		if (decode_link(ntfs, record, point, bytes, target, error))
			return -1;
		set_type(inode, S_IFLNK, strlen(target));
	} else if (tag == TAG_LINUX_LINK) {
		if (bytes <= 12 || bytes - 12 >= FILE_LINK_MAX_BYTES)
			return refuse_link(error);
		*(char *)mempcpy(target, point + 12, bytes - 12) = '\0';
		set_type(inode, S_IFLNK, strlen(target));
	} else if (S_ISDIR(inode->mode)) {
		inode->own[0] = why_withheld(record, tag) ? NTFS_IS_INCOMPLETE : 0;
	} else if (tag >= TAG_SOCKET && tag <= TAG_BLOCK_DEVICE) {
		set_type(inode, nodes[tag - TAG_SOCKET], 0);
	} else {
		inode->withheld = why_withheld(record, tag);
	}
	return 0;
}

static int classify_interix(struct ntfs *ntfs, const uint8_t *data, size_t bytes,
			    struct inode *inode, char *target, struct error *error)
{
	const bool is_character = !memcmp(data, "IntxCHR", INTERIX_MAGIC_BYTES);

	if (!memcmp(data, "IntxLNK\1", INTERIX_MAGIC_BYTES)) {
		if (ntfs_to_text(ntfs, data + INTERIX_MAGIC_BYTES,
				 (bytes - INTERIX_MAGIC_BYTES) / 2, target,
				 FILE_LINK_MAX_BYTES) <= 0)
			return refuse_link(error);
		set_type(inode, S_IFLNK, strlen(target));
	} else if (bytes == 24 && (is_character || !memcmp(data, "IntxBLK", INTERIX_MAGIC_BYTES))) {
		set_type(inode, is_character ? S_IFCHR : S_IFBLK, 0);
		inode->major = get_le32(data + 8);
		inode->minor = get_le32(data + 16);
	}
	return 0;
}

static bool may_be_interix(const ntfs_inode *record)
{
	return (record->flags & (FILE_ATTR_SYSTEM | FILE_ATTR_COMPRESSED | FILE_ATTR_ENCRYPTED)) ==
		       FILE_ATTR_SYSTEM &&
	       !(record->mrec->flags & MFT_RECORD_IS_DIRECTORY) &&
	       record->data_size > INTERIX_MAGIC_BYTES &&
	       record->data_size <= INTERIX_MAGIC_BYTES + 2 * FILE_LINK_MAX_BYTES;
}

int ntfs_classify(struct ntfs *ntfs, ntfs_inode *record, struct inode *inode,
		  char target[FILE_LINK_MAX_BYTES], struct error *error)
{
	const bool is_point = record->flags & FILE_ATTR_REPARSE_POINT;
	uint8_t *value;
	size_t bytes;
	int status;

	if (!is_point && !may_be_interix(record))
		return 0;
	if (ntfs_read_attribute(ntfs, record, is_point ? AT_REPARSE_POINT : AT_DATA, &value, &bytes,
				error))
		return -1;
	if (!value || bytes < 8)
		status = error_set(error, ERROR_DAMAGED, "its record lacks an attribute");
	else if (is_point)
		status = classify_reparse_point(ntfs, record, value, bytes, inode, target, error);
	else
		status = classify_interix(ntfs, value, bytes, inode, target, error);
	free(value);
	return status;
}
