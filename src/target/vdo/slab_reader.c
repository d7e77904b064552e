/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/slab_reader.h"

#include <inttypes.h>
#include <stdlib.h>

#define BATCH_BLOCKS 32

struct vdo_slab_reader {
	alignas(VDO_BLOCK_BYTES) uint8_t summary[VDO_SUMMARY_BLOCKS * VDO_BLOCK_BYTES];
	uint8_t batch[BATCH_BLOCKS * VDO_BLOCK_BYTES];
	const struct vdo_disk *disk;
	const struct vdo_replay *replay;
	uint64_t count_blocks;

	/* Of the slab in hand. */
	uint32_t slab;
	uint8_t *counts;
	uint64_t *commit_points; /* One for each sector of counts. */
	uint64_t last_point;	 /* Of the entries that were gone through. */
};

struct vdo_slab_reader *vdo_slab_reader_create(const struct vdo_disk *disk,
					       const struct vdo_replay *replay, struct error *error)
{
	const struct vdo_super *super = &disk->super;
	struct vdo_slab_reader *reader = aligned_alloc(VDO_BLOCK_BYTES, sizeof(*reader));

	if (!reader) {
		error_no_memory(error);
		return NULL;
	}
	memset(reader, 0, sizeof(*reader));
	reader->disk = disk;
	reader->replay = replay;
	reader->count_blocks = (super->slab.data_blocks - 1) / VDO_COUNTS_PER_BLOCK + 1;
	reader->counts = calloc(reader->count_blocks, VDO_COUNTS_PER_BLOCK);
	reader->commit_points = calloc(reader->count_blocks * VDO_COUNT_SECTORS, sizeof(uint64_t));
	if (!reader->counts || !reader->commit_points) {
		error_no_memory(error);
	} else if (super->state != VDO_NEW && /* Whose summary is not yet written. */
		   vdo_disk_read(disk, super->partitions[VDO_PARTITION_SUMMARY].pbn,
				 VDO_SUMMARY_BLOCKS, reader->summary, error)) {
		error_format_prefix(error, "the slab summary is unreadable");
	} else {
		return reader;
	}
	vdo_slab_reader_destroy(reader);
	return NULL;
}

void vdo_slab_reader_destroy(struct vdo_slab_reader *reader)
{
	if (reader) {
		free(reader->counts);
		free(reader->commit_points);
	}
	free(reader);
}

static int load_counts(struct vdo_slab_reader *reader, bool has_counts, struct error *error)
{
	const uint64_t pbn = vdo_slab_counts_pbn(&reader->disk->super, reader->slab);

	if (!has_counts) {
		memset(reader->counts, 0, reader->count_blocks * VDO_COUNTS_PER_BLOCK);
		memset(reader->commit_points, 0,
		       reader->count_blocks * VDO_COUNT_SECTORS * sizeof(uint64_t));
		return 0;
	}
	for (uint64_t block = 0; block < reader->count_blocks; block++) {
		if (block % BATCH_BLOCKS == 0 &&
		    vdo_disk_read(reader->disk, pbn + block,
				  min_u64(BATCH_BLOCKS, reader->count_blocks - block),
				  reader->batch, error))
			return -1;
		vdo_counts_decode(reader->batch + block % BATCH_BLOCKS * VDO_BLOCK_BYTES,
				  reader->counts + block * VDO_COUNTS_PER_BLOCK,
				  reader->commit_points + block * VDO_COUNT_SECTORS);
	}
	return 0;
}

/* Into the batch. 1 if the block was ever written, 0 if not, or -1. */
static int read_journal_block(struct vdo_slab_reader *reader, uint64_t position,
			      struct vdo_slab_journal_header *header, struct error *error)
{
	const struct vdo_super *super = &reader->disk->super;

	if (vdo_disk_read(reader->disk, vdo_slab_journal_pbn(super, reader->slab, position), 1,
			  reader->batch, error))
		return -1;
	return vdo_slab_journal_decode(reader->batch, super->nonce, header);
}

/* The newest block that the summary knows of. An empty journal ends just before block 1. */
static int find_tail(struct vdo_slab_reader *reader, struct vdo_summary_entry summary,
		     struct vdo_slab_journal_header *tail, struct error *error)
{
	uint64_t blocks = reader->disk->super.slab.journal_blocks;
	int written = 0;

	if (summary.journal_offset >= blocks)
		return error_set(error, ERROR_DAMAGED,
				 "the summary puts the end of its journal at block %u of %" PRIu64,
				 summary.journal_offset, blocks);
	if (summary.journal_offset || summary.has_counts)
		written = read_journal_block(reader, summary.journal_offset + blocks - 1, tail,
					     error);
	if (written < 0)
		return -1;
	if (!written)
		*tail = (struct vdo_slab_journal_header){.head = 1};
	else if ((tail->sequence + 1) % blocks != summary.journal_offset)
		return error_set(error, ERROR_DAMAGED,
				 "block %" PRIu64 " of its journal is in the wrong place",
				 tail->sequence);
	if (!summary.dirty)
		tail->head = tail->sequence + 1;
	if (tail->sequence + 1 - tail->head > blocks)
		return error_set(error, ERROR_DAMAGED,
				 "its journal cannot reach from block %" PRIu64 " to %" PRIu64,
				 tail->head, tail->sequence);
	return 0;
}

