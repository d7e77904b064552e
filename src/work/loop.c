/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Descriptors, timers and ring entries of the calling worker. */
#include "work/scheduler.h"

int work_watch_set(struct work_watch *watch, unsigned events)
{
	struct work_poller *poller = work_calling_worker()->poller;

	if (events == watch->events)
		return 0;
	int error = poller->ops->watch(poller, watch, events);
	if (!error)
		watch->events = events;
	return error;
}

struct io_uring_sqe *work_ring_entry(struct work_ring_op *op)
{
	struct work_poller *poller = work_calling_worker()->poller;

	return poller->ops->ring_entry ? poller->ops->ring_entry(poller, op) : NULL;
}

void work_timer_start(struct work_timer *timer, uint64_t deadline_ns)
{
	struct work_worker *worker = work_calling_worker();

	work_timer_stop(timer);
	/* A timer that restarts itself in the past must wait for the next pass. */
	timer->deadline_ns = max_u64(
		deadline_ns, atomic_load_explicit(&worker->polled_at_ns, memory_order_relaxed) + 1);
	timer_heap_add(&worker->timers, timer);
}

void work_timer_stop(struct work_timer *timer)
{
	if (work_timer_running(timer))
		timer_heap_remove(&work_calling_worker()->timers, timer);
}

void work_stay_free(uint64_t until_ns)
{
	work_calling_worker()->free_until_ns = until_ns;
}

uint64_t work_loop_deadline_ns(const struct work_worker *worker)
{
	return worker->timers.earliest ? worker->timers.earliest->deadline_ns : WORK_FOREVER;
}

void work_loop_dispatch(struct work_worker *worker, uint64_t now_ns)
{
	unsigned cpu = work_topology_here(&worker->scheduler->topology);

	if (cpu != atomic_load_explicit(&worker->cpu, memory_order_relaxed))
		atomic_store_explicit(&worker->cpu, cpu, memory_order_relaxed);
	atomic_store_explicit(&worker->polled_at_ns, now_ns, memory_order_relaxed);
	worker->unclocked_ns = 0;
	worker->dispatching = true;
	worker->poller->ops->dispatch(worker->poller);
	while (work_loop_deadline_ns(worker) <= now_ns) {
		struct work_timer *timer = worker->timers.earliest;

		timer_heap_remove(&worker->timers, timer);
		timer->expired(timer);
	}
	worker->dispatching = false;
}
