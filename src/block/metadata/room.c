/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Who has how much of the cache. It grows up to its limit while the layers' budget allows, and then
 * reuses idle blocks, oldest first, passing over once any that was used meanwhile. So a full cache
 * of one size of block touches nothing that all shards share.
 */
#include <assert.h>
#include <stdlib.h>

#include "block/metadata/internal.h"
#include "work/memory/budget.h"

/* Enough for VDO's map of 13 TiB, however much memory is allowed. */
#define LIMIT_MAX_BYTES (16 * GIB)
#define BYTES_PER_BUCKET (4 * KIB)
/* Up to this fraction of its limit, it grows even while buffers hold the whole budget. */
#define UNCHARGED_DIVISOR 4
#define SECOND_CHANCES_MAX 32

static struct work_budget *budget_of(const struct metadata *metadata)
{
	return metadata->options.device->engine->layer_budget;
}

/* From the stock, for bytes that are already counted as used. */
static struct metadata_block *take_counted(struct metadata *metadata, bool is_charged)
{
	struct metadata_cache *cache = metadata->cache;
	struct metadata_block *block =
		metadata_stock_take(&cache->stock, metadata->options.block_bytes);

	if (block) {
		block->is_charged = is_charged;
		block->is_loan = false;
		metadata->blocks++;
		return block;
	}
	cache->used_bytes -= metadata_cost_bytes(metadata);
	if (is_charged)
		work_budget_give(budget_of(metadata), metadata_cost_bytes(metadata));
	return NULL;
}

static struct metadata_block *grow(struct metadata *metadata, bool needs_budget)
{
	struct metadata_cache *cache = metadata->cache;
	const uint64_t cost_bytes = metadata_cost_bytes(metadata);
	uint64_t used_bytes = cache->used_bytes;
	bool is_charged;

	do {
		if (used_bytes + cost_bytes > cache->limit_bytes)
			return NULL;
	} while (!atomic_compare_exchange_weak(&cache->used_bytes, &used_bytes,
					       used_bytes + cost_bytes));
	is_charged = work_budget_try(budget_of(metadata), cost_bytes);
	if (is_charged || !needs_budget || used_bytes < cache->limit_bytes / UNCHARGED_DIVISOR)
		return take_counted(metadata, is_charged);
	cache->used_bytes -= cost_bytes;
	return NULL;
}

struct metadata_block *metadata_take_beyond_limit(struct metadata *metadata)
{
	metadata->cache->used_bytes += metadata_cost_bytes(metadata);
	return take_counted(metadata, false);
}

static void discard(const struct metadata *caller, struct metadata_block *block,
		    uint32_t block_bytes)
{
	caller->cache->used_bytes -= block_bytes + sizeof(*block);
	if (block->is_charged)
		work_budget_give(budget_of(caller), block_bytes + sizeof(*block));
	metadata_stock_give(&caller->cache->stock, block, block_bytes);
}

void metadata_give(struct metadata *metadata, struct metadata_block *block)
{
	metadata->blocks--;
	discard(metadata, block, metadata->options.block_bytes);
}

static struct metadata_block *choose_idle(struct metadata_shard *shard)
{
	struct metadata_block *block;

	for (unsigned chances = 0; (block = shard->oldest); chances++) {
		metadata_leave_idle(block);
		if (!atomic_load_explicit(&block->was_used, memory_order_relaxed) ||
		    chances == SECOND_CHANCES_MAX)
			break;
		atomic_store_explicit(&block->was_used, false, memory_order_relaxed);
		metadata_join_idle(block);
	}
	return block;
}

/* Drops one of the shard's blocks, if any is idle, and returns whether. Sets *taken if it fits. */
static bool evict(struct metadata *taker, struct metadata_shard *shard,
		  struct metadata_block **taken)
{
	struct metadata_block *block;
	struct metadata *owner;
	uint32_t block_bytes;
	bool fits;

	pthread_mutex_lock(&shard->lock);
	block = choose_idle(shard);
	if (!block) {
		pthread_mutex_unlock(&shard->lock);
		return false;
	}
	metadata_forget(block);
	owner = block->owner;
	block_bytes = owner->options.block_bytes;
	fits = block_bytes == taker->options.block_bytes &&
	       taker->cache->used_bytes <= taker->cache->limit_bytes;
	if (!fits || owner != taker) {
		owner->blocks--;
		taker->blocks += fits;
	}
	/* The owner may be closed from here on. */
	pthread_mutex_unlock(&shard->lock);
	if (fits)
		*taken = block;
	else
		discard(taker, block, block_bytes);
	return true;
}

struct metadata_block *metadata_take(struct metadata *metadata, uint64_t key)
{
	struct metadata_shard *shards = metadata->cache->shards;
	size_t index = (size_t)(metadata_shard(metadata, key) - shards);
	struct metadata_block *block = grow(metadata, true);

	for (unsigned barren = 0; !block && barren < METADATA_SHARDS; index++) {
		if (!evict(metadata, &shards[index % METADATA_SHARDS], &block)) {
			barren++;
			continue;
		}
		barren = 0;
		if (!block)
			block = grow(metadata, false);
	}
	return block ? block : grow(metadata, false);
}

