/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One shard's names in memory: a hash table that grows a segment at a time up to a limit, and then
 * forgets its oldest entries. It has no lock.
 *
 * A key is a part of a name. Each segment holds a range of keys and is cut in two when it fills, so
 * no call moves more than one segment's entries, and the table can be read out in order.
 */
#pragma once

#include "target/vdo/format/mapping.h"

#define NAME_TABLE_KEY_BITS 40
#define NAME_TABLE_SEGMENT_SLOTS 4096U
#define NAME_TABLE_SEGMENT_BYTES (NAME_TABLE_SEGMENT_SLOTS * UINT64_C(12))
/* What a segment holds at least, once it has begun to forget. */
#define NAME_TABLE_SEGMENT_NAMES 3200U

struct name_entry {
	uint64_t key;
	struct vdo_mapping mapping; /* With PBN 0, there is no entry. */
	uint16_t chapter;	    /* The low bits of its number: the entry's date. */
};

/* Keys are below key_limit. NULL if out of memory. */
struct name_table *name_table_create(uint64_t key_limit, uint32_t segments_max);
void name_table_destroy(struct name_table *table);

void name_table_prefetch(const struct name_table *table, uint64_t key);
struct name_entry name_table_get(const struct name_table *table, uint64_t key);

/* No entry has a later chapter than this one. */
void name_table_put(struct name_table *table, struct name_entry entry);

/*
 * Copies out, in no order, the entries of the segment that starts at *next_key, and moves that on
 * to the next segment, or to the key limit and beyond. Start at 0. Returns how many there are.
 */
size_t name_table_read(const struct name_table *table, uint64_t *next_key,
		       struct name_entry entries[NAME_TABLE_SEGMENT_SLOTS]);
