/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Lamina's work scheduler. The manual, with examples, is lamina-work(3).
 *
 * Calls that return int give 0 or a negative errno. Any thread may make any call, but those marked
 * "Waits" give -EDEADLK on a worker, and wherever the caller would be waiting for itself.
 * Fields named opaque are the library's. Fields named reserved must be zero.
 */
#ifndef LAMINA_WORK_H
#define LAMINA_WORK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Schedulers own the worker threads. One is enough for a process. */

struct lamina_scheduler;

/* All zeros is the default. */
struct lamina_scheduler_options {
	unsigned workers; /* At most 4096. 0: one for each permitted CPU, up to 1024. */
	unsigned reserved[7];
};

/* options may be NULL. The scheduler's threads block every asynchronous signal. */
int lamina_scheduler_create(const struct lamina_scheduler_options *options,
			    struct lamina_scheduler **created);

/* After its queues, and not from its own threads. Finishes all queued work first. */
void lamina_scheduler_destroy(struct lamina_scheduler *scheduler);

unsigned lamina_scheduler_workers(const struct lamina_scheduler *scheduler);

/* Queues say where, and how many at once, items run. */

struct lamina_queue;

enum lamina_queue_flags {
	LAMINA_QUEUE_ORDERED = 1 << 0,	     /* One item at a time, in the order of queueing. */
	LAMINA_QUEUE_BOUND = 1 << 1,	     /* Items stay on the worker that queued them. */
	LAMINA_QUEUE_HIGH_PRIORITY = 1 << 2, /* Workers serve it before other queues. */
	LAMINA_QUEUE_BLOCKING = 1 << 3,	     /* Items may block: it has threads of its own. */
	LAMINA_QUEUE_STRICT = 1 << 4 /* Items never leave the scope where they were queued. */
};

enum lamina_scope {
	LAMINA_SCOPE_CPU,
	LAMINA_SCOPE_SMT,
	LAMINA_SCOPE_CACHE,
	LAMINA_SCOPE_NUMA,
	LAMINA_SCOPE_SYSTEM
};

/* All zeros is the default: items start near their submitter, and any idle worker may take them. */
struct lamina_queue_options {
	unsigned flags;	     /* Of enum lamina_queue_flags. */
	unsigned scope;	     /* An enum lamina_scope. */
	unsigned max_active; /* Items running at once. 0: one a worker, or 64 if blocking. */
	unsigned reserved[5];
};

/* options may be NULL. -EINVAL if they contradict each other. */
int lamina_queue_create(struct lamina_scheduler *scheduler,
			const struct lamina_queue_options *options, struct lamina_queue **created);

/* Waits. Drains and frees it. -EBUSY, and it stays usable, if an item still awaits its delay. */
int lamina_queue_destroy(struct lamina_queue *queue);

/* Waits for every item queued before the call, and for no later one. */
int lamina_queue_flush(struct lamina_queue *queue);

/* Waits until it is empty. Meanwhile only its own items may queue on it. */
int lamina_queue_drain(struct lamina_queue *queue);

/*
 * Items are embedded in the caller's structures. One is pending from its queueing until just before
 * its function starts, which may queue it again or free it. It never runs twice at once.
 */

struct lamina_work {
	uint64_t opaque[8];
};

struct lamina_delayed_work {
	struct lamina_work work;
	uint64_t opaque[8];
};

#define LAMINA_PRIORITY_MAX 3

/* For a delayed item, pass its work member. */
void lamina_work_init(struct lamina_work *work, void (*function)(struct lamina_work *work));

/* Within a queue, higher priorities start first (default: 0). Applies from the next queueing. */
int lamina_work_set_priority(struct lamina_work *work, unsigned priority);

/*
 * Makes it runnable now, cutting short any delay. -EALREADY if it was runnable already. Either way,
 * the coming run sees the caller's earlier stores. -EPERM if disabled; -ESHUTDOWN during a drain.
 */
int lamina_work_queue(struct lamina_queue *queue, struct lamina_work *work);

/*
 * These three return as lamina_work_queue does, and a delay of 0 is that call. If a delay is
 * already running, the first leaves it (-EALREADY), the second can only shorten it, and the third
 * replaces it, though never beyond a time that the second has promised.
 */
int lamina_work_queue_after(struct lamina_queue *queue, struct lamina_delayed_work *work,
			    uint64_t delay_ns);
int lamina_work_queue_within(struct lamina_queue *queue, struct lamina_delayed_work *work,
			     uint64_t delay_ns);
int lamina_work_modify_delay(struct lamina_queue *queue, struct lamina_delayed_work *work,
			     uint64_t delay_ns);

/* Waits for its last queueing to have run, cutting short any delay. */
int lamina_work_flush(struct lamina_work *work);

/* Returns 1 if it was pending, or else 0. It may still be running. */
int lamina_work_cancel(struct lamina_work *work);

/* Waits. As above, and leaves it idle even if it queues itself, so that it can be freed. */
int lamina_work_cancel_and_wait(struct lamina_work *work);

/* As lamina_work_cancel, and refuses queueing until the matching enable. Calls nest. */
int lamina_work_disable(struct lamina_work *work);
int lamina_work_enable(struct lamina_work *work);

/* Counters that many CPUs change without sharing a cache line. */

struct lamina_counter;

/* Each CPU adds its changes to the total when they reach batch. */
int lamina_counter_create(struct lamina_scheduler *scheduler, int64_t batch,
			  struct lamina_counter **created);
void lamina_counter_destroy(struct lamina_counter *counter);
void lamina_counter_add(struct lamina_counter *counter, int64_t amount);

/* One load. It is off by at most lamina_counter_error, apart from additions in progress. */
int64_t lamina_counter_read(const struct lamina_counter *counter);
int64_t lamina_counter_error(const struct lamina_counter *counter);

/* Visits every CPU. Exact while nobody is adding. */
int64_t lamina_counter_sum(const struct lamina_counter *counter);

/* Pools lend buffers that are certain to come, provided no holder waits for a second. */

struct lamina_pool;

struct lamina_loan {
	void *buffer;
	uint64_t opaque[11];
};

/* Each worker has a reserve of one largest buffer. Others are allocated, up to about the limit. */
int lamina_pool_create(struct lamina_scheduler *scheduler, size_t largest_bytes, size_t limit_bytes,
		       struct lamina_pool **created);

/* Waits. -EBUSY, and it stays usable, if a loan has not been given back. */
int lamina_pool_destroy(struct lamina_pool *pool);

/* Sets loan->buffer; or returns -EINPROGRESS, sets it later, and then calls ready on a worker. */
int lamina_pool_take(struct lamina_pool *pool, size_t bytes, struct lamina_loan *loan,
		     void (*ready)(struct lamina_loan *loan));
void lamina_pool_give(struct lamina_pool *pool, struct lamina_loan *loan);

#ifdef __cplusplus
}
#endif

#endif
