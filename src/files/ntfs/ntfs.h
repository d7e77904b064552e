/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * NTFS. libntfs-3g finds records, attributes and runs. It reads no file's data, except what lies
 * inside a record. An inode's number is its reference: the record's number and its sequence number.
 */
#pragma once

#include "files/buffer.h"
#include "files/file_system.h"
#include "util/library.h"

/* The library's headers need these, and do not include them. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <ntfs-3g/attrib.h>
#include <ntfs-3g/device.h>
#include <ntfs-3g/dir.h>
#include <ntfs-3g/logfile.h>
#include <ntfs-3g/unistr.h>
#include <ntfs-3g/volume.h>

/* clang-format off */
#define NTFS_FUNCTIONS(EACH) \
	EACH(ntfs_attr_close) EACH(ntfs_attr_get_search_ctx) EACH(ntfs_attr_lookup) \
	EACH(ntfs_attr_map_whole_runlist) EACH(ntfs_attr_mst_pread) EACH(ntfs_attr_open) \
	EACH(ntfs_attr_pread) EACH(ntfs_attr_put_search_ctx) EACH(ntfs_attr_readall) \
	EACH(ntfs_check_logfile) EACH(ntfs_device_alloc) EACH(ntfs_device_free) \
	EACH(ntfs_device_mount) EACH(ntfs_inode_close) EACH(ntfs_inode_lookup_by_name) \
	EACH(ntfs_inode_open) EACH(ntfs_is_logfile_clean) EACH(ntfs_log_set_handler) \
	EACH(ntfs_mbstoucs) EACH(ntfs_ucstombs) EACH(ntfs_umount) \
	EACH(ntfs_volume_check_hiberfile) EACH(ntfs_volume_startup) \
	EACH(AT_UNNAMED) EACH(NTFS_INDEX_I30)
/* clang-format on */

#define NTFS_OPEN_FILES 8

struct libntfs {
	NTFS_FUNCTIONS(LIBRARY_MEMBER)
};

/* Kept open, since a file is loaded and then mapped, perhaps many times. */
struct ntfs_file {
	uint64_t reference;
	ntfs_inode *inode; /* NULL if this is free. */
	ntfs_attr *data;   /* NULL until it is mapped. */
	size_t run_count;
};

struct ntfs {
	struct file_system fs;
	const struct libntfs *lib;
	ntfs_volume *volume;
	struct error read_error;
	uint64_t reads_left; /* The library does not notice an index that loops. */
	struct ntfs_file files[NTFS_OPEN_FILES];
	struct buffer scratch;
};

static inline struct ntfs *ntfs_of(struct file_system *fs)
{
	return CONTAINER_OF(fs, struct ntfs, fs);
}

/* library.c */

int ntfs_attach(struct file_system *fs, struct error *error);
void ntfs_detach(struct file_system *fs);
/* After a call of the library has failed. What it could not read is a noun, such as "its data". */
int ntfs_fail(struct ntfs *ntfs, const char *what, struct error *error);
/* Until the next call. */
struct ntfs_file *ntfs_get_file(struct ntfs *ntfs, struct inode_id id, struct error *error);
/* A small attribute with no name, for the caller to free. With no such attribute, *value is NULL.
 */
int ntfs_read_attribute(struct ntfs *ntfs, ntfs_inode *inode, ATTR_TYPES type, uint8_t **value,
			size_t *value_bytes, struct error *error);
/* From UTF-16 at any alignment, with a NUL. Returns the length, or -1 if it does not fit. */
int ntfs_to_text(const struct ntfs *ntfs, const void *units, size_t count, char *text,
		 size_t text_bytes);

/* special.c */

/* Sets the type, or withheld, of a file that is not what it seems. A link's target is filled in. */
int ntfs_classify(struct ntfs *ntfs, ntfs_inode *record, struct inode *inode,
		  char target[FILE_LINK_MAX_BYTES], struct error *error);

/* folder.c */

int ntfs_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	      struct error *error);
int ntfs_find(struct file_system *fs, const struct inode *folder, const char *name,
	      struct inode_id *id, struct error *error);

/* map.c */

int ntfs_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	     struct error *error);

/* In struct inode's own[0]: a folder whose names may be kept elsewhere, in part. */
#define NTFS_IS_INCOMPLETE 1
