/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Waiting for items, and for queues. */
#include <errno.h>

#include "work/queue.h"

/* On the waiting thread's stack. Owner: the branch's lock. */
struct branch_waiter {
	struct branch_waiter *next;
	const struct work_item *item; /* Waits for this to leave the lists; or, if NULL, */
	uint64_t epoch;		      /* for all items up to this epoch to finish. */
	uint64_t run;		      /* The result: what remains to be waited for. */
	struct work_event done;
};

int work_check_may_wait(const struct lamina_queue *queue)
{
	return work_this_worker || (queue && work_is_inside(queue)) ? -EDEADLK : 0;
}

int work_check_may_wait_for(struct work_item *item)
{
	const struct work_thread *thread = work_this_thread;

	if (thread && thread->queue && thread->run == atomic_load(&item->last_run))
		return -EDEADLK;
	return work_check_may_wait(NULL);
}

/*
 * Only the front of a list matters. An item of an older epoch can lie behind a newer one only if it
 * was pushed after the flush began, and then it need not be waited for.
 */
static bool has_finished_epoch(const struct work_branch *branch, uint64_t epoch)
{
	for (unsigned rank = 0; rank <= LAMINA_PRIORITY_MAX; rank++)
		if (branch->lists[rank].first && branch->lists[rank].first->epoch <= epoch)
			return false;
	for (const struct work_item *item = branch->lists[STALLED_LIST].first; item;
	     item = item->next)
		if (item->epoch <= epoch)
			return false;
	for (const struct branch_runner *runner = branch->runners; runner; runner = runner->next)
		if (runner->epoch <= epoch)
			return false;
	return true;
}

static void release_waiters(struct work_branch *branch, const struct work_item *item, uint64_t run)
{
	for (struct branch_waiter **link = &branch->waiters, *waiter; (waiter = *link);) {
		if (waiter->item == item && (item || has_finished_epoch(branch, waiter->epoch))) {
			*link = waiter->next;
			waiter->run = run;
			work_event_signal(&waiter->done);
		} else {
			link = &waiter->next;
		}
	}
}

void work_branch_item_left(struct work_branch *branch, const struct work_item *item, uint64_t run)
{
	release_waiters(branch, item, run);
}

void work_branch_item_finished(struct work_branch *branch)
{
	release_waiters(branch, NULL, 0);
}

/* Called with the lock, which it drops. */
static uint64_t wait_on(struct work_branch *branch, const struct work_item *item, uint64_t epoch)
{
	struct branch_waiter waiter = {
		.next = branch->waiters, .item = item, .epoch = epoch, .done = WORK_EVENT_INIT};

	branch->waiters = &waiter;
	work_branch_unlock(branch);
	work_event_wait(&waiter.done);
	/* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): the signaller unlinked it. */
	return waiter.run;
}

struct work_branch *work_branch_lock_holder(struct work_item *item)
{
	struct work_branch *branch = atomic_load(&item->branch);

	if (!branch)
		return NULL;
	work_branch_lock(branch);
	work_branch_collect(branch);
	if (atomic_load(&item->branch) == branch && item->list)
		return branch;
	work_branch_unlock(branch);
	return NULL;
}

/* The caller is the only runner that the item's branch may have. */
static bool waits_behind_caller(const struct work_branch *branch)
{
	return work_check_may_wait(branch->queue) && branch->queue->branch_count == 1 &&
	       branch->runner_limit == 1;
}

int lamina_work_flush(struct lamina_work *work)
{
	struct work_item *item = (struct work_item *)work;
	int error = work_check_may_wait_for(item);
	unsigned rounds = 0;

	if (error)
		return error;
	for (unsigned state; (state = atomic_load(&item->state)) & ITEM_PENDING;
	     work_back_off(&rounds)) {
		bool expired = (state & ITEM_DELAYED) && work_delays_expire(item);
		struct work_branch *branch = work_branch_lock_holder(item);

		if (branch && waits_behind_caller(branch)) {
			work_branch_unlock(branch);
			return -EDEADLK;
		}
		if (branch) {
			work_run_wait(wait_on(branch, item, 0));
			return 0;
		}
		/* It has started already, and whatever is pending now is a later queueing. */
		if (expired)
			break;
	}
	work_run_wait(atomic_load(&item->last_run));
	return 0;
}

static void flush_branches(struct lamina_queue *queue)
{
	uint64_t epoch = atomic_fetch_add(&queue->epoch, 1);

	for (unsigned i = 0; i < queue->branch_count; i++) {
		struct work_branch *branch = &queue->branches[i];

		work_branch_lock(branch);
		work_branch_collect(branch);
		if (has_finished_epoch(branch, epoch))
			work_branch_unlock(branch);
		else
			wait_on(branch, NULL, epoch);
	}
}

int lamina_queue_flush(struct lamina_queue *queue)
{
	int error = work_check_may_wait(queue);

	if (!error)
		flush_branches(queue);
	return error;
}

/* Returns how many items were awaiting their delay at a moment when the queue was empty. */
static uint64_t empty_queue(struct lamina_queue *queue)
{
	struct work_delays *delays = &queue->scheduler->delays;

	/* Items from before the drain may have queued others without noting it. */
	flush_branches(queue);
	for (;;) {
		uint64_t arrivals = atomic_load(&queue->drain_arrivals);

		flush_branches(queue);
		pthread_mutex_lock(&delays->lock);
		uint64_t delayed_count = queue->delayed_count;
		bool empty = atomic_load(&queue->drain_arrivals) == arrivals;
		pthread_mutex_unlock(&delays->lock);
		if (empty)
			return delayed_count;
	}
}

int lamina_queue_drain(struct lamina_queue *queue)
{
	int error = work_check_may_wait(queue);

	if (error)
		return error;
	atomic_fetch_add(&queue->drainers, 1);
	empty_queue(queue);
	atomic_fetch_sub(&queue->drainers, 1);
	return 0;
}

static bool is_deserted(struct work_branch *branch)
{
	work_branch_lock(branch);
	bool listening = branch->listening;
	bool deserted = !listening && !branch->runners && !atomic_load(&branch->incoming);
	work_branch_unlock(branch);
	if (listening)
		work_run_notify_listeners();
	return deserted;
}

int work_queue_retire(struct lamina_queue *queue)
{
	atomic_fetch_add(&queue->drainers, 1);
	if (empty_queue(queue)) {
		atomic_fetch_sub(&queue->drainers, 1);
		return -EBUSY;
	}
	/* Only runners on their way out remain, and tickets with nothing left to run. */
	for (unsigned i = 0, rounds = 0; i < queue->branch_count; i++)
		while (!is_deserted(&queue->branches[i]))
			work_back_off(&rounds);
	return 0;
}
