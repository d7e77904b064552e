/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/page_cache.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "work/memory/budget.h"

#define SHARD_BITS 5
#define SHARDS (1U << SHARD_BITS)
/* Enough for the map of 13 TiB, however much memory is allowed. */
#define PAGES_MAX (UINT64_C(1) << 22)
#define PAGE_COST_BYTES (VDO_BLOCK_BYTES + sizeof(struct vdo_page) + sizeof(struct vdo_page *))
#define NO_KEY UINT64_MAX
#define SALVAGE_TRIES 3

/* Owner: whoever has the lock. */
struct vdo_cache_shard {
	alignas(CACHE_LINE_BYTES) pthread_mutex_t lock;
	struct vdo_cache *cache;
	struct vdo_page *pages;
	struct vdo_page **buckets;
	size_t pages_used, pages_paid;
	struct vdo_page *dirty; /* Each has one pin for that. */
	size_t dirty_count;
	struct vdo_page unpinned; /* Heads a ring, in which the next newer page is the oldest. */
	struct vdo_cache_wait *first_starved, *last_starved; /* They found every page pinned. */
};

struct vdo_cache {
	struct vdo_cache_shard shards[SHARDS];
	const struct vdo_disk *disk;
	const struct vdo_replay *replay;
	struct engine *engine;
	bool salvages;
	size_t shard_pages; /* The most that a shard has, and the number of its buckets. */
	struct vdo_page *pages;
	struct vdo_page **buckets;
	uint8_t *bytes;
};

static uint64_t hash(uint64_t key)
{
	return key * UINT64_C(0x9e3779b97f4a7c15);
}

static struct vdo_cache_shard *lock_shard(struct vdo_cache *cache, uint64_t key)
{
	struct vdo_cache_shard *shard = &cache->shards[hash(key) >> (64 - SHARD_BITS)];

	pthread_mutex_lock(&shard->lock);
	return shard;
}

/* The link to the page with that key, or the null one where it would go. */
static struct vdo_page **link_to(struct vdo_cache_shard *shard, uint64_t key)
{
	uint64_t fraction = hash(key) << SHARD_BITS >> 32;
	struct vdo_page **link = &shard->buckets[fraction * shard->cache->shard_pages >> 32];

	while (*link && (*link)->key != key)
		link = &(*link)->next_in_bucket;
	return link;
}

static void forget(struct vdo_page *page)
{
	if (page->key != NO_KEY)
		*link_to(page->shard, page->key) = page->next_in_bucket;
	page->key = NO_KEY;
}

static void leave_ring(struct vdo_page *page)
{
	page->older->newer = page->newer;
	page->newer->older = page->older;
}

static void join_ring_as_newest(struct vdo_page *page)
{
	struct vdo_page *head = &page->shard->unpinned;

	page->newer = head;
	page->older = head->older;
	head->older->newer = page;
	head->older = page;
}

static void wake(const struct vdo_cache *cache, struct vdo_cache_wait *wait)
{
	work_post(cache->engine->scheduler, wait->worker, &wait->task);
}

/* Only the first is woken. When it has had its turn, it wakes the next if there is room. */
static void wake_starved(struct vdo_cache_shard *shard)
{
	struct vdo_cache_wait *wait = shard->first_starved;

	if (wait && shard->unpinned.newer != &shard->unpinned) {
		shard->first_starved = wait->next;
		wake(shard->cache, wait);
	}
}

static void unpin(struct vdo_page *page)
{
	if (--page->pins)
		return;
	join_ring_as_newest(page);
	wake_starved(page->shard);
}

static bool may_grow(struct vdo_cache_shard *shard, bool all_pinned)
{
	if (shard->pages_used == shard->cache->shard_pages)
		return false;
	if (!work_budget_try(shard->cache->engine->layer_budget, PAGE_COST_BYTES))
		return all_pinned;
	shard->pages_paid++;
	return true;
}

/* A page with no key, in no ring. NULL if all are pinned. */
static struct vdo_page *take_page(struct vdo_cache_shard *shard)
{
	const struct vdo_cache *cache = shard->cache;
	struct vdo_page *page = shard->unpinned.newer;
	bool all_pinned = page == &shard->unpinned;

