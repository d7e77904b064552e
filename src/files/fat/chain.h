/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What chain.c and survey.c share. */
#pragma once

#include "files/fat/fat.h"

/* In place of the next cluster. */
#define LINK_BROKEN 0
#define LINK_END 1

/* How often a volume's worth of clusters is followed in vain before short cuts are taken. */
#define WASTED_ROUNDS UINT64_C(16)

static inline bool get_bit(const uint8_t *bits, uint64_t index)
{
	return bits[index / 8] >> index % 8 & 1;
}

static inline void set_bit(uint8_t *bits, uint64_t index)
{
	bits[index / 8] |= (uint8_t)(1 << index % 8);
}

static inline size_t bitmap_bytes(const struct fat *fat)
{
	return ((size_t)fat->clusters + FAT_FIRST_CLUSTER) / 8 + 1;
}

static inline bool is_cluster(const struct fat *fat, uint32_t cluster)
{
	return cluster - FAT_FIRST_CLUSTER < fat->clusters;
}

static inline uint64_t clusters_wanted(const struct fat *fat, const struct fat_file *file)
{
	const uint64_t bytes = file->has_no_size ? FAT_FOLDER_MAX_BYTES : file->size_bytes;

	return (bytes + (UINT64_C(1) << fat->cluster_bits) - 1) >> fat->cluster_bits;
}

static inline bool fat_is_fixed_root(const struct fat *fat, const struct fat_file *file)
{
	return file->number == FAT_ROOT && fat->root_bytes;
}

/* chain.c */

/* The next cluster, LINK_END or LINK_BROKEN. */
uint32_t fat_follow(struct fat *fat, uint32_t cluster, bool is_contiguous);
/* Covers the file's first clusters, without checking or claiming them. */
struct fat_cursor fat_cursor_on(struct fat *fat, const struct fat_file *file, uint64_t clusters,
				struct error *damage);

/* survey.c */

/* Fills has_link_to_it and is_join, for the whole volume and for so many links of this file. */
int fat_survey(struct fat *fat, const struct fat_file *file, uint64_t links, struct error *error);
