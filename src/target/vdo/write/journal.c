/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/journal.h"

#include <assert.h>
#include <stdlib.h>

#include "target/vdo/format/slab.h"

/* The summary has one byte for a place in a slab's journal. */
#define SLAB_JOURNAL_BLOCKS_MAX 256
#define SLAB_JOURNAL_SPARE_BLOCKS 6
/* The entries in memory take at most this fraction of the engine's. */
#define MEMORY_DIVISOR 16

/*
 * A replay can span three epochs of the ring. In the worst case it leaves one slab's journal with
 * two changes for each entry of two epochs, and the kernel silently drops what does not fit there.
 */
uint64_t vdo_journal_epoch_limit(const struct vdo_super *super)
{
	uint64_t slab_blocks = super->slab.journal_blocks;
	uint64_t changes;

	if (slab_blocks <= SLAB_JOURNAL_SPARE_BLOCKS || slab_blocks > SLAB_JOURNAL_BLOCKS_MAX)
		return 0;
	changes = (slab_blocks - SLAB_JOURNAL_SPARE_BLOCKS) * vdo_slab_journal_capacity(true);
	return min_u64(super->journal_blocks / 4, changes / 4 / VDO_JOURNAL_ENTRIES);
}

int vdo_journal_init(struct vdo_journal *journal, const struct vdo_disk *disk, struct error *error)
{
	const struct vdo_super *super = &disk->super;
	uint64_t memory_bytes = disk->device->engine->options.memory_bytes / MEMORY_DIVISOR;

	*journal = (struct vdo_journal){
		.super = super,
		.epoch_blocks = min_u64(vdo_journal_epoch_limit(super),
					memory_bytes / (2 * sizeof(*journal->blocks))),
		.head_sequence = super->journal_start,
		.epoch_sequence = super->journal_start,
		.durable_position = super->journal_start * VDO_JOURNAL_ENTRIES,
		.tail_position = super->journal_start * VDO_JOURNAL_ENTRIES,
		.logical_blocks_used = super->logical_blocks_used,
		.map_pages = super->map_pages,
	};
	journal->blocks = calloc(2 * journal->epoch_blocks, sizeof(*journal->blocks));
	return journal->blocks ? 0 : error_no_memory(error);
}

void vdo_journal_release(struct vdo_journal *journal)
{
	free(journal->blocks);
}

void vdo_journal_append(struct vdo_journal *journal, const struct vdo_journal_entry *entry)
{
	struct vdo_journal_block *block =
		vdo_journal_block(journal, journal->tail_position / VDO_JOURNAL_ENTRIES);
	uint64_t index = journal->tail_position % VDO_JOURNAL_ENTRIES;

	assert(vdo_journal_epoch_entries(journal) < vdo_journal_epoch_capacity(journal));
	if (!index) {
		block->logical_blocks_used = journal->logical_blocks_used;
		block->map_pages = journal->map_pages;
	}
	block->entries[index] = *entry;
	journal->tail_position++;
	if (entry->adds_page) {
		journal->map_pages++;
	} else {
		journal->logical_blocks_used += entry->mapping.state != VDO_UNMAPPED;
		journal->logical_blocks_used -= entry->old_mapping.state != VDO_UNMAPPED;
	}
}

void vdo_journal_end_epoch(struct vdo_journal *journal)
{
	/* Even the largest volume uses only slot 0 of a root, so emptying slot 1 is harmless. */
	const struct vdo_journal_entry padding = {.page_pbn = journal->super->roots_pbn, .slot = 1};

	while (journal->tail_position % VDO_JOURNAL_ENTRIES)
		vdo_journal_append(journal, &padding);
	journal->epoch_sequence = journal->tail_position / VDO_JOURNAL_ENTRIES;
}

static void encode_block(const struct vdo_journal *journal, const struct vdo_journal_span *span,
			 uint64_t sequence, uint8_t *to)
{
	const struct vdo_journal_block *block = vdo_journal_block(journal, sequence);
	const struct vdo_journal_header header = {
		.map_head = span->head_sequence,
		.slab_head = span->head_sequence,
		.sequence = sequence,
		.logical_blocks_used = block->logical_blocks_used,
		.map_pages = block->map_pages,
		.entry_count = (unsigned)min_u64(
			VDO_JOURNAL_ENTRIES, span->end_position - sequence * VDO_JOURNAL_ENTRIES),
	};

	vdo_journal_encode(journal->super, &header, block->entries, to);
}

void vdo_journal_commit(const struct vdo_journal *journal, const struct vdo_journal_span *span,
			struct vdo_batch *batch)
{
	const struct vdo_super *super = journal->super;
	uint64_t sequence = span->start_position / VDO_JOURNAL_ENTRIES;
	uint64_t end_sequence = (span->end_position - 1) / VDO_JOURNAL_ENTRIES + 1;

	/* Nothing has a checksum, so no entry may reach the disk before its data. */
	vdo_batch_flush(batch);
	while (sequence < end_sequence) {
		uint64_t place = sequence % super->journal_blocks;
		uint64_t blocks = min_u64(min_u64(VDO_BATCH_BLOCKS, end_sequence - sequence),
					  super->journal_blocks - place);

		for (uint64_t i = 0; i < blocks; i++)
			encode_block(journal, span, sequence++, vdo_batch_block(batch, i));
		vdo_batch_write(batch, super->partitions[VDO_PARTITION_JOURNAL].pbn + place, blocks,
				batch->buffer);
	}
	vdo_batch_flush(batch);
}
