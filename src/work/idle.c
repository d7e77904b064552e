/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Searching, sleeping and waking.
 *
 * No wake-up is lost, because both sides write and then read, with sequential consistency: a giver
 * publishes its task and then looks for sleepers; a sleeper announces itself and then looks at its
 * inbox and every backlog. Whichever of them leaves a task waiting while a worker sleeps arms the
 * guard.
 */
#include "work/os.h"
#include "work/scheduler.h"

/* The poll window doubles while work comes within the longest, and halves while it does not. */
#define SHORTEST_POLL_NS (25 * NS_PER_US)
#define LONGEST_POLL_NS (200 * NS_PER_US)

/* A yield that lasts this long gave a whole time slice to a thread that is not about to stop. */
#define LOST_SLICE_NS NS_PER_MS
/* Each quick yield pays back 1, so a busy client that shares the CPU now and then bans nothing. */
#define LOST_SLICE_DEBT 8
#define BANNING_DEBT (3 * LOST_SLICE_DEBT)
#define LONGEST_POLL_BAN_NS NS_PER_S

/* Moves the worker from the sleeping to the searching. Of all who try, one succeeds. */
static bool claim(struct work_worker *worker)
{
	if (!atomic_load(&worker->asleep) || !atomic_exchange(&worker->asleep, false))
		return false;
	atomic_fetch_add(&worker->scheduler->searching, 1);
	atomic_fetch_sub(&worker->scheduler->sleeping, 1);
	return true;
}

bool work_wake(struct work_worker *worker)
{
	if (!claim(worker))
		return false;
	work_poller_wake(worker->poller);
	return true;
}

/* Lower is better: a strong core, then a near one. The caller's own is taken, so it is last. */
static unsigned rank_sleeper(const struct work_topology *topology, unsigned here, unsigned there)
{
	enum work_level distance = work_topology_distance(topology, here, there);
	unsigned weakness = topology->cpus[0].strength - topology->cpus[there].strength;

	if (distance <= WORK_LEVEL_CORE)
		return (topology->cpus[0].strength + 2) * WORK_LEVELS - distance;
	return weakness * WORK_LEVELS + distance;
}

static struct work_worker *find_sleeper(struct lamina_scheduler *scheduler, unsigned here)
{
	struct work_worker *best = NULL;
	unsigned best_rank = ~0U;

	for (unsigned i = 0; i < scheduler->worker_count; i++) {
		struct work_worker *other = &scheduler->workers[i];

		if (!atomic_load(&other->asleep))
			continue;
		unsigned rank =
			rank_sleeper(&scheduler->topology, here,
				     atomic_load_explicit(&other->cpu, memory_order_relaxed));
		if (rank < best_rank) {
			best = other;
			best_rank = rank;
		}
	}
	return best;
}

void work_wake_near(struct work_worker *busy)
{
	unsigned here = atomic_load_explicit(&busy->cpu, memory_order_relaxed);
	struct work_worker *sleeper;

	do
		sleeper = find_sleeper(busy->scheduler, here);
	while (sleeper && !work_wake(sleeper));
}

struct work_worker *work_pick_worker(struct lamina_scheduler *scheduler, struct work_worker *last)
{
	for (unsigned i = 0; i < scheduler->worker_count; i++) {
		struct work_worker *worker =
			&scheduler->workers[(last->index + i) % scheduler->worker_count];

		/* One with a backlog has been picked already, and is on its way. */
		if (atomic_load_explicit(&worker->idle, memory_order_relaxed) &&
		    !atomic_load(&worker->asleep) && !atomic_load(&worker->backlog.weight_ns))
			return worker;
	}
	struct work_worker *sleeper =
		find_sleeper(scheduler, work_topology_here(&scheduler->topology));
	return sleeper ? sleeper : last;
}

void work_call_for_help(struct work_worker *busy, uint64_t saving_ns)
{
	struct lamina_scheduler *scheduler = busy->scheduler;

	if (!atomic_load(&scheduler->sleeping))
		return;
	/* Each worker that is already searching will take a share. */
	if (saving_ns >= WORK_WAKE_NS * (atomic_load(&scheduler->searching) + 1))
		work_wake_near(busy);
	/* What a callback leaves is usually the next thing to run, and then needs no guard. */
	if (busy == work_this_worker && busy->dispatching)
		busy->owes_guard = true;
	else if (atomic_load(&scheduler->sleeping))
		work_guard_arm(scheduler);
}

static bool has_own_work(struct work_worker *worker)
{
	return !task_stack_empty(&worker->inbox) || atomic_load(&worker->backlog.weight_ns) ||
	       atomic_load(&worker->scheduler->urgent.weight_ns) ||
	       atomic_load(&worker->scheduler->stopping);
}

/* One stretch of idleness. */
struct idle_search {
	struct work_worker *worker;
	struct work_worker *victim;
	uint64_t started_ns;
	uint64_t now_ns;
};