static int apply(struct vdo_slab_reader *reader, uint64_t point, struct vdo_slab_entry entry,
		 struct error *error)
{
	reader->last_point = point;
	if (entry.block >= reader->disk->super.slab.data_blocks)
		return error_set(error, ERROR_DAMAGED,
				 "its journal names block %u, which it does not have", entry.block);
	if (point > reader->commit_points[entry.block / VDO_COUNTS_PER_SECTOR] &&
	    !vdo_count_apply(&reader->counts[entry.block], entry.change))
		return error_set(error, ERROR_DAMAGED,
				 "a journal changes the count of its block %u from %u to an "
				 "impossible one",
				 entry.block, reader->counts[entry.block]);
	return 0;
}

static int apply_journal_block(struct vdo_slab_reader *reader, uint64_t sequence,
			       struct error *error)
{
	struct vdo_slab_journal_header header;
	int written = read_journal_block(reader, sequence, &header, error);

	if (written < 0)
		return -1;
	if (!written || header.sequence != sequence ||
	    header.entry_count > vdo_slab_journal_capacity(header.adds_pages))
		return error_set(error, ERROR_DAMAGED,
				 "block %" PRIu64 " of its journal is missing or invalid",
				 sequence);
	for (unsigned index = 0; index < header.entry_count; index++)
		if (apply(reader, vdo_point(sequence, index),
			  vdo_slab_entry_decode(reader->batch, index), error))
			return -1;
	return 0;
}

/*
 * The counts may include entries of journal blocks that never reached the disk. So each change gets
 * the very point that it had, by filling blocks as the kernel does.
 */
static int apply_recovery_journal(struct vdo_slab_reader *reader,
				  const struct vdo_slab_journal_header *tail, struct error *error)
{
	size_t count;
	const struct vdo_slab_change *changes =
		vdo_replay_slab(reader->replay, reader->slab, &count);
	uint64_t sequence = tail->sequence + 1;
	unsigned index = 0;
	bool adds_pages = false;

	for (size_t i = 0; i < count; i++) {
		struct vdo_slab_entry entry = {changes[i].block, changes[i].change};

		if (changes[i].recovery_point <= tail->recovery_point)
			continue;
		if (index >=
		    vdo_slab_journal_capacity(adds_pages || entry.change == VDO_ADD_PAGE)) {
			sequence++;
			index = 0;
			adds_pages = false;
		}
		adds_pages |= entry.change == VDO_ADD_PAGE;
		if (apply(reader, vdo_point(sequence, index++), entry, error))
			return -1;
	}
	return 0;
}

static int scrub(struct vdo_slab_reader *reader, const struct vdo_slab_journal_header *tail,
		 struct error *error)
{
	reader->last_point = 0;
	for (uint64_t sequence = tail->head; sequence != tail->sequence + 1; sequence++)
		if (apply_journal_block(reader, sequence, error))
			return -1;
	if (apply_recovery_journal(reader, tail, error))
		return -1;
	for (uint64_t sector = 0; sector < reader->count_blocks * VDO_COUNT_SECTORS; sector++)
		if (reader->last_point && reader->commit_points[sector] > reader->last_point)
			return error_set(error, ERROR_DAMAGED,
					 "its counts are newer than its journal");
	return 0;
}

int vdo_slab_read(struct vdo_slab_reader *reader, uint32_t slab, struct vdo_stored_slab *stored,
		  struct error *error)
{
	struct vdo_summary_entry summary =
		vdo_summary_get(reader->summary, reader->disk->super.zones, slab);
	struct vdo_slab_journal_header tail;
	size_t changes;

	reader->slab = slab;
	vdo_replay_slab(reader->replay, slab, &changes);
	if (find_tail(reader, summary, &tail, error))
		return error_prefix(error, "slab %u", slab);
	*stored = (struct vdo_stored_slab){
		.summary = summary,
		.scrubbed = summary.dirty || changes,
		.next_sequence = tail.sequence + 1,
		.recovery_point = tail.recovery_point,
	};
	if (!summary.has_counts && !changes && tail.head == stored->next_sequence)
		return 0;
	if (load_counts(reader, summary.has_counts, error) || scrub(reader, &tail, error))
		return error_prefix(error, "slab %u", slab);
	stored->counts = reader->counts;
	stored->last_point = reader->last_point;
	return 0;
}
