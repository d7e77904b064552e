/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Inodes and extended attributes. */
#include "files/ntfs/ntfs.h"

#include "util/bytes.h"

#define TICKS_PER_S 10000000
#define SECONDS_FROM_1601_TO_1970 INT64_C(11644473600)

#define EA_HEADER_BYTES 8

static struct timespec time_of(ntfs_time stored)
{
	const uint64_t ticks = le64toh(stored);

	return (struct timespec){(time_t)(ticks / TICKS_PER_S) - SECONDS_FROM_1601_TO_1970,
				 (long)(ticks % TICKS_PER_S * 100)};
}

/* The record's own count includes the short name that Windows adds to a long one. */
static uint32_t count_names(struct ntfs *ntfs, ntfs_inode *record)
{
	uint32_t links = le16toh(record->mrec->link_count);
	ntfs_attr_search_ctx *search =
		links > 1 ? ntfs->lib->ntfs_attr_get_search_ctx(record, NULL) : NULL;

	if (!search)
		return links;
	for (uint32_t left = links;
	     left && links > 1 &&
	     !ntfs->lib->ntfs_attr_lookup(AT_FILE_NAME, *ntfs->lib->AT_UNNAMED, 0, CASE_SENSITIVE,
					  0, NULL, 0, search);
	     left--) {
		const ATTR_RECORD *name = search->attr;
		const size_t at =
			le16toh(name->value_offset) + offsetof(FILE_NAME_ATTR, file_name_type);

		if (!name->non_resident && at < le32toh(name->length) &&
		    ((const uint8_t *)name)[at] == FILE_NAME_DOS)
			links--;
	}
	ntfs->lib->ntfs_attr_put_search_ctx(search);
	return links;
}

/* Passes all that are in the attribute $EA, with no prefix. */
static int pass_eas(struct ntfs *ntfs, ntfs_inode *record, struct xattr_sink *sink,
		    struct error *error)
{
	uint8_t *all;
	size_t bytes;
	int status = ntfs_read_attribute(ntfs, record, AT_EA, &all, &bytes, error);

	for (size_t at = 0; !status && all && at + EA_HEADER_BYTES <= bytes;) {
		const char *name = (const char *)all + at + EA_HEADER_BYTES;
		const size_t name_bytes = all[at + 5], value_bytes = get_le16(all + at + 6);
		const size_t whole_bytes = EA_HEADER_BYTES + name_bytes + 1 + value_bytes;

		if (whole_bytes > bytes - at)
			status = error_set(error, ERROR_DAMAGED, "its attribute $EA is damaged");
		else
			status = sink->take(sink, "", name, name_bytes, name + name_bytes + 1,
					    value_bytes, error);
		at += max_u64(get_le32(all + at), round_up(whole_bytes, 4));
	}
	free(all);
	return status;
}

struct owner_reader {
	struct xattr_sink sink;
	struct inode *inode;
};

/* Linux's ntfs3, and Windows' own subsystem for Linux, keep these there. */
static int take_owner(struct xattr_sink *sink, const char *prefix, const char *name,
		      size_t name_bytes, const void *value, size_t value_bytes, struct error *error)
{
	struct inode *inode = CONTAINER_OF(sink, struct owner_reader, sink)->inode;
	uint32_t number;

	if (name_bytes != 6 || value_bytes < 4)
		return 0;
	number = get_le32(value);
	if (!memcmp(name, "$LXUID", 6)) {
		inode->uid = number;
	} else if (!memcmp(name, "$LXGID", 6)) {
		inode->gid = number;
	} else if (!memcmp(name, "$LXDEV", 6)) {
		inode->major = value_bytes < 8 ? number >> 20 : number;
		inode->minor =
			value_bytes < 8 ? number & 0xfffff : get_le32((const uint8_t *)value + 4);
	} else if (!memcmp(name, "$LXMOD", 6)) {
		const bool is_node =
			S_ISCHR(number) || S_ISBLK(number) || S_ISFIFO(number) || S_ISSOCK(number);
		const bool takes_type = is_node && S_ISREG(inode->mode) && !inode->size_bytes;

		inode->mode = ((takes_type ? number : inode->mode) & S_IFMT) | (number & ALLPERMS);
	}
	return 0;
}

