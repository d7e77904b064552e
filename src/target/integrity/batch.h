/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Blocks and their tags, in memory until they reach their places. The owner does the locking. */
#pragma once

#include "target/integrity/layout.h"

/* Empty, and with no room, when zeroed. */
struct integrity_batch {
	uint64_t *blocks;     /* Their numbers, in order of arrival. Each is here once. */
	uint8_t *data, *tags; /* In the same order. */
	uint32_t count, capacity;
	uint32_t block_bytes, tag_bytes;
	uint32_t *slots; /* A hash table of indexes, plus 1. */
	unsigned slot_bits;
};

/* Free it even if this fails. */
int integrity_batch_init(struct integrity_batch *batch, const struct integrity_layout *layout,
			 uint32_t capacity, struct error *error);
void integrity_batch_free(struct integrity_batch *batch);
void integrity_batch_empty(struct integrity_batch *batch);

/* Adds a block, or replaces it. A NULL tag is zeros. False if there is no room. */
bool integrity_batch_put(struct integrity_batch *batch, uint64_t block, const uint8_t *data,
			 const uint8_t *tag);

/* Copies those of a run of blocks that it has over what was read. The tags may be NULL. */
void integrity_batch_overlay(const struct integrity_batch *batch, uint64_t first, uint64_t count,
			     uint8_t *data, uint8_t *tags);

static inline uint8_t *integrity_batch_data(const struct integrity_batch *batch, size_t index)
{
	return batch->data + index * batch->block_bytes;
}

static inline uint8_t *integrity_batch_tag(const struct integrity_batch *batch, size_t index)
{
	return batch->tags + index * batch->tag_bytes;
}
