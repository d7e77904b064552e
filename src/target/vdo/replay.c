/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/replay.h"

#include <inttypes.h>
#include <stdlib.h>

#define WINDOW_BLOCKS 128
#define ORDER_MASK ((1U << 28) - 1)

_Static_assert(VDO_JOURNAL_BLOCKS_MAX <= ORDER_MASK / VDO_JOURNAL_ENTRIES, "orders must not wrap");

struct vdo_reader {
	const struct vdo_disk *disk;
	struct vdo_replay *replay;
	bool with_slabs;
	uint64_t map_head, slab_head;
	uint64_t window_start; /* A position in the ring. */
	uint8_t *window;
};

enum vdo_recovery vdo_recovery_of(enum vdo_state state)
{
	switch (state) {
	case VDO_DIRTY:
	case VDO_REPLAYING:
		return VDO_RECOVERY_REPLAY;
	/* The map of a read-only volume can lack flushed writes. A rebuild is its only way back. */
	case VDO_READ_ONLY:
	case VDO_FORCE_REBUILD:
	case VDO_REBUILD_FOR_UPGRADE:
		return VDO_RECOVERY_REBUILD;
	default:
		return VDO_RECOVERY_NONE;
	}
}

/* A block that cannot be read is noted as damage, and counts as never written. */
static void fill_window(struct vdo_reader *reader, uint64_t pbn, uint64_t blocks)
{
	struct error *damage = &reader->replay->damage;
	struct error ignored;

	if (!vdo_disk_read(reader->disk, pbn, blocks, reader->window, &ignored))
		return;
	for (uint64_t i = 0; i < blocks; i++) {
		uint8_t *block = reader->window + i * VDO_BLOCK_BYTES;

		if (vdo_disk_read(reader->disk, pbn + i, 1, block, damage)) {
			error_format_prefix(damage, "the VDO recovery journal is unreadable");
			memset(block, 0, VDO_BLOCK_BYTES);
		}
	}
}

static const uint8_t *block_at(struct vdo_reader *reader, uint64_t sequence)
{
	const struct vdo_super *super = &reader->disk->super;
	uint64_t position = sequence % super->journal_blocks;
	uint64_t start = round_down(position, WINDOW_BLOCKS);

	if (start != reader->window_start)
		fill_window(reader, super->partitions[VDO_PARTITION_JOURNAL].pbn + start,
			    min_u64(WINDOW_BLOCKS, super->journal_blocks));
	reader->window_start = start;
	return reader->window + (position - start) * VDO_BLOCK_BYTES;
}

/* False if no block is as new as the super block. */
static bool find_ends(struct vdo_reader *reader)
{
	const struct vdo_super *super = &reader->disk->super;
	struct vdo_replay *replay = reader->replay;
	bool found = false;

	for (uint64_t position = 0; position < super->journal_blocks; position++) {
		struct vdo_journal_header header;

		if (vdo_journal_header_decode(block_at(reader, position), super, &header) ==
			    VDO_JOURNAL_FOREIGN ||
		    header.sequence % super->journal_blocks != position)
			continue;
		if (header.sequence >= replay->highest_sequence) {
			replay->highest_sequence = header.sequence;
			found = true;
		}
		if (found) {
			reader->map_head = max_u64(reader->map_head, header.map_head);
			reader->slab_head = max_u64(reader->slab_head, header.slab_head);
		}
	}
	return found;
}

/* 1 if the ring holds that very block, 0 if not, or -1. */
static int find_block(struct vdo_reader *reader, uint64_t sequence,
		      struct vdo_journal_header *header, struct error *error)
{
	enum vdo_journal_kind kind =
		vdo_journal_header_decode(block_at(reader, sequence), &reader->disk->super, header);

	if (kind == VDO_JOURNAL_FOREIGN || header->sequence != sequence)
		return 0;
	if (kind == VDO_JOURNAL_OLD_FORMAT)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s needs recovery, and its VDO recovery journal is in the old "
				 "format; start and stop it with the kvdo module that wrote it",
				 reader->disk->device->name);
	return 1;
}

