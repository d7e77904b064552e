/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * FAT12, FAT16, FAT32 and exFAT. They share clusters, chains and lookups, and differ in their boot
 * sectors and their folders' entries. There are no inodes: a file's number is its entry's place.
 */
#pragma once

#include <iconv.h>
#include <locale.h>

#include "files/file_system.h"
#include "files/id_table.h"

#define FAT_ROOT 1
#define FAT_ENTRY_BYTES 32
#define FAT_FIRST_CLUSTER 2
#define FAT_NAME_MAX_UNITS 255
#define FAT_FOLDER_MAX_BYTES (256 * MIB)

#define FAT_READ_ONLY 0x01
#define FAT_FOLDER 0x10

/* In struct inode's own. */
struct fat_file {
	uint64_t number;
	uint32_t first_cluster;
	bool is_contiguous; /* It has no chain. */
	bool has_no_size;   /* It ends where its chain does. */
	bool fails_checksum;
	uint64_t size_bytes;
	uint64_t valid_bytes; /* The rest reads as zeros. */
};

/* Where a file's chain was last followed to. */
struct fat_bookmark {
	uint64_t number;
	uint32_t index, cluster;
};

/* Goes through a folder's entries. */
struct fat_cursor {
	struct fat *fat;
	uint64_t at;
	uint64_t left_bytes;
	uint32_t cluster; /* 0 in the fixed root of FAT12 and FAT16. */
	bool is_contiguous;
	struct error *damage; /* The first. Its kind is 0 until then. */
};

/* In UTF-16, in the host's byte order. */
struct fat_name {
	size_t count;
	uint16_t units[FAT_NAME_MAX_UNITS + 15];
};

struct fat_name_sink {
	/* The alias is the short name of a file that has a long one too, or NULL. */
	int (*take)(struct fat_name_sink *sink, struct fat_name *name, const struct fat_name *alias,
		    uint64_t number, struct error *error);
};

struct fat {
	struct file_system fs;
	int (*pass_names)(struct fat_cursor *cursor, struct fat_name_sink *sink,
			  struct error *error);

	unsigned cluster_bits;
	uint32_t clusters;
	uint64_t clusters_at;
	uint32_t root_cluster;
	uint64_t root_at, root_bytes; /* If there is no root cluster. */

	unsigned link_bits; /* 12, 16, 28 or 32. */
	uint64_t table_at, table_bytes;
	uint64_t spare_table_at; /* 0 if there is no copy. */
	uint64_t window_start, window_bytes;
	uint8_t window[512 + 1]; /* Of the table. A 12-bit link may straddle two sectors. */

	/* exFAT's own files. They are empty until the root folder has been read. */
	struct fat_file allocation_bitmap, case_table;
	unsigned active_table; /* Each table has its own bitmap. */

	/* A bit for each cluster. All but the first are made when a chain is first in doubt. */
	uint8_t *claimed;
	uint8_t *has_link_to_it;     /* Or it is part of a file that has no chain. */
	uint8_t *is_join;	     /* A chain that leads here meets another, or itself. */
	uint8_t *is_counted;	     /* The link from it is in those two. */
	struct id_table sound_files; /* Pages of bits, by their numbers. */
	uint64_t wasted_steps;
	struct fat_bookmark bookmarks[16];

	iconv_t to_utf8, from_utf8;
	locale_t locale;
	uint16_t code_page[256];
};

static inline struct fat *fat_of(struct file_system *fs)
{
	return CONTAINER_OF(fs, struct fat, fs);
}

/* chain.c */

int fat_start_chains(struct fat *fat, struct error *error);
void fat_stop_chains(struct fat *fat);
int fat_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	    struct error *error);
/* If its chain is damaged, the cursor covers the part before that. */
struct fat_cursor fat_open_folder(struct fat *fat, const struct fat_file *folder,
				  struct error *damage);
/* False at the end. One that cannot be read is skipped. Its place is then just before at. */
bool fat_next_entry(struct fat_cursor *cursor, uint8_t entry[FAT_ENTRY_BYTES]);
void fat_note_damage(struct fat_cursor *cursor, const struct error *damage);
int fat_refuse_checksum(struct error *error);

/* fat.c */

/* When the boot sector has been decoded. */
int fat_start(struct fat *fat, struct error *error);
void fat_close(struct file_system *fs);
int fat_open_converter(iconv_t *converter, const char *to, const char *from, struct error *error);
struct fat_file fat_file_of(const struct inode *inode);
void fat_fill_inode(struct inode *inode, unsigned attributes, struct fat_file file);
void fat_fill_root(const struct fat *fat, struct inode *inode);
time_t fat_seconds(unsigned date, unsigned time);
int fat_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	     struct error *error);
int fat_find(struct file_system *fs, const struct inode *folder, const char *name,
	     struct inode_id *id, struct error *error);

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define FAT_UTF16 "UTF-16LE"
#else
#define FAT_UTF16 "UTF-16BE"
#endif