	if (may_grow(shard, all_pinned)) {
		page = &shard->pages[shard->pages_used++];
		page->shard = shard;
		page->bytes = cache->bytes + (size_t)(page - cache->pages) * VDO_BLOCK_BYTES;
		return page;
	}
	if (all_pinned)
		return NULL;
	leave_ring(page);
	forget(page);
	return page;
}

static void page_read(struct request *request);

static void read_page(struct vdo_page *page, struct request *request)
{
	page->tries++;
	request->done = page_read;
	request->owner = page;
	vdo_disk_submit_read(page->shard->cache->disk, page->pbn, 1, page->bytes, request);
}

static void page_read(struct request *request)
{
	struct vdo_page *page = request->owner;
	struct vdo_cache_shard *shard = page->shard;
	const struct vdo_cache *cache = shard->cache;
	int status = request->status;

	if (cache->salvages && status && page->tries < SALVAGE_TRIES) {
		read_page(page, request);
		return;
	}
	if (!status && vdo_replay_page(cache->replay, cache->disk->super.nonce, page->pbn,
				       page->bytes) == VDO_PAGE_MISPLACED)
		status = -EBADMSG;
	if (cache->salvages && status && status != -ENOMEM) {
		/* The last possible PBN is never a data block. */
		memset(page->bytes, UINT8_MAX, VDO_BLOCK_BYTES);
		status = 0;
	}

	pthread_mutex_lock(&shard->lock);
	if (status)
		forget(page);
	while (page->waiters) {
		struct vdo_cache_wait *wait = page->waiters;

		page->waiters = wait->next;
		wait->status = status;
		wake(cache, wait);
	}
	pthread_mutex_unlock(&shard->lock);
}

static struct vdo_page *touch(struct vdo_page *page)
{
	if (!page->pins) {
		leave_ring(page);
		join_ring_as_newest(page);
	}
	return page;
}

struct vdo_page *vdo_cache_find(struct vdo_cache *cache, uint64_t key)
{
	struct vdo_cache_shard *shard = lock_shard(cache, key);
	struct vdo_page *page = *link_to(shard, key);

	if (page && !page->waiters)
		return touch(page);
	pthread_mutex_unlock(&shard->lock);
	return NULL;
}

static void starve(struct vdo_cache_shard *shard, struct vdo_cache_wait *wait)
{
	if (shard->first_starved)
		shard->last_starved->next = wait;
	else
		shard->first_starved = wait;
	shard->last_starved = wait;
}

struct vdo_page *vdo_cache_get(struct vdo_cache *cache, uint64_t key, uint64_t pbn,
			       struct vdo_cache_wait *wait, struct request *request)
{
	struct vdo_cache_shard *shard = lock_shard(cache, key);
	struct vdo_page *page = *link_to(shard, key);
	bool must_read = !page;

	if (page && !page->waiters) {
		wake_starved(shard);
		return touch(page);
	}
	if (!page && (page = take_page(shard))) {
		page->key = key;
		page->pbn = pbn;
		page->tries = 0;
		page->next_in_bucket = NULL;
		*link_to(shard, key) = page;
	}
	wait->status = 0;
	wait->worker = work_self(cache->engine->scheduler);
	wait->page = page;
	wait->next = page ? page->waiters : NULL;
	if (page) {
		page->waiters = wait;
		page->pins++;
		wake_starved(shard);
	} else {
		starve(shard, wait);
	}
	pthread_mutex_unlock(&shard->lock);

	if (page && must_read)
		read_page(page, request);
	return NULL;
}

struct vdo_page *vdo_cache_resume(struct vdo_cache_wait *wait)
{
	struct vdo_page *page = wait->page;

	if (!page)
		return NULL;
	pthread_mutex_lock(&page->shard->lock);
	unpin(page);
	if (!wait->status)
		return page;
	vdo_cache_release(page);
	return NULL;
}

void vdo_cache_release(struct vdo_page *page)
{
	pthread_mutex_unlock(&page->shard->lock);
}

void vdo_cache_pin(struct vdo_page *page)
{
	if (!page->pins++)
		leave_ring(page);
}

