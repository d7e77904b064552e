/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The ledger: the zone that owns the counts, the packer, the journal and every change to the map.
 * They change together, in the journal's order, so they share one ordered queue, and a write
 * visits it with all of its blocks at once. docs/design/vdo-writing.md has the design.
 */
#pragma once

#include <semaphore.h>

#include "block/readers.h"
#include "target/vdo/lookup.h"
#include "target/vdo/write/checkpoint.h"
#include "target/vdo/write/packer.h"
#include "target/vdo/write/space.h"
#include "work/task_list.h"

/* Each kind of upkeep goes round these in turn, and runs on a thread that may wait. */
enum vdo_upkeep_state {
	VDO_UPKEEP_IDLE,
	VDO_UPKEEP_WAITING, /* For what must be on the disk first. */
	VDO_UPKEEP_RUNNING, /* The other fields are that thread's. */
};

/* Makes the journal durable. */
struct vdo_commit {
	enum vdo_upkeep_state state;
	struct vdo_job job;
	struct vdo_journal_span span;
	struct vdo_batch batch;
	struct task_list flushes; /* The requests that it answers. */
};

/* Brings the map and the slabs up to date. */
struct vdo_checkpoint {
	enum vdo_upkeep_state state;
	struct vdo_job job;
	struct vdo_epoch epoch;
	struct vdo_checkpointer checkpointer;
};

/* Gives back freed blocks. */
struct vdo_reclaim {
	enum vdo_upkeep_state state;
	struct vdo_job job;
	struct vdo_pbn_list blocks;
	struct vdo_batch batch;
};

struct vdo_ledger {
	/* Constant. */
	const struct vdo_disk *disk;
	const struct vdo_map *map;
	struct readers *readers;
	struct lamina_queue *queue;
	struct lamina_queue *upkeep_queue; /* The engine's. */

	/* Owner of all the rest: queue. */
	struct vdo_space space;
	struct vdo_journal journal;
	struct vdo_packer packer;
	int failure; /* Once it is set, every write and flush fails with it. */

	struct vdo_job *first_parked, *last_parked;
	struct vdo_remap *growing; /* Those that are adding a page to the map. */
	/* Of writes that have their space, and have yet to free what they replace. */
	uint64_t replacing_blocks;
	unsigned writing_bins;

	struct vdo_commit commit;
	struct vdo_checkpoint checkpoint;
	struct vdo_reclaim reclaim;
	struct task_list flushes; /* Requests that wait for the next commit. */
	bool wants_commit, wants_checkpoint, wants_space;
	struct lamina_delayed_work timer;
	bool timer_running;
	sem_t *stopped; /* Set while it is stopping. */
};

/* ledger.c. All are for the ledger's steps. */

/* Runs the parked jobs again. */
void vdo_ledger_wake(struct vdo_ledger *ledger);

/* Makes the volume read-only for the rest of this run, and warns. */
void vdo_ledger_fail(struct vdo_ledger *ledger, int status, const char *cause);

/* Ends a hold, if the mapping has one. */
void vdo_ledger_drop(struct vdo_ledger *ledger, struct vdo_mapping mapping);

/*
 * For a job that found too few free blocks. Parks it if there may soon be enough, counting on up
 * to expected_blocks that are not yet freed. Otherwise returns false.
 */
bool vdo_ledger_await_space(struct vdo_job *job, uint64_t blocks, uint64_t expected_blocks);

/* upkeep.c */

/* Not on a worker. Call it once, before any step. */
void vdo_upkeep_init(struct vdo_ledger *ledger);

/* After each step: starts whatever has become due. */
void vdo_upkeep_advance(struct vdo_ledger *ledger);

/* For a step. Completes the request once all changes so far are durable. */
void vdo_upkeep_flush(struct vdo_ledger *ledger, struct request *request);

/* For a step. How many entries may be added now. A discard leaves some room for writes. */
uint64_t vdo_upkeep_room(const struct vdo_ledger *ledger, bool discards);

/* Not on a worker, with no request in flight. Waits until nothing is left to do. */
void vdo_upkeep_stop(struct vdo_ledger *ledger);
