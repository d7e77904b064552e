/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * EROFS. Two files have no name: the packed file holds fragments, which are the ends of other
 * files, and the metabox holds metadata, so that it can be compressed too. Neither is described
 * in the metabox, and the packed file has no fragment, so reading one through another ends.
 */
#pragma once

#include "files/buffer.h"
#include "files/file_system.h"

/* In an inode's number, and in the place of any metadata. */
#define EROFS_IN_METABOX (UINT64_C(1) << 63)
#define EROFS_ALGORITHMS 4
#define EROFS_CACHED_CLUSTERS 4

enum erofs_layout {
	EROFS_FLAT,
	EROFS_FULL_INDEX,
	EROFS_FLAT_WITH_TAIL,
	EROFS_COMPACT_INDEX,
	EROFS_CHUNKED,
};

/* In struct inode's own. */
struct erofs_inode {
	enum erofs_layout layout;
	uint32_t chunk_format;
	uint64_t size_bytes;
	uint64_t first_block; /* Of a flat file. UINT64_MAX if it is all a hole. */
	uint64_t xattrs_at;
	uint64_t map_at; /* The end of the xattrs: a tail or an index follows. */
};

struct erofs_cached_cluster {
	struct file_extent extent;
	uint64_t used_at; /* 0: it is empty. */
	struct buffer data;
};

struct erofs_xattr_prefix {
	uint8_t index;
	uint8_t infix_bytes;
	char infix[UINT8_MAX];
};

struct erofs {
	struct file_system fs;
	unsigned block_bits;
	uint32_t block_bytes;
	uint16_t algorithms; /* A bit for each. */
	uint64_t inodes_at, shared_xattrs_at;
	struct timespec epoch;
	uint64_t packed_number, metabox_number; /* 0 if there is none. */
	struct erofs_inode metabox;

	uint64_t prefixes_at;
	bool prefixes_are_in_file;
	unsigned prefix_count;
	struct erofs_xattr_prefix *prefixes; /* Read when first needed. */

	struct buffer scratch; /* A block of a folder, or an xattr's value. */
	struct unpacker *unpacker;
	uint64_t clock;
	struct erofs_cached_cluster cache[EROFS_CACHED_CLUSTERS];
};

/* A range of a file, on its way to a sink. */
struct erofs_mapping {
	struct erofs *erofs;
	const struct erofs_inode *file;
	struct extent_sink *sink;
	uint64_t start_bytes, end_bytes;
	uint64_t shift_bytes; /* Added to offsets, modulo 2^64, as they are passed. */
	bool is_fragment;
	struct file_extent pending; /* A plain extent that the next may lengthen. */
};

static inline struct erofs *erofs_of(struct file_system *fs)
{
	return CONTAINER_OF(fs, struct erofs, fs);
}

/* erofs.c */

struct erofs_inode erofs_inode_of(const struct inode *inode);
int erofs_load_nameless(struct erofs *erofs, uint64_t number, struct erofs_inode *file,
			struct error *error);

/* read.c */

int erofs_read_metadata(struct erofs *erofs, uint64_t at, void *data, size_t length_bytes,
			struct error *error);
/* On this thread: for files that hold metadata. */
int erofs_read_file(struct erofs *erofs, const struct erofs_inode *file, uint64_t offset_bytes,
		    void *data, size_t length_bytes, struct error *error);
/* The whole result of a coded extent, until the next read. */
const uint8_t *erofs_decode_here(struct erofs *erofs, const struct file_extent *extent,
				 struct error *error);

/* map.c. These return as a sink does. */

int erofs_map_range(struct erofs_mapping *mapping, struct error *error);
int erofs_pass(struct erofs_mapping *mapping, struct file_extent extent, struct error *error);
/* The same, for an extent whose device_offset_bytes is a place among the metadata. */
int erofs_pass_tail(struct erofs_mapping *mapping, struct file_extent extent, struct error *error);
/* The file, from offset_bytes to its end, is at packed_bytes of the packed file. */
int erofs_pass_fragment(struct erofs_mapping *mapping, uint64_t offset_bytes, uint64_t packed_bytes,
			struct error *error);

/* compressed.c */

int erofs_prepare_algorithm(unsigned algorithm, struct error *error);
int erofs_map_compressed(struct erofs_mapping *mapping, struct error *error);

/* names.c */

int erofs_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	       struct error *error);
int erofs_find(struct file_system *fs, const struct inode *folder, const char *name,
	       struct inode_id *id, struct error *error);

/* xattrs.c */

int erofs_list_xattrs(struct file_system *fs, const struct inode *inode, struct xattr_sink *sink,
		      struct error *error);
