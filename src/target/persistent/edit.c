/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Both changes go down the tree once: a node is split or filled up before it is entered. */
#include "target/persistent/edit.h"

#include "target/persistent/space.h"

/* The kernel's, a multiple of 3. */
static unsigned room_for(unsigned value_bytes)
{
	return (PD_BLOCK_BYTES - PD_NODE_HEADER_BYTES) / (8 + value_bytes) / 3 * 3;
}

static unsigned value_bytes_of(const uint8_t *node)
{
	return get_le32(node + PD_NODE_VALUE_BYTES);
}

static unsigned room_of(const uint8_t *node)
{
	return get_le32(node + PD_NODE_ROOM);
}

static void move_entries(uint8_t *to, unsigned to_index, const uint8_t *from, unsigned from_index,
			 size_t count)
{
	memmove(to + pd_key_offset(to_index), from + pd_key_offset(from_index),
		count * sizeof(uint64_t));
	memmove(to + pd_value_offset(to, to_index), pd_value(from, from_index),
		count * value_bytes_of(from));
}

static void open_gap(uint8_t *node, unsigned index, unsigned count)
{
	move_entries(node, index + count, node, index, pd_entries(node) - index);
	put_le32(node + PD_NODE_COUNT, pd_entries(node) + count);
}

static void close_gap(uint8_t *node, unsigned index, unsigned count)
{
	move_entries(node, index, node, index + count, pd_entries(node) - index - count);
	put_le32(node + PD_NODE_COUNT, pd_entries(node) - count);
}

/* Moves entries between neighbours, until the left one has that many. */
static void divide(uint8_t *left, uint8_t *right, unsigned kept)
{
	const unsigned count = pd_entries(left);

	if (kept < count) {
		open_gap(right, 0, count - kept);
		move_entries(right, 0, left, kept, count - kept);
	} else {
		move_entries(left, count, right, 0, kept - count);
		close_gap(right, 0, kept - count);
	}
	put_le32(left + PD_NODE_COUNT, kept);
}

static uint8_t *add_entry(uint8_t *node, unsigned index, uint64_t key)
{
	open_gap(node, index, 1);
	put_le64(node + pd_key_offset(index), key);
	return memset(node + pd_value_offset(node, index), 0, value_bytes_of(node));
}

static struct pd_page *make_node(struct pd_tree *tree, bool is_leaf)
{
	const unsigned value_bytes = is_leaf ? tree->value_bytes : sizeof(uint64_t);
	struct pd_page *page = pd_allocate(tree->metadata, PD_NODE);

	if (page) {
		put_le32(page->bytes + PD_NODE_FLAGS, is_leaf ? PD_LEAF : PD_INTERNAL);
		put_le32(page->bytes + PD_NODE_ROOM, room_for(value_bytes));
		put_le32(page->bytes + PD_NODE_VALUE_BYTES, value_bytes);
	}
	return page;
}

static int release(struct pd_tree *tree, uint64_t block)
{
	return pd_count_down(tree->metadata, &tree->metadata->open.space, block) < 0 ? -1 : 0;
}

static int share_entries(struct pd_tree *tree, const uint8_t *node)
{
	struct pd_metadata *metadata = tree->metadata;
	int status = 0;

	for (unsigned i = 0; i < pd_entries(node) && !status; i++) {
		const uint8_t *value = pd_value(node, i);

		if (!pd_is_leaf(node))
			status = pd_count_up(metadata, &metadata->open.space, get_le64(value));
		else if (tree->share_value)
			status = tree->share_value(tree->context, value);
	}
	return status;
}

static struct pd_page *shadow(struct pd_tree *tree, const struct pd_place *place)
{
	struct pd_metadata *metadata = tree->metadata;
	struct pd_page *old = pd_get(metadata, place->block, PD_NODE), *page;
	const char *fault;
	int64_t parents;

	if (!old)
		return NULL;
	fault = pd_place_fault(old->bytes, place, tree->value_bytes);
	if (!fault && old->is_fresh)
		return pd_edit(metadata, old) == 0 ? old : NULL;
	parents = pd_count(metadata, &metadata->open.space, old->block);
	if (parents < 0)
		return NULL;
	if (!fault && parents != 1 && !tree->is_shareable)
		fault = "has a wrong reference count";
	if (!fault && pd_entries(old->bytes) > room_for(value_bytes_of(old->bytes)))
		fault = "has more entries than the kernel allows";
	if (fault) {
		pd_damaged(metadata, old->block, fault);
		return NULL;
	}
	page = make_node(tree, pd_is_leaf(old->bytes));
	if (!page)
		return NULL;
	move_entries(page->bytes, 0, old->bytes, 0, pd_entries(old->bytes));
	put_le32(page->bytes + PD_NODE_COUNT, pd_entries(old->bytes));
	if (release(tree, old->block) < 0 || (parents > 1 && share_entries(tree, page->bytes) < 0))
		return NULL;
	return page;
}

/* A fresh node, and where it hangs. */
struct position {
	struct pd_page *page;
	struct pd_place place;
};

static struct position shadow_root(struct pd_tree *tree)
{
	struct position root = {.place = pd_root(tree->root)};

	root.page = shadow(tree, &root.place);
	if (root.page)
		tree->root = root.page->block;
	return root;
}

