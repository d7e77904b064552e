/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "work/counts.h"

#include "work/os.h"
#include "work/scheduler.h"

void work_counts_start(struct work_counts *counts)
{
	work_this_worker->counts = counts;
}

void work_memory_wait_begins(void)
{
	struct work_counts *counts = work_this_worker->counts;

	if (counts && counts->memory_waiters++ == 0)
		time_tally_start(&counts->short_of_memory, work_os_now_ns());
}

void work_memory_wait_ends(void)
{
	struct work_counts *counts = work_this_worker->counts;

	/* The wait may have begun before the counting did. */
	if (counts && counts->memory_waiters && --counts->memory_waiters == 0)
		time_tally_stop(&counts->short_of_memory, work_os_now_ns());
}
