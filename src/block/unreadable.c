/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/unreadable.h"

#include <stdlib.h>

#include "block/sweep.h"

/* So that each byte of a search's result belongs to one job. */
#define SEARCH_CHUNKS_PER_JOB 8

struct unreadable_search {
	struct sweep sweep;
	struct unreadable unreadable;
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
	const struct unreadable *unreadable =
		&CONTAINER_OF(sweep, struct unreadable_search, sweep)->unreadable;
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
	if (job->failed && read_bytes)
		unreadable->failures[job->number] |=
			(uint8_t)(1U << (read_bytes - 1) / unreadable->chunk_bytes);
	if (read_bytes == own_bytes)
		return (struct sweep_transfer){0};
	return (struct sweep_transfer){device, REQUEST_READ, start_bytes + read_bytes,
				       min_u64(unreadable->chunk_bytes, own_bytes - read_bytes),
				       job->memory};
}

int unreadable_find(struct device *device, const struct copy_options *options,
		    struct unreadable *unreadable, struct error *error)
{
	uint64_t chunk_bytes = max_u64(DEVICE_PIECE_BYTES, device->natural_block_bytes);
	uint64_t job_bytes = SEARCH_CHUNKS_PER_JOB * chunk_bytes;
	struct unreadable_search pass = {
		.sweep = {
			.devices = {device},
			.jobs = round_up(device->size_bytes, job_bytes) / job_bytes,
			.job_bytes = job_bytes,
			.memory_bytes = chunk_bytes,
			.tolerant = true,
			.step = search_step,
		}};

	pass.unreadable = (struct unreadable){chunk_bytes, calloc(pass.sweep.jobs + 1, 1)};
	if (!pass.unreadable.failures)
		return error_no_memory(error);
	if (sweep_run(&pass.sweep, options, error)) {
		free(pass.unreadable.failures);
		return -1;
	}
	*unreadable = pass.unreadable;
	return 0;
}

bool unreadable_overlaps(const struct unreadable *unreadable, uint64_t offset_bytes,
			 uint64_t length_bytes)
{
	for (uint64_t chunk = offset_bytes / unreadable->chunk_bytes;
	     chunk * unreadable->chunk_bytes < offset_bytes + length_bytes; chunk++)
		if (unreadable->failures[chunk / SEARCH_CHUNKS_PER_JOB] >>
			    chunk % SEARCH_CHUNKS_PER_JOB &
		    1)
			return true;
	return false;
}
