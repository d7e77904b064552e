/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The inside of the metadata cache. Blocks are dealt out to shards by a hash of their owner and
 * key. A thread has one shard's lock at most, and takes an owner's or the stock's only after it.
 */
#pragma once

#include <pthread.h>

#include "block/metadata.h"
#include "block/metadata/stock.h"

#define METADATA_SHARD_BITS 5
#define METADATA_SHARDS (1U << METADATA_SHARD_BITS)

/* Owner: whoever has the lock, which also guards the shard's buckets and blocks. */
struct metadata_shard {
	alignas(CACHE_LINE_BYTES) pthread_mutex_t lock;
	struct metadata_block *oldest, *newest; /* Those that are neither pinned nor dirty. */
};

/* Padded to keep writers apart. NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct metadata_cache {
	struct metadata_shard shards[METADATA_SHARDS];

	/* Constant while any owner is open. */
	uint64_t limit_bytes;
	unsigned bucket_bits;
	_Atomic(struct metadata_block *) *buckets; /* Each shard has a run of them. */

	/* These count each block with its struct metadata_block. */
	alignas(CACHE_LINE_BYTES) _Atomic uint64_t used_bytes;
	alignas(CACHE_LINE_BYTES) _Atomic uint64_t dirty_bytes;
	atomic_uint writers; /* Owners that get dirty. */

	struct metadata_stock stock;
	pthread_mutex_t owners_lock; /* Guards what follows. */
	unsigned owners;
	uint64_t openings;
};

/* Padded to keep writers apart. NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct metadata {
	/* Constant. */
	struct metadata_options options;
	struct metadata_cache *cache;
	uint64_t salt; /* Spreads different owners' keys apart. */

	alignas(CACHE_LINE_BYTES) _Atomic uint64_t blocks, dirty_blocks;
	pthread_mutex_t lock; /* Guards what follows. */
	struct metadata_block *dirty;
	unsigned loans; /* Its blocks that went beyond the limit, and are still pinned. */
	struct metadata_wait *first_starved, *last_starved; /* They found no block to use. */
};

static inline uint64_t metadata_hash(const struct metadata *metadata, uint64_t key)
{
	/* The fold makes keys that are offsets spread as well as consecutive ones do. */
	return (key ^ key >> 12 ^ metadata->salt) * UINT64_C(0x9e3779b97f4a7c15);
}

static inline struct metadata_shard *metadata_shard(const struct metadata *metadata, uint64_t key)
{
	return &metadata->cache->shards[metadata_hash(metadata, key) >> (64 - METADATA_SHARD_BITS)];
}

static inline _Atomic(struct metadata_block *) *metadata_bucket(const struct metadata *metadata,
								uint64_t key)
{
	const struct metadata_cache *cache = metadata->cache;

	return &cache->buckets[metadata_hash(metadata, key) >> (64 - cache->bucket_bits)];
}

static inline struct metadata_shard *metadata_shard_of(const struct metadata_block *block)
{
	return metadata_shard(block->owner, block->key);
}

static inline uint64_t metadata_cost_bytes(const struct metadata *metadata)
{
	return metadata->options.block_bytes + sizeof(struct metadata_block);
}

/* table.c. All are for whoever has the lock of the block's shard. */

/* The block with that key that came last, even if it is still being read. */
struct metadata_block *metadata_look_up(const struct metadata *metadata, uint64_t key);

/* Enters a block from metadata_take under its key, with one pin. It is not valid yet. */
void metadata_enter(struct metadata *metadata, struct metadata_block *block, uint64_t key,
		    uint64_t offset_bytes);
void metadata_set_valid(struct metadata_block *block);

/* Takes a block out of its bucket. */
void metadata_forget(struct metadata_block *block);

/* As a block comes to be neither pinned nor dirty, and as it stops being so. */
void metadata_join_idle(struct metadata_block *block);
void metadata_leave_idle(struct metadata_block *block);

/* room.c. Workers only, with no lock. */

/* A block for the owner, which is in no shard: a new one, or one that was idle. NULL if neither. */
struct metadata_block *metadata_take(struct metadata *metadata, uint64_t key);

/* The same, whatever the limit. NULL if the system has no memory. */
struct metadata_block *metadata_take_beyond_limit(struct metadata *metadata);

/* Undoes either. */
void metadata_give(struct metadata *metadata, struct metadata_block *block);
