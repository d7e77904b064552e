/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A pass over devices on all workers, in bounded memory. It is cut into numbered jobs, each a
 * series of transfers with CPU work between them. A few carriers each take one job at a time, in
 * order. Copies, checks and the building of hash trees are all sweeps.
 */
#pragma once

#include "block/copy.h"

struct sweep_job {
	uint64_t number;
	uint64_t moved_bytes;	    /* The sum of its transfers so far. */
	const struct request *last; /* The last one, or NULL as the job starts. */
	bool failed;		    /* Whether that failed. */
	uint8_t *memory;	    /* Aligned to 4096, and uninitialised when a job starts. */
	unsigned worker;
};

/*
 * Writes are sent on their way to the disk, for the flush that the caller is expected to make. A
 * ZERO is only a try: where it would not be quick, it fails with -EOPNOTSUPP and ends nothing.
 */
struct sweep_transfer {
	struct device *device; /* Adapted. NULL ends the job. */
	enum request_op op;
	uint64_t offset_bytes, length_bytes;
	void *data;
};

struct sweep {
	struct device *devices[3]; /* All that transfers name, and then NULLs. */
	uint64_t jobs;
	uint64_t job_bytes;   /* Roughly what one reads: for its cost, and for progress. */
	uint64_t total_bytes; /* Optional: where progress ends, if the last job is short. */
	size_t memory_bytes;
	bool tolerant; /* Whether a failed transfer is the job's to deal with, and ends nothing. */
	/* On the job's worker, as it starts and after each transfer. Several run at once. */
	struct sweep_transfer (*step)(const struct sweep *sweep, const struct sweep_job *job);
};

/* Not on a worker. Of the options, only progress is used. */
int sweep_run(const struct sweep *sweep, const struct copy_options *options, struct error *error);

/* From a step. Jobs below that number are needless: those that have not started never will. */
void sweep_skip_to(const struct sweep_job *job, uint64_t number);
