/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/slabs.h"

/* Takes as many changes as fit one block. */
static void fill_journal_block(const struct vdo_slab_change *changes, size_t count,
			       struct vdo_slab_journal_header *header,
			       struct vdo_slab_entry *entries)
{
	for (size_t i = 0; i < count; i++) {
		bool adds_pages = header->adds_pages || changes[i].change == VDO_ADD_PAGE;

		if (i >= vdo_slab_journal_capacity(adds_pages))
			break;
		entries[header->entry_count++] =
			(struct vdo_slab_entry){changes[i].block, changes[i].change};
		header->adds_pages = adds_pages;
		header->recovery_point = changes[i].recovery_point;
	}
}

void vdo_slab_append(struct vdo_batch *batch, struct vdo_slab *slabs,
		     const struct vdo_slab_change *changes, size_t count)
{
	const struct vdo_super *super = &batch->disk->super;
	struct vdo_slab *slab = &slabs[changes->slab];
	uint64_t head = slab->next_sequence;
	struct vdo_slab_entry entries[VDO_SLAB_JOURNAL_ENTRIES_MAX];

	for (size_t taken = 0; taken < count;) {
		struct vdo_slab_journal_header header = {
			.head = head,
			.sequence = slab->next_sequence++,
		};
		uint8_t *block =
			vdo_batch_block(batch, (header.sequence - head) % VDO_BATCH_BLOCKS);

		if (block == batch->buffer)
			vdo_batch_wait(batch);
		fill_journal_block(changes + taken, count - taken, &header, entries);
		vdo_slab_journal_encode(super->nonce, &header, entries, block);
		vdo_batch_start(batch, REQUEST_WRITE,
				vdo_slab_journal_pbn(super, changes->slab, header.sequence), 1,
				block);
		slab->last_point = vdo_point(header.sequence, header.entry_count - 1);
		taken += header.entry_count;
	}
	vdo_batch_wait(batch);
	slab->dirty = true;
}

/* Some consecutive count blocks of one slab, which fit the batch's buffer. */
struct window {
	uint64_t first_block, blocks;
	uint8_t counts[VDO_BATCH_BLOCKS * VDO_COUNTS_PER_BLOCK];
};

static void write_window(struct vdo_batch *batch, const struct vdo_slab *slabs, uint32_t slab,
			 const struct window *window)
{
	for (uint64_t i = 0; i < window->blocks; i++)
		vdo_counts_encode(window->counts + i * VDO_COUNTS_PER_BLOCK, slabs[slab].last_point,
				  vdo_batch_block(batch, i));
	vdo_batch_write(batch, vdo_slab_counts_pbn(&batch->disk->super, slab) + window->first_block,
			window->blocks, batch->buffer);
}

static void read_window(struct vdo_batch *batch, uint32_t slab, struct window *window)
{
	uint64_t commit_points[VDO_COUNT_SECTORS];

	vdo_batch_read(batch, vdo_slab_counts_pbn(&batch->disk->super, slab) + window->first_block,
		       window->blocks, batch->buffer);
	for (uint64_t i = 0; i < window->blocks; i++)
		vdo_counts_decode(vdo_batch_block(batch, i),
				  window->counts + i * VDO_COUNTS_PER_BLOCK, commit_points);
}

/* Shrinks it to the blocks from the first that changes to the last. */
static void narrow_window(struct window *window, const struct vdo_slab_change *changes,
			  size_t count)
{
	uint64_t first = UINT64_MAX, end = 0;

	for (size_t i = 0; i < count; i++) {
		uint64_t block = changes[i].block / VDO_COUNTS_PER_BLOCK;

		if (block - window->first_block < window->blocks) {
			first = min_u64(first, block);
			end = max_u64(end, block + 1);
		}
	}
	window->first_block = first;
	window->blocks = end ? end - first : 0;
}

static void change_window(struct vdo_batch *batch, struct vdo_slab *slab, struct window *window,
			  const struct vdo_slab_change *changes, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t index = changes[i].block - window->first_block * VDO_COUNTS_PER_BLOCK;

		if (index >= window->blocks * VDO_COUNTS_PER_BLOCK)
			continue;
		slab->free_blocks -= !window->counts[index];
		if (!vdo_count_apply(&window->counts[index], changes[i].change))
			vdo_batch_damaged(batch, "the count of the data",
					  vdo_slab_pbn(&batch->disk->super, changes[i].slab) +
						  changes[i].block);
		slab->free_blocks += !window->counts[index];
	}
}

static bool open_window(struct window *window, const struct vdo_super *super, uint64_t first_block)
{
	if (first_block >= super->slab.count_blocks)
		return false;
	window->first_block = first_block;
	window->blocks = min_u64(VDO_BATCH_BLOCKS, super->slab.count_blocks - first_block);
	return true;
}

void vdo_slab_apply(struct vdo_batch *batch, struct vdo_slab *slabs,
		    const struct vdo_slab_change *changes, size_t count)
{
	struct vdo_slab *slab = &slabs[changes->slab];
	struct window window;

	for (uint64_t first = 0; open_window(&window, &batch->disk->super, first);
	     first += VDO_BATCH_BLOCKS) {
		if (slab->has_counts) {
			narrow_window(&window, changes, count);
			if (!window.blocks)
				continue;
			read_window(batch, changes->slab, &window);
		} else {
			memset(window.counts, 0, window.blocks * VDO_COUNTS_PER_BLOCK);
		}
		change_window(batch, slab, &window, changes, count);
		write_window(batch, slabs, changes->slab, &window);
	}
	slab->has_counts = true;
	slab->dirty = false;
}

void vdo_slab_store(struct vdo_batch *batch, struct vdo_slab *slabs, uint32_t slab,
		    const uint8_t *counts)
{
	const struct vdo_super *super = &batch->disk->super;
	struct window window;

	for (uint64_t first = 0; open_window(&window, super, first); first += VDO_BATCH_BLOCKS) {
		uint64_t start = min_u64(first * VDO_COUNTS_PER_BLOCK, super->slab.data_blocks);
		uint64_t length = window.blocks * VDO_COUNTS_PER_BLOCK;

		memset(window.counts, 0, length);
		memcpy(window.counts, counts + start,
		       min_u64(length, super->slab.data_blocks - start));
		write_window(batch, slabs, slab, &window);
	}
	slabs[slab].has_counts = true;
	slabs[slab].dirty = false;
}

void vdo_slabs_summarise(struct vdo_batch *batch, const struct vdo_slab *slabs)
{
	const struct vdo_super *super = &batch->disk->super;
	/* The kernel takes the entries beyond the last slab as they are when a volume grows. */
	const struct vdo_slab unused = {.free_blocks = (uint32_t)super->slab.data_blocks};

	for (uint32_t i = 0; i < VDO_SLABS_MAX; i++) {
		const struct vdo_slab *slab = i < super->slab_count ? &slabs[i] : &unused;
		struct vdo_summary_entry entry = {
			.free_hint = vdo_free_hint(&super->slab, slab->free_blocks),
			.has_counts = slab->has_counts,
			.dirty = slab->dirty,
		};

		/* An empty journal is at offset 0, although its first block will be number 1. */
		if (slab->next_sequence > 1)
			entry.journal_offset =
				(uint8_t)(slab->next_sequence % super->slab.journal_blocks);
		vdo_summary_set(batch->buffer, 1, i, entry);
	}
	vdo_batch_write(batch, super->partitions[VDO_PARTITION_SUMMARY].pbn,
			VDO_SUMMARY_COPY_BLOCKS, batch->buffer);
}
