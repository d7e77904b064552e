/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A task goes from worker to worker. At each it starts a new phase, and waits out the old one. */
#include "block/readers.h"

#include <stdalign.h>

#include "work/memory/per_worker.h"
#include "work/task.h"

/* Owner: its worker. */
struct readers_part {
	alignas(CACHE_LINE_BYTES) unsigned counts[2];
	unsigned phase;
};

struct readers {
	struct lamina_scheduler *scheduler;
	/* Owner: the worker that the wait has reached. */
	struct work_task task;
	void (*done)(void *context);
	void *context;
	struct readers_part parts[];
};

static void move_on(struct readers *readers)
{
	unsigned next = work_self(readers->scheduler) + 1;

	if (next < lamina_scheduler_workers(readers->scheduler))
		work_post(readers->scheduler, next, &readers->task);
	else
		readers->done(readers->context);
}

static void change_phase(struct work_task *task)
{
	struct readers *readers = CONTAINER_OF(task, struct readers, task);
	struct readers_part *part = &readers->parts[work_self(readers->scheduler)];

	part->phase = !part->phase;
	if (!part->counts[!part->phase])
		move_on(readers);
}

struct readers *readers_create(struct lamina_scheduler *scheduler)
{
	struct readers *readers =
		per_worker_calloc(scheduler, sizeof(*readers), sizeof(readers->parts[0]));

	if (readers) {
		readers->scheduler = scheduler;
		readers->task.run = change_phase;
	}
	return readers;
}

unsigned readers_enter(struct readers *readers)
{
	struct readers_part *part = &readers->parts[work_self(readers->scheduler)];

	part->counts[part->phase]++;
	return part->phase;
}

void readers_leave(struct readers *readers, unsigned phase)
{
	struct readers_part *part = &readers->parts[work_self(readers->scheduler)];

	if (!--part->counts[phase] && phase != part->phase)
		move_on(readers);
}

void readers_await(struct readers *readers, void (*done)(void *context), void *context)
{
	readers->done = done;
	readers->context = context;
	work_post(readers->scheduler, 0, &readers->task);
}
