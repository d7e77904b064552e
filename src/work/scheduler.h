/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The scheduler's own structures, shared by the files of this folder and by nobody else. */
#pragma once

#include <assert.h>
#include <stdalign.h>

#include "util/macros.h"
#include "work/counts.h"
#include "work/delays.h"
#include "work/helpers.h"
#include "work/poller.h"
#include "work/task_list.h"
#include "work/timer_heap.h"
#include "work/topology.h"

/* Of a scheduler's workers, and of a blocking queue's helpers. */
#define WORK_MOST_THREADS 4096
#define WORK_MOST_DEFAULT_WORKERS 1024

/* About what passes between waking a thread and its first useful instruction. */
#define WORK_WAKE_NS (20 * NS_PER_US)

/* Moving a task costs cache misses both ways, so a lighter backlog is left to its owner. */
#define WORK_WORTH_MOVING_NS (4 * NS_PER_US)

/* A worker that has not looked at its loop for this long loses even a light backlog. */
#define WORK_HELD_UP_NS NS_PER_MS

/* Movable tasks, oldest first. Adding one is lock-free. */
struct work_backlog {
	/*
	 * The tasks' costs, each capped at WORK_WAKE_NS so that no task calls for two wake-ups.
	 * Rises before a task enters and falls after it has left, so 0 means empty.
	 */
	_Atomic uint64_t weight_ns;
	struct task_stack incoming;
	atomic_bool taking;	 /* Held for a few instructions, and never waited for. */
	struct task_list oldest; /* Owner: whoever set taking. */
};

/* Padded to keep writers apart. NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct work_worker {
	/* Constant once the scheduler has started. */
	struct lamina_scheduler *scheduler;
	struct work_poller *poller;
	unsigned index;

	/* Owner: the worker's thread. */
	alignas(CACHE_LINE_BYTES) struct work_thread thread;
	struct work_counts *counts; /* Usually NULL. */
	struct task_list deferred;
	struct work_task *continued;
	struct task_list batch_ends;
	struct timer_heap timers;
	uint64_t queued_ns;	 /* The cost of the items that the running task has queued. */
	uint64_t unclocked_ns;	 /* A guess at the work done since the clock was last read. */
	uint64_t poll_window_ns; /* How long to look for work before sleeping. */
	uint64_t poll_ban_ns;	 /* How long polling was last given up for. */
	uint64_t poll_ban_end_ns;
	unsigned yield_debt;
	uint64_t free_until_ns;	 /* It steals nothing before then. */
	uint64_t relieved_at_ns; /* When it last looked for a worker that is held up. */
	unsigned reliefs;
	bool dispatching; /* Running its loop's callbacks. */
	bool owes_guard;  /* They left work waiting, and did not arm the guard. */
	/* When it last looked at descriptors and timers. Relaxed: to others it is only a hint. */
	_Atomic uint64_t polled_at_ns;

	/* Any thread. */
	alignas(CACHE_LINE_BYTES) struct task_stack inbox;
	atomic_bool asleep;	/* Set by the worker. Whoever clears it counts it as searching. */
	atomic_bool idle;	/* Searching or asleep. Relaxed: only a hint. */
	atomic_uint cpu;	/* Where it was last seen. Relaxed: only a hint. */
	_Atomic uint64_t rests; /* Odd while it sleeps with nothing in flight. */

	alignas(CACHE_LINE_BYTES) struct work_backlog backlog;
};

/* The thread that notices movable work stuck behind a long task. */
struct work_guard {
	pthread_t thread;
	int alarm;
	atomic_uint state;
	atomic_bool stopping;
};

/* Padded to keep writers apart. NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct lamina_scheduler {
	/* Constant once started. */
	struct work_worker *workers;
	unsigned worker_count;
	struct work_topology topology;

	atomic_bool stopping;

	alignas(CACHE_LINE_BYTES) atomic_uint sleeping; /* Workers. */
	atomic_uint searching;				/* Workers awake with nothing to run. */
	struct work_guard guard;

	/* High-priority tasks, which every worker takes before its own backlog. */
	alignas(CACHE_LINE_BYTES) struct work_backlog urgent;

	alignas(CACHE_LINE_BYTES) struct work_helpers helpers;
	struct work_delays delays;
	atomic_uint queue_count;
};

/* NULL except on workers. The model saves the shared library a call on each use. */
extern _Thread_local struct work_worker *work_this_worker
	__attribute__((tls_model("initial-exec")));

static inline struct work_worker *work_calling_worker(void)
{
	assert(work_this_worker && "this call is for workers only");
	return work_this_worker;
}

/* On the worker's own thread. */
#define WORK_COUNT(worker, what)                                                                   \
	((worker)->counts ? tally_add(&(worker)->counts->what, 1) : (void)0)

static inline bool work_is_held_up(struct work_worker *worker, uint64_t now_ns)
{
	return atomic_load_explicit(&worker->polled_at_ns, memory_order_relaxed) + WORK_HELD_UP_NS <
	       now_ns;
}

/* What a second worker would save one that starts a task with other work waiting. */
static inline uint64_t work_saving_ns(uint64_t starting_ns, uint64_t waiting_ns)
{
	return min_u64(waiting_ns, (starting_ns + waiting_ns) / 2);
}

static inline bool work_all_zero(const unsigned *reserved, size_t count)
{
	return count == 0 || (reserved[0] == 0 && work_all_zero(reserved + 1, count - 1));
}

/* worker.c */
void work_worker_run(struct work_worker *worker); /* Until the scheduler stops. */

/* For a task that could go on and on. Serves the loop, and says whether other tasks are waiting. */
bool work_worker_is_wanted(struct work_worker *worker, uint64_t now_ns);

/* loop.c */
uint64_t work_loop_deadline_ns(const struct work_worker *worker); /* Or WORK_FOREVER. */
void work_loop_dispatch(struct work_worker *worker, uint64_t now_ns);

/* backlog.c */
uint64_t work_task_weight_ns(const struct work_task *task);

/* Any thread. May wake a worker near the one given. */
void work_backlog_add(struct work_backlog *backlog, struct work_worker *near,
		      struct work_task *task);

/* NULL if it is empty or contended. */
struct work_task *work_backlog_take(struct work_backlog *backlog, struct work_worker *taker);

/* For busy workers, which never steal: adopts the backlog of one other, if that one is held up. */
void work_backlog_relieve_next(struct work_worker *worker, uint64_t now_ns);

/* The nearest other worker whose backlog weighs at least that much, or NULL. */
struct work_worker *work_backlog_find(struct work_worker *thief, uint64_t least_ns);

/* idle.c */

/* Returns when there may be work: with a worker to steal from, or NULL. */
struct work_worker *work_idle(struct work_worker *worker);

/* Any thread. The best worker for a task from outside: searching, or else asleep, or else any. */
struct work_worker *work_pick_worker(struct lamina_scheduler *scheduler, struct work_worker *last);

/* Any thread. False if it was awake. */
bool work_wake(struct work_worker *worker);

/* Any thread. Wakes the sleeper nearest to that worker, if there is one. */
void work_wake_near(struct work_worker *busy);

/* Any thread. A helper would save that worker so much time: wakes one if that pays. */
void work_call_for_help(struct work_worker *busy, uint64_t saving_ns);

/* guard.c */
int work_guard_start(struct lamina_scheduler *scheduler);
void work_guard_stop(struct lamina_scheduler *scheduler);
void work_guard_arm(struct lamina_scheduler *scheduler);
