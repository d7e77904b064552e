/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A key derivation that has all the workers still lets other volumes' work run. */
#include "unit.h"

#include <stdatomic.h>

#include "keys/steps.h"

#define WORKERS 2
#define PARTS 7
/* The guard may move the other work to a worker that the system has just stopped. */
#define STEPS_MAX (1U << 30)

struct part {
	struct work_task other_work;
	uint32_t steps;
	atomic_bool other_work_ran;
	bool is_out_of_order;
};

static void do_other_work(struct work_task *task)
{
	atomic_store(&CONTAINER_OF(task, struct part, other_work)->other_work_ran, true);
}

/* Goes on until work that was queued behind it has run. */
static bool take_step(void *context, size_t number, uint32_t step)
{
	struct part *part = (struct part *)context + number;

	part->is_out_of_order |= step != part->steps++;
	if (step == 0) {
		part->other_work.run = do_other_work;
		work_spread(&part->other_work, 1000);
	}
	return !atomic_load(&part->other_work_ran) && part->steps < STEPS_MAX;
}

static void other_work_runs_between_steps(void **state)
{
	static struct part parts[PARTS];
	struct lamina_scheduler *scheduler;

	assert_int_equal(
		lamina_scheduler_create(&(struct lamina_scheduler_options){.workers = WORKERS},
					&scheduler),
		0);
	steps_run(scheduler, PARTS, take_step, parts);
	for (size_t i = 0; i < PARTS; i++) {
		assert_in_range(parts[i].steps, 1, STEPS_MAX - 1);
		assert_false(parts[i].is_out_of_order);
	}
	lamina_scheduler_destroy(scheduler);
}

int main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(other_work_runs_between_steps)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
