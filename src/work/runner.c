/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Getting a branch's ticket to a thread, and running its items there. */
#include "work/queue.h"

/* An item that costs less than the cache misses of moving it gains nothing from a second CPU. */
#define TINY_ITEM_NS 250

/* A runner lets its worker's other tasks in this often. */
#define SLICE_NS (25 * NS_PER_US)

/* It reads the clock after about this much work, or this many items. */
#define STRIDE_NS (4 * NS_PER_US)
#define LONGEST_STRIDE 32

static uint64_t item_cost_ns(struct work_branch *branch)
{
	return atomic_load_explicit(&branch->item_ns, memory_order_relaxed);
}

static unsigned runner_count(struct work_branch *branch)
{
	return atomic_load_explicit(&branch->runner_count, memory_order_relaxed);
}

void work_branch_price_ticket(struct work_branch *branch)
{
	uint64_t item_ns = item_cost_ns(branch);
	uint64_t cost_ns = max_u64(item_ns * max_u64(branch->listed_count, 1), branch->batch_ns);

	branch->ticket.cost_ns =
		item_ns < TINY_ITEM_NS ? 0 : (uint32_t)min_u64(cost_ns, UINT32_MAX);
}

/* Posted tasks run first, so an ordinary bound branch steps back to a place of less privilege. */
static void run_after_batch(struct work_task *ticket)
{
	ticket->run = work_branch_run;
	work_at_batch_end(ticket);
}

static void offer_bound(struct work_branch *branch, bool urgent)
{
	struct work_worker *worker = atomic_load_explicit(&branch->worker, memory_order_relaxed);

	if (!urgent)
		branch->ticket.run = run_after_batch;
	work_post(worker->scheduler, worker->index, &branch->ticket);
}

/* Once the ticket is out, the branch may be run and freed: what is needed is read before. */
void work_branch_offer(struct work_branch *branch, uint64_t waiting_count)
{
	struct lamina_queue *queue = branch->queue;
	bool urgent = queue->flags & LAMINA_QUEUE_HIGH_PRIORITY;

	if (queue->flags & LAMINA_QUEUE_BLOCKING) {
		work_helpers_add(&queue->helpers, &branch->ticket);
		return;
	}
	if (queue->flags & LAMINA_QUEUE_BOUND) {
		offer_bound(branch, urgent);
		return;
	}

	struct work_worker *here = work_local_worker(queue);
	struct work_worker *worker =
		here ? here : atomic_load_explicit(&branch->worker, memory_order_relaxed);
	uint64_t item_ns = item_cost_ns(branch);
	bool attended = runner_count(branch) > 0;
	/* A spare ticket for tiny items is only insurance, against one that turns out long. */
	bool insurance = attended && item_ns < TINY_ITEM_NS;

	if (!here && !insurance) {
		worker = work_pick_worker(queue->scheduler, worker);
		/* No worker's cache is warm for it, so any that is free may have it. */
		branch->ticket.cost_ns =
			(uint32_t)max_u64(branch->ticket.cost_ns, WORK_WORTH_MOVING_NS);
	}
	work_backlog_add(urgent && !insurance ? &worker->scheduler->urgent : &worker->backlog,
			 worker, &branch->ticket);
	if (!here)
		work_wake(worker);
	else if (attended && !insurance)
		work_call_for_help(here, work_saving_ns(item_ns, item_ns * waiting_count));
}

/* A push does not see how long the branch is, so each worker keeps count of what it has queued. */
static void count_queued(struct work_worker *worker, uint64_t item_ns)
{
	uint64_t ahead_ns = worker->queued_ns;

	worker->queued_ns += min_u64(item_ns, WORK_WAKE_NS);
	if (ahead_ns >= WORK_WAKE_NS && atomic_load(&worker->backlog.weight_ns))
		work_call_for_help(worker, ahead_ns);
}

void work_branch_push(struct work_branch *branch, struct work_item *item)
{
	struct work_worker *here = work_local_worker(branch->queue);
	uint64_t item_ns = item_cost_ns(branch);
	bool movable = !(branch->queue->flags & (LAMINA_QUEUE_BLOCKING | LAMINA_QUEUE_BOUND));

	item->epoch = atomic_load(&branch->queue->epoch);
	item->rank = atomic_load_explicit(&item->priority, memory_order_relaxed);
	if (item->rank && !atomic_load_explicit(&branch->has_priorities, memory_order_relaxed))
		atomic_store_explicit(&branch->has_priorities, true, memory_order_relaxed);

	uintptr_t newest = atomic_load_explicit(&branch->incoming, memory_order_relaxed);
	do
		item->next = work_item_at(newest);
	while (!atomic_compare_exchange_weak(&branch->incoming, &newest,
					     (uintptr_t)item | TICKET_TAKEN));

	/* Without the ticket, the branch is not ours to touch again. */
	if (!(newest & TICKET_TAKEN))
		work_branch_offer(branch, 0);
	if (here && movable && item_ns >= TINY_ITEM_NS)
		count_queued(here, item_ns);
}

