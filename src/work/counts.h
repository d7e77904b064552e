/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a worker does with its time. It counts nothing until it is given a place to. */
#pragma once

#include <stdalign.h>
#include <stdbool.h>

#include "util/macros.h"
#include "work/tally.h"

/* Kept by the worker. The times are on work_now_ns's clock. */
struct work_counts {
	alignas(CACHE_LINE_BYTES) struct time_tally idle; /* Looking for work, or asleep. */
	struct tally inline_tasks; /* Made here or offered to all, and run here. */
	struct tally handed_tasks; /* Sent to another worker, or to a helper thread. */
	struct tally stolen_tasks; /* Taken from another worker's backlog. */
	struct tally wakeups;
	struct time_tally short_of_memory; /* While memory_waiters is above 0. */
	unsigned memory_waiters;
};

/* Workers only. The counts start zeroed and outlive the worker. */
void work_counts_start(struct work_counts *counts);

/* Workers only. Something here starts to wait because of a memory limit, or goes on again. */
void work_memory_wait_begins(void);
void work_memory_wait_ends(void);

/* The same for a waiter that keeps a flag, which starts false and must end so. */
static inline void work_memory_wait_note(bool *flag, bool waits)
{
	if (waits && !*flag)
		work_memory_wait_begins();
	else if (!waits && *flag)
		work_memory_wait_ends();
	*flag = waits;
}
