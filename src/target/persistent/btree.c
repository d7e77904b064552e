/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/persistent/btree.h"

#include <errno.h>

static int check_place(struct pd_metadata *metadata, const uint8_t *node,
		       const struct pd_place *place, unsigned value_bytes)
{
	const char *fault = pd_place_fault(node, place, value_bytes);

	return fault ? pd_damaged(metadata, place->block, fault) : 0;
}

/* Goes down to the leaf for a key, or for the next higher one. Gives the last key of its place. */
static const uint8_t *find_leaf(struct pd_metadata *metadata, uint64_t root, unsigned value_bytes,
				uint64_t key, uint64_t *last_key)
{
	for (struct pd_place place = pd_root(root);;) {
		const struct pd_page *page = pd_get(metadata, place.block, PD_NODE);
		unsigned rank;

		if (!page || check_place(metadata, page->bytes, &place, value_bytes) < 0)
			return NULL;
		*last_key = place.last_key;
		if (pd_is_leaf(page->bytes))
			return page->bytes;
		rank = pd_rank(page->bytes, key);
		place = pd_child(page->bytes, &place, rank ? rank - 1 : 0);
	}
}

int pd_seek(struct pd_metadata *metadata, uint64_t root, unsigned value_bytes, uint64_t key,
	    struct pd_entry *entry)
{
	*entry = (struct pd_entry){0};
	for (uint64_t last_key;; key = last_key + 1) {
		const uint8_t *leaf = find_leaf(metadata, root, value_bytes, key, &last_key);
		unsigned index;

		if (!leaf)
			return -1;
		index = pd_first_from(leaf, key);
		if (index < pd_entries(leaf))
			*entry = (struct pd_entry){pd_key(leaf, index), pd_value(leaf, index)};
		if (entry->value || last_key == UINT64_MAX)
			return 0;
	}
}

const uint8_t *pd_find(struct pd_metadata *metadata, uint64_t root, unsigned value_bytes,
		       uint64_t key)
{
	struct pd_entry entry;

	if (pd_seek(metadata, root, value_bytes, key, &entry) < 0)
		return NULL;
	if (entry.value && entry.key == key)
		return entry.value;
	pd_damaged(metadata, root, "is the root of a tree that lacks an entry");
	return NULL;
}

/* The places bound the depth, and the number of nodes that are met. */
static int walk_node(const struct pd_walk *walk, const struct pd_place *place)
{
	struct pd_metadata *metadata = walk->metadata;
	uint8_t node[PD_BLOCK_BYTES];
	int status = 0;

	if (walk->enters && !walk->enters(walk, place->block))
		return 0;
	if (pd_read(metadata, place->block, PD_NODE, node) < 0 ||
	    check_place(metadata, node, place, walk->value_bytes) < 0)
		return metadata->status == -ENOMEM ? -1 : walk->lost(walk, place);
	for (unsigned i = 0; i < pd_entries(node) && !status; i++) {
		if (!pd_is_leaf(node)) {
			const struct pd_place child = pd_child(node, place, i);

			status = walk_node(walk, &child);
		} else if (walk->entry) {
			status = walk->entry(walk, pd_key(node, i), pd_value(node, i));
		}
	}
	return status;
}

int pd_walk(const struct pd_walk *walk, uint64_t root)
{
	const struct pd_place place = pd_root(root);

	return walk_node(walk, &place);
}

int pd_read_array(struct pd_metadata *metadata, uint64_t root, uint64_t values, uint64_t index,
		  uint8_t *bytes)
{
	const uint8_t *value = pd_find(metadata, root, sizeof(uint64_t), index);

	if (!value || pd_read(metadata, get_le64(value), PD_ARRAY, bytes) < 0)
		return -1;
	if (get_le32(bytes + PD_ARRAY_COUNT) <
	    min_u64(PD_ARRAY_ROOM, values - index * PD_ARRAY_ROOM))
		return pd_damaged(metadata, get_le64(value), "has too few values");
	return 0;
}
