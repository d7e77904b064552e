/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Queueing and cancelling items. */
#include <errno.h>

#include "work/queue.h"

void lamina_work_init(struct lamina_work *work, void (*function)(struct lamina_work *work))
{
	*(struct work_item *)work = (struct work_item){.function = function};
}

int lamina_work_set_priority(struct lamina_work *work, unsigned priority)
{
	struct work_item *item = (struct work_item *)work;

	if (priority > LAMINA_PRIORITY_MAX)
		return -EINVAL;
	atomic_store_explicit(&item->priority, (uint8_t)priority, memory_order_relaxed);
	return 0;
}

static struct work_branch *choose_branch(struct lamina_queue *queue)
{
	if (queue->branch_count == 1)
		return queue->branches;
	struct work_worker *worker = work_local_worker(queue);
	if (worker && (queue->flags & LAMINA_QUEUE_BOUND))
		return &queue->branches[worker->index];
	/* Where a worker was a moment ago will do, when the place is only a preference. */
	unsigned cpu = worker && !(queue->flags & LAMINA_QUEUE_STRICT)
			       ? atomic_load_explicit(&worker->cpu, memory_order_relaxed)
			       : work_topology_here(&queue->scheduler->topology);
	return &queue->branches[queue->branch_of_cpu[cpu]];
}

static int check_admission(struct lamina_queue *queue, const struct work_item *item)
{
	assert(item->function && "an item must be initialised before it is queued");
	return atomic_load(&queue->drainers) && !work_is_inside(queue) ? -ESHUTDOWN : 0;
}

static int refusal(unsigned state)
{
	return state >= ITEM_DISABLED ? -EPERM : -EALREADY;
}

static bool is_delayed_and_enabled(unsigned state)
{
	return state == (ITEM_PENDING | ITEM_DELAYED);
}

int lamina_work_queue(struct lamina_queue *queue, struct lamina_work *work)
{
	struct work_item *item = (struct work_item *)work;
	int error = check_admission(queue, item);

	if (error)
		return error;
	for (unsigned state, rounds = 0; (state = work_item_claim(item, ITEM_PENDING));
	     work_back_off(&rounds)) {
		if (!is_delayed_and_enabled(state))
			return refusal(state);
		if (work_delays_expire(item))
			return 0;
	}

	struct work_branch *branch = choose_branch(queue);
	atomic_store_explicit(&item->branch, branch, memory_order_release);
	work_branch_push(branch, item);
	if (work_is_inside(queue))
		work_queue_note_arrival(queue);
	return 0;
}

static int delay(struct lamina_queue *queue, struct lamina_delayed_work *work, uint64_t delay_ns,
		 enum work_delay_rule rule)
{
	struct work_item *item = (struct work_item *)&work->work;

	if (delay_ns == 0)
		return lamina_work_queue(queue, &work->work);
	int error = check_admission(queue, item);
	if (error)
		return error;

	uint64_t deadline_ns = work_os_now_ns() + min_u64(delay_ns, INT64_MAX);
	for (unsigned rounds = 0;; work_back_off(&rounds)) {
		/* An empty claim publishes the caller's stores. A pending item needs no lock. */
		unsigned state = work_item_claim(item, 0);

		if (!state)
			state = work_delays_add(choose_branch(queue), item, deadline_ns, rule);
		if (!state)
			return 0;
		if (!is_delayed_and_enabled(state) || rule == WORK_DELAY_KEEP)
			return refusal(state);
		if (work_delays_move(item, deadline_ns, rule))
			return 0;
	}
}

int lamina_work_queue_after(struct lamina_queue *queue, struct lamina_delayed_work *work,
			    uint64_t delay_ns)
{
	return delay(queue, work, delay_ns, WORK_DELAY_KEEP);
}

int lamina_work_queue_within(struct lamina_queue *queue, struct lamina_delayed_work *work,
			     uint64_t delay_ns)
{
	return delay(queue, work, delay_ns, WORK_DELAY_SHORTEN);
}

int lamina_work_modify_delay(struct lamina_queue *queue, struct lamina_delayed_work *work,
			     uint64_t delay_ns)
{
	return delay(queue, work, delay_ns, WORK_DELAY_REPLACE);
}

static bool cancel_listed(struct work_item *item)
{
	struct work_branch *branch = work_branch_lock_holder(item);

	if (!branch)
		return false;
	work_branch_remove(branch, item);
	work_branch_item_left(branch, item, atomic_load(&item->last_run));
	work_item_let_go(item);
	work_branch_item_finished(branch);
	work_branch_settle(branch);
	return true;
}

int lamina_work_cancel(struct lamina_work *work)
{
	struct work_item *item = (struct work_item *)work;

	/* A pending item that is in neither place is in the hands of a thread that is moving it. */
	for (unsigned state, rounds = 0; (state = atomic_load(&item->state)) & ITEM_PENDING;
	     work_back_off(&rounds))
		if (state & ITEM_DELAYED ? work_delays_cancel(item) : cancel_listed(item))
			return 1;
	return 0;
}

int lamina_work_disable(struct lamina_work *work)
{
	struct work_item *item = (struct work_item *)work;
	unsigned state = atomic_load(&item->state);

	do
		if (state + ITEM_DISABLED < state)
			return -EOVERFLOW;
	while (!atomic_compare_exchange_weak(&item->state, &state, state + ITEM_DISABLED));
	return lamina_work_cancel(work);
}

int lamina_work_enable(struct lamina_work *work)
{
	struct work_item *item = (struct work_item *)work;
	unsigned state = atomic_load(&item->state);

	do
		if (state < ITEM_DISABLED)
			return -EINVAL;
	while (!atomic_compare_exchange_weak(&item->state, &state, state - ITEM_DISABLED));
	return 0;
}

int lamina_work_cancel_and_wait(struct lamina_work *work)
{
	struct work_item *item = (struct work_item *)work;
	int result = work_check_may_wait_for(item);

	if (result == 0)
		result = lamina_work_disable(work);
	if (result < 0)
		return result;
	work_run_wait(atomic_load(&item->last_run));
	lamina_work_enable(work);
	return result;
}
