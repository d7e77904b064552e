/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The public face of the reserve pool. It has a budget and a cache of its own, and lets any thread
 * take and give, by posting the call to the worker that must make it.
 */
#include <errno.h>
#include <stdlib.h>

#include "work/memory/pool.h"
#include "work/queue.h"

#define LARGEST_LOAN_BYTES GIB

struct lamina_pool {
	struct lamina_scheduler *scheduler;
	struct work_budget *budget;
	struct work_buffers *buffers;
	struct work_pool *pool;
	struct lamina_counter *unreturned;
	size_t largest_bytes;
};

struct __attribute__((may_alias)) loan {
	void *buffer; /* The public field. */
	struct work_pool_loan inner;
	struct lamina_pool *pool;
	void (*ready)(struct lamina_loan *loan);
	unsigned worker;
};

static_assert(sizeof(struct loan) <= sizeof(struct lamina_loan), "the public size is fixed");
static_assert(sizeof(struct loan) <= WORK_BUFFER_MIN_BYTES, "a buffer carries its own return");

static void free_pool(struct lamina_pool *pool)
{
	work_pool_destroy(pool->pool);
	work_buffers_destroy(pool->buffers);
	work_budget_destroy(pool->budget);
	lamina_counter_destroy(pool->unreturned);
	free(pool);
}

int lamina_pool_create(struct lamina_scheduler *scheduler, size_t largest_bytes, size_t limit_bytes,
		       struct lamina_pool **created)
{
	if (largest_bytes > LARGEST_LOAN_BYTES || limit_bytes < work_buffer_size(largest_bytes))
		return -EINVAL;
	struct lamina_pool *pool = calloc(1, sizeof(*pool));
	if (!pool)
		return -ENOMEM;
	limit_bytes = min_u64(limit_bytes, INT64_MAX / 2);
	pool->scheduler = scheduler;
	pool->largest_bytes = largest_bytes;
	pool->budget = work_budget_create(scheduler, limit_bytes);
	pool->buffers = work_buffers_create(scheduler, limit_bytes);
	pool->pool = work_pool_create(scheduler, pool->budget, pool->buffers, largest_bytes);
	if (!pool->budget || !pool->buffers || !pool->pool ||
	    lamina_counter_create(scheduler, INT32_MAX, &pool->unreturned)) {
		free_pool(pool);
		return -ENOMEM;
	}
	*created = pool;
	return 0;
}

struct loan_visit {
	struct work_task task;
	struct work_buffers *buffers;
	struct work_event done;
};

static void release_buffers(struct work_task *task)
{
	struct loan_visit *visit = CONTAINER_OF(task, struct loan_visit, task);

	work_buffers_release(visit->buffers);
	work_event_signal(&visit->done);
}

int lamina_pool_destroy(struct lamina_pool *pool)
{
	if (!pool)
		return 0;
	int error = work_check_may_wait(NULL);
	if (error)
		return error;
	if (lamina_counter_sum(pool->unreturned))
		return -EBUSY;
	/* Each visit runs after the returns that were posted to that worker. */
	for (unsigned i = 0; i < pool->scheduler->worker_count; i++) {
		struct loan_visit visit = {.task.run = release_buffers,
					   .buffers = pool->buffers,
					   .done = WORK_EVENT_INIT};

		work_post(pool->scheduler, i, &visit.task);
		work_event_wait(&visit.done);
	}
	free_pool(pool);
	return 0;
}

static void deliver(struct work_task *task)
{
	struct loan *loan = CONTAINER_OF(task, struct loan, inner.task);

	loan->buffer = loan->inner.buffer;
	loan->ready((struct lamina_loan *)loan);
}

static bool take_here(struct loan *loan)
{
	loan->inner.task.run = deliver;
	return work_pool_take(loan->pool->pool, loan->inner.bytes, &loan->inner);
}

static void take_posted(struct work_task *task)
{
	if (take_here(CONTAINER_OF(task, struct loan, inner.task)))
		deliver(task);
}

int lamina_pool_take(struct lamina_pool *pool, size_t bytes, struct lamina_loan *public_loan,
		     void (*ready)(struct lamina_loan *loan))
{
	struct lamina_scheduler *scheduler = pool->scheduler;
	struct loan *loan = (struct loan *)public_loan;

	if (bytes > pool->largest_bytes)
		return -EINVAL;
	*loan = (struct loan){
		.inner.bytes = bytes, .pool = pool, .ready = ready, .worker = work_self(scheduler)};
	lamina_counter_add(pool->unreturned, 1);
	if (loan->worker == WORK_NO_WORKER) {
		loan->worker = work_topology_here(&scheduler->topology) % scheduler->worker_count;
		loan->inner.task.run = take_posted;
		work_post(scheduler, loan->worker, &loan->inner.task);
		return -EINPROGRESS;
	}
	if (!take_here(loan))
		return -EINPROGRESS;
	loan->buffer = loan->inner.buffer;
	return 0;
}

static void give_posted(struct work_task *task)
{
	struct loan loan = *CONTAINER_OF(task, struct loan, inner.task);

	work_pool_give(loan.pool->pool, &loan.inner);
}

void lamina_pool_give(struct lamina_pool *pool, struct lamina_loan *public_loan)
{
	struct loan *loan = (struct loan *)public_loan;
	struct loan *carried = loan->buffer;

	assert(carried && loan->pool == pool && "this is not a loan from that pool");
	loan->buffer = NULL;
	lamina_counter_add(pool->unreturned, -1);
	if (loan->worker == work_self(pool->scheduler)) {
		work_pool_give(pool->pool, &loan->inner);
		return;
	}
	/* The caller may free the loan at once, so a copy travels in the buffer. */
	*carried = *loan;
	carried->inner.task.run = give_posted;
	work_post(pool->scheduler, carried->worker, &carried->inner.task);
}