static struct work_worker *find_victim(const struct idle_search *search, uint64_t least_ns)
{
	return search->now_ns < search->worker->free_until_ns
		       ? NULL
		       : work_backlog_find(search->worker, least_ns);
}

/*
 * On a CPU that others keep busy, most yields cost a time slice, while a sleeper would be run as
 * soon as it was woken. So polling stops then, for longer each time, until yields are cheap again.
 */
static void yield_cpu(struct idle_search *search)
{
	struct work_worker *worker = search->worker;
	uint64_t before_ns = search->now_ns;

	work_os_yield();
	search->now_ns = work_os_now_ns();
	uint64_t lost_ns = search->now_ns - before_ns;
	if (lost_ns < LOST_SLICE_NS) {
		if (worker->yield_debt && --worker->yield_debt == 0)
			worker->poll_ban_ns = 0;
		return;
	}
	worker->yield_debt = (unsigned)min_u64(worker->yield_debt + LOST_SLICE_DEBT, BANNING_DEBT);
	if (worker->yield_debt < BANNING_DEBT)
		return;
	worker->poll_ban_ns =
		min_u64(max_u64(4 * worker->poll_ban_ns, lost_ns), LONGEST_POLL_BAN_NS);
	worker->poll_ban_end_ns = search->now_ns + worker->poll_ban_ns;
}

static bool poll_for_work(struct idle_search *search)
{
	struct work_worker *worker = search->worker;
	uint64_t until_ns = search->started_ns + worker->poll_window_ns;

	while (search->now_ns < until_ns && search->now_ns >= worker->poll_ban_end_ns) {
		if (worker->poller->ops->wait(worker->poller, 0) || has_own_work(worker) ||
		    search->now_ns >= work_loop_deadline_ns(worker))
			return true;
		search->victim = find_victim(search, WORK_WORTH_MOVING_NS);
		if (search->victim)
			return true;
		/* The thread that will bring the next request may be waiting for this very CPU. */
		yield_cpu(search);
	}
	return false;
}

static void block(struct idle_search *search)
{
	struct work_worker *worker = search->worker;
	uint64_t deadline_ns = work_loop_deadline_ns(worker);
	uint64_t timeout_ns = deadline_ns == WORK_FOREVER
				      ? WORK_FOREVER
				      : deadline_ns - min_u64(deadline_ns, search->now_ns);
	unsigned rest = worker->poller->ring_ops == 0;

	atomic_fetch_add(&worker->rests, rest);
	worker->poller->ops->wait(worker->poller, timeout_ns);
	atomic_fetch_add(&worker->rests, rest);
	WORK_COUNT(worker, wakeups);
	search->now_ns = work_os_now_ns();
}

static void sleep_until_work(struct idle_search *search)
{
	struct work_worker *worker = search->worker;

	atomic_fetch_add(&worker->scheduler->sleeping, 1);
	atomic_fetch_sub(&worker->scheduler->searching, 1);
	atomic_store(&worker->asleep, true);
	if (work_backlog_find(worker, 1)) {
		work_guard_arm(worker->scheduler);
		search->victim = find_victim(search, WORK_WORTH_MOVING_NS);
	}
	bool found = search->victim || has_own_work(worker);
	if (!found)
		block(search);
	bool woken = !claim(worker);
	/* The caller dispatches next, and takes that for a fresh look at the descriptors. */
	if (found)
		worker->poller->ops->wait(worker->poller, 0);
	/* Perhaps it was woken for a light backlog that the guard found. */
	if (woken && !search->victim && !has_own_work(worker))
		search->victim = find_victim(search, 1);
}

static void adapt_window(struct work_worker *worker, uint64_t idle_ns)
{
	uint64_t window_ns = worker->poll_window_ns;

	if (idle_ns > LONGEST_POLL_NS)
		worker->poll_window_ns = window_ns > SHORTEST_POLL_NS ? window_ns / 2 : 0;
	else
		worker->poll_window_ns =
			min_u64(max_u64(2 * window_ns, SHORTEST_POLL_NS), LONGEST_POLL_NS);
}

struct work_worker *work_idle(struct work_worker *worker)
{
	struct lamina_scheduler *scheduler = worker->scheduler;
	struct idle_search search = {.worker = worker, .started_ns = work_os_now_ns()};

	search.now_ns = search.started_ns;
	if (worker->counts)
		time_tally_start(&worker->counts->idle, search.now_ns);
	atomic_store_explicit(&worker->idle, true, memory_order_relaxed);
	atomic_fetch_add(&scheduler->searching, 1);
	if (!poll_for_work(&search)) {
		sleep_until_work(&search);
		adapt_window(worker, search.now_ns - search.started_ns);
	}
	atomic_fetch_sub(&scheduler->searching, 1);
	atomic_store_explicit(&worker->idle, false, memory_order_relaxed);
	if (worker->counts)
		time_tally_stop(&worker->counts->idle, search.now_ns);
	work_loop_dispatch(worker, search.now_ns);
	return search.victim;
}
