/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Blocks that were changed, and how many each owner may have. */
#include "block/metadata/internal.h"

/* However many owners there are, each can get this much done between its writes. */
#define ALLOWANCE_MIN_BLOCKS 8

/*
 * Nothing makes an idle owner write its blocks, so a busy one may take only half of the room beyond
 * its own part. The other half is enough for the parts of all the rest.
 */
enum metadata_room metadata_room(const struct metadata *metadata)
{
	const struct metadata_cache *cache = metadata->cache;
	const uint64_t cost_bytes = metadata_cost_bytes(metadata);
	const uint64_t room_bytes = cache->limit_bytes - cache->limit_bytes / 8;
	const uint64_t own_bytes = metadata->dirty_blocks * cost_bytes;
	const uint64_t part_bytes = room_bytes / (2 * max_u64(1, cache->writers) - 1);
	const uint64_t spare_bytes = room_bytes / 2 - min_u64(room_bytes / 2, cache->dirty_bytes);
	const uint64_t allowed_bytes = max_u64(max_u64(part_bytes, own_bytes + spare_bytes),
					       ALLOWANCE_MIN_BLOCKS * cost_bytes);

	if (own_bytes + cost_bytes > allowed_bytes)
		return METADATA_FULL;
	return 2 * own_bytes < allowed_bytes ? METADATA_ROOMY : METADATA_CROWDED;
}

bool metadata_is_dirty(const struct metadata_block *block)
{
	return block->dirty_epoch != 0;
}

static void list_as_dirty(struct metadata *metadata, struct metadata_block *block)
{
	pthread_mutex_lock(&metadata->lock);
	block->next_dirty = metadata->dirty;
	metadata->dirty = block;
	pthread_mutex_unlock(&metadata->lock);
}

void metadata_mark_dirty(struct metadata_block *block, uint64_t epoch)
{
	struct metadata *metadata = block->owner;

	if (!block->dirty_epoch) {
		if (!block->pins)
			metadata_leave_idle(block);
		list_as_dirty(metadata, block);
		metadata->dirty_blocks++;
		metadata->cache->dirty_bytes += metadata_cost_bytes(metadata);
	}
	block->dirty_epoch = epoch;
}

static struct metadata_block *take_dirty_list(struct metadata *metadata)
{
	struct metadata_block *list;

	pthread_mutex_lock(&metadata->lock);
	list = metadata->dirty;
	metadata->dirty = NULL;
	pthread_mutex_unlock(&metadata->lock);
	return list;
}

void metadata_clean(struct metadata *metadata, uint64_t epoch)
{
	for (struct metadata_block *block = take_dirty_list(metadata), *next; block; block = next) {
		metadata_hold(block);
		next = block->next_dirty;
		if (block->dirty_epoch >= epoch) {
			list_as_dirty(metadata, block);
		} else {
			block->dirty_epoch = 0;
			metadata->dirty_blocks--;
			metadata->cache->dirty_bytes -= metadata_cost_bytes(metadata);
			if (!block->pins)
				metadata_join_idle(block);
		}
		metadata_release(block);
	}
}
