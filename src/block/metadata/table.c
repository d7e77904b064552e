/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Finding the blocks that are in the cache.
 *
 * metadata_peek follows a bucket with no lock, so it can stray into another list, or copy bytes
 * that are being replaced. A block's version goes up as it becomes valid and as it is forgotten. A
 * reader that sees the same odd version before it checks the key and after its copy has the block.
 */
#include <string.h>

#include "block/metadata/internal.h"

/* Far more than a bucket holds, and an end for a reader that has strayed. */
#define PEEK_STEPS_MAX 64

static bool has_key(const struct metadata_block *block, const struct metadata *metadata,
		    uint64_t key)
{
	return atomic_load_explicit(&block->key, memory_order_acquire) == key &&
	       atomic_load_explicit(&block->owner, memory_order_acquire) == metadata;
}

static void note_use(struct metadata_block *block)
{
	if (!atomic_load_explicit(&block->was_used, memory_order_relaxed))
		atomic_store_explicit(&block->was_used, true, memory_order_relaxed);
}

struct metadata_block *metadata_look_up(const struct metadata *metadata, uint64_t key)
{
	struct metadata_block *block = *metadata_bucket(metadata, key);

	while (block && !has_key(block, metadata, key))
		block = block->next;
	if (block && !block->waiters)
		note_use(block);
	return block;
}

void metadata_enter(struct metadata *metadata, struct metadata_block *block, uint64_t key,
		    uint64_t offset_bytes)
{
	_Atomic(struct metadata_block *) *bucket = metadata_bucket(metadata, key);

	block->offset_bytes = offset_bytes;
	block->pins = 1;
	block->waiters = NULL;
	block->dirty_epoch = 0;
	atomic_store_explicit(&block->was_used, false, memory_order_relaxed);
	atomic_store_explicit(&block->owner, metadata, memory_order_release);
	atomic_store_explicit(&block->key, key, memory_order_release);
	atomic_store_explicit(&block->next, *bucket, memory_order_release);
	atomic_store_explicit(bucket, block, memory_order_release);
}

void metadata_set_valid(struct metadata_block *block)
{
	atomic_store_explicit(&block->version, block->version + 1, memory_order_release);
}

void metadata_forget(struct metadata_block *block)
{
	_Atomic(struct metadata_block *) *link = metadata_bucket(block->owner, block->key);

	while (*link != block)
		link = &(*link)->next;
	atomic_store_explicit(link, block->next, memory_order_release);
	atomic_store_explicit(&block->version, round_up(block->version, 2), memory_order_relaxed);
#ifndef __SANITIZE_THREAD__
	/* Keeps the bytes' next contents behind the version. Its partner is in metadata_peek. */
	atomic_thread_fence(memory_order_release);
#endif
}

void metadata_join_idle(struct metadata_block *block)
{
	struct metadata_shard *shard = metadata_shard_of(block);

	block->newer = NULL;
	block->older = shard->newest;
	*(shard->newest ? &shard->newest->newer : &shard->oldest) = block;
	shard->newest = block;
}

void metadata_leave_idle(struct metadata_block *block)
{
	struct metadata_shard *shard = metadata_shard_of(block);

	*(block->older ? &block->older->newer : &shard->oldest) = block->newer;
	*(block->newer ? &block->newer->older : &shard->newest) = block->older;
}

struct metadata_block *metadata_find(struct metadata *metadata, uint64_t key)
{
	struct metadata_shard *shard = metadata_shard(metadata, key);
	struct metadata_block *block;

	pthread_mutex_lock(&shard->lock);
	block = metadata_look_up(metadata, key);
	if (block && !block->waiters)
		return block;
	pthread_mutex_unlock(&shard->lock);
	return NULL;
}

void metadata_hold(struct metadata_block *block)
{
	pthread_mutex_lock(&metadata_shard_of(block)->lock);
}

void metadata_release(struct metadata_block *block)
{
	pthread_mutex_unlock(&metadata_shard_of(block)->lock);
}

#ifdef __SANITIZE_THREAD__
/* ThreadSanitizer cannot know that a copy which raced is thrown away. */
bool metadata_peek(struct metadata *metadata, uint64_t key, size_t start_bytes, size_t length_bytes,
		   void *copy)
{
	struct metadata_block *block = metadata_find(metadata, key);

	if (!block)
		return false;
	memcpy(copy, block->bytes + start_bytes, length_bytes);
	metadata_release(block);
	return true;
}
#else
bool metadata_peek(struct metadata *metadata, uint64_t key, size_t start_bytes, size_t length_bytes,
		   void *copy)
{
	struct metadata_block *block =
		atomic_load_explicit(metadata_bucket(metadata, key), memory_order_acquire);

	for (unsigned step = 0; block && step < PEEK_STEPS_MAX; step++) {
		uint64_t version = atomic_load_explicit(&block->version, memory_order_acquire);

		if (version % 2 && has_key(block, metadata, key)) {
			memcpy(copy, block->bytes + start_bytes, length_bytes);
			atomic_thread_fence(memory_order_acquire);
			note_use(block);
			return atomic_load_explicit(&block->version, memory_order_relaxed) ==
			       version;
		}
		block = atomic_load_explicit(&block->next, memory_order_acquire);
	}
	return false;
}
#endif
