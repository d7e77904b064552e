/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * When commits, checkpoints and reclaims happen. One of each can be under way at a time. The ledger
 * starts it, a thread that may wait does its I/O, and the ledger ends it.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "target/vdo/write/ledger.h"

/* The longest that a change stays in memory only, if nobody flushes. */
#define COMMIT_DELAY_NS (5 * NS_PER_S)

static uint64_t upkeep_entries(const struct vdo_journal *journal)
{
	return vdo_journal_epoch_capacity(journal) * 3 / 4;
}

static void run_elsewhere(struct vdo_job *job, void (*run)(struct lamina_work *work))
{
	lamina_work_init(&job->work, run);
	lamina_work_queue(job->ledger->upkeep_queue, &job->work);
}

static struct vdo_ledger *ledger_of(struct lamina_work *work)
{
	return CONTAINER_OF(work, struct vdo_job, work)->ledger;
}

static void answer_flushes(struct task_list *flushes, int status)
{
	while (flushes->first)
		request_complete(CONTAINER_OF(task_list_pop(flushes), struct request, task),
				 status);
}

static void end_reclaim(struct vdo_job *job)
{
	struct vdo_ledger *ledger = job->ledger;
	struct vdo_pbn_list *blocks = &ledger->reclaim.blocks;

	while (blocks->count)
		vdo_space_settle(&ledger->space, blocks->pbns[--blocks->count], 0);
	ledger->reclaim.state = VDO_UPKEEP_IDLE;
	ledger->wants_space = false;
	vdo_ledger_wake(ledger);
}

/* The blocks stay busy meanwhile, so no hole can land on new data. A failure costs only space. */
static void punch_holes(struct lamina_work *work)
{
	struct vdo_reclaim *reclaim = &ledger_of(work)->reclaim;
	uint64_t *pbns = reclaim->blocks.pbns;
	size_t count = reclaim->blocks.count;

	qsort(pbns, count, sizeof(*pbns), vdo_compare_pbns);
	for (size_t first = 0, blocks; first < count; first += blocks) {
		blocks = 1;
		while (first + blocks < count && pbns[first + blocks] == pbns[first] + blocks)
			blocks++;
		vdo_batch_start(&reclaim->batch, REQUEST_DISCARD, pbns[first], blocks, NULL);
	}
	vdo_batch_reset(&reclaim->batch);
	vdo_job_enter(&reclaim->job, end_reclaim);
}

static void readers_gone(void *context)
{
	struct vdo_ledger *ledger = context;

	if (ledger->disk->device->discards)
		run_elsewhere(&ledger->reclaim.job, punch_holes);
	else
		vdo_job_enter(&ledger->reclaim.job, end_reclaim);
}

/* As a commit begins: it makes durable the entries that freed these blocks. */
static void begin_reclaim(struct vdo_ledger *ledger)
{
	struct vdo_pbn_list spare = ledger->reclaim.blocks;

	ledger->reclaim.blocks = ledger->space.freed;
	ledger->space.freed = spare;
	ledger->reclaim.state = VDO_UPKEEP_WAITING;
}

static bool can_reclaim(const struct vdo_ledger *ledger)
{
	return ledger->reclaim.state == VDO_UPKEEP_IDLE && ledger->space.freed.count;
}

static void end_commit(struct vdo_job *job)
{
	struct vdo_ledger *ledger = job->ledger;
	struct vdo_commit *commit = &ledger->commit;

	commit->state = VDO_UPKEEP_IDLE;
	answer_flushes(&commit->flushes, commit->batch.status);
	if (commit->batch.status) {
		vdo_ledger_fail(ledger, commit->batch.status, commit->batch.error.message);
		return;
	}
	ledger->journal.durable_position = commit->span.end_position;
	if (ledger->reclaim.state == VDO_UPKEEP_WAITING) {
		ledger->reclaim.state = VDO_UPKEEP_RUNNING;
		readers_await(ledger->readers, readers_gone, ledger);
	}
}

