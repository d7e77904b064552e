/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A scheduler's delayed items. A thread of their own makes them runnable, so that no busy worker
 * makes them late. Its alarm only ever moves earlier: ending a delay makes no system call.
 */
#pragma once

#include <pthread.h>

#include "work/item.h"
#include "work/timer_heap.h"

struct work_delays {
	pthread_mutex_t lock; /* Guards the rest. Taken before any other lock. */
	struct timer_heap heap;
	uint64_t alarm_ns; /* When it will ring, or WORK_FOREVER. */
	int alarm;
	pthread_t thread;
	bool running;
};

void work_delays_init(struct work_delays *delays);
int work_delays_start(struct work_delays *delays); /* Unless it runs. 0 or a negative errno. */
void work_delays_destroy(struct work_delays *delays);

/* For a pending item with ITEM_DELAYED. These return false if that changed first: look again. */
bool work_delays_expire(struct work_item *item);
bool work_delays_cancel(struct work_item *item);

/* What to do to a delay that is already running. */
enum work_delay_rule {
	WORK_DELAY_KEEP,
	WORK_DELAY_SHORTEN,
	WORK_DELAY_REPLACE
};

bool work_delays_move(struct work_item *item, uint64_t deadline_ns, enum work_delay_rule rule);

/* Returns as work_item_claim does, and has started the delay if that is 0. */
unsigned work_delays_add(struct work_branch *branch, struct work_item *item, uint64_t deadline_ns,
			 enum work_delay_rule rule);
