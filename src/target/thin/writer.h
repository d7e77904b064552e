/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A pool's writer: the one thread that changes its metadata. A change is in the open transaction,
 * with all the metadata blocks that it needs, before it is acknowledged. So a commit needs no
 * space.
 */
#pragma once

#include "target/thin/pool.h"

enum thin_job_kind {
	THIN_RESERVE, /* Finds a free data block, which then needs one of the next two. */
	THIN_MAP,     /* Maps the first block to it, now that it has its contents. */
	THIN_ABANDON,
	THIN_UNMAP,
	THIN_COMMIT, /* And flushes the data. */
};

struct thin_job {
	struct work_task task; /* Its function is set by the caller. */
	enum thin_job_kind kind;
	struct thin_member *member;
	uint64_t first, blocks;

	uint64_t data_block; /* Reserved. */
	int status;

	/* Private. */
	unsigned worker;
	LIST_ENTRY(thin_job) reservation;
};

/* Neither is for a worker. NULL is fine to stop, which commits nothing. */
struct thin_writer *thin_writer_start(struct thin_pool *pool, struct error *error);
void thin_writer_stop(struct thin_writer *writer);

/* Workers only. The job's task runs afterwards, on this worker. */
void thin_writer_submit(struct thin_writer *writer, struct thin_job *job);

/* Any thread. False if all changes that have been acknowledged are committed. */
bool thin_writer_has_changes(const struct thin_writer *writer);

/* With the pool's lock held. */
int thin_writer_commit(struct thin_writer *writer, struct error *error);
