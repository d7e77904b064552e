/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/thin/allocator.h"

#include "target/persistent/space.h"

static bool take_locked(struct thin_allocator *allocator, struct thin_job *job)
{
	if (allocator->stock_taken == allocator->stock_count)
		return false;
	job->data_block = allocator->stock[allocator->stock_taken++];
	LIST_INSERT_HEAD(&allocator->reservations, job, reservation);
	return true;
}

bool thin_allocator_take(struct thin_allocator *allocator, struct thin_job *job)
{
	bool is_taken;

	pthread_mutex_lock(&allocator->lock);
	is_taken = take_locked(allocator, job);
	pthread_mutex_unlock(&allocator->lock);
	return is_taken;
}

/* While the stock is empty, nobody else changes the reservations. */
static bool is_spoken_for(const struct thin_allocator *allocator, uint64_t block)
{
	if (block >= allocator->unseen_block)
		return false;
	for (const struct thin_job *job = LIST_FIRST(&allocator->reservations); job;
	     job = LIST_NEXT(job, reservation)) {
		if (job->data_block == block)
			return true;
	}
	for (size_t i = 0; i < allocator->freed_count; i++) {
		if (allocator->freed[i].first <= block && block < allocator->freed[i].end)
			return true;
	}
	return false;
}

/* 1 if the next block is one to use. Otherwise the search may have moved on. */
static int find(struct thin_allocator *allocator, struct thin_pool *pool,
		const struct pd_space *open)
{
	const struct pd_space *committed = &pool->super.roots.data;
	const int found = pd_find_free(pool->metadata, open, &allocator->next_block);
	const uint64_t block = allocator->next_block;
	int64_t count;

	if (found <= 0)
		return found;
	count = block < committed->blocks ? pd_count(pool->metadata, committed, block) : 0;
	if (count < 0)
		return -1;
	if (!count && !is_spoken_for(allocator, block))
		return 1;
	allocator->next_block++;
	return 0;
}

int thin_allocator_search(struct thin_allocator *allocator, struct thin_pool *pool,
			  const struct pd_space *open, struct thin_job *job)
{
	uint64_t stock[THIN_STOCK_BLOCKS];
	unsigned count = 0;
	int found = 0;

	if (thin_allocator_take(allocator, job))
		return 0;
	while (found >= 0 && count < THIN_STOCK_BLOCKS && allocator->next_block < open->blocks) {
		found = find(allocator, pool, open);
		if (found > 0)
			stock[count++] = allocator->next_block++;
		/* A full pool of many terabytes has thousands of bitmaps. */
		else if (allocator->next_block % (PD_BITMAP_BLOCKS * THIN_STOCK_BLOCKS) == 0)
			pd_trim(pool->metadata, 0);
	}
	if (!count)
		return found < 0 ? -1 : 1;
	allocator->unseen_block = max_u64(allocator->unseen_block, allocator->next_block);
	pthread_mutex_lock(&allocator->lock);
	memcpy(allocator->stock, stock, count * sizeof(*stock));
	allocator->stock_taken = 0;
	allocator->stock_count = count;
	take_locked(allocator, job);
	pthread_mutex_unlock(&allocator->lock);
	return 0;
}

void thin_allocator_settle(struct thin_allocator *allocator, struct thin_job *job, bool is_mapped)
{
	pthread_mutex_lock(&allocator->lock);
	LIST_REMOVE(job, reservation);
	pthread_mutex_unlock(&allocator->lock);
	if (!is_mapped)
		allocator->next_block = min_u64(allocator->next_block, job->data_block);
}

void thin_allocator_free(struct thin_allocator *allocator, uint64_t block, size_t first_run)
{
	const size_t count = allocator->freed_count;

	if (count > first_run && allocator->freed[count - 1].end == block)
		allocator->freed[count - 1].end++;
	else
		allocator->freed[allocator->freed_count++] = (struct thin_run){block, block + 1};
}

void thin_allocator_recycle(struct thin_allocator *allocator)
{
	for (size_t i = 0; i < allocator->freed_count; i++)
		allocator->next_block = min_u64(allocator->next_block, allocator->freed[i].first);
	allocator->freed_count = 0;
}
