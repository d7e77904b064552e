/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "work/memory/pool.h"

#include <assert.h>
#include <stdalign.h>
#include <sys/mman.h>

#include "work/counts.h"
#include "work/memory/per_worker.h"
#include "work/task_list.h"

/* Owner: its worker. There are waiters only while the reserve is lent; its return serves them. */
struct pool_part {
	alignas(CACHE_LINE_BYTES) void *reserve;
	bool lent;
	struct task_list waiters;
};

struct work_pool {
	struct lamina_scheduler *scheduler;
	struct work_budget *budget;
	struct work_buffers *buffers;
	size_t largest_bytes;
	char *reserves;
	size_t reserves_bytes;
	struct pool_part parts[];
};

struct work_pool *work_pool_create(struct lamina_scheduler *scheduler, struct work_budget *budget,
				   struct work_buffers *buffers, size_t largest_bytes)
{
	unsigned workers = lamina_scheduler_workers(scheduler);
	size_t reserve_bytes = work_buffer_size(largest_bytes);
	struct work_pool *pool =
		per_worker_calloc(scheduler, sizeof(*pool), sizeof(pool->parts[0]));

	if (!pool)
		return NULL;
	pool->scheduler = scheduler;
	pool->budget = budget;
	pool->buffers = buffers;
	pool->largest_bytes = largest_bytes;
	pool->reserves_bytes = workers * reserve_bytes;
	pool->reserves = mmap(NULL, pool->reserves_bytes, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pool->reserves == MAP_FAILED) {
		free(pool);
		return NULL;
	}
	for (unsigned i = 0; i < workers; i++)
		pool->parts[i].reserve = pool->reserves + i * reserve_bytes;
	return pool;
}

void work_pool_destroy(struct work_pool *pool)
{
	if (pool)
		munmap(pool->reserves, pool->reserves_bytes);
	free(pool);
}

static bool lend_reserve(struct pool_part *part, struct work_pool_loan *loan)
{
	if (part->lent)
		return false;
	part->lent = true;
	loan->buffer = part->reserve;
	return true;
}

static bool lend_from_budget(struct work_pool *pool, struct work_pool_loan *loan)
{
	if (!work_budget_try(pool->budget, work_buffer_size(loan->bytes)))
		return false;
	loan->buffer = work_buffer_get(pool->buffers, loan->bytes);
	if (!loan->buffer)
		work_budget_give(pool->budget, work_buffer_size(loan->bytes));
	return loan->buffer != NULL;
}

/* The reserve needs no accounting, and it is the warmest. But its pages are scattered. */
static bool lend(struct work_pool *pool, struct pool_part *part, struct work_pool_loan *loan)
{
	if (work_buffers_prefers_huge_pages(pool->buffers))
		return lend_from_budget(pool, loan) || lend_reserve(part, loan);
	return lend_reserve(part, loan) || lend_from_budget(pool, loan);
}

bool work_pool_take(struct work_pool *pool, size_t bytes, struct work_pool_loan *loan)
{
	struct pool_part *part = &pool->parts[work_self(pool->scheduler)];

	assert(bytes <= pool->largest_bytes);
	loan->bytes = bytes;
	if (!part->waiters.first && lend(pool, part, loan))
		return true;

	work_memory_wait_begins();
	task_list_append(&part->waiters, &loan->task);
	return false;
}

void work_pool_give(struct work_pool *pool, struct work_pool_loan *loan)
{
	struct pool_part *part = &pool->parts[work_self(pool->scheduler)];

	if (loan->buffer == part->reserve) {
		part->lent = false;
	} else {
		work_buffer_put(pool->buffers, loan->buffer, loan->bytes);
		work_budget_give(pool->budget, work_buffer_size(loan->bytes));
	}
	loan->buffer = NULL;

	while (part->waiters.first &&
	       lend(pool, part, CONTAINER_OF(part->waiters.first, struct work_pool_loan, task))) {
		work_memory_wait_ends();
		work_defer(task_list_pop(&part->waiters));
	}
}
