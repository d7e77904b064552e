/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Reads trees. Every step starts again at the root, through nodes that are kept verified, so a
 * cursor is only a key and pins nothing.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "files/btrfs/btrfs.h"
#include "util/bytes.h"

enum {
	NODE_UUID = 32,
	NODE_ADDRESS = 48,
	NODE_GENERATION = 80,
	NODE_COUNT = 96,
	NODE_LEVEL = 100,
	NODE_SLOTS = 101,
};

/* A slot starts with a key. In a leaf, its item's offset counts from the first slot. */
enum {
	SLOT_ITEM_OFFSET = 17,
	SLOT_ITEM_SIZE = 21,
	LEAF_SLOT_BYTES = 25
};
enum {
	SLOT_ADDRESS = 17,
	SLOT_GENERATION = 25,
	INNER_SLOT_BYTES = 33
};
enum {
	ROOT_GENERATION = 160,
	ROOT_ADDRESS = 176,
	ROOT_REFERENCES = 216,
	ROOT_LEVEL = 238
};

#define LEVELS_MAX 8

static const struct btrfs_key no_key = {UINT64_MAX, UINT8_MAX, UINT64_MAX};

struct btrfs_key btrfs_decode_key(const uint8_t *bytes)
{
	return (struct btrfs_key){get_le64(bytes), bytes[8], get_le64(bytes + 9)};
}

static bool is_before(struct btrfs_key a, struct btrfs_key b)
{
	if (a.object != b.object)
		return a.object < b.object;
	return a.type != b.type ? a.type < b.type : a.offset < b.offset;
}

static size_t slot_count(const uint8_t *node)
{
	return get_le32(node + NODE_COUNT);
}

static size_t slot_offset(const uint8_t *node, size_t i)
{
	return NODE_SLOTS + i * (node[NODE_LEVEL] ? INNER_SLOT_BYTES : LEAF_SLOT_BYTES);
}

static struct btrfs_key key_at(const uint8_t *node, size_t i)
{
	return btrfs_decode_key(node + slot_offset(node, i));
}

static bool is_sound(const struct btrfs *btrfs, const uint8_t *node)
{
	size_t count = slot_count(node);

	if (slot_offset(node, count) > btrfs->node_bytes || (node[NODE_LEVEL] && !count))
		return false;
	for (size_t i = 0; i < count; i++) {
		const uint8_t *slot = node + slot_offset(node, i);

		if (i && !is_before(key_at(node, i - 1), key_at(node, i)))
			return false;
		if (!node[NODE_LEVEL] &&
		    (uint64_t)get_le32(slot + SLOT_ITEM_OFFSET) + get_le32(slot + SLOT_ITEM_SIZE) >
			    btrfs->node_bytes - NODE_SLOTS)
			return false;
	}
	return true;
}

static int read_copy(struct btrfs *btrfs, struct btrfs_pointer pointer, uint64_t offset_bytes,
		     uint8_t *node, struct error *error)
{
	const char *problem = NULL;

	if (file_system_read(&btrfs->fs, offset_bytes, node, btrfs->node_bytes, error))
		return -1;
	if (!btrfs_checksum_holds(btrfs, node + BTRFS_CHECKSUM_MAX_BYTES,
				  btrfs->node_bytes - BTRFS_CHECKSUM_MAX_BYTES, node))
		problem = "fails its checksum";
	else if (get_le64(node + NODE_ADDRESS) != pointer.address ||
		 memcmp(node + NODE_UUID, btrfs->uuid, BTRFS_UUID_BYTES) != 0)
		problem = "belongs elsewhere";
	else if (get_le64(node + NODE_GENERATION) != pointer.generation)
		problem = "is from another transaction than its parent says";
	else if (node[NODE_LEVEL] != pointer.level || pointer.level >= LEVELS_MAX ||
		 !is_sound(btrfs, node))
		problem = "is damaged";
	if (problem)
		return btrfs_damaged(error, "the tree node at byte %" PRIu64 " %s", offset_bytes,
				     problem);
	return 0;
}

static const uint8_t *get_node(struct btrfs *btrfs, struct btrfs_pointer pointer,
			       struct error *error)
{
	struct btrfs_node *oldest = btrfs->nodes;
	uint64_t offsets_bytes[2];

	for (struct btrfs_node *node = btrfs->nodes; node < btrfs->nodes + BTRFS_NODES_KEPT;
	     node++) {
		if (node->pointer.address == pointer.address && node->used_at &&
		    node->pointer.generation == pointer.generation &&
		    node->pointer.level == pointer.level) {
			node->used_at = ++btrfs->clock;
			return node->bytes;
		}
		if (node->used_at < oldest->used_at)
			oldest = node;
	}
	if (!oldest->bytes)
		oldest->bytes = malloc(btrfs->node_bytes);
	if (!oldest->bytes) {
		error_no_memory(error);
		return NULL;
	}
	oldest->used_at = 0;
	if (btrfs_locate(btrfs, pointer.address, btrfs->node_bytes, offsets_bytes, error))
		return NULL;
	if (read_copy(btrfs, pointer, offsets_bytes[0], oldest->bytes, error) &&
	    (!offsets_bytes[1] ||
	     read_copy(btrfs, pointer, offsets_bytes[1], oldest->bytes, error)))
		return NULL;
	oldest->pointer = pointer;
	oldest->used_at = ++btrfs->clock;
	return oldest->bytes;
}

