/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Device to device, as a sweep with a job for each chunk: look the chunk up in the source's
 * extents, read it, and write what has to be written. A job that finds a long hole skips the jobs
 * inside it.
 */
#include "block/copy.h"

#include <assert.h>
#include <stdatomic.h>
#include <string.h>

#include "block/blocking.h"
#include "block/sweep.h"

/* Zeros are skipped in units of the usual file system block. */
#define ZERO_UNIT_BYTES 4096

struct device_copy {
	struct sweep sweep;
	struct device *from, *to;
	enum copy_skip skip;
	/* Below this, chunks are read without looking them up. A hint: any value is safe. */
	_Atomic uint64_t data_end_bytes;
	atomic_bool is_looking_ahead;
};

static const struct sweep_transfer job_ends;

static uint64_t start_of(const struct device_copy *copy, const struct sweep_job *job)
{
	return job->number * copy->sweep.job_bytes;
}

static uint64_t length_of(const struct device_copy *copy, const struct sweep_job *job)
{
	return min_u64(copy->sweep.job_bytes, copy->from->size_bytes - start_of(copy, job));
}

static struct sweep_transfer read_chunk(const struct device_copy *copy, const struct sweep_job *job)
{
	return (struct sweep_transfer){copy->from, REQUEST_READ, start_of(copy, job),
				       length_of(copy, job), job->memory};
}

/* The end of the run, from start, of units that are all zeros, or of units that are not. */
static uint64_t end_of_run(const struct device_copy *copy, const struct sweep_job *job,
			   uint64_t start_bytes, bool zero)
{
	uint64_t length_bytes = length_of(copy, job);

	while (start_bytes < length_bytes) {
		uint64_t unit_bytes = min_u64(ZERO_UNIT_BYTES, length_bytes - start_bytes);

		if (zero != !memcmp(job->memory + start_bytes, copy->to->engine->zeros, unit_bytes))
			break;
		start_bytes += unit_bytes;
	}
	return start_bytes;
}

/* start_bytes counts from the start of the chunk. */
static struct sweep_transfer write_next_run(const struct device_copy *copy,
					    const struct sweep_job *job, uint64_t start_bytes)
{
	uint64_t end_bytes = length_of(copy, job);

	if (copy->skip == COPY_SKIP_ZEROS) {
		start_bytes = end_of_run(copy, job, start_bytes, true);
		end_bytes = end_of_run(copy, job, start_bytes, false);
	}
	if (start_bytes == end_bytes)
		return job_ends;
	return (struct sweep_transfer){copy->to, REQUEST_WRITE, start_of(copy, job) + start_bytes,
				       end_bytes - start_bytes, job->memory + start_bytes};
}

static struct sweep_transfer read_up_to(struct device_copy *copy, const struct sweep_job *job,
					uint64_t end_bytes)
{
	if (atomic_load(&copy->data_end_bytes) < end_bytes)
		atomic_store(&copy->data_end_bytes, end_bytes);
	return read_chunk(copy, job);
}

static struct sweep_transfer skip_up_to(const struct device_copy *copy, const struct sweep_job *job,
					uint64_t end_bytes)
{
	sweep_skip_to(job, end_bytes / copy->sweep.job_bytes);
	return job_ends;
}

/* Finding the end of a hole can be slow, so while one job does, the others ask about their own. */
static struct sweep_transfer look_up(struct device_copy *copy, const struct sweep_job *job)
{
	uint64_t length_bytes = copy->from->size_bytes - start_of(copy, job);

	if (length_bytes > copy->sweep.job_bytes && atomic_exchange(&copy->is_looking_ahead, true))
		length_bytes = copy->sweep.job_bytes;
	return (struct sweep_transfer){copy->from, REQUEST_EXTENT, start_of(copy, job),
				       length_bytes, NULL};
}

/* Other jobs in the same hole may zero it too, which is harmless: none of them has data for it. */
static struct sweep_transfer use_extent(struct device_copy *copy, const struct sweep_job *job)
{
	const struct extent *extent = &job->last->extent;
	uint64_t start_bytes = start_of(copy, job), end_bytes = start_bytes + extent->length_bytes;

	if (job->last->length_bytes > copy->sweep.job_bytes)
		atomic_store(&copy->is_looking_ahead, false);
	if (!extent->zero)
		return read_up_to(copy, job, end_bytes);
	if (extent->length_bytes < length_of(copy, job))
		return read_chunk(copy, job);
	if (copy->skip != COPY_SKIP_NOTHING)
		return skip_up_to(copy, job, end_bytes);
	if (end_bytes < copy->from->size_bytes)
		end_bytes = round_down(end_bytes, copy->sweep.job_bytes);
	return (struct sweep_transfer){copy->to, REQUEST_ZERO, start_bytes, end_bytes - start_bytes,
				       NULL};
}

static struct sweep_transfer step(const struct sweep *sweep, const struct sweep_job *job)
{
	struct device_copy *copy = CONTAINER_OF(sweep, struct device_copy, sweep);
	const struct request *last = job->last;
	uint64_t start_bytes = start_of(copy, job);

	if (!last && start_bytes < atomic_load(&copy->data_end_bytes))
		return read_chunk(copy, job);
	if (!last)
		return look_up(copy, job);
	if (last->op == REQUEST_EXTENT)
		return use_extent(copy, job);
	/* With no quick way to zero the hole, it is copied like data. */
	if (last->op == REQUEST_ZERO)
		return job->failed ? read_up_to(copy, job, request_end(last))
				   : skip_up_to(copy, job, request_end(last));
	return write_next_run(copy, job,
			      last->op == REQUEST_READ ? 0 : request_end(last) - start_bytes);
}

int copy_report(const struct copy_options *options, uint64_t done_bytes, struct error *error)
{
	if (options->progress && !options->progress(options->context, done_bytes))
		return error_set(error, ERROR_IO, "the copy was interrupted");
	return 0;
}

int copy_device(struct device *from, struct device *to, const struct copy_options *options,
		struct error *error)
{
	uint64_t chunk_bytes = max_u64(DEVICE_PIECE_BYTES,
				       max_u64(from->natural_block_bytes, to->natural_block_bytes));
	struct device_copy copy = {
		.sweep = {.devices = {from, to},
			  .jobs = round_up(from->size_bytes, chunk_bytes) / chunk_bytes,
			  .job_bytes = chunk_bytes,
			  .total_bytes = from->size_bytes,
			  .memory_bytes = chunk_bytes,
			  .step = step},
		.from = from,
		.to = to,
		.skip = options->skip,
	};
	struct extent first = {0};

	assert(to->size_bytes >= from->size_bytes && !to->read_only);
	/* Or else all carriers would ask at once, and tmpfs walks the whole extent for each. */
	if (from->size_bytes && device_extent(from, 0, from->size_bytes, &first, error))
		return -1;
	copy.data_end_bytes = first.zero ? 0 : first.length_bytes;
	return sweep_run(&copy.sweep, options, error);
}
