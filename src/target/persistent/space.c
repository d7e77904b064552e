/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The map of the metadata counts its own blocks, so a change to it can cause others. That ends:
 * each bitmap is shadowed once in a transaction, and the map's own blocks never have counts that
 * need the btree.
 */
#include "target/persistent/space.h"

#include <errno.h>

#include "target/persistent/btree.h"
#include "target/persistent/edit.h"

static size_t entry_offset(uint64_t index)
{
	return PD_HEADER_BYTES + index * PD_INDEX_ENTRY_BYTES;
}

const uint8_t *pd_index_entry(struct pd_metadata *metadata, const struct pd_space *space,
			      uint64_t index)
{
	const struct pd_page *page;

	if (!space->is_metadata)
		return pd_find(metadata, space->index_root, PD_INDEX_ENTRY_BYTES, index);
	page = pd_get(metadata, space->index_root, PD_INDEX);
	return page ? page->bytes + entry_offset(index) : NULL;
}

const uint8_t *pd_bitmap(struct pd_metadata *metadata, const struct pd_space *space, uint64_t index)
{
	const uint8_t *entry = pd_index_entry(metadata, space, index);
	const struct pd_page *page = entry ? pd_get(metadata, get_le64(entry), PD_BITMAP) : NULL;

	return page ? page->bytes : NULL;
}

static int check_block(struct pd_metadata *metadata, const struct pd_space *space, uint64_t block)
{
	if (block >= space->blocks)
		return pd_damaged(metadata, space->index_root,
				  "is the index of a space map that ends before a block in use");
	return 0;
}

int64_t pd_count(struct pd_metadata *metadata, const struct pd_space *space, uint64_t block)
{
	const uint8_t *bitmap, *value;

	if (check_block(metadata, space, block) < 0)
		return -1;
	bitmap = pd_bitmap(metadata, space, block / PD_BITMAP_BLOCKS);
	if (!bitmap)
		return -1;
	if (pd_bits(bitmap, block % PD_BITMAP_BLOCKS) < PD_MANY)
		return pd_bits(bitmap, block % PD_BITMAP_BLOCKS);
	value = pd_find(metadata, space->overflow_root, sizeof(uint32_t), block);
	if (value && get_le32(value) < PD_MANY)
		return pd_damaged(metadata, space->overflow_root,
				  "is the root of counts that disagree with their bitmap");
	return value ? (int64_t)get_le32(value) : -1;
}

int pd_find_free(struct pd_metadata *metadata, const struct pd_space *space, uint64_t *block)
{
	const uint64_t index = *block / PD_BITMAP_BLOCKS, first = index * PD_BITMAP_BLOCKS;
	const uint64_t end = min_u64(first + PD_BITMAP_BLOCKS, space->blocks);
	const uint8_t *entry = pd_index_entry(metadata, space, index), *bitmap;

	if (!entry)
		return -1;
	if (get_le32(entry + PD_ENTRY_FREE)) {
		bitmap = pd_bitmap(metadata, space, index);
		if (!bitmap)
			return -1;
		for (; *block < end; ++*block) {
			if (!pd_bits(bitmap, *block - first))
				return 1;
		}
	}
	*block = end;
	return 0;
}

/* A block that is free in the committed map, and that this transaction has not had yet. */
static struct pd_page *take_block(struct pd_metadata *metadata, enum pd_kind kind)
{
	uint64_t *next = &metadata->open.next_block;

	while (*next < metadata->committed.blocks) {
		const int found = pd_find_free(metadata, &metadata->committed, next);

		if (found)
			return found < 0 ? NULL : pd_make(metadata, (*next)++, kind);
	}
	pd_fail(metadata, -ENOSPC, "cannot allocate a metadata block");
	return NULL;
}

static int set_bits(struct pd_metadata *metadata, struct pd_space *space, uint64_t block,
		    unsigned bits);

/* For a bitmap or an index. The pointer to it changes first, since the counting may need it. */
static struct pd_page *shadow(struct pd_metadata *metadata, enum pd_kind kind, uint64_t block,
			      uint8_t *entry)
{
	struct pd_space *space = &metadata->open.space;
	struct pd_page *old = pd_get(metadata, block, kind), *page;

	if (!old || old->is_fresh)
		return old && pd_edit(metadata, old) == 0 ? old : NULL;
	page = take_block(metadata, kind);
	if (!page)
		return NULL;
	memmove(page->bytes, old->bytes, PD_BLOCK_BYTES);
	if (entry)
		put_le64(entry, page->block);
	else
		space->index_root = page->block;
	if (set_bits(metadata, space, page->block, 1) < 0 ||
	    set_bits(metadata, space, block, 0) < 0)
		return NULL;
	return page;
}