/* The array with room for one more item, or NULL if that fails, which leaves it as it was. */
static void *with_room(void *items, size_t count, size_t *capacity, size_t item_bytes)
{
	size_t wanted = max_u64(2 * count, VDO_JOURNAL_ENTRIES);

	if (count < *capacity)
		return items;
	items = reallocarray(items, wanted, item_bytes);
	if (items)
		*capacity = wanted;
	return items;
}

static int add_map_change(struct vdo_replay *replay, const struct vdo_journal_entry *entry,
			  struct error *error)
{
	size_t count = replay->map_change_count;
	struct vdo_map_change *changes =
		with_room(replay->map_changes, count, &replay->map_capacity, sizeof(*changes));

	if (!changes)
		return error_no_memory(error);
	changes[count] = (struct vdo_map_change){
		.page_pbn = entry->page_pbn & VDO_PBN_MASK,
		.order = count & ORDER_MASK,
		.slot = entry->slot,
	};
	vdo_mapping_encode(entry->mapping, changes[count].mapping);
	replay->map_changes = changes;
	replay->map_change_count++;
	return 0;
}

static int add_slab_change(struct vdo_replay *replay, const struct vdo_super *super, uint64_t pbn,
			   enum vdo_count_change change, uint64_t recovery_point,
			   struct error *error)
{
	struct vdo_slab_change *changes;

	if (!pbn)
		return 0;
	changes = with_room(replay->slab_changes, replay->slab_change_count, &replay->slab_capacity,
			    sizeof(*changes));
	if (!changes)
		return error_no_memory(error);
	changes[replay->slab_change_count++] = (struct vdo_slab_change){
		.recovery_point = recovery_point,
		.slab = (uint16_t)vdo_slab_of(super, pbn),
		.change = (uint8_t)change,
		.block = (uint32_t)((pbn - super->slabs_pbn) % super->slab.blocks),
	};
	replay->slab_changes = changes;
	return 0;
}

static int add_slab_changes(struct vdo_replay *replay, const struct vdo_super *super,
			    uint64_t sequence, unsigned index,
			    const struct vdo_journal_entry *entry, struct error *error)
{
	if (add_slab_change(replay, super, entry->mapping.pbn,
			    entry->adds_page ? VDO_ADD_PAGE : VDO_INCREMENT,
			    vdo_recovery_point(sequence, index, false), error))
		return -1;
	return add_slab_change(replay, super, entry->old_mapping.pbn, VDO_DECREMENT,
			       vdo_recovery_point(sequence, index, true), error);
}

int vdo_replay_add(struct vdo_replay *replay, const struct vdo_super *super, uint64_t sequence,
		   unsigned index, const struct vdo_journal_entry *entry, struct error *error)
{
	if (add_map_change(replay, entry, error))
		return -1;
	return add_slab_changes(replay, super, sequence, index, entry, error);
}

static int replay_entry(struct vdo_reader *reader, const struct vdo_journal_header *header,
			unsigned index, const struct vdo_journal_entry *entry, struct error *error)
{
	struct vdo_replay *replay = reader->replay;

	if (!index) {
		replay->logical_blocks_used = header->logical_blocks_used;
		replay->map_pages = header->map_pages;
	}
	if (entry->adds_page) {
		replay->map_pages++;
	} else {
		replay->logical_blocks_used += entry->mapping.state != VDO_UNMAPPED;
		replay->logical_blocks_used -= entry->old_mapping.state != VDO_UNMAPPED;
	}
	if (header->sequence >= reader->map_head && add_map_change(replay, entry, error))
		return -1;
	if (header->sequence < reader->slab_head || !reader->with_slabs)
		return 0;
	return add_slab_changes(replay, &reader->disk->super, header->sequence, index, entry,
				error);
}

