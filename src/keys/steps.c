/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "keys/steps.h"

#include <assert.h>
#include <stdatomic.h>

#include "work/event.h"

struct computation {
	step_function *function;
	void *context;
	size_t parts;
	atomic_size_t next_part;
	atomic_uint runners_left; /* The one that takes it to 0 has seen the others' stores. */
	struct work_event finished;
};

/* Works through one part after another. There is at most one for each worker. */
struct runner {
	struct work_task task;
	struct computation *computation;
	size_t part;
	uint32_t step;
};

unsigned steps_cpus(const struct lamina_scheduler *scheduler)
{
	return scheduler ? (unsigned)min_u64(lamina_scheduler_workers(scheduler), STEPS_CPUS_MAX)
			 : 1;
}

static void take_step(struct work_task *task)
{
	struct runner *runner = CONTAINER_OF(task, struct runner, task);
	struct computation *computation = runner->computation;

	if (!computation->function(computation->context, runner->part, runner->step++)) {
		runner->part = atomic_fetch_add(&computation->next_part, 1);
		runner->step = 0;
	}
	if (runner->part < computation->parts)
		work_spread(task, STEP_NS);
	else if (atomic_fetch_sub(&computation->runners_left, 1) == 1)
		work_event_signal(&computation->finished);
}

void steps_run(struct lamina_scheduler *scheduler, size_t parts, step_function *function,
	       void *context)
{
	const unsigned count = (unsigned)min_u64(parts, steps_cpus(scheduler));
	struct computation computation = {function, context, parts, count, count, WORK_EVENT_INIT};
	struct runner runners[STEPS_CPUS_MAX];

	if (count <= 1) {
		for (size_t part = 0; part < parts; part++) {
			for (uint32_t step = 0; function(context, part, step);)
				step++;
		}
		return;
	}
	assert(work_self(scheduler) == WORK_NO_WORKER);
	for (unsigned i = 0; i < count; i++) {
		runners[i] = (struct runner){{.run = take_step}, &computation, .part = i};
		work_post(scheduler, i, &runners[i].task);
	}
	work_event_wait(&computation.finished);
}