void vdo_cache_unpin(struct vdo_page *page)
{
	pthread_mutex_lock(&page->shard->lock);
	unpin(page);
	vdo_cache_release(page);
}

enum vdo_cache_room vdo_cache_room_to_dirty(const struct vdo_page *page)
{
	const struct vdo_cache_shard *shard = page->shard;

	if (page->dirty_epoch || 2 * shard->dirty_count < shard->cache->shard_pages)
		return VDO_CACHE_ROOMY;
	return shard->dirty_count + 1 < shard->cache->shard_pages ? VDO_CACHE_CROWDED
								  : VDO_CACHE_FULL;
}

void vdo_cache_mark_dirty(struct vdo_page *page, uint64_t epoch)
{
	if (!page->dirty_epoch) {
		vdo_cache_pin(page);
		page->next_dirty = page->shard->dirty;
		page->shard->dirty = page;
		page->shard->dirty_count++;
	}
	page->dirty_epoch = epoch;
}

void vdo_cache_clean(struct vdo_cache *cache, uint64_t epoch)
{
	for (size_t i = 0; i < SHARDS; i++) {
		struct vdo_cache_shard *shard = &cache->shards[i];

		pthread_mutex_lock(&shard->lock);
		for (struct vdo_page **link = &shard->dirty, *page; (page = *link);) {
			if (page->dirty_epoch >= epoch) {
				link = &page->next_dirty;
				continue;
			}
			*link = page->next_dirty;
			page->dirty_epoch = 0;
			shard->dirty_count--;
			unpin(page);
		}
		pthread_mutex_unlock(&shard->lock);
	}
}

static size_t mapped_bytes(const struct vdo_cache *cache)
{
	return SHARDS * cache->shard_pages * PAGE_COST_BYTES;
}

struct vdo_cache *vdo_cache_create(const struct vdo_disk *disk, const struct vdo_replay *replay,
				   bool salvages, struct error *error)
{
	struct engine *engine = disk->device->engine;
	uint64_t share_bytes = (engine->options.memory_bytes - engine->export_bytes) / 2;
	struct vdo_cache *cache = aligned_alloc(alignof(struct vdo_cache), sizeof(*cache));
	size_t pages;

	if (!cache) {
		error_no_memory(error);
		return NULL;
	}
	*cache = (struct vdo_cache){
		.disk = disk, .replay = replay, .engine = engine, .salvages = salvages};
	cache->shard_pages = min_u64(share_bytes / PAGE_COST_BYTES, PAGES_MAX) / SHARDS;
	pages = SHARDS * cache->shard_pages;

	/* This is address space only, until a page is first used. */
	cache->bytes = mmap(NULL, mapped_bytes(cache), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (cache->bytes == MAP_FAILED) {
		free(cache);
		error_no_memory(error);
		return NULL;
	}
	cache->pages = (void *)(cache->bytes + pages * VDO_BLOCK_BYTES);
	cache->buckets = (void *)(cache->pages + pages);
	for (size_t i = 0; i < SHARDS; i++) {
		struct vdo_cache_shard *shard = &cache->shards[i];

		pthread_mutex_init(&shard->lock, NULL);
		shard->cache = cache;
		shard->pages = cache->pages + i * cache->shard_pages;
		shard->buckets = cache->buckets + i * cache->shard_pages;
		shard->unpinned.newer = shard->unpinned.older = &shard->unpinned;
	}
	return cache;
}

static void repay_budget(void *argument)
{
	const struct vdo_cache *cache = argument;

	for (size_t i = 0; i < SHARDS; i++)
		for (size_t page = 0; page < cache->shards[i].pages_paid; page++)
			work_budget_give(cache->engine->layer_budget, PAGE_COST_BYTES);
}

void vdo_cache_destroy(struct vdo_cache *cache)
{
	if (!cache)
		return;
	engine_call(cache->engine, 0, repay_budget, cache);
	for (size_t i = 0; i < SHARDS; i++)
		pthread_mutex_destroy(&cache->shards[i].lock);
	munmap(cache->bytes, mapped_bytes(cache));
	free(cache);
}
