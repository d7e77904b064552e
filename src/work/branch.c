/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A branch's lists of items, and where its ticket is. */
#include "work/queue.h"

#define SPINNING_ROUNDS 12
#define YIELDING_ROUNDS 64
#define MOST_PAUSES 256

void work_back_off(unsigned *rounds)
{
	unsigned round = (*rounds)++;

	if (round < SPINNING_ROUNDS) {
		/* Ever longer, or each release of a lock would start a stampede. */
		for (uint64_t pauses = min_u64(2U << round, MOST_PAUSES); pauses > 0; pauses--)
			work_os_relax();
	} else if (round < SPINNING_ROUNDS + YIELDING_ROUNDS) {
		work_os_yield();
	} else {
		/* Yielding does nothing for a thread of lower real-time priority. */
		work_os_sleep(WORK_WAKE_NS);
	}
}

/* Puts the item after that one, or first. */
static void insert(struct work_branch *branch, unsigned index, struct work_item *previous,
		   struct work_item *item)
{
	struct item_list *list = &branch->lists[index];
	struct work_item **link = previous ? &previous->next : &list->first;

	item->list = (uint8_t)(index + 1);
	item->previous = previous;
	item->next = *link;
	*(item->next ? &item->next->previous : &list->last) = item;
	*link = item;
	branch->ranks |= 1U << index;
	branch->listed_count++;
}

void work_branch_remove(struct work_branch *branch, struct work_item *item)
{
	unsigned index = item->list - 1U;
	struct item_list *list = &branch->lists[index];

	*(item->previous ? &item->previous->next : &list->first) = item->next;
	*(item->next ? &item->next->previous : &list->last) = item->previous;
	item->list = 0;
	if (!list->first)
		branch->ranks &= ~(1U << index);
	branch->listed_count--;
}

void work_branch_collect(struct work_branch *branch)
{
	struct work_item *ends[LAMINA_PRIORITY_MAX + 1];

	if (atomic_load(&branch->incoming) <= TICKET_TAKEN)
		return;
	uintptr_t newest = atomic_exchange(&branch->incoming, TICKET_TAKEN);
	if (branch->ticket_place == TICKET_RELEASED)
		branch->ticket_place = TICKET_OFFERED;

	/* They come newest first, so each goes just after its list's old end. */
	for (unsigned rank = 0; rank <= LAMINA_PRIORITY_MAX; rank++)
		ends[rank] = branch->lists[rank].last;
	for (struct work_item *item = work_item_at(newest), *older; item; item = older) {
		older = item->next;
		insert(branch, item->rank, ends[item->rank], item);
	}
}

static unsigned ready_ranks(const struct work_branch *branch)
{
	return branch->ranks & ~(1U << STALLED_LIST);
}

/* Nothing overtakes a stalled item in an ordered queue. */
static bool is_blocked(const struct work_branch *branch)
{
	return (branch->ranks & 1U << STALLED_LIST) &&
	       (branch->queue->flags & LAMINA_QUEUE_ORDERED);
}

/* Returns stalled items to the front of their lists, where a runner will check them again. */
static void end_stalls(struct work_run_listener *listener)
{
	struct work_branch *branch = CONTAINER_OF(listener, struct work_branch, stall_listener);

	work_branch_lock(branch);
	branch->listening = false;
	for (struct work_item *item; (item = branch->lists[STALLED_LIST].last);) {
		work_branch_remove(branch, item);
		insert(branch, item->rank, NULL, item);
	}
	work_branch_settle(branch);
}

/* Returns false if that run of the item has finished after all. */
static bool stall(struct work_branch *branch, struct work_item *item, uint64_t run)
{
	if (!branch->listening)
		work_run_listen(&branch->stall_listener);
	branch->listening = true;
	if (work_run_await(run))
		return false;
	insert(branch, STALLED_LIST, branch->lists[STALLED_LIST].last, item);
	return true;
}

struct work_item *work_branch_next(struct work_branch *branch, struct work_thread *thread)
{
	/* Leaving the pushers' cache line alone until the lists run out is what makes a batch. */
	if (atomic_load_explicit(&branch->has_priorities, memory_order_relaxed))
		work_branch_collect(branch);
	while (!is_blocked(branch)) {
		if (!ready_ranks(branch))
			work_branch_collect(branch);
		if (!ready_ranks(branch))
			break;
		struct work_item *item =
			branch->lists[31 - __builtin_clz(ready_ranks(branch))].first;
		uint64_t run = atomic_load_explicit(&item->last_run, memory_order_relaxed);

		work_branch_remove(branch, item);
		if (work_run_is_over(thread, run) || !stall(branch, item, run))
			return item;
	}
	return NULL;
}

/* Returns whether the caller now has the ticket, and must offer it. */
static bool place_ticket(struct work_branch *branch)
{
	if (branch->ticket_place == TICKET_OFFERED || is_blocked(branch) ||
	    atomic_load_explicit(&branch->runner_count, memory_order_relaxed) ==
		    branch->runner_limit)
		return false;
	if (branch->ticket_place == TICKET_RELEASED) {
		if (!ready_ranks(branch))
			return false;
		branch->ticket_place = TICKET_OFFERED;
		if (atomic_fetch_or(&branch->incoming, TICKET_TAKEN) & TICKET_TAKEN)
			return false;
		work_branch_price_ticket(branch);
		return true;
	}

	uintptr_t empty = TICKET_TAKEN;
	work_branch_price_ticket(branch);
	bool released = !ready_ranks(branch) &&
			atomic_compare_exchange_strong(&branch->incoming, &empty, 0);
	branch->ticket_place = released ? TICKET_RELEASED : TICKET_OFFERED;
	return !released;
}

void work_branch_settle(struct work_branch *branch)
{
	bool offer = place_ticket(branch);
	uint64_t waiting_count = max_u64(branch->listed_count, 1);

	work_branch_unlock(branch);
	if (offer)
		work_branch_offer(branch, waiting_count);
}

void work_branch_init(struct work_branch *branch, struct lamina_queue *queue,
		      struct work_worker *worker)
{
	/* Until items have been timed, assume that they are worth sharing out. */
	*branch = (struct work_branch){
		.queue = queue,
		.worker = worker,
		.item_ns = WORK_WAKE_NS,
		.ticket = {.run = work_branch_run, .cost_ns = WORK_WAKE_NS},
		.stall_listener.notify = end_stalls,
	};
}
