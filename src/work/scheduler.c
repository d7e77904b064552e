/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Starting and stopping the scheduler. */
#include "work/scheduler.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "work/event.h"
#include "work/os.h"

#define QUIET_CHECK_NS (100 * NS_PER_US)

/* How a new worker reports to its creator. */
struct birth {
	struct work_worker *worker;
	struct work_event reported;
	int error;
};

static void run_worker(void *argument)
{
	struct birth *birth = argument;
	struct work_worker *worker = birth->worker;
	int error = work_poller_create(&worker->poller);

	birth->error = error;
	work_event_signal(&birth->reported);
	if (error)
		return;

	work_this_worker = worker;
	work_worker_run(worker);
	/* Lets the kernel drop the files of watches that were forgotten last. */
	worker->poller->ops->wait(worker->poller, 0);
}

static int start_worker(struct work_worker *worker)
{
	struct birth birth = {.worker = worker, .reported = WORK_EVENT_INIT};
	int error = work_thread_start(&worker->thread, "lamina-worker", run_worker, &birth);

	if (error)
		return error;
	work_event_wait(&birth.reported);
	if (birth.error)
		work_thread_join(&worker->thread);
	return birth.error;
}

/* A worker has a poller if and only if its thread runs. */
static void stop_threads(struct lamina_scheduler *scheduler)
{
	struct work_worker *workers = scheduler->workers;

	atomic_store(&scheduler->stopping, true);
	for (unsigned i = 0; i < scheduler->worker_count; i++)
		work_wake(&workers[i]);
	for (unsigned i = 0; i < scheduler->worker_count && workers[i].poller; i++)
		work_thread_join(&workers[i].thread);
	work_helpers_stop(&scheduler->helpers);
	work_guard_stop(scheduler);
	for (unsigned i = 0; i < scheduler->worker_count && workers[i].poller; i++)
		work_poller_destroy(workers[i].poller);
}

static int start_threads(struct lamina_scheduler *scheduler)
{
	int error = work_guard_start(scheduler);

	if (error)
		return error;
	error = work_helpers_start(&scheduler->helpers, WORK_DEFAULT_HELPERS);
	for (unsigned i = 0; i < scheduler->worker_count && !error; i++)
		error = start_worker(&scheduler->workers[i]);
	if (error)
		stop_threads(scheduler);
	return error;
}

static int allocate_workers(struct lamina_scheduler *scheduler, unsigned count)
{
	scheduler->workers =
		aligned_alloc(alignof(struct work_worker), count * sizeof(struct work_worker));
	if (!scheduler->workers)
		return -ENOMEM;
	scheduler->worker_count = count;
	for (unsigned i = 0; i < count; i++)
		scheduler->workers[i] =
			(struct work_worker){.scheduler = scheduler,
					     .index = i,
					     .cpu = i % scheduler->topology.cpu_count};
	return 0;
}

static void free_scheduler(struct lamina_scheduler *scheduler)
{
	work_delays_destroy(&scheduler->delays);
	work_topology_free(&scheduler->topology);
	free(scheduler->workers);
	free(scheduler);
}

int lamina_scheduler_create(const struct lamina_scheduler_options *options,
			    struct lamina_scheduler **created)
{
	unsigned workers = options ? options->workers : 0;

	if (workers > WORK_MOST_THREADS ||
	    (options && !work_all_zero(options->reserved, ARRAY_LENGTH(options->reserved))))
		return -EINVAL;
	struct lamina_scheduler *scheduler =
		aligned_alloc(alignof(struct lamina_scheduler), sizeof(*scheduler));
	if (!scheduler)
		return -ENOMEM;
	memset(scheduler, 0, sizeof(*scheduler));
	work_delays_init(&scheduler->delays);

	int error = work_topology_load(&scheduler->topology);
	if (!error && !workers)
		workers = (unsigned)min_u64(scheduler->topology.usable_cpus,
					    WORK_MOST_DEFAULT_WORKERS);
	if (!error)
		error = allocate_workers(scheduler, workers);
	if (!error)
		error = start_threads(scheduler);
	if (error) {
		free_scheduler(scheduler);
		return error;
	}
	*created = scheduler;
	return 0;
}

/* A number that changes whenever a worker stirs, or 0 unless all are resting with nothing to do. */
static uint64_t count_rests(struct lamina_scheduler *scheduler)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < scheduler->worker_count; i++) {
		struct work_worker *worker = &scheduler->workers[i];

		if (!task_stack_empty(&worker->inbox) || atomic_load(&worker->backlog.weight_ns))
			return 0;
		uint64_t rests = atomic_load(&worker->rests);
		if (rests % 2 == 0)
			return 0;
		total += rests;
	}
	return total;
}

/* If no worker stirred while the helpers were seen idle, nobody is left to make more work. */
static bool is_quiet(struct lamina_scheduler *scheduler)
{
	uint64_t rests = count_rests(scheduler);

	return rests && work_helpers_idle(&scheduler->helpers) && count_rests(scheduler) == rests;
}

void lamina_scheduler_destroy(struct lamina_scheduler *scheduler)
{
	if (!scheduler)
		return;
	assert(work_self(scheduler) == WORK_NO_WORKER && "a scheduler cannot destroy itself");
	assert(atomic_load(&scheduler->queue_count) == 0 && "destroy a scheduler's queues first");
	while (!is_quiet(scheduler))
		work_os_sleep(QUIET_CHECK_NS);
	stop_threads(scheduler);
	free_scheduler(scheduler);
}

unsigned lamina_scheduler_workers(const struct lamina_scheduler *scheduler)
{
	return scheduler->worker_count;
}

void work_offload(struct lamina_scheduler *scheduler, struct work_task *task)
{
	work_helpers_add(&scheduler->helpers, task);
}

uint64_t work_now_ns(const struct lamina_scheduler *scheduler)
{
	return work_os_now_ns();
}
