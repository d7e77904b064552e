/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The order in which a worker runs tasks, and the calls that give it some. */
#include <assert.h>

#include "work/os.h"
#include "work/scheduler.h"

/* A busy worker looks at its descriptors and timers this often. */
#define POLL_PERIOD_NS (25 * NS_PER_US)

/* The clock costs as much as a small task, so it is read only after about this much work. */
#define CLOCK_PERIOD_NS (8 * NS_PER_US)
#define LEAST_TASK_NS (NS_PER_US / 2)

/* After this many deferred tasks in a row, the other kinds get a turn. */
#define LONGEST_BATCH 1024

_Thread_local struct work_worker *work_this_worker;

unsigned work_self(const struct lamina_scheduler *scheduler)
{
	const struct work_worker *worker = work_this_worker;

	return worker && worker->scheduler == scheduler ? worker->index : WORK_NO_WORKER;
}

void work_post(struct lamina_scheduler *scheduler, unsigned worker, struct work_task *task)
{
	assert(worker < scheduler->worker_count);
	struct work_worker *recipient = &scheduler->workers[worker];

	if (recipient == work_this_worker) {
		WORK_COUNT(recipient, inline_tasks);
		task_list_append(&recipient->deferred, task);
		return;
	}
	if (work_this_worker)
		WORK_COUNT(work_this_worker, handed_tasks);
	task_stack_push(&recipient->inbox, task);
	work_wake(recipient);
}

void work_defer(struct work_task *task)
{
	struct work_worker *worker = work_calling_worker();

	WORK_COUNT(worker, inline_tasks);
	task_list_append(&worker->deferred, task);
}

void work_at_batch_end(struct work_task *task)
{
	task_list_append(&work_calling_worker()->batch_ends, task);
}

void work_spread(struct work_task *task, uint32_t cost_ns)
{
	struct work_worker *worker = work_calling_worker();

	task->cost_ns = cost_ns;
	work_backlog_add(&worker->backlog, worker, task);
}

void work_continue(struct work_task *task, uint32_t cost_ns)
{
	struct work_worker *worker = work_calling_worker();
	struct work_task *displaced = worker->continued;

	task->cost_ns = cost_ns;
	worker->continued = task;
	if (displaced)
		work_backlog_add(&worker->backlog, worker, displaced);
}

static void poll_loop(struct work_worker *worker, uint64_t now_ns)
{
	worker->poller->ops->wait(worker->poller, 0);
	work_loop_dispatch(worker, now_ns);
	if (now_ns - worker->relieved_at_ns >= WORK_HELD_UP_NS) {
		worker->relieved_at_ns = now_ns;
		work_backlog_relieve_next(worker, now_ns);
	}
}

static void poll_if_due(struct work_worker *worker)
{
	if (worker->unclocked_ns < CLOCK_PERIOD_NS)
		return;
	worker->unclocked_ns = 0;
	uint64_t now_ns = work_os_now_ns();
	if (now_ns - atomic_load_explicit(&worker->polled_at_ns, memory_order_relaxed) >=
	    POLL_PERIOD_NS)
		poll_loop(worker, now_ns);
}

static bool has_movable_tasks(struct work_worker *worker)
{
	return atomic_load(&worker->backlog.weight_ns) ||
	       atomic_load(&worker->scheduler->urgent.weight_ns);
}

static void run_task(struct work_worker *worker, struct work_task *task, uint64_t weight_ns)
{
	worker->unclocked_ns += weight_ns + LEAST_TASK_NS;
	worker->queued_ns = 0;
	if (worker->owes_guard) {
		worker->owes_guard = false;
		if (has_movable_tasks(worker))
			work_guard_arm(worker->scheduler);
	}
	task->run(task);
}

static void run_continued(struct work_worker *worker)
{
	struct work_task *task = worker->continued;
	uint64_t weight_ns = work_task_weight_ns(task);
	uint64_t waiting_ns = atomic_load(&worker->backlog.weight_ns);

	worker->continued = NULL;
	WORK_COUNT(worker, inline_tasks);
	if (waiting_ns)
		work_call_for_help(worker, work_saving_ns(weight_ns, waiting_ns));
	run_task(worker, task, weight_ns);
}

/* Posted, deferred and continued tasks. */
static void run_batch(struct work_worker *worker)
{
	for (unsigned count = 0; count < LONGEST_BATCH; count++) {
		poll_if_due(worker);
		task_list_join(&worker->deferred, task_stack_take(&worker->inbox));
		if (worker->deferred.first)
			run_task(worker, task_list_pop(&worker->deferred), 0);
		else if (worker->continued)
			run_continued(worker);
		else
			return;
	}
	if (worker->continued)
		run_continued(worker);
}

/* Batch ends that these add wait for the next round, so that they cannot starve the backlog. */
static void end_batch(struct work_worker *worker)
{
	struct task_list ends = worker->batch_ends;

	worker->batch_ends.first = NULL;
	while (ends.first) {
		WORK_COUNT(worker, inline_tasks);
		run_task(worker, task_list_pop(&ends), 0);
		run_batch(worker);
	}
	if (worker->poller->ring_ops)
		worker->poller->ops->submit(worker->poller);
}

static bool has_local_tasks(const struct work_worker *worker)
{
	return worker->deferred.first || worker->continued || worker->batch_ends.first;
}

bool work_worker_is_wanted(struct work_worker *worker, uint64_t now_ns)
{
	poll_loop(worker, now_ns);
	return has_local_tasks(worker) || !task_stack_empty(&worker->inbox) ||
	       has_movable_tasks(worker);
}

static bool run_one_of(struct work_worker *worker, struct work_backlog *backlog)
{
	struct work_task *task = work_backlog_take(backlog, worker);

	if (task)
		run_task(worker, task, work_task_weight_ns(task));
	return task != NULL;
}

/* An urgent task and one of its own, so that neither kind starves; failing those, a stolen one. */
static bool run_movable(struct work_worker *worker, struct work_worker *victim)
{
	unsigned ran = run_one_of(worker, &worker->scheduler->urgent);

	ran += run_one_of(worker, &worker->backlog);
	if (ran) {
		if (worker->counts)
			tally_add(&worker->counts->inline_tasks, ran);
		return true;
	}
	if (!victim || has_local_tasks(worker) || !run_one_of(worker, &victim->backlog))
		return false;
	WORK_COUNT(worker, stolen_tasks);
	return true;
}

static bool is_worth_robbing(struct work_worker *victim, struct work_worker *thief)
{
	uint64_t now_ns = atomic_load_explicit(&thief->polled_at_ns, memory_order_relaxed);

	return now_ns >= thief->free_until_ns &&
	       (atomic_load(&victim->backlog.weight_ns) >= WORK_WORTH_MOVING_NS ||
		work_is_held_up(victim, now_ns));
}

void work_worker_run(struct work_worker *worker)
{
	struct work_worker *victim = NULL;

	poll_loop(worker, work_os_now_ns());
	while (!atomic_load_explicit(&worker->scheduler->stopping, memory_order_acquire)) {
		run_batch(worker);
		end_batch(worker);
		bool ran = run_movable(worker, victim);
		if (victim && !is_worth_robbing(victim, worker))
			victim = NULL;
		if (ran || has_local_tasks(worker))
			continue;
		/* A thread that was preempted while taking from this backlog needs the CPU. */
		if (atomic_load(&worker->backlog.weight_ns))
			work_os_yield();
		victim = work_idle(worker);
	}
}