static void run_commit(struct lamina_work *work)
{
	struct vdo_ledger *ledger = ledger_of(work);

	vdo_journal_commit(&ledger->journal, &ledger->commit.span, &ledger->commit.batch);
	vdo_job_enter(&ledger->commit.job, end_commit);
}

static void begin_commit(struct vdo_ledger *ledger)
{
	struct vdo_commit *commit = &ledger->commit;

	commit->state = VDO_UPKEEP_WAITING;
	commit->span = (struct vdo_journal_span){
		.head_sequence = ledger->journal.head_sequence,
		.start_position = ledger->journal.durable_position,
		.end_position = ledger->journal.tail_position,
	};
	commit->flushes = ledger->flushes;
	ledger->flushes.first = NULL;
	ledger->wants_commit = false;
	vdo_packer_drain(&ledger->packer);
	if (can_reclaim(ledger))
		begin_reclaim(ledger);
}

static bool has_uncommitted(const struct vdo_ledger *ledger)
{
	return ledger->journal.tail_position != ledger->journal.durable_position;
}

static bool commit_is_due(const struct vdo_ledger *ledger)
{
	if (ledger->wants_commit || ledger->flushes.first)
		return true;
	return can_reclaim(ledger) &&
	       (ledger->wants_space || ledger->stopped || !has_uncommitted(ledger) ||
		ledger->space.freed.count >= upkeep_entries(&ledger->journal));
}

static void advance_commit(struct vdo_ledger *ledger)
{
	struct vdo_commit *commit = &ledger->commit;

	if (commit->state == VDO_UPKEEP_IDLE && commit_is_due(ledger))
		begin_commit(ledger);
	if (commit->state != VDO_UPKEEP_WAITING || ledger->packer.awaited_count)
		return;
	commit->state = VDO_UPKEEP_RUNNING;
	if (commit->span.start_position == commit->span.end_position)
		vdo_job_enter(&commit->job, end_commit);
	else
		run_elsewhere(&commit->job, run_commit);
}

static void end_checkpoint(struct vdo_job *job)
{
	struct vdo_ledger *ledger = job->ledger;
	struct vdo_checkpoint *checkpoint = &ledger->checkpoint;
	const struct vdo_batch *batch = &checkpoint->checkpointer.batch;

	checkpoint->state = VDO_UPKEEP_IDLE;
	if (batch->status) {
		vdo_ledger_fail(ledger, batch->status, batch->error.message);
		return;
	}
	ledger->journal.head_sequence = checkpoint->epoch.end_sequence;
	metadata_clean(ledger->map->pages, checkpoint->epoch.end_sequence);
	ledger->wants_checkpoint = false;
	vdo_ledger_wake(ledger);
}

static void run_checkpoint(struct lamina_work *work)
{
	struct vdo_ledger *ledger = ledger_of(work);
	struct vdo_checkpoint *checkpoint = &ledger->checkpoint;

	vdo_checkpoint(&checkpoint->checkpointer, &ledger->journal, &checkpoint->epoch);
	vdo_job_enter(&checkpoint->job, end_checkpoint);
}

static void begin_checkpoint(struct vdo_ledger *ledger)
{
	struct vdo_journal *journal = &ledger->journal;

	vdo_journal_end_epoch(journal);
	ledger->checkpoint.state = VDO_UPKEEP_WAITING;
	ledger->checkpoint.epoch = (struct vdo_epoch){
		.first_sequence = journal->head_sequence,
		.end_sequence = journal->epoch_sequence,
		.logical_blocks_used = journal->logical_blocks_used,
		.map_pages = journal->map_pages,
	};
	ledger->wants_commit = true;
	vdo_ledger_wake(ledger);
}

static bool checkpoint_is_due(const struct vdo_ledger *ledger)
{
	uint64_t entries = vdo_journal_epoch_entries(&ledger->journal);

	return entries && (ledger->wants_checkpoint || ledger->stopped ||
			   entries >= upkeep_entries(&ledger->journal));
}

