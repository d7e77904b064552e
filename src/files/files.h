/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The readers' operations, with their answers checked, for all who use a file system. One thread
 * at a time, never a worker.
 */
#pragma once

#include "files/buffer.h"
#include "files/file_system.h"

#define FILE_SIZE_MAX_BYTES (UINT64_C(1) << 50)
#define FOLDER_NAMES_MAX (1 << 25)
#define FILE_XATTRS_MAX_BYTES (16 * MIB)

int files_load(struct file_system *fs, struct inode_id id, struct inode *inode,
	       struct error *error);

/* Fails for a file whose contents cannot be had: it is encrypted, or its size is absurd. */
int files_check_contents(const struct inode *inode, struct error *error);

struct listed_name {
	struct inode_id id;
	char *name; /* Not empty, "." or "..", and with no slash. */
};

/* Empty when zeroed. */
struct listing {
	struct listed_name *names; /* In the order of their bytes, and all different. */
	size_t count;
	struct buffer text;
};

/* After a failure the listing has the names that could be read. Release it either way. */
int files_list(struct file_system *fs, const struct inode *folder, struct listing *listing,
	       struct error *error);
void listing_release(struct listing *listing);

/* One name, which is not "." or "..". 1 if it is found, 0 if not, or -1. */
int files_find(struct file_system *fs, const struct inode *folder, const char *name,
	       struct inode *found, struct error *error);

/*
 * From the root, whether or not the path starts with a slash. Symbolic links stay inside the file
 * system. One at the very end is followed only if asked.
 */
int files_resolve(struct file_system *fs, const char *path, bool follow, struct inode *found,
		  struct error *error);

int files_read_link(struct file_system *fs, const struct inode *link,
		    char target[FILE_LINK_MAX_BYTES], struct error *error);

struct xattr {
	const char *name;
	const void *value;
	size_t value_bytes;
};

/* Adds them to the buffer. After a failure it has those that could be read. */
int files_get_xattrs(struct file_system *fs, const struct inode *inode, struct buffer *xattrs,
		     struct error *error);

/* Goes through such a buffer, from a position of 0. False at its end. */
bool xattrs_next(const struct buffer *xattrs, size_t *position, struct xattr *xattr);

/*
 * The sink's range is cut to the file's size. It gets no holes, and only extents that are in order,
 * inside that range, and on the device. 0, or -1.
 */
int files_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	      struct error *error);

/* A range inside the file. Any damage in it fails the call. */
int files_read(struct file_system *fs, const struct inode *file, uint64_t offset_bytes, void *data,
	       size_t length_bytes, struct error *error);
