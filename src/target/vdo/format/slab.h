/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A slab's reference counts, its journal of changes to them, and its entry in the summary. */
#pragma once

#include "target/vdo/format/header.h"

#define VDO_COUNTS_PER_SECTOR 504U
#define VDO_COUNT_SECTORS 8U
#define VDO_COUNTS_PER_BLOCK (VDO_COUNT_SECTORS * VDO_COUNTS_PER_SECTOR)
#define VDO_COUNT_MAX 254 /* Also the count of every page of the map. */
#define VDO_SLAB_JOURNAL_ENTRIES_MAX 1353

static inline uint64_t vdo_slab_counts_pbn(const struct vdo_super *super, uint32_t slab)
{
	return vdo_slab_pbn(super, slab) + super->slab.data_blocks;
}

/*
 * Fills VDO_COUNTS_PER_BLOCK counts, and for each sector of them the point in the slab's journal of
 * the last entry that they include. A block that was only reserved comes out as free.
 */
void vdo_counts_decode(const uint8_t *block, uint8_t *counts, uint64_t *commit_points);
void vdo_counts_encode(const uint8_t *counts, uint64_t commit_point, uint8_t *block);

enum vdo_count_change {
	VDO_DECREMENT,
	VDO_INCREMENT,
	VDO_ADD_PAGE,
};

/* False, with no change, if the count does not allow it. */
bool vdo_count_apply(uint8_t *count, enum vdo_count_change change);

struct vdo_slab_entry {
	uint32_t block; /* Within the slab. */
	enum vdo_count_change change;
};

/* Where a block of a slab's journal lies. The first is number 1. */
static inline uint64_t vdo_slab_journal_pbn(const struct vdo_super *super, uint32_t slab,
					    uint64_t sequence)
{
	return vdo_slab_counts_pbn(super, slab) + super->slab.count_blocks +
	       sequence % super->slab.journal_blocks;
}

struct vdo_slab_journal_header {
	uint64_t head; /* The oldest block that is still needed. */
	uint64_t sequence;
	uint64_t recovery_point; /* Of the last change included. */
	unsigned entry_count;
	bool adds_pages; /* Whether any entry does, which leaves room for fewer. */
};

static inline unsigned vdo_slab_journal_capacity(bool adds_pages)
{
	return adds_pages ? 1299 : VDO_SLAB_JOURNAL_ENTRIES_MAX;
}

/* Whether the block was ever written as part of this volume. The header is not yet checked. */
bool vdo_slab_journal_decode(const uint8_t *block, uint64_t nonce,
			     struct vdo_slab_journal_header *header);

/* The index is below the block's capacity. */
struct vdo_slab_entry vdo_slab_entry_decode(const uint8_t *block, unsigned index);

/* Fills the whole block, from header->entry_count entries. */
void vdo_slab_journal_encode(uint64_t nonce, const struct vdo_slab_journal_header *header,
			     const struct vdo_slab_entry *entries, uint8_t *block);

struct vdo_summary_entry {
	uint8_t journal_offset; /* Where the next block of the slab's journal goes. */
	uint8_t free_hint;
	bool has_counts; /* If not, they are all 0, and their blocks hold garbage. */
	bool dirty;	 /* The journal holds entries that the counts may lack. */
};

/* The summary is VDO_SUMMARY_BLOCKS long, with a copy for each zone. Only one copy counts. */
struct vdo_summary_entry vdo_summary_get(const uint8_t *summary, unsigned zones, uint32_t slab);
void vdo_summary_set(uint8_t *summary, unsigned zones, uint32_t slab,
		     struct vdo_summary_entry entry);

uint8_t vdo_free_hint(const struct vdo_slab_shape *shape, uint64_t free_blocks);
