/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/unreadable.h"

#include <stdatomic.h>

#include "block/sweep.h"

/* A job asks about holes once, for all of its chunks. */
#define CHUNKS_PER_JOB 8

struct unreadable_search {
	struct sweep sweep;
	struct losses *losses;
	atomic_bool lacks_memory;
};

static bool has_found_hole(const struct sweep_job *job, uint64_t length_bytes)
{
	const struct extent *extent = &job->last->extent;

	return job->last->op == REQUEST_EXTENT && !job->failed && extent->hole && extent->zero &&
	       !extent->damaged && extent->length_bytes >= length_bytes;
}

/* A job asks if it lies in a hole. If so it finds the hole's end, and otherwise it reads. */
static struct sweep_transfer search_step(const struct sweep *sweep, const struct sweep_job *job)
{
	struct unreadable_search *search = CONTAINER_OF(sweep, struct unreadable_search, sweep);
	struct device *device = sweep->devices[0];
	const uint64_t start_bytes = job->number * sweep->job_bytes;
	const uint64_t rest_bytes = device->size_bytes - start_bytes;
	const uint64_t own_bytes = min_u64(sweep->job_bytes, rest_bytes);
	uint64_t read_bytes;

	if (!job->last)
		return (struct sweep_transfer){device, REQUEST_EXTENT, start_bytes, own_bytes,
					       NULL};
	if (job->last->op == REQUEST_EXTENT && job->moved_bytes > own_bytes) {
		if (has_found_hole(job, own_bytes))
			sweep_skip_to(job, job->number + job->last->extent.length_bytes /
								 sweep->job_bytes);
		return (struct sweep_transfer){0};
	}
	if (has_found_hole(job, own_bytes))
		return (struct sweep_transfer){device, REQUEST_EXTENT, start_bytes, rest_bytes,
					       NULL};
	read_bytes = job->moved_bytes - own_bytes;
	if (job->failed && read_bytes &&
	    losses_note(search->losses, job->last->offset_bytes, job->last->length_bytes) < 0)
		atomic_store(&search->lacks_memory, true);
	if (read_bytes == own_bytes)
		return (struct sweep_transfer){0};
	return (struct sweep_transfer){device, REQUEST_READ, start_bytes + read_bytes,
				       min_u64(sweep->memory_bytes, own_bytes - read_bytes),
				       job->memory};
}

int unreadable_find(struct device *device, const struct copy_options *options,
		    struct losses *losses, struct error *error)
{
	const uint64_t job_bytes = CHUNKS_PER_JOB * unreadable_chunk_bytes(device);
	struct unreadable_search search = {
		.sweep = {.devices = {device},
			  .jobs = round_up(device->size_bytes, job_bytes) / job_bytes,
			  .job_bytes = job_bytes,
			  .memory_bytes = unreadable_chunk_bytes(device),
			  .tolerant = true,
			  .step = search_step},
		.losses = losses,
	};

	if (sweep_run(&search.sweep, options, error) < 0)
		return -1;
	losses_merge(losses);
	return atomic_load(&search.lacks_memory) ? error_no_memory(error) : 0;
}