/* How many slots have this key or an earlier one. */
static size_t count_up_to(const uint8_t *node, struct btrfs_key key)
{
	size_t low = 0, high = slot_count(node);

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (is_before(key, key_at(node, middle)))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/* The leaf where the cursor's next key belongs. Even on failure, *beyond is where that leaf ends.
 */
static const uint8_t *descend(struct btrfs *btrfs, const struct btrfs_cursor *cursor,
			      struct btrfs_key *beyond, struct error *error)
{
	const uint8_t *node = get_node(btrfs, cursor->tree, error);

	*beyond = no_key;
	while (node && node[NODE_LEVEL]) {
		size_t after = max_u64(count_up_to(node, cursor->next), 1);
		const uint8_t *slot = node + slot_offset(node, after - 1);
		struct btrfs_key first = btrfs_decode_key(slot);
		struct btrfs_pointer child = {get_le64(slot + SLOT_ADDRESS),
					      get_le64(slot + SLOT_GENERATION),
					      node[NODE_LEVEL] - 1U};

		if (after < slot_count(node) && is_before(key_at(node, after), *beyond))
			*beyond = key_at(node, after);
		node = get_node(btrfs, child, error);
		if (node && (!slot_count(node) || is_before(first, key_at(node, 0)) ||
			     is_before(key_at(node, 0), first))) {
			error_format(error, ERROR_DAMAGED,
				     "the tree node with the address %" PRIu64
				     " has the wrong keys",
				     child.address);
			return NULL;
		}
	}
	return node;
}

static bool is_in_range(const struct btrfs_cursor *cursor, struct btrfs_key key)
{
	return key.object == cursor->next.object && key.type == cursor->next.type &&
	       key.offset <= cursor->last_offset;
}

static void move_to(struct btrfs_cursor *cursor, struct btrfs_key key)
{
	cursor->has_ended = !is_in_range(cursor, key);
	cursor->next.offset = key.offset;
}

int btrfs_next(struct btrfs *btrfs, struct btrfs_cursor *cursor, struct error *error)
{
	while (!cursor->has_ended) {
		struct btrfs_key beyond;
		const uint8_t *leaf = descend(btrfs, cursor, &beyond, error), *slot;
		size_t i = leaf ? count_up_to(leaf, cursor->next) : 0;

		if (i && !is_before(key_at(leaf, i - 1), cursor->next))
			i--;
		if (!leaf || i == slot_count(leaf)) {
			move_to(cursor, beyond);
			if (!leaf)
				return -1;
			continue;
		}
		move_to(cursor, key_at(leaf, i));
		if (cursor->has_ended)
			break;
		slot = leaf + slot_offset(leaf, i);
		cursor->offset = cursor->next.offset++;
		cursor->bytes = leaf + NODE_SLOTS + get_le32(slot + SLOT_ITEM_OFFSET);
		cursor->size_bytes = get_le32(slot + SLOT_ITEM_SIZE);
		cursor->has_ended = cursor->offset == cursor->last_offset;
		return 1;
	}
	return 0;
}

int btrfs_first(struct btrfs *btrfs, struct btrfs_cursor *cursor, struct error *error)
{
	struct btrfs_key beyond;
	const uint8_t *leaf = descend(btrfs, cursor, &beyond, error);
	size_t count;

	if (!leaf) {
		move_to(cursor, beyond);
		return -1;
	}
	count = count_up_to(leaf, cursor->next);
	if (count && is_in_range(cursor, key_at(leaf, count - 1)))
		cursor->next = key_at(leaf, count - 1);
	return btrfs_next(btrfs, cursor, error);
}

int btrfs_find_tree(struct btrfs *btrfs, uint64_t number, struct btrfs_pointer *tree,
		    struct error *error)
{
	struct btrfs_cursor root =
		btrfs_items(btrfs->root_tree, number, BTRFS_ROOT, UINT64_MAX, UINT64_MAX);
	int status = btrfs_first(btrfs, &root, error);

	if (status < 0)
		return -1;
	if (!status || root.size_bytes <= ROOT_LEVEL || !get_le32(root.bytes + ROOT_REFERENCES))
		return btrfs_damaged(error, "there is no tree %" PRIu64, number);
	*tree = (struct btrfs_pointer){get_le64(root.bytes + ROOT_ADDRESS),
				       get_le64(root.bytes + ROOT_GENERATION),
				       root.bytes[ROOT_LEVEL]};
	return 0;
}
