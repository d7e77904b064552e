/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The metadata of small, clean arrays, each in a block that starts as zeros. */
#pragma once

#include "target/array/shape.h"

#define METADATA_BYTES (4 * KIB)
/* Where md's 1.2 and dm-raid keep things. */
#define MD_SUPERBLOCK_AT (4 * KIB)
#define MD_BITMAP_AT (8 * KIB)
#define MD_BAD_LIST_AT (12 * KIB)
#define DM_BITMAP_AT (4 * KIB)
#define DATA_AT (16 * KIB)
#define BITMAP_HEADER_BYTES 256
#define LOG_BITS_AT 1024

/* The member after the last is the journal. */
void put_md_superblock(uint8_t *block, const struct array_shape *shape, unsigned member,
		       uint64_t member_bytes, uint32_t features);

/* Of 0.90. */
void put_old_md_superblock(uint8_t *block, const struct array_shape *shape, unsigned member,
			   uint64_t member_bytes);

/* For either of those, however damaged. */
void mend_md_checksum(uint8_t *block);

void put_dm_superblock(uint8_t *block, const struct array_shape *shape, unsigned leg,
		       uint64_t size_bytes);
void put_bitmap(uint8_t *block, uint32_t region_bytes);
void put_mirror_log(uint8_t *block, uint64_t regions);
