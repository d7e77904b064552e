/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Blocks of the recovery journal: a ring of changes to the map. Block n lies at n % its size. */
#pragma once

#include "target/vdo/format/header.h"

#define VDO_JOURNAL_ENTRIES 217U

struct vdo_journal_header {
	uint64_t map_head;  /* The oldest block whose changes the map's pages may lack. */
	uint64_t slab_head; /* The same for the slabs' journals. */
	uint64_t sequence;
	uint64_t logical_blocks_used, map_pages; /* Before the block's first entry. */
	unsigned entry_count;
};

struct vdo_journal_entry {
	uint64_t page_pbn;
	uint16_t slot;
	bool adds_page; /* The slot is in the parent of a new page. */
	struct vdo_mapping mapping, old_mapping;
};

enum vdo_journal_kind {
	VDO_JOURNAL_FOREIGN, /* Never written, or from before the volume's last recovery. */
	VDO_JOURNAL_CURRENT,
	VDO_JOURNAL_OLD_FORMAT, /* Only the header's heads and sequence number mean anything. */
};

enum vdo_journal_kind vdo_journal_header_decode(const uint8_t *block, const struct vdo_super *super,
						struct vdo_journal_header *header);

/*
 * Whether an entry, of those that the header counts, reached the disk. A block can tear between
 * sectors, so an entry may be missing while a later one is there.
 */
bool vdo_journal_has_entry(const uint8_t *block, unsigned index);

struct vdo_journal_entry vdo_journal_entry_decode(const uint8_t *block, unsigned index);
bool vdo_journal_entry_is_valid(const struct vdo_super *super,
				const struct vdo_journal_entry *entry);

/* Fills the whole block, from header->entry_count entries. */
void vdo_journal_encode(const struct vdo_super *super, const struct vdo_journal_header *header,
			const struct vdo_journal_entry *entries, uint8_t *block);

/* As slabs record it: an entry's increment comes first, then its decrement. */
static inline uint64_t vdo_recovery_point(uint64_t sequence, unsigned index, bool decrement)
{
	return vdo_point(sequence, 2 * index + decrement);
}