static uint8_t *edit_entry(struct pd_metadata *metadata, struct pd_space *space, uint64_t index)
{
	struct pd_tree tree = {metadata, space->index_root, .value_bytes = PD_INDEX_ENTRY_BYTES};
	struct pd_page *page;
	uint8_t *entry;
	bool is_new;

	if (space->is_metadata) {
		page = shadow(metadata, PD_INDEX, space->index_root, NULL);
		return page ? page->bytes + entry_offset(index) : NULL;
	}
	entry = pd_tree_edit(&tree, index, &is_new);
	space->index_root = tree.root;
	return entry;
}

static int set_bits(struct pd_metadata *metadata, struct pd_space *space, uint64_t block,
		    unsigned bits)
{
	const uint32_t within = (uint32_t)(block % PD_BITMAP_BLOCKS);
	uint32_t free_blocks, none_before;
	struct pd_page *page;
	uint8_t *entry;
	bool was_used;

	if (check_block(metadata, space, block) < 0)
		return -1;
	entry = edit_entry(metadata, space, block / PD_BITMAP_BLOCKS);
	page = entry ? shadow(metadata, PD_BITMAP, get_le64(entry), entry) : NULL;
	if (!page)
		return -1;
	was_used = pd_bits(page->bytes, within) != 0;
	pd_set_bits(page->bytes, within, bits);
	free_blocks = get_le32(entry + PD_ENTRY_FREE);
	none_before = get_le32(entry + PD_ENTRY_NONE_FREE_BEFORE);
	if (bits && !was_used) {
		space->used_blocks++;
		free_blocks--;
		none_before += none_before == within;
	} else if (!bits && was_used) {
		space->used_blocks--;
		free_blocks++;
		none_before = (uint32_t)min_u64(none_before, within);
	}
	put_le32(put_le32(entry + PD_ENTRY_FREE, free_blocks), none_before);
	return 0;
}

static int64_t add(struct pd_metadata *metadata, struct pd_space *space, uint64_t block, int change)
{
	const int64_t old = pd_count(metadata, space, block), count = old + change;
	struct pd_tree tree = {metadata, space->overflow_root, .value_bytes = sizeof(uint32_t)};

	if (old < 0)
		return -1;
	if (count < 0 || count > UINT32_MAX)
		return pd_damaged(metadata, space->index_root,
				  "is the index of a space map with a wrong count");
	if (count >= PD_MANY) {
		bool is_new;
		uint8_t *value = pd_tree_edit(&tree, block, &is_new);

		if (!value)
			return -1;
		put_le32(value, (uint32_t)count);
	} else if (old >= PD_MANY && pd_tree_remove(&tree, block) < 0) {
		return -1;
	}
	if (count >= PD_MANY || old >= PD_MANY)
		space->overflow_root = tree.root;
	if ((count < PD_MANY || old < PD_MANY) && set_bits(metadata, space, block, (unsigned)count))
		return -1;
	return count;
}

int pd_count_up(struct pd_metadata *metadata, struct pd_space *space, uint64_t block)
{
	return add(metadata, space, block, 1) < 0 ? -1 : 0;
}

int64_t pd_count_down(struct pd_metadata *metadata, struct pd_space *space, uint64_t block)
{
	return add(metadata, space, block, -1);
}

struct pd_page *pd_allocate(struct pd_metadata *metadata, enum pd_kind kind)
{
	struct pd_page *page = take_block(metadata, kind);

	return page && set_bits(metadata, &metadata->open.space, page->block, 1) == 0 ? page : NULL;
}

int pd_extend(struct pd_metadata *metadata, struct pd_space *space, uint64_t blocks)
{
	const uint64_t index = space->blocks / PD_BITMAP_BLOCKS;
	uint8_t *entry = edit_entry(metadata, space, index);
	const struct pd_page *page;
	uint32_t free_blocks = 0;

	if (!entry)
		return -1;
	page = space->blocks % PD_BITMAP_BLOCKS ? pd_get(metadata, get_le64(entry), PD_BITMAP)
						: pd_allocate(metadata, PD_BITMAP);
	if (!page)
		return -1;
	/* The kernel counts the entries beyond the end of the map as free too. */
	for (uint64_t i = 0; i < PD_BITMAP_BLOCKS; i++)
		free_blocks += !pd_bits(page->bytes, i);
	put_le32(put_le32(put_le64(entry, page->block), free_blocks), 0);
	space->blocks = min_u64(blocks, (index + 1) * PD_BITMAP_BLOCKS);
	return 0;
}