/* One thread's stay on a branch. */
struct stay {
	struct branch_runner runner;
	struct work_branch *branch;
	struct work_worker *worker; /* NULL on a blocking queue's thread. */
	uint64_t began_ns;
	uint64_t slice_began_ns;
	uint64_t clocked_ns;
	unsigned unclocked_count;
	unsigned stride;
};

static unsigned stride_for(uint64_t item_ns)
{
	return (unsigned)min_u64(STRIDE_NS / (item_ns + 1) + 1, LONGEST_STRIDE);
}

/* Pushers read the estimate, so it is stored only when it is well out. */
static void time_items(struct stay *stay)
{
	uint64_t now_ns = work_os_now_ns();
	uint64_t old_ns = item_cost_ns(stay->branch);
	uint64_t new_ns = min_u64((now_ns - stay->clocked_ns) / stay->unclocked_count, NS_PER_MS);

	/* One slow stride may be only an interrupt. */
	new_ns = min_u64(new_ns, 4 * old_ns + 1);
	if (new_ns > 2 * old_ns || 2 * new_ns < old_ns ||
	    (new_ns < TINY_ITEM_NS) != (old_ns < TINY_ITEM_NS))
		atomic_store_explicit(&stay->branch->item_ns, (unsigned)new_ns,
				      memory_order_relaxed);
	stay->clocked_ns = now_ns;
	stay->unclocked_count = 0;
	stay->stride = stride_for(new_ns);
}

/* Between items, without the lock. */
static bool must_give_way(struct stay *stay)
{
	struct work_worker *worker = stay->worker;

	if (++stay->unclocked_count >= stay->stride) {
		time_items(stay);
		if (stay->clocked_ns - stay->slice_began_ns >= SLICE_NS) {
			if (work_worker_is_wanted(worker, stay->clocked_ns))
				return true;
			stay->slice_began_ns = stay->clocked_ns = work_os_now_ns();
		}
	}
	if (runner_count(stay->branch) > 1 && item_cost_ns(stay->branch) < TINY_ITEM_NS)
		return true;
	return atomic_load_explicit(&worker->scheduler->urgent.weight_ns, memory_order_relaxed) &&
	       !(stay->branch->queue->flags & LAMINA_QUEUE_HIGH_PRIORITY);
}

/* Called with the lock, and returns with it. */
static void run_items(struct stay *stay)
{
	struct work_branch *branch = stay->branch;
	struct work_thread *thread = work_this_thread;
	struct work_item *item;

	for (bool leave = false; !leave && (item = work_branch_next(branch, thread));) {
		void (*function)(struct lamina_work *) = item->function;
		uint64_t run = work_run_begin(thread, branch->queue);

		stay->runner.epoch = item->epoch;
		atomic_store_explicit(&item->last_run, run, memory_order_relaxed);
		if (branch->waiters)
			work_branch_item_left(branch, item, run);
		work_item_let_go(item);
		if (runner_count(branch) == branch->runner_limit)
			work_branch_unlock(branch);
		else
			work_branch_settle(branch);

		function((struct lamina_work *)item);

		work_run_end(thread);
		leave = stay->worker && must_give_way(stay);
		work_branch_lock(branch);
		stay->runner.epoch = WORK_FOREVER;
		if (branch->waiters)
			work_branch_item_finished(branch);
	}
}

static void join_branch(struct stay *stay)
{
	struct work_branch *branch = stay->branch;

	if (stay->worker) {
		stay->began_ns = stay->slice_began_ns = stay->clocked_ns = work_os_now_ns();
		stay->stride = stride_for(item_cost_ns(branch));
		if (atomic_load_explicit(&branch->worker, memory_order_relaxed) != stay->worker)
			atomic_store_explicit(&branch->worker, stay->worker, memory_order_relaxed);
	}
	work_branch_lock(branch);
	branch->ticket_place = TICKET_HELD;
	stay->runner = (struct branch_runner){.next = branch->runners, .epoch = WORK_FOREVER};
	branch->runners = &stay->runner;
	atomic_store_explicit(&branch->runner_count, runner_count(branch) + 1,
			      memory_order_relaxed);
}

static void leave_branch(struct stay *stay)
{
	struct work_branch *branch = stay->branch;
	struct branch_runner **link = &branch->runners;

	while (*link != &stay->runner)
		link = &(*link)->next;
	*link = stay->runner.next;
	atomic_store_explicit(&branch->runner_count, runner_count(branch) - 1,
			      memory_order_relaxed);
	if (stay->worker) {
		if (stay->unclocked_count)
			time_items(stay);
		branch->batch_ns = stay->clocked_ns - stay->began_ns;
		stay->worker->unclocked_ns += stay->clocked_ns - stay->slice_began_ns;
	}
	work_branch_settle(branch);
}

static void stay_on(struct work_branch *branch)
{
	struct stay stay = {.branch = branch, .worker = work_this_worker};

	join_branch(&stay);
	run_items(&stay);
	leave_branch(&stay);
}

void work_branch_run(struct work_task *ticket)
{
	struct work_branch *branch = CONTAINER_OF(ticket, struct work_branch, ticket);
	bool strict = branch->cpus != NULL;
	struct work_cpu_mask before;

	if (strict)
		work_os_confine(branch->cpus, &before);
	stay_on(branch);
	if (strict)
		work_os_release();
}