static struct position shadow_child(struct pd_tree *tree, const struct position *parent,
				    unsigned index)
{
	uint8_t *node = parent->page->bytes;
	struct position child = {.place = pd_child(node, &parent->place, index)};

	child.page = shadow(tree, &child.place);
	if (child.page)
		put_le64(node + pd_value_offset(node, index), child.page->block);
	return child;
}

static bool has_key(const uint8_t *leaf, unsigned rank, uint64_t key)
{
	return rank && pd_key(leaf, rank - 1) == key;
}

static bool must_split(const uint8_t *node, uint64_t key)
{
	return pd_entries(node) == room_of(node) &&
	       !(pd_is_leaf(node) && has_key(node, pd_rank(node, key), key));
}

static int split(struct pd_tree *tree, uint8_t *parent, unsigned index, uint8_t *left, uint64_t key)
{
	struct pd_page *right = make_node(tree, pd_is_leaf(left));
	const unsigned count = pd_entries(left);

	if (!right)
		return -1;
	/* Keys that come in order will not return to the left, so it is kept as full as can be. */
	divide(left, right->bytes, key > pd_key(left, count - 1) ? count - count / 3 : count / 2);
	put_le64(add_entry(parent, index + 1, pd_key(right->bytes, 0)), right->block);
	return 0;
}

/* The child that a key belongs in, with room for it. */
static struct position enter_to_add(struct pd_tree *tree, const struct position *parent,
				    uint64_t key)
{
	uint8_t *node = parent->page->bytes;
	struct position child;
	unsigned index;

	if (key < pd_key(node, 0))
		put_le64(node + pd_key_offset(0), key);
	index = pd_rank(node, key) - 1;
	child = shadow_child(tree, parent, index);
	if (!child.page || !must_split(child.page->bytes, key))
		return child;
	if (split(tree, node, index, child.page->bytes, key) < 0)
		return (struct position){0};
	return shadow_child(tree, parent, pd_rank(node, key) - 1);
}

uint8_t *pd_tree_edit(struct pd_tree *tree, uint64_t key, bool *is_new)
{
	struct position at = shadow_root(tree);
	uint8_t *leaf;
	unsigned rank;

	if (at.page && must_split(at.page->bytes, key)) {
		const uint64_t first_key = pd_key(at.page->bytes, 0);

		at.page = make_node(tree, false);
		if (!at.page)
			return NULL;
		put_le64(add_entry(at.page->bytes, 0, first_key), tree->root);
		tree->root = at.page->block;
	}
	while (at.page && !pd_is_leaf(at.page->bytes))
		at = enter_to_add(tree, &at, key);
	if (!at.page)
		return NULL;
	leaf = at.page->bytes;
	rank = pd_rank(leaf, key);
	*is_new = !has_key(leaf, rank, key);
	return *is_new ? add_entry(leaf, rank, key) : leaf + pd_value_offset(leaf, rank - 1);
}

/* Merges a child with the next, or evens them out if each then has an entry to spare. */
static int rebalance(struct pd_tree *tree, const struct position *parent, unsigned index)
{
	struct pd_page *left = shadow_child(tree, parent, index).page;
	struct pd_page *right = left ? shadow_child(tree, parent, index + 1).page : NULL;
	unsigned total;

	if (!right)
		return -1;
	if (left == right || pd_is_leaf(left->bytes) != pd_is_leaf(right->bytes))
		return pd_damaged(tree->metadata, parent->place.block, "has children that clash");
	total = pd_entries(left->bytes) + pd_entries(right->bytes);
	if (total / 2 > room_of(left->bytes) / 3) {
		divide(left->bytes, right->bytes, total / 2);
		put_le64(parent->page->bytes + pd_key_offset(index + 1), pd_key(right->bytes, 0));
		return 0;
	}
	divide(left->bytes, right->bytes, total);
	close_gap(parent->page->bytes, index + 1, 1);
	return release(tree, right->block);
}

static unsigned child_for(const uint8_t *node, uint64_t key)
{
	const unsigned rank = pd_rank(node, key);

	return rank ? rank - 1 : 0;
}

/* The child that a key belongs in, with an entry to spare. */
static struct position enter_to_remove(struct pd_tree *tree, const struct position *parent,
				       uint64_t key)
{
	const uint8_t *node = parent->page->bytes;
	const unsigned index = child_for(node, key);
	struct position child = shadow_child(tree, parent, index);

	if (child.page && pd_entries(node) > 1 &&
	    pd_entries(child.page->bytes) <= room_of(child.page->bytes) / 3) {
		if (rebalance(tree, parent, index + 1 < pd_entries(node) ? index : index - 1) < 0)
			return (struct position){0};
		child = shadow_child(tree, parent, child_for(node, key));
	}
	if (child.page && pd_entries(node) == 1 && parent->page->block == tree->root) {
		tree->root = child.page->block;
		if (release(tree, parent->page->block) < 0)
			return (struct position){0};
	}
	return child;
}

int pd_tree_remove(struct pd_tree *tree, uint64_t key)
{
	struct position at = shadow_root(tree);
	unsigned rank;

	while (at.page && !pd_is_leaf(at.page->bytes))
		at = enter_to_remove(tree, &at, key);
	if (!at.page)
		return -1;
	rank = pd_rank(at.page->bytes, key);
	if (!has_key(at.page->bytes, rank, key))
		return pd_damaged(tree->metadata, at.place.block, "lacks an entry");
	close_gap(at.page->bytes, rank - 1, 1);
	return 0;
}
