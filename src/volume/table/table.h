/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Device-mapper tables: what their text says, with no I/O. docs/tables.md has the syntax. */
#pragma once

#include "target/verity/format.h"

#define TABLE_SECTOR_BYTES 512
#define TABLE_TEXT_MAX_BYTES (16 * MIB)
#define TABLE_LINES_MAX 200000
/* These count only what the volume uses. */
#define TABLE_FILES_MAX 512
#define TABLE_MAPPED_MAX 1024
#define TABLE_LAYERS_MAX 1024 /* Lines of crypt, verity and vdo. */
#define TABLE_DEPTH_MAX 32
#define TABLE_NAME_MAX_BYTES 255 /* The kernel's have 127. */
/*
 * Lines of vdo, or of verity with FEC. Each keeps up to three helper threads waiting for I/O, which
 * needs a helper too. With the layers of --stack, they must not take all 64.
 */
#define TABLE_WAITERS_MAX 12

enum table_target {
	TABLE_LINEAR,
	TABLE_STRIPED,
	TABLE_ZERO,
	TABLE_ERROR,
	TABLE_CRYPT,
	TABLE_VERITY,
	TABLE_VDO,
	TABLE_TARGET_COUNT
};

/* A file, or a mapped device: one that lines of the text make. */
struct table_device {
	const char *name;	  /* Empty for the device of the lines that have none. */
	unsigned line_number;	  /* Its first line, or a file's first mention. */
	struct table_line *lines; /* NULL for a file. */
	size_t line_count;
	uint64_t size_bytes; /* Of a mapped device. */
	unsigned index;	     /* In the table's devices. */

	/* The parser's own. */
	bool is_mapped, is_used, is_entered, is_listed;
	unsigned height;
	struct table_line *last_line;
	struct table_device *next_mapped;
};

/* A range that a line needs of another device. Nothing has checked that it is there. */
struct table_range {
	struct table_device *device;
	uint64_t offset_bytes, length_bytes;
};

struct table_crypt {
	const char *cipher;
	const char *key_digits; /* In the text. */
	size_t key_bytes;
	uint64_t iv_offset_sectors;
	uint32_t sector_bytes;
	bool iv_large_sectors, allow_discards;
};

enum {
	TABLE_VERITY_DATA,
	TABLE_VERITY_HASH,
	TABLE_VERITY_FEC,
	TABLE_VERITY_RANGES_MAX
};

struct table_verity {
	struct verity_geometry geometry;
	uint8_t root[BLOCK_HASH_DIGEST_MAX_BYTES];
	unsigned fec_roots; /* 0 without FEC. It covers all of the hash device's range. */
	bool ignore_corruption, ignore_zero_blocks, check_at_most_once;
};

struct table_vdo {
	uint64_t physical_blocks; /* 0: all of the device. */
	bool deduplication, compression;
};

struct table_line {
	struct table_line *next; /* Of the same device, from where this one ends. */
	unsigned number;
	enum table_target target;
	uint64_t start_bytes, size_bytes;
	struct table_range *ranges;
	unsigned range_count;
	union {
		uint64_t chunk_bytes; /* striped. */
		struct table_crypt *crypt;
		struct table_verity *verity;
		struct table_vdo *vdo;
	};

	/* The parser's own: the target and its arguments, in the text, each ended by a NUL. */
	char *words;
	unsigned word_count;
};

struct table {
	/* The volume is the last. The others are what it uses, each after what that one uses. */
	struct table_device *devices[TABLE_FILES_MAX + TABLE_MAPPED_MAX];
	unsigned device_count;
	bool read_only; /* It has a verity line. */

	/* The parser's own. */
	struct table_block *blocks;
	void *mapped_tree, *file_tree;
	struct table_device *first_mapped, *last_mapped;
	unsigned file_count, layer_count, waiter_count;
};

/*
 * The text is cut up in place, and one byte after it is overwritten too. Of the result, only keys
 * stay in it. The name picks the volume, and is NULL for the one device that no other uses.
 */
struct table *table_parse(char *text, size_t length, const char *name, struct error *error);

/* NULL is fine. */
void table_free(struct table *table);

/* Zeroed memory that is freed with the table. */
void *table_allocate(struct table *table, size_t count, size_t item_bytes, struct error *error);

const char *table_target_name(enum table_target target);

/* Whether a file's name has the form MAJOR:MINOR. */
bool table_is_device_number(const char *name);

/* Puts the line and its target in front of the message. Returns -1. */
int table_blame(const struct table_line *line, struct error *error);

/* Takes whatever could be a key out of the message. Returns -1. */
int table_conceal(struct error *error);
