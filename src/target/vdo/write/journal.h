/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The entries of the recovery journal that no checkpoint has finished with, in memory. A position
 * counts entries from the start of block 0. An epoch is the whole blocks that one checkpoint takes,
 * and there are at most two: the one in a checkpoint, and the open one.
 *
 * An entry never changes, so other threads may read those that the owner has told them of.
 */
#pragma once

#include "target/vdo/format/journal.h"
#include "target/vdo/write/batch.h"

struct vdo_journal_block {
	uint64_t logical_blocks_used, map_pages; /* Before its first entry. */
	struct vdo_journal_entry entries[VDO_JOURNAL_ENTRIES];
};

struct vdo_journal {
	/* Constant. */
	const struct vdo_super *super;
	uint64_t epoch_blocks;		  /* The most that one has. */
	struct vdo_journal_block *blocks; /* A ring, with room for two epochs. */

	uint64_t head_sequence;	 /* The first block that recovery needs. */
	uint64_t epoch_sequence; /* The first of the open epoch. */
	uint64_t durable_position, tail_position;
	uint64_t logical_blocks_used, map_pages; /* At the tail. */
};

/* What a commit writes. */
struct vdo_journal_span {
	uint64_t head_sequence;
	uint64_t start_position, end_position;
};

/* The longest epoch that is safe for a volume's shape. 0 if there is none. */
uint64_t vdo_journal_epoch_limit(const struct vdo_super *super);

/* It starts at the super block's journal start. All zeros is fine to release. */
int vdo_journal_init(struct vdo_journal *journal, const struct vdo_disk *disk, struct error *error);
void vdo_journal_release(struct vdo_journal *journal);

static inline uint64_t vdo_journal_epoch_capacity(const struct vdo_journal *journal)
{
	return journal->epoch_blocks * VDO_JOURNAL_ENTRIES;
}

static inline uint64_t vdo_journal_epoch_entries(const struct vdo_journal *journal)
{
	return journal->tail_position - journal->epoch_sequence * VDO_JOURNAL_ENTRIES;
}

static inline struct vdo_journal_block *vdo_journal_block(const struct vdo_journal *journal,
							  uint64_t sequence)
{
	return &journal->blocks[sequence % (2 * journal->epoch_blocks)];
}

/* The open epoch must have room. */
void vdo_journal_append(struct vdo_journal *journal, const struct vdo_journal_entry *entry);

/* Fills the last block with padding, since a short one would end a replay, and opens an epoch. */
void vdo_journal_end_epoch(struct vdo_journal *journal);

static inline bool vdo_journal_is_padding(const struct vdo_journal *journal,
					  const struct vdo_journal_entry *entry)
{
	return !entry->adds_page && entry->page_pbn == journal->super->roots_pbn;
}

/* Not on a worker. Makes durable all data that has been written, and then the span. */
void vdo_journal_commit(const struct vdo_journal *journal, const struct vdo_journal_span *span,
			struct vdo_batch *batch);
