/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "work/delays.h"

#include "work/os.h"
#include "work/queue.h"

static struct work_delayed_item *as_delayed(struct work_item *item)
{
	return CONTAINER_OF(item, struct work_delayed_item, item);
}

static void ring_by(struct work_delays *delays, uint64_t deadline_ns)
{
	if (deadline_ns >= delays->alarm_ns)
		return;
	uint64_t now_ns = work_os_now_ns();
	delays->alarm_ns = deadline_ns;
	work_os_alarm_set(delays->alarm, deadline_ns > now_ns ? deadline_ns - now_ns : 1);
}

static void start_timer(struct work_delays *delays, struct work_delayed_item *delayed,
			uint64_t deadline_ns, enum work_delay_rule rule)
{
	if (rule == WORK_DELAY_SHORTEN)
		delayed->promised_ns = min_u64(delayed->promised_ns, deadline_ns);
	delayed->timer.deadline_ns = min_u64(delayed->promised_ns, deadline_ns);
	timer_heap_add(&delays->heap, &delayed->timer);
	ring_by(delays, delayed->timer.deadline_ns);
}

static struct work_branch *stop_timer(struct work_delays *delays, struct work_item *item)
{
	struct work_branch *branch = atomic_load(&item->branch);

	timer_heap_remove(&delays->heap, &as_delayed(item)->timer);
	branch->queue->delayed_count--;
	return branch;
}

/* The queue outlives this, because its destruction takes the lock that is held here. */
static void expire(struct work_delays *delays, struct work_item *item)
{
	struct work_branch *branch = stop_timer(delays, item);

	atomic_fetch_and(&item->state, ~ITEM_DELAYED);
	work_branch_push(branch, item);
	work_queue_note_arrival(branch->queue);
}

static void *run_delays(void *argument)
{
	struct work_delays *delays = argument;

	for (bool running = true; running;) {
		work_os_alarm_wait(delays->alarm);
		pthread_mutex_lock(&delays->lock);
		uint64_t now_ns = work_os_now_ns();
		struct work_timer *timer;

		while ((timer = delays->heap.earliest) && timer->deadline_ns <= now_ns)
			expire(delays, &CONTAINER_OF(timer, struct work_delayed_item, timer)->item);
		delays->alarm_ns = WORK_FOREVER;
		if (timer)
			ring_by(delays, timer->deadline_ns);
		running = delays->running;
		pthread_mutex_unlock(&delays->lock);
	}
	return NULL;
}

void work_delays_init(struct work_delays *delays)
{
	*delays = (struct work_delays){.lock = PTHREAD_MUTEX_INITIALIZER, .alarm_ns = WORK_FOREVER};
}

static int start_thread(struct work_delays *delays)
{
	delays->alarm = work_os_alarm_create();
	if (delays->alarm < 0)
		return delays->alarm;
	int error = work_os_thread_start(&delays->thread, "lamina-delays", run_delays, delays);
	if (error)
		work_os_alarm_destroy(delays->alarm);
	delays->running = !error;
	return error;
}

int work_delays_start(struct work_delays *delays)
{
	pthread_mutex_lock(&delays->lock);
	int error = delays->running ? 0 : start_thread(delays);
	pthread_mutex_unlock(&delays->lock);
	return error;
}

void work_delays_destroy(struct work_delays *delays)
{
	if (delays->running) {
		pthread_mutex_lock(&delays->lock);
		delays->running = false;
		work_os_alarm_set(delays->alarm, 1);
		pthread_mutex_unlock(&delays->lock);
		work_os_thread_join(delays->thread);
		work_os_alarm_destroy(delays->alarm);
	}
	pthread_mutex_destroy(&delays->lock);
}

unsigned work_delays_add(struct work_branch *branch, struct work_item *item, uint64_t deadline_ns,
			 enum work_delay_rule rule)
{
	struct work_delays *delays = &branch->queue->scheduler->delays;

	pthread_mutex_lock(&delays->lock);
	unsigned state = work_item_claim(item, ITEM_PENDING | ITEM_DELAYED);
	if (!state) {
		atomic_store(&item->branch, branch);
		branch->queue->delayed_count++;
		as_delayed(item)->promised_ns = WORK_FOREVER;
		start_timer(delays, as_delayed(item), deadline_ns, rule);
	}
	pthread_mutex_unlock(&delays->lock);
	return state;
}

/* Returns the delays that hold the item, locked; or NULL. */
static struct work_delays *lock_holder(struct work_item *item)
{
	struct work_branch *branch = atomic_load(&item->branch);

	if (!branch)
		return NULL;
	struct work_delays *delays = &branch->queue->scheduler->delays;
	pthread_mutex_lock(&delays->lock);
	if ((atomic_load(&item->state) & ITEM_DELAYED) && atomic_load(&item->branch) == branch)
		return delays;
	pthread_mutex_unlock(&delays->lock);
	return NULL;
}

bool work_delays_expire(struct work_item *item)
{
	struct work_delays *delays = lock_holder(item);

	if (!delays)
		return false;
	expire(delays, item);
	pthread_mutex_unlock(&delays->lock);
	return true;
}

bool work_delays_cancel(struct work_item *item)
{
	struct work_delays *delays = lock_holder(item);

	if (!delays)
		return false;
	stop_timer(delays, item);
	work_item_let_go(item);
	pthread_mutex_unlock(&delays->lock);
	return true;
}

bool work_delays_move(struct work_item *item, uint64_t deadline_ns, enum work_delay_rule rule)
{
	struct work_delays *delays = lock_holder(item);
	struct work_delayed_item *delayed = as_delayed(item);

	if (!delays)
		return false;
	if (rule == WORK_DELAY_SHORTEN) {
		delayed->promised_ns = min_u64(delayed->promised_ns, deadline_ns);
		deadline_ns = min_u64(delayed->timer.deadline_ns, deadline_ns);
	}
	timer_heap_remove(&delays->heap, &delayed->timer);
	start_timer(delays, delayed, deadline_ns, WORK_DELAY_REPLACE);
	pthread_mutex_unlock(&delays->lock);
	return true;
}