static int ntfs_load(struct file_system *fs, struct inode *inode, struct error *error)
{
	struct ntfs *ntfs = ntfs_of(fs);
	const struct ntfs_file *file = ntfs_get_file(ntfs, inode->id, error);
	struct owner_reader owner = {{take_owner}, inode};
	char target[FILE_LINK_MAX_BYTES];
	struct error ignored; /* It is reported with the extended attributes. */
	ntfs_inode *record;

	if (!file)
		return -1;
	record = file->inode;
	/* As root's mount with the usual umask shows it. */
	if (record->mrec->flags & MFT_RECORD_IS_DIRECTORY) {
		inode->mode = S_IFDIR | 0755;
	} else {
		inode->mode = S_IFREG | (record->flags & FILE_ATTR_READONLY ? 0555 : 0755);
		inode->size_bytes = (uint64_t)record->data_size;
		inode->encrypted = record->flags & FILE_ATTR_ENCRYPTED;
	}
	inode->links = count_names(ntfs, record);
	inode->accessed = time_of(record->last_access_time);
	inode->modified = time_of(record->last_data_change_time);
	inode->changed = time_of(record->last_mft_change_time);
	if (ntfs_classify(ntfs, record, inode, target, error))
		return -1;
	if (S_ISREG(inode->mode) && !inode->withheld && !test_nino_flag(record, KnownSize))
		return error_set(error, ERROR_DAMAGED, "its record has no data attribute");
	pass_eas(ntfs, record, &owner.sink, &ignored);
	return 0;
}

static int ntfs_read_link(struct file_system *fs, const struct inode *link,
			  char target[FILE_LINK_MAX_BYTES], struct error *error)
{
	const struct ntfs_file *file = ntfs_get_file(ntfs_of(fs), link->id, error);
	struct inode copy = *link;

	*target = '\0';
	return file ? ntfs_classify(ntfs_of(fs), file->inode, &copy, target, error) : -1;
}

struct xattr_filter {
	struct xattr_sink sink;
	struct xattr_sink *user;
};

/* Others are Windows' own, and no file on Linux can have them. */
static int take_xattr(struct xattr_sink *sink, const char *prefix, const char *name,
		      size_t name_bytes, const void *value, size_t value_bytes, struct error *error)
{
	static const char *const known[] = {"user.", "trusted.", "security.", "system.posix_acl_"};
	struct xattr_sink *user = CONTAINER_OF(sink, struct xattr_filter, sink)->user;

	for (size_t i = 0; i < ARRAY_LENGTH(known); i++)
		if (name_bytes > strlen(known[i]) && !memcmp(name, known[i], strlen(known[i])))
			return user->take(user, prefix, name, name_bytes, value, value_bytes,
					  error);
	return 0;
}

static int ntfs_list_xattrs(struct file_system *fs, const struct inode *inode,
			    struct xattr_sink *sink, struct error *error)
{
	const struct ntfs_file *file = ntfs_get_file(ntfs_of(fs), inode->id, error);
	struct xattr_filter filter = {{take_xattr}, sink};

	return file ? pass_eas(ntfs_of(fs), file->inode, &filter.sink, error) : -1;
}

const struct file_system_type ntfs_file_system = {
	.names = {"ntfs"},
	.bytes = sizeof(struct ntfs),
	.open = ntfs_attach,
	.close = ntfs_detach,
	.load = ntfs_load,
	.list = ntfs_list,
	.find = ntfs_find,
	.map = ntfs_map,
	.read_link = ntfs_read_link,
	.list_xattrs = ntfs_list_xattrs,
};
