/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Turning a queue's options into branches. */
#include "work/queue.h"

#include <errno.h>
#include <stdlib.h>

#define ALL_FLAGS                                                                                  \
	(LAMINA_QUEUE_ORDERED | LAMINA_QUEUE_BOUND | LAMINA_QUEUE_HIGH_PRIORITY |                  \
	 LAMINA_QUEUE_BLOCKING | LAMINA_QUEUE_STRICT)

static_assert((int)LAMINA_SCOPE_SYSTEM == (int)WORK_LEVEL_SYSTEM, "scopes are used as levels");

static bool are_valid(const struct lamina_queue_options *options)
{
	unsigned flags = options->flags;

	if ((flags & ~(unsigned)ALL_FLAGS) || options->scope > LAMINA_SCOPE_SYSTEM ||
	    options->max_active > WORK_MOST_THREADS ||
	    !work_all_zero(options->reserved, ARRAY_LENGTH(options->reserved)))
		return false;
	if ((flags & LAMINA_QUEUE_BLOCKING) &&
	    (flags & (LAMINA_QUEUE_BOUND | LAMINA_QUEUE_HIGH_PRIORITY)))
		return false;
	/* Each of these has already settled where items run, and how many at once. */
	unsigned kind = flags & (LAMINA_QUEUE_ORDERED | LAMINA_QUEUE_BOUND);
	return !kind ||
	       (kind != (LAMINA_QUEUE_ORDERED | LAMINA_QUEUE_BOUND) &&
		!(flags & LAMINA_QUEUE_STRICT) && options->scope == 0 && options->max_active <= 1);
}

/* CPUs of one pod at this level share a branch. A limit on the whole queue needs a single branch.
 */
static enum work_level branch_level(const struct lamina_queue_options *options)
{
	if (!(options->flags & LAMINA_QUEUE_STRICT) &&
	    (options->max_active ||
	     (options->flags & (LAMINA_QUEUE_ORDERED | LAMINA_QUEUE_BLOCKING))))
		return WORK_LEVEL_SYSTEM;
	return (enum work_level)options->scope;
}

static void map_cpus(struct lamina_queue *queue, const struct lamina_queue_options *options)
{
	const struct lamina_scheduler *scheduler = queue->scheduler;
	enum work_level level = branch_level(options);

	if (queue->flags & LAMINA_QUEUE_BOUND)
		queue->branch_count = scheduler->worker_count;
	for (unsigned cpu = 0; cpu < scheduler->topology.cpu_count; cpu++) {
		unsigned first = scheduler->topology.cpus[cpu].pod[level];

		if (queue->flags & LAMINA_QUEUE_BOUND)
			queue->branch_of_cpu[cpu] = cpu % scheduler->worker_count;
		else
			queue->branch_of_cpu[cpu] =
				first == cpu ? queue->branch_count++ : queue->branch_of_cpu[first];
	}
}

static int confine_branches(struct lamina_queue *queue)
{
	const struct work_topology *topology = &queue->scheduler->topology;

	queue->masks = calloc(queue->branch_count, sizeof(*queue->masks));
	if (!queue->masks)
		return -ENOMEM;
	for (unsigned cpu = 0; cpu < topology->cpu_count; cpu++) {
		struct work_cpu_mask *mask = &queue->masks[queue->branch_of_cpu[cpu]];

		CPU_SET_S(topology->cpus[cpu].number, sizeof(*mask), mask->sets);
		queue->branches[queue->branch_of_cpu[cpu]].cpus = mask;
	}
	return 0;
}

static unsigned runner_limit(const struct work_branch *branch,
			     const struct lamina_queue_options *options)
{
	if (options->flags & (LAMINA_QUEUE_ORDERED | LAMINA_QUEUE_BOUND))
		return 1;
	if (options->flags & LAMINA_QUEUE_BLOCKING)
		return options->max_active ? options->max_active : WORK_DEFAULT_HELPERS;
	unsigned most = branch->cpus
				? (unsigned)CPU_COUNT_S(sizeof(*branch->cpus), branch->cpus->sets)
				: branch->queue->scheduler->worker_count;
	return options->max_active && options->max_active < most ? options->max_active : most;
}

static int create_branches(struct lamina_queue *queue, const struct lamina_queue_options *options)
{
	struct lamina_scheduler *scheduler = queue->scheduler;

	map_cpus(queue, options);
	queue->branches = aligned_alloc(alignof(struct work_branch),
					queue->branch_count * sizeof(*queue->branches));
	if (!queue->branches)
		return -ENOMEM;
	for (unsigned i = 0; i < queue->branch_count; i++)
		work_branch_init(&queue->branches[i], queue,
				 &scheduler->workers[i % scheduler->worker_count]);
	if ((queue->flags & LAMINA_QUEUE_STRICT) && queue->branch_count > 1 &&
	    confine_branches(queue))
		return -ENOMEM;
	for (unsigned i = 0; i < queue->branch_count; i++)
		queue->branches[i].runner_limit = runner_limit(&queue->branches[i], options);
	return 0;
}

/* The first of them is the queue's reserve: its items never wait for another queue's threads. */
static int start_helpers(struct lamina_queue *queue)
{
	uint64_t limit = (uint64_t)queue->branch_count * queue->branches[0].runner_limit;
	int error =
		work_helpers_start(&queue->helpers, (unsigned)min_u64(limit, WORK_MOST_THREADS));

	if (error)
		work_helpers_stop(&queue->helpers);
	return error;
}

static void free_queue(struct lamina_queue *queue)
{
	free(queue->masks);
	free(queue->branches);
	free(queue);
}

int lamina_queue_create(struct lamina_scheduler *scheduler,
			const struct lamina_queue_options *options, struct lamina_queue **created)
{
	static const struct lamina_queue_options defaults;

	if (!options)
		options = &defaults;
	if (!are_valid(options))
		return -EINVAL;
	size_t map_bytes =
		round_up(scheduler->topology.cpu_count * sizeof(unsigned), CACHE_LINE_BYTES);
	struct lamina_queue *queue = aligned_alloc(CACHE_LINE_BYTES, sizeof(*queue) + map_bytes);
	if (!queue)
		return -ENOMEM;
	*queue = (struct lamina_queue){.scheduler = scheduler, .flags = options->flags};

	int error = work_delays_start(&scheduler->delays);
	if (!error)
		error = create_branches(queue, options);
	if (!error && (queue->flags & LAMINA_QUEUE_BLOCKING))
		error = start_helpers(queue);
	if (error) {
		free_queue(queue);
		return error;
	}
	atomic_fetch_add(&scheduler->queue_count, 1);
	*created = queue;
	return 0;
}

int lamina_queue_destroy(struct lamina_queue *queue)
{
	if (!queue)
		return 0;
	int error = work_check_may_wait(queue);
	if (!error)
		error = work_queue_retire(queue);
	if (error)
		return error;
	if (queue->flags & LAMINA_QUEUE_BLOCKING)
		work_helpers_stop(&queue->helpers);
	atomic_fetch_sub(&queue->scheduler->queue_count, 1);
	free_queue(queue);
	return 0;
}