uint64_t metadata_cached_bytes(const struct metadata *metadata)
{
	return metadata->blocks * metadata->options.block_bytes;
}

/* Readies a chunk of the stock too, so that a small job needs no memory once it has begun. */
static bool add_owner(struct metadata_cache *cache, uint32_t block_bytes)
{
	struct metadata_block *block;

	if (!cache->buckets)
		cache->buckets = calloc((size_t)1 << cache->bucket_bits, sizeof(*cache->buckets));
	block = cache->buckets ? metadata_stock_take(&cache->stock, block_bytes) : NULL;
	if (!block)
		return false;
	metadata_stock_give(&cache->stock, block, block_bytes);
	cache->owners++;
	return true;
}

struct metadata *metadata_open(const struct metadata_options *options, struct error *error)
{
	struct metadata_cache *cache = options->device->engine->metadata_cache;
	struct metadata *metadata = aligned_alloc(alignof(struct metadata), sizeof(*metadata));
	bool is_added;

	assert(is_power_of_2(options->block_bytes) &&
	       options->block_bytes >= METADATA_BLOCK_MIN_BYTES &&
	       options->block_bytes <= METADATA_BLOCK_MAX_BYTES);
	pthread_mutex_lock(&cache->owners_lock);
	is_added = metadata && add_owner(cache, options->block_bytes);
	if (is_added)
		*metadata = (struct metadata){
			.options = *options,
			.cache = cache,
			.salt = cache->openings++ * UINT64_C(0xd6e8feb86659fd93),
			.lock = PTHREAD_MUTEX_INITIALIZER,
		};
	pthread_mutex_unlock(&cache->owners_lock);
	if (!is_added) {
		free(metadata);
		error_no_memory(error);
		return NULL;
	}
	cache->writers += options->gets_dirty;
	return metadata;
}

/* Takes the owner's blocks out of every shard, and returns them as a list. */
static struct metadata_block *collect(struct metadata *metadata)
{
	struct metadata_block *list = NULL;

	for (size_t i = 0; i < METADATA_SHARDS; i++) {
		struct metadata_shard *shard = &metadata->cache->shards[i];

		pthread_mutex_lock(&shard->lock);
		for (struct metadata_block *block = shard->oldest, *newer; block; block = newer) {
			newer = block->newer;
			if (block->owner != metadata)
				continue;
			metadata_leave_idle(block);
			metadata_forget(block);
			block->newer = list;
			list = block;
			metadata->blocks--;
		}
		pthread_mutex_unlock(&shard->lock);
	}
	assert(!metadata->blocks && "a block is still pinned");
	return list;
}

struct repayment {
	const struct metadata *metadata;
	uint64_t blocks;
};

static void repay(void *argument)
{
	const struct repayment *repayment = argument;

	for (uint64_t i = 0; i < repayment->blocks; i++)
		work_budget_give(budget_of(repayment->metadata),
				 metadata_cost_bytes(repayment->metadata));
}

void metadata_close(struct metadata *metadata)
{
	struct repayment repayment = {metadata, 0};
	struct metadata_cache *cache;

	if (!metadata)
		return;
	cache = metadata->cache;
	metadata_clean(metadata, UINT64_MAX);
	cache->writers -= metadata->options.gets_dirty;

	pthread_mutex_lock(&cache->owners_lock);
	cache->owners--;
	for (struct metadata_block *block = collect(metadata), *next; block; block = next) {
		next = block->newer;
		repayment.blocks += block->is_charged;
		cache->used_bytes -= metadata_cost_bytes(metadata);
		if (cache->owners)
			metadata_stock_give(&cache->stock, block, metadata->options.block_bytes);
	}
	if (!cache->owners)
		metadata_stock_empty(&cache->stock);
	pthread_mutex_unlock(&cache->owners_lock);

	if (repayment.blocks)
		engine_call(metadata->options.device->engine, 0, repay, &repayment);
	pthread_mutex_destroy(&metadata->lock);
	free(metadata);
}

struct metadata_cache *metadata_cache_create(uint64_t limit_bytes)
{
	struct metadata_cache *cache =
		aligned_alloc(alignof(struct metadata_cache), sizeof(*cache));

	if (!cache)
		return NULL;
	*cache = (struct metadata_cache){
		.limit_bytes = min_u64(limit_bytes, LIMIT_MAX_BYTES),
		.bucket_bits = METADATA_SHARD_BITS,
		.stock.lock = PTHREAD_MUTEX_INITIALIZER,
		.owners_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	while (BYTES_PER_BUCKET << cache->bucket_bits < 2 * cache->limit_bytes)
		cache->bucket_bits++;
	for (size_t i = 0; i < METADATA_SHARDS; i++)
		pthread_mutex_init(&cache->shards[i].lock, NULL);
	return cache;
}

void metadata_cache_destroy(struct metadata_cache *cache)
{
	if (!cache)
		return;
	for (size_t i = 0; i < METADATA_SHARDS; i++)
		pthread_mutex_destroy(&cache->shards[i].lock);
	metadata_stock_empty(&cache->stock);
	pthread_mutex_destroy(&cache->stock.lock);
	pthread_mutex_destroy(&cache->owners_lock);
	free((void *)cache->buckets);
	free(cache);
}