/* Returns how many entries were replayed, up to the first that is missing or invalid, or -1. */
static int replay_block(struct vdo_reader *reader, uint64_t sequence, struct error *error)
{
	struct vdo_journal_header header;
	int found = find_block(reader, sequence, &header, error);
	const uint8_t *block = block_at(reader, sequence);
	unsigned index;

	if (found <= 0)
		return found;
	for (index = 0; index < header.entry_count && vdo_journal_has_entry(block, index);
	     index++) {
		struct vdo_journal_entry entry = vdo_journal_entry_decode(block, index);

		if (!vdo_journal_entry_is_valid(&reader->disk->super, &entry)) {
			error_format(&reader->replay->damage, ERROR_DAMAGED,
				     "the VDO recovery journal of %s is damaged: entry %u of block "
				     "%" PRIu64 " is invalid",
				     reader->disk->device->name, index, sequence);
			break;
		}
		if (replay_entry(reader, &header, index, &entry, error))
			return -1;
	}
	return (int)index;
}

static void check_heads(const struct vdo_reader *reader, uint64_t tail)
{
	uint64_t head = max_u64(reader->map_head, reader->slab_head);

	if (head > tail && !reader->replay->damage.kind)
		error_format(&reader->replay->damage, ERROR_DAMAGED,
			     "the VDO recovery journal of %s is damaged: it ends at block %" PRIu64
			     ", before its head at block %" PRIu64,
			     reader->disk->device->name, tail, head);
}

/* Only the last block can be short, so this ends within one turn of the ring. */
static int replay_to_first_gap(struct vdo_reader *reader, struct error *error)
{
	uint64_t highest = reader->replay->highest_sequence;
	uint64_t sequence = min_u64(reader->map_head, reader->slab_head);
	uint64_t tail = min_u64(sequence, highest);
	int entries = VDO_JOURNAL_ENTRIES;

	for (; sequence <= highest && entries == VDO_JOURNAL_ENTRIES; sequence++) {
		entries = replay_block(reader, sequence, error);
		if (entries < 0)
			return -1;
		if (entries)
			tail = sequence;
	}
	if (sequence <= highest)
		reader->replay->blocks_past_gap = highest - sequence + 1;
	check_heads(reader, tail);
	return 0;
}

static int rebuild_from_block(struct vdo_reader *reader, uint64_t sequence, struct error *error)
{
	struct vdo_journal_header header;
	int found = find_block(reader, sequence, &header, error);
	const uint8_t *block = block_at(reader, sequence);

	if (found <= 0)
		return found;
	for (unsigned index = 0; index < header.entry_count; index++) {
		struct vdo_journal_entry entry = vdo_journal_entry_decode(block, index);

		if (vdo_journal_has_entry(block, index) &&
		    vdo_journal_entry_is_valid(&reader->disk->super, &entry) &&
		    add_map_change(reader->replay, &entry, error))
			return -1;
	}
	return 0;
}

static int replay_past_gaps(struct vdo_reader *reader, struct error *error)
{
	uint64_t highest = reader->replay->highest_sequence;
	uint64_t blocks;

	if (reader->map_head > highest) {
		check_heads(reader, highest);
		return 0;
	}
	blocks = min_u64(highest - reader->map_head, reader->disk->super.journal_blocks - 1) + 1;
	while (blocks--)
		if (rebuild_from_block(reader, highest - blocks, error))
			return -1;
	return 0;
}

static int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int compare_map_changes(const void *left, const void *right)
{
	const struct vdo_map_change *a = left, *b = right;

	return a->page_pbn != b->page_pbn ? compare(a->page_pbn, b->page_pbn)
					  : compare(a->order, b->order);
}

static int compare_slab_changes(const void *left, const void *right)
{
	const struct vdo_slab_change *a = left, *b = right;

	return a->slab != b->slab ? compare(a->slab, b->slab)
				  : compare(a->recovery_point, b->recovery_point);
}

