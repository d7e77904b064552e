/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Queues, and the branches that they are made of.
 *
 * A branch is a list of items with one task, its ticket. Whichever thread runs the ticket becomes a
 * runner, and runs items in a batch. While the branch has items and room for another runner, the
 * ticket is on offer again; so the scheduler moves tickets, and never items. An ordered queue is
 * one branch with room for one runner.
 */
#pragma once

#include "work/event.h"
#include "work/item.h"
#include "work/os.h"
#include "work/scheduler.h"

/* In a branch's incoming word: somebody has the ticket, so a push need not offer it. */
#define TICKET_TAKEN ((uintptr_t)1)

/* After one list for each priority: items that were queued while running, and still are. */
#define STALLED_LIST (LAMINA_PRIORITY_MAX + 1)

enum ticket_place {
	TICKET_RELEASED, /* The next push takes it, or has just done so. */
	TICKET_OFFERED,
	TICKET_HELD /* By the branch, which has no use for another runner. */
};

struct item_list {
	struct work_item *first;
	struct work_item *last;
};

/* On the stack of a thread that is running a branch's items. Owner: the branch's lock. */
struct branch_runner {
	struct branch_runner *next;
	uint64_t epoch; /* Of its item. */
};

/* Padded to keep writers apart. NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct work_branch {
	/* Constant. */
	struct lamina_queue *queue;
	const struct work_cpu_mask *cpus; /* If strict. */
	unsigned runner_limit;

	/* Seldom written. Relaxed: only hints, or ordered by the push that follows. */
	atomic_uint item_ns; /* What an item has lately cost. */
	atomic_bool has_priorities;
	_Atomic(struct work_worker *) worker; /* The last to run it; if bound, the only one. */

	/* The newest of a stack of items that no runner has seen yet, and TICKET_TAKEN. */
	alignas(CACHE_LINE_BYTES) _Atomic uintptr_t incoming;
	struct work_task ticket; /* Owner: whoever has it. */

	/* Held for a few instructions, never while an item runs, and never to push. */
	alignas(CACHE_LINE_BYTES) atomic_bool locked;
	atomic_uint runner_count; /* Relaxed: outside the lock it is only a hint. */
	enum ticket_place ticket_place;
	unsigned ranks; /* A bit for each list that is not empty. */
	uint64_t listed_count;
	uint64_t batch_ns; /* How long the last runner stayed. */
	struct branch_runner *runners;
	struct branch_waiter *waiters;
	struct item_list lists[STALLED_LIST + 1];
	struct work_run_listener stall_listener;
	bool listening;
};

struct lamina_queue {
	/* Constant. */
	struct lamina_scheduler *scheduler;
	unsigned flags;
	unsigned branch_count;
	struct work_branch *branches;
	struct work_cpu_mask *masks;

	_Atomic uint64_t epoch; /* Each flush ends one. */
	atomic_uint drainers;
	_Atomic uint64_t drain_arrivals; /* Items that were admitted during a drain. */

	alignas(CACHE_LINE_BYTES) uint64_t delayed_count; /* Owner: the lock of the delays. */
	struct work_helpers helpers;			  /* If blocking. */
	unsigned branch_of_cpu[];			  /* Constant. By the CPU's index. */
};

static inline struct work_item *work_item_at(uintptr_t incoming)
{
	/* The word is a pointer with a flag in it. NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return (struct work_item *)(incoming & ~TICKET_TAKEN);
}

/* The caller, if it is one of the queue's scheduler's workers. */
static inline struct work_worker *work_local_worker(const struct lamina_queue *queue)
{
	struct work_worker *worker = work_this_worker;

	return worker && worker->scheduler == queue->scheduler ? worker : NULL;
}

/* Whether the caller is one of the queue's items. */
static inline bool work_is_inside(const struct lamina_queue *queue)
{
	return work_this_thread && work_this_thread->queue == queue;
}

/* After a push by someone whom a drain admits, and who keeps the queue alive. */
static inline void work_queue_note_arrival(struct lamina_queue *queue)
{
	if (atomic_load(&queue->drainers))
		atomic_fetch_add(&queue->drain_arrivals, 1);
}

/* Call it each time round a loop that waits for another thread to run a few instructions. */
void work_back_off(unsigned *rounds);

static inline void work_branch_lock(struct work_branch *branch)
{
	for (unsigned rounds = 0;
	     atomic_exchange_explicit(&branch->locked, true, memory_order_acquire);)
		do
			work_back_off(&rounds);
		while (atomic_load_explicit(&branch->locked, memory_order_relaxed));
}

static inline void work_branch_unlock(struct work_branch *branch)
{
	atomic_store_explicit(&branch->locked, false, memory_order_release);
}

/* branch.c: the lists. All but the first need the branch's lock. */
void work_branch_init(struct work_branch *branch, struct lamina_queue *queue,
		      struct work_worker *worker);
void work_branch_collect(struct work_branch *branch); /* Moves what has been pushed to the lists. */
void work_branch_remove(struct work_branch *branch, struct work_item *item);

/* Removes and returns the next item that may run, if any. */
struct work_item *work_branch_next(struct work_branch *branch, struct work_thread *thread);

/* Unlocks a branch whose items or runners have changed, offering or releasing its ticket to suit.
 */
void work_branch_settle(struct work_branch *branch);

/* runner.c */
void work_branch_run(struct work_task *ticket);

/* Any thread, with no lock. The caller has set the item pending, and its branch. */
void work_branch_push(struct work_branch *branch, struct work_item *item);

/* For whoever has the ticket. waiting_count is the items known to be there, or 0 from a push. */
void work_branch_offer(struct work_branch *branch, uint64_t waiting_count);

/* Under the lock, for whoever has the ticket: notes what it is likely to cost. */
void work_branch_price_ticket(struct work_branch *branch);

/* flush.c. The first two need the lock, and matter only while the branch has waiters. */
void work_branch_item_left(struct work_branch *branch, const struct work_item *item, uint64_t run);
void work_branch_item_finished(struct work_branch *branch);

/* Returns the branch whose lists hold the item, locked; or NULL. */
struct work_branch *work_branch_lock_holder(struct work_item *item);

/* 0, or -EDEADLK if the caller must not wait, or is one of that queue's items. */
int work_check_may_wait(const struct lamina_queue *queue);
int work_check_may_wait_for(struct work_item *item);

/* Drains it and, unless delayed items remain (-EBUSY), waits until no thread refers to it. */
int work_queue_retire(struct lamina_queue *queue);
