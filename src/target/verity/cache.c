/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Each block has one place, so a tree that fits never collides, and there is no order of use to
 * keep. The upper levels have places of their own, where the many lowest blocks cannot evict them.
 *
 * A place has a version that is odd while it is being filled. A reader that sees the same even
 * version before and after its copy has a whole block. The words are stored with release and loaded
 * with acquire, which keeps each of them between the two accesses to the version.
 */
#include "target/verity/cache.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "work/memory/budget.h"

/* Of the memory limit, for the lowest level: by default, all of it for 1 GiB of data. */
#define LOWEST_SHARE 32
#define UPPER_SHARE (4 * LOWEST_SHARE)

struct cache_place {
	_Atomic uint64_t version;
	_Atomic uint64_t name; /* The block's number in the tree plus one, or 0. */
};

struct verity_cache {
	const struct verity_geometry *geometry;
	struct engine *engine;
	uint64_t lowest_places, upper_places;
	uint64_t charged_bytes;
	size_t block_words;
	struct cache_place *places;
	_Atomic uint32_t *words;
};

static uint64_t place_of(const struct verity_cache *cache, struct verity_block block)
{
	if (block.level == 1)
		return block.index % cache->lowest_places;
	return cache->lowest_places +
	       verity_tree_number(cache->geometry, block) % cache->upper_places;
}

uint64_t verity_cache_bytes(const struct verity_cache *cache)
{
	return (cache->lowest_places + cache->upper_places) * 4 * cache->block_words;
}

bool verity_cache_read(const struct verity_cache *cache, struct verity_block first, size_t count,
		       uint8_t *slots)
{
	const struct verity_geometry *geometry = cache->geometry;
	const struct verity_block parent = verity_parent(geometry, first);
	const uint64_t at = place_of(cache, parent);
	struct cache_place *place = &cache->places[at];
	_Atomic uint32_t *words =
		cache->words + at * cache->block_words + verity_slot_offset(geometry, first) / 4;
	const size_t word_count = count * geometry->slot_bytes / 4;
	uint64_t version = atomic_load(&place->version);

	if (version % 2 || atomic_load(&place->name) != verity_tree_number(geometry, parent) + 1)
		return false;
	for (size_t i = 0; i < word_count; i++) {
		uint32_t word = atomic_load_explicit(&words[i], memory_order_acquire);

		memcpy(slots + 4 * i, &word, 4);
	}
	return atomic_load(&place->version) == version;
}

void verity_cache_add(struct verity_cache *cache, struct verity_block block,
		      const uint8_t *contents)
{
	const uint64_t at = place_of(cache, block),
		       name = verity_tree_number(cache->geometry, block) + 1;
	const size_t word_count = cache->block_words;
	struct cache_place *place = &cache->places[at];
	_Atomic uint32_t *words = cache->words + at * word_count;
	uint64_t version = atomic_load(&place->version);

	if (version % 2 || atomic_load(&place->name) == name ||
	    !atomic_compare_exchange_strong(&place->version, &version, version + 1))
		return;
	atomic_store(&place->name, name);
	for (size_t i = 0; i < word_count; i++) {
		uint32_t word;

		memcpy(&word, contents + 4 * i, 4);
		atomic_store_explicit(&words[i], word, memory_order_release);
	}
	atomic_store(&place->version, version + 2);
}

/* Makes do with less if other layers hold the budget. The two places it needs are a reserve. */
static void take_memory(void *argument)
{
	struct verity_cache *cache = argument;
	const struct verity_geometry *geometry = cache->geometry;
	const uint64_t block_bytes = geometry->parameters.hash_block_bytes;
	uint64_t blocks = cache->engine->options.memory_bytes / block_bytes;

	do {
		cache->lowest_places =
			max_u64(1, min_u64(blocks / LOWEST_SHARE, geometry->level_blocks[1]));
		cache->upper_places =
			max_u64(1, min_u64(blocks / UPPER_SHARE, geometry->level_start[1]));
		cache->charged_bytes = (cache->lowest_places + cache->upper_places - 2) *
				       (block_bytes + sizeof(struct cache_place));
		blocks /= 2;
	} while (cache->charged_bytes &&
		 !work_budget_try(cache->engine->layer_budget, cache->charged_bytes));
}

static void give_memory(void *argument)
{
	struct verity_cache *cache = argument;

	work_budget_give(cache->engine->layer_budget, cache->charged_bytes);
}

struct verity_cache *verity_cache_create(const struct verity_image *image, struct error *error)
{
	struct verity_cache *cache = calloc(1, sizeof(*cache));

	if (cache) {
		cache->geometry = &image->geometry;
		cache->engine = image->data->engine;
		cache->block_words = image->geometry.parameters.hash_block_bytes / 4;
		engine_call(cache->engine, 0, take_memory, cache);
		cache->places = calloc(cache->lowest_places + cache->upper_places,
				       sizeof(struct cache_place));
		cache->words =
			calloc(cache->lowest_places + cache->upper_places, 4 * cache->block_words);
		if (cache->places && cache->words)
			return cache;
	}
	verity_cache_destroy(cache);
	(void)error_no_memory(error);
	return NULL;
}

void verity_cache_destroy(struct verity_cache *cache)
{
	if (!cache)
		return;
	if (cache->charged_bytes)
		engine_call(cache->engine, 0, give_memory, cache);
	free(cache->places);
	free(cache->words);
	free(cache);
}