void vdo_replay_sort(struct vdo_replay *replay)
{
	if (replay->map_changes)
		qsort(replay->map_changes, replay->map_change_count, sizeof(*replay->map_changes),
		      compare_map_changes);
	if (replay->slab_changes)
		qsort(replay->slab_changes, replay->slab_change_count,
		      sizeof(*replay->slab_changes), compare_slab_changes);
}

int vdo_replay_load(struct vdo_replay *replay, const struct vdo_disk *disk, bool with_slabs,
		    struct error *error)
{
	enum vdo_recovery recovery = vdo_recovery_of(disk->super.state);
	struct vdo_reader reader = {
		.disk = disk,
		.replay = replay,
		.with_slabs = with_slabs,
		.window_start = UINT64_MAX,
	};
	int status = 0;

	*replay = (struct vdo_replay){
		.highest_sequence = disk->super.journal_start,
		.logical_blocks_used = disk->super.logical_blocks_used,
		.map_pages = disk->super.map_pages,
	};
	if (recovery == VDO_RECOVERY_NONE)
		return 0;
	reader.window = aligned_alloc(VDO_BLOCK_BYTES, WINDOW_BLOCKS * VDO_BLOCK_BYTES);
	if (!reader.window)
		return error_no_memory(error);
	if (find_ends(&reader))
		status = recovery == VDO_RECOVERY_REPLAY ? replay_to_first_gap(&reader, error)
							 : replay_past_gaps(&reader, error);
	free(reader.window);
	vdo_replay_sort(replay);
	return status;
}

void vdo_replay_warn_of_gap(const struct vdo_replay *replay, const struct vdo_disk *disk)
{
	if (replay->blocks_past_gap && !replay->damage.kind)
		engine_warn(disk->device->engine,
			    "recovery leaves out up to %" PRIu64 " blocks that follow a gap in the "
			    "journal of %s; a power cut can leave such a gap, but if the image was "
			    "damaged or copied in part, flushed writes are missing",
			    replay->blocks_past_gap, disk->device->name);
}

void vdo_replay_release(struct vdo_replay *replay)
{
	free(replay->map_changes);
	free(replay->slab_changes);
}

static uint64_t page_at(const struct vdo_replay *replay, size_t index)
{
	return replay->map_changes[index].page_pbn;
}

static uint64_t slab_at(const struct vdo_replay *replay, size_t index)
{
	return replay->slab_changes[index].slab;
}

/* The first of count sorted changes whose key is not below the one given. */
static size_t first_from(const struct vdo_replay *replay, size_t count,
			 uint64_t (*key_at)(const struct vdo_replay *, size_t), uint64_t key)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (key_at(replay, middle) < key)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

enum vdo_page_kind vdo_replay_page(const struct vdo_replay *replay, uint64_t nonce, uint64_t pbn,
				   uint8_t *page)
{
	enum vdo_page_kind kind = vdo_page_classify(page, nonce, pbn);
	size_t count = replay->map_change_count;

	if (kind == VDO_PAGE_MISPLACED)
		return kind;
	if (kind == VDO_PAGE_BLANK)
		vdo_page_format(page, nonce, pbn);
	for (size_t i = first_from(replay, count, page_at, pbn);
	     i < count && page_at(replay, i) == pbn; i++) {
		vdo_page_set(page, replay->map_changes[i].slot,
			     vdo_mapping_decode(replay->map_changes[i].mapping));
		kind = VDO_PAGE_WRITTEN;
	}
	return kind;
}

const struct vdo_slab_change *vdo_replay_slab(const struct vdo_replay *replay, uint32_t slab,
					      size_t *count)
{
	size_t first = first_from(replay, replay->slab_change_count, slab_at, slab);

	*count = first_from(replay, replay->slab_change_count, slab_at, slab + 1) - first;
	return *count ? replay->slab_changes + first : NULL;
}