static void advance_checkpoint(struct vdo_ledger *ledger)
{
	struct vdo_checkpoint *checkpoint = &ledger->checkpoint;

	if (checkpoint->state == VDO_UPKEEP_IDLE && checkpoint_is_due(ledger))
		begin_checkpoint(ledger);
	if (checkpoint->state == VDO_UPKEEP_WAITING &&
	    ledger->journal.durable_position >=
		    checkpoint->epoch.end_sequence * VDO_JOURNAL_ENTRIES) {
		checkpoint->state = VDO_UPKEEP_RUNNING;
		run_elsewhere(&checkpoint->job, run_checkpoint);
	}
}

static void timer_expired(struct lamina_work *work)
{
	struct vdo_ledger *ledger = CONTAINER_OF(work, struct vdo_ledger, timer.work);

	ledger->timer_running = false;
	if (has_uncommitted(ledger))
		ledger->wants_commit = true;
	vdo_upkeep_advance(ledger);
}

static void advance_timer(struct vdo_ledger *ledger)
{
	if (ledger->timer_running || !has_uncommitted(ledger))
		return;
	ledger->timer_running = true;
	lamina_work_queue_after(ledger->queue, &ledger->timer, COMMIT_DELAY_NS);
}

/* Whatever is still waiting after this, with nothing in flight, follows a failure. */
static bool is_at_rest(const struct vdo_ledger *ledger)
{
	return !ledger->writing_bins && ledger->commit.state != VDO_UPKEEP_RUNNING &&
	       ledger->checkpoint.state != VDO_UPKEEP_RUNNING &&
	       ledger->reclaim.state != VDO_UPKEEP_RUNNING;
}

void vdo_upkeep_advance(struct vdo_ledger *ledger)
{
	if (ledger->failure) {
		answer_flushes(&ledger->flushes, ledger->failure);
		if (ledger->commit.state == VDO_UPKEEP_WAITING)
			answer_flushes(&ledger->commit.flushes, ledger->failure);
	} else {
		advance_checkpoint(ledger);
		advance_commit(ledger);
		advance_timer(ledger);
	}
	if (ledger->stopped && is_at_rest(ledger)) {
		sem_post(ledger->stopped);
		ledger->stopped = NULL;
	}
}

void vdo_upkeep_flush(struct vdo_ledger *ledger, struct request *request)
{
	task_list_append(&ledger->flushes, &request->task);
}

uint64_t vdo_upkeep_room(const struct vdo_ledger *ledger, bool discards)
{
	const struct vdo_journal *journal = &ledger->journal;
	uint64_t limit = discards ? upkeep_entries(journal) : vdo_journal_epoch_capacity(journal);

	/* The list of freed blocks is bounded too. */
	if (ledger->space.freed.count >= 2 * limit)
		return 0;
	return limit - min_u64(limit, vdo_journal_epoch_entries(journal));
}

void vdo_upkeep_init(struct vdo_ledger *ledger)
{
	ledger->commit.job.ledger = ledger;
	ledger->checkpoint.job.ledger = ledger;
	ledger->reclaim.job.ledger = ledger;
	lamina_work_init(&ledger->timer.work, timer_expired);
}

struct stop {
	struct vdo_job job;
	sem_t stopped;
};

static void begin_stop(struct vdo_job *job)
{
	job->ledger->stopped = &CONTAINER_OF(job, struct stop, job)->stopped;
}

void vdo_upkeep_stop(struct vdo_ledger *ledger)
{
	struct stop stop = {.job.ledger = ledger};

	sem_init(&stop.stopped, 0, 0);
	vdo_job_enter(&stop.job, begin_stop);
	TEMP_FAILURE_RETRY(sem_wait(&stop.stopped));
	sem_destroy(&stop.stopped);
	lamina_work_cancel_and_wait(&ledger->timer.work);
}
