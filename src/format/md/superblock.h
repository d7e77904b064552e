/* SPDX-License-Identifier: GPL-2.0-or-later */
/* An md member's superblock, of metadata 0.90 or 1.x. */
#pragma once

#include "target/array/intent.h"

#define MD_LEVEL_LINEAR (-1)
#define MD_ROLES_MAX 1920
#define MD_BAD_RANGES_MAX 512
#define MD_UUID_BYTES 16
#define MD_NAME_BYTES 32

/* Lower roles are places in the array. */
#define MD_ROLE_NONE 0xff00
#define MD_ROLE_JOURNAL 0xfffd
#define MD_ROLE_FAULTY 0xfffe
#define MD_ROLE_SPARE 0xffff

enum md_raid0_layout {
	MD_RAID0_UNSTATED,
	MD_RAID0_ORIGINAL,
	MD_RAID0_ALTERNATE,
};

/* Offsets count from the start of the member. Nothing says that they lie inside it. */
struct md_superblock {
	const char *version; /* NULL if the device has none. */
	const char *damage;  /* NULL, or what completes "it ...". Only the UUID is then of use. */
	uint64_t offset_bytes;
	uint8_t head[INTENT_HEADER_BYTES]; /* Its start, which is all that a writer changes. */
	uint64_t rest_sum;		   /* The rest's share of the checksum. */

	/* Of the array. */
	uint8_t uuid[MD_UUID_BYTES];
	char name[MD_NAME_BYTES + 1];
	int32_t level;
	uint32_t layout, places;
	uint64_t chunk_bytes;
	uint64_t used_bytes; /* Of each member, from level 1 on. */
	uint64_t events;
	uint64_t synced_bytes; /* UINT64_MAX if it is clean. */
	bool is_reshaping, has_journal, is_clustered, has_unknown_features, is_big_endian;
	uint16_t roles[MD_ROLES_MAX]; /* By the members' numbers. */

	/* Of this member. */
	uint32_t number;
	uint64_t data_offset_bytes, data_bytes;
	bool is_rebuilding, is_replacement, is_write_mostly, has_bitmap;
	uint64_t bitmap_offset_bytes;
	uint64_t journal_tail_bytes; /* From the data's offset. */
	uint64_t bad_list_offset_bytes;
	uint32_t bad_list_bytes; /* 0 if no block is bad. */
	uint8_t bad_list_shift;
};

static inline unsigned md_role(const struct md_superblock *superblock, uint32_t number)
{
	return number < MD_ROLES_MAX ? superblock->roles[number] : MD_ROLE_SPARE;
}

/* Finding none is an error only if a place where it might be cannot be read. */
int md_read_superblock(struct device *device, struct md_superblock *superblock,
		       struct error *error);

struct md_range {
	uint64_t start_bytes, end_bytes;
};

/* Gives the member's bad blocks, by their starts, and returns their count. They may overlap. */
int md_read_bad_ranges(struct device *device, const struct md_superblock *superblock,
		       struct md_range ranges[MD_BAD_RANGES_MAX], struct error *error);

/* Its start as it is while dirty, one event after that count, and when clean again, two after. */
void md_plan_header(const struct md_superblock *superblock, uint64_t events,
		    struct intent_header *header);
