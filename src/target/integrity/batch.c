/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/integrity/batch.h"

#include <stdlib.h>
#include <string.h>

int integrity_batch_init(struct integrity_batch *batch, const struct integrity_layout *layout,
			 uint32_t capacity, struct error *error)
{
	*batch = (struct integrity_batch){
		.blocks = calloc(capacity, sizeof(*batch->blocks)),
		.data = aligned_alloc(4 * KIB,
				      round_up((size_t)capacity * layout->block_bytes, 4 * KIB)),
		.tags = calloc(capacity, layout->tag_bytes),
		.capacity = capacity,
		.block_bytes = layout->block_bytes,
		.tag_bytes = layout->tag_bytes,
		.slot_bits = 33 - (unsigned)__builtin_clz(capacity),
	};
	batch->slots = calloc((size_t)1 << batch->slot_bits, sizeof(*batch->slots));
	if (!batch->blocks || !batch->data || !batch->tags || !batch->slots)
		return error_no_memory(error);
	return 0;
}

void integrity_batch_free(struct integrity_batch *batch)
{
	free(batch->blocks);
	free(batch->data);
	free(batch->tags);
	free(batch->slots);
	*batch = (struct integrity_batch){0};
}

/* The block's slot, or the empty one that it would get. */
static uint32_t *find_slot(const struct integrity_batch *batch, uint64_t block)
{
	const uint64_t mask = (UINT64_C(1) << batch->slot_bits) - 1;
	uint64_t at = block * UINT64_C(0x9e3779b97f4a7c15) >> (64 - batch->slot_bits);

	while (batch->slots[at] && batch->blocks[batch->slots[at] - 1] != block)
		at = (at + 1) & mask;
	return &batch->slots[at];
}

/* Newest first, so that each is still found. */
void integrity_batch_empty(struct integrity_batch *batch)
{
	while (batch->count)
		*find_slot(batch, batch->blocks[--batch->count]) = 0;
}

bool integrity_batch_put(struct integrity_batch *batch, uint64_t block, const uint8_t *data,
			 const uint8_t *tag)
{
	uint32_t *slot = find_slot(batch, block);

	if (!*slot) {
		if (batch->count == batch->capacity)
			return false;
		batch->blocks[batch->count++] = block;
		*slot = batch->count;
	}
	memcpy(integrity_batch_data(batch, *slot - 1), data, batch->block_bytes);
	if (tag)
		memcpy(integrity_batch_tag(batch, *slot - 1), tag, batch->tag_bytes);
	else
		memset(integrity_batch_tag(batch, *slot - 1), 0, batch->tag_bytes);
	return true;
}

void integrity_batch_overlay(const struct integrity_batch *batch, uint64_t first, uint64_t count,
			     uint8_t *data, uint8_t *tags)
{
	for (uint64_t i = 0; batch->count && i < count; i++) {
		const uint32_t slot = *find_slot(batch, first + i);

		if (slot)
			memcpy(data + i * batch->block_bytes, integrity_batch_data(batch, slot - 1),
			       batch->block_bytes);
		if (slot && tags)
			memcpy(tags + i * batch->tag_bytes, integrity_batch_tag(batch, slot - 1),
			       batch->tag_bytes);
	}
}
