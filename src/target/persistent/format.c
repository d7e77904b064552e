/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/persistent/format.h"

#include "util/crc32c.h"

static uint32_t checksum(const uint8_t *bytes, enum pd_kind kind)
{
	static const uint32_t salts[] = {
		[PD_NODE] = 121107,  [PD_ARRAY] = 595846735,	    [PD_BITMAP] = 240779,
		[PD_INDEX] = 160478, [PD_THIN_SUPERBLOCK] = 160774, [PD_CACHE_SUPERBLOCK] = 9031977,
	};

	return crc32c(UINT32_MAX, bytes + 4, PD_BLOCK_BYTES - 4) ^ salts[kind];
}

static size_t number_offset(enum pd_kind kind)
{
	return kind == PD_ARRAY ? 16 : 8;
}

static const char *node_fault(const uint8_t *node)
{
	const uint64_t room = get_le32(node + PD_NODE_ROOM);
	const uint64_t entry_bytes = sizeof(uint64_t) + get_le32(node + PD_NODE_VALUE_BYTES);

	if (!(get_le32(node + PD_NODE_FLAGS) & (PD_INTERNAL | PD_LEAF)))
		return "is neither a leaf nor an internal node";
	if (room > (PD_BLOCK_BYTES - PD_NODE_HEADER_BYTES) / entry_bytes || pd_entries(node) > room)
		return "has more entries than fit in it";
	if (!pd_is_leaf(node) && !pd_entries(node))
		return "is an internal node with no entries";
	for (unsigned i = 1; i < pd_entries(node); i++) {
		if (pd_key(node, i - 1) >= pd_key(node, i))
			return "has keys that are out of order";
	}
	return NULL;
}

const char *pd_block_fault(const uint8_t *bytes, enum pd_kind kind, uint64_t block)
{
	if (get_le32(bytes) != checksum(bytes, kind))
		return "has a wrong checksum";
	if (get_le64(bytes + number_offset(kind)) != block)
		return "belongs in another place";
	if (kind == PD_ARRAY && (get_le32(bytes + PD_ARRAY_VALUE_BYTES) != sizeof(uint64_t) ||
				 get_le32(bytes + PD_ARRAY_COUNT) > PD_ARRAY_ROOM))
		return "does not fit its array";
	return kind == PD_NODE ? node_fault(bytes) : NULL;
}

void pd_block_seal(uint8_t *bytes, enum pd_kind kind, uint64_t block)
{
	put_le64(bytes + number_offset(kind), block);
	put_le32(bytes, checksum(bytes, kind));
}

unsigned pd_rank(const uint8_t *node, uint64_t key)
{
	unsigned low = 0, high = pd_entries(node);

	while (low < high) {
		const unsigned middle = (low + high) / 2;

		if (pd_key(node, middle) <= key)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct pd_place pd_child(const uint8_t *node, const struct pd_place *place, unsigned index)
{
	return (struct pd_place){
		.block = get_le64(pd_value(node, index)),
		.first_key = pd_key(node, index),
		.last_key = index + 1 < pd_entries(node) ? pd_key(node, index + 1) - 1
							 : place->last_key,
		.depth = place->depth + 1,
	};
}

const char *pd_place_fault(const uint8_t *node, const struct pd_place *place, unsigned value_bytes)
{
	const unsigned count = pd_entries(node);

	if (place->depth >= PD_DEPTH_MAX)
		return "is in a loop, or more than " TEXT_OF(PD_DEPTH_MAX) " levels down its tree";
	if (get_le32(node + PD_NODE_VALUE_BYTES) !=
	    (pd_is_leaf(node) ? value_bytes : sizeof(uint64_t)))
		return "has values of the wrong size";
	if (count &&
	    (pd_key(node, 0) < place->first_key || pd_key(node, count - 1) > place->last_key))
		return "has keys outside the range that its parent gives it";
	return NULL;
}

struct pd_space pd_space_decode(const uint8_t *from, bool is_metadata)
{
	return (struct pd_space){get_le64(from), get_le64(from + 8), get_le64(from + 16),
				 get_le64(from + 24), is_metadata};
}

void pd_space_encode(uint8_t *to, const struct pd_space *space)
{
	to = put_le64(put_le64(to, space->blocks), space->used_blocks);
	put_le64(put_le64(to, space->index_root), space->overflow_root);
}
