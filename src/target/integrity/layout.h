/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * dm-integrity on the disk: a superblock, a journal, and then areas, each of which is tags followed
 * by their blocks. With a separate data device, only the tags follow the journal.
 */
#pragma once

#include "target/target.h"

#define INTEGRITY_SUPER_BYTES (4 * KIB)
#define INTEGRITY_BLOCK_MAX_BYTES 4096
#define INTEGRITY_TAG_MAX_BYTES 255
#define INTEGRITY_SALT_BYTES 16
/* A section of the journal starts with this many sectors of entries. */
#define INTEGRITY_ENTRY_SECTORS 8
/* A section's MAC, if it has one, is spread over those sectors. */
#define INTEGRITY_JOURNAL_MAC_BYTES 64
#define INTEGRITY_LAPS 4
/* Linux offers a multiple of this. */
#define INTEGRITY_SIZE_UNIT_BYTES (4 * KIB)

enum integrity_flag {
	INTEGRITY_JOURNAL_MAC = 1 << 0,
	INTEGRITY_RECALCULATING = 1 << 1,
	INTEGRITY_DIRTY_BITMAP = 1 << 2, /* A bitmap is where the journal would be. */
	INTEGRITY_FIXED_PADDING = 1 << 3,
	INTEGRITY_SALTED = 1 << 4, /* Linux's fix_hmac. */
};

struct integrity_layout {
	/* The superblock. */
	uint32_t flags;
	uint32_t block_bytes, tag_bytes;
	uint32_t sections;
	unsigned interleave_shift; /* An area has 2^this sectors. 0: the data is elsewhere. */
	unsigned bitmap_shift;	   /* A bit stands for 2^this blocks. */
	uint64_t size_bytes;
	uint64_t tagged_bytes; /* Less than the size while the tags are being recalculated. */
	uint8_t salt[INTEGRITY_SALT_BYTES];

	/* What integrity_layout_derive makes of that. */
	uint32_t entry_bytes, section_entries, section_bytes;
	uint64_t journal_bytes;
	uint64_t area_tag_bytes;

	uint8_t as_loaded[SECTOR_BYTES]; /* For verifying its MAC. */
	struct integrity_seal *seal;	 /* Needed to write a journal that has keys: see seal.h. */
};

/* Blocks that lie together, as their tags do. The offsets count from each device's start. */
struct integrity_run {
	uint64_t data_offset_bytes, tag_offset_bytes;
	uint64_t blocks;
};

void integrity_layout_derive(struct integrity_layout *layout);

/* Reads the superblock at that offset. Whether the device is large enough is not judged. */
int integrity_layout_load(struct integrity_layout *layout, struct device *device,
			  uint64_t offset_bytes, struct error *error);

void integrity_layout_encode(const struct integrity_layout *layout,
			     uint8_t super[INTEGRITY_SUPER_BYTES]);

/* Writes it, durably. */
int integrity_layout_store(const struct integrity_layout *layout, struct device *device,
			   uint64_t offset_bytes, struct error *error);

/* The run that starts at that block, and has at most that many. */
struct integrity_run integrity_locate(const struct integrity_layout *layout, uint64_t block,
				      uint64_t blocks);

/* How much it takes of the device that has the superblock. */
uint64_t integrity_extent_bytes(const struct integrity_layout *layout);

/* The size of an interleaved volume that fills that much of a device. */
uint64_t integrity_capacity_bytes(const struct integrity_layout *layout, uint64_t room_bytes);

/* In whole sectors. */
uint64_t integrity_bitmap_bytes(const struct integrity_layout *layout);
