/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Long computations on the workers, in steps. After each step a computation goes to the back of its
 * worker's backlog, so the requests of other volumes wait for one step, and not for all of them.
 */
#pragma once

#include <stdbool.h>

#include "util/macros.h"
#include "work/task.h"

/* About how long a step should take. */
#define STEP_NS (100 * NS_PER_US)
#define STEPS_CPUS_MAX 64

/* Returns whether that part has another step. A part's steps are numbered from 0, and run in turn.
 */
typedef bool step_function(void *context, size_t part, uint32_t step);

/* How many parts can run at once: 1 with no scheduler. */
unsigned steps_cpus(const struct lamina_scheduler *scheduler);

/* Not on a worker. Waits for all parts. If they cannot run at once, this thread does the work. */
void steps_run(struct lamina_scheduler *scheduler, size_t parts, step_function *function,
	       void *context);
