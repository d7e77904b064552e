/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Free data blocks. One is only reserved while it gets its contents, and is counted when it is
 * mapped, so that a power cut leaks none. One that is freed waits for the commit: until then a
 * power cut would bring its mapping back.
 */
#pragma once

#include "target/thin/writer.h"

#define THIN_STOCK_BLOCKS 256
#define THIN_FREED_RUNS 4096

struct thin_run {
	uint64_t first, end;
};

/* Starts zeroed. All but thin_allocator_take is for the writer. */
struct thin_allocator {
	uint64_t next_block;   /* Where the search goes on. */
	uint64_t unseen_block; /* None from here on has ever been in stock. */
	size_t freed_count;    /* To undo a step, put it back. */
	struct thin_run freed[THIN_FREED_RUNS];

	pthread_mutex_t lock; /* Guards the rest. */
	unsigned stock_taken, stock_count;
	uint64_t stock[THIN_STOCK_BLOCKS];
	LIST_HEAD(, thin_job) reservations;
};

/* Any thread. Reserves a block for the job, if there is one in stock. */
bool thin_allocator_take(struct thin_allocator *allocator, struct thin_job *job);

/* The same, but searches the pool's open map if need be. Gives 1 if there is none. */
int thin_allocator_search(struct thin_allocator *allocator, struct thin_pool *pool,
			  const struct pd_space *open, struct thin_job *job);

/* The job's block has been mapped, or is free again. */
void thin_allocator_settle(struct thin_allocator *allocator, struct thin_job *job, bool is_mapped);

/* It needs room for a run. Runs before first_run stay as they are. */
void thin_allocator_free(struct thin_allocator *allocator, uint64_t block, size_t first_run);

/* After a commit: the freed blocks can be used. */
void thin_allocator_recycle(struct thin_allocator *allocator);
