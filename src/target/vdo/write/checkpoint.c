/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/checkpoint.h"

#include <errno.h>
#include <stdlib.h>

int vdo_checkpointer_init(struct vdo_checkpointer *checkpointer, const struct vdo_disk *disk,
			  struct error *error)
{
	*checkpointer = (struct vdo_checkpointer){
		.super = disk->super,
		.slabs = calloc(disk->super.slab_count, sizeof(*checkpointer->slabs)),
	};
	if (!checkpointer->slabs)
		return error_no_memory(error);
	return vdo_batch_init(&checkpointer->batch, disk, error);
}

void vdo_checkpointer_release(struct vdo_checkpointer *checkpointer)
{
	vdo_batch_release(&checkpointer->batch);
	vdo_replay_release(&checkpointer->changes);
	free(checkpointer->slabs);
}

/* A first write that tears could put a good header in front of garbage. Zeros are harmless. */
static void wipe_blank_pages(struct vdo_batch *batch, const uint64_t *pbns, unsigned count)
{
	void *zeros = batch->disk->device->engine->zeros;
	bool wiped = false;

	for (unsigned i = 0; i < count; i++) {
		const uint8_t *page = vdo_batch_block(batch, i);

		if (vdo_page_classify(page, batch->disk->super.nonce, pbns[i]) == VDO_PAGE_BLANK &&
		    memcmp(page, zeros, VDO_BLOCK_BYTES) != 0) {
			vdo_batch_start(batch, REQUEST_WRITE, pbns[i], 1, zeros);
			wiped = true;
		}
	}
	if (wiped)
		vdo_batch_flush(batch);
}

static void rewrite_pages(struct vdo_batch *batch, const struct vdo_replay *changes,
			  const uint64_t *pbns, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		vdo_batch_start(batch, REQUEST_READ, pbns[i], 1, vdo_batch_block(batch, i));
	if (!vdo_batch_wait(batch))
		return;
	wipe_blank_pages(batch, pbns, count);
	for (unsigned i = 0; i < count; i++) {
		uint8_t *page = vdo_batch_block(batch, i);

		if (vdo_replay_page(changes, batch->disk->super.nonce, pbns[i], page) ==
		    VDO_PAGE_MISPLACED)
			vdo_batch_damaged(batch, "the page of the map", pbns[i]);
		vdo_batch_start(batch, REQUEST_WRITE, pbns[i], 1, page);
	}
	vdo_batch_wait(batch);
}

void vdo_write_pages(struct vdo_batch *batch, const struct vdo_replay *changes)
{
	uint64_t pbns[VDO_BATCH_BLOCKS];
	unsigned count = 0;

	for (size_t i = 0; i < changes->map_change_count; i++) {
		uint64_t pbn = changes->map_changes[i].page_pbn;

		if (count && pbns[count - 1] == pbn)
			continue;
		if (count == VDO_BATCH_BLOCKS) {
			rewrite_pages(batch, changes, pbns, count);
			count = 0;
		}
		pbns[count++] = pbn;
	}
	rewrite_pages(batch, changes, pbns, count);
}

static int gather(struct vdo_replay *changes, const struct vdo_journal *journal,
		  const struct vdo_epoch *epoch, struct error *error)
{
	changes->map_change_count = changes->slab_change_count = 0;
	for (uint64_t sequence = epoch->first_sequence; sequence < epoch->end_sequence;
	     sequence++) {
		const struct vdo_journal_entry *entry =
			vdo_journal_block(journal, sequence)->entries;

		for (unsigned index = 0; index < VDO_JOURNAL_ENTRIES; index++, entry++)
			if (!vdo_journal_is_padding(journal, entry) &&
			    vdo_replay_add(changes, journal->super, sequence, index, entry, error))
				return -1;
	}
	vdo_replay_sort(changes);
	return 0;
}

static void each_slab(struct vdo_checkpointer *checkpointer,
		      void (*write)(struct vdo_batch *, struct vdo_slab *,
				    const struct vdo_slab_change *, size_t))
{
	const struct vdo_replay *changes = &checkpointer->changes;

	for (size_t first = 0, count; first < changes->slab_change_count; first += count) {
		vdo_replay_slab(changes, changes->slab_changes[first].slab, &count);
		write(&checkpointer->batch, checkpointer->slabs, changes->slab_changes + first,
		      count);
	}
}

void vdo_checkpoint(struct vdo_checkpointer *checkpointer, const struct vdo_journal *journal,
		    const struct vdo_epoch *epoch)
{
	struct vdo_batch *batch = &checkpointer->batch;

	if (gather(&checkpointer->changes, journal, epoch, &batch->error)) {
		batch->status = -ENOMEM;
		return;
	}

	/* A replay heals a torn page, and ignores slab journal blocks that no summary names. */
	vdo_write_pages(batch, &checkpointer->changes);
	each_slab(checkpointer, vdo_slab_append);
	vdo_batch_flush(batch);

	/* From here a replay skips these changes to the counts, and a scrub makes them. */
	vdo_slabs_summarise(batch, checkpointer->slabs);
	vdo_batch_flush(batch);

	/* Each sector says how much of the slab's journal it includes, so these too may tear. */
	each_slab(checkpointer, vdo_slab_apply);
	vdo_batch_flush(batch);

	/* Either of these is right without the other. */
	vdo_slabs_summarise(batch, checkpointer->slabs);
	checkpointer->super.journal_start = epoch->end_sequence;
	checkpointer->super.logical_blocks_used = epoch->logical_blocks_used;
	checkpointer->super.map_pages = epoch->map_pages;
	vdo_batch_commit_super(batch, &checkpointer->super);
}
