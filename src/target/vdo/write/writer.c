/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opening, measuring and closing. */
#include "target/vdo/write/writer.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "target/vdo/write/recover.h"

static int create_queues(struct vdo_ledger *ledger, struct error *error)
{
	/* Its steps are short, and long tasks on every worker wait for them. */
	const struct lamina_queue_options zone = {
		.flags = LAMINA_QUEUE_ORDERED | LAMINA_QUEUE_HIGH_PRIORITY,
	};
	struct engine *engine = ledger->disk->device->engine;

	ledger->readers = readers_create(engine->scheduler);
	if (!ledger->readers || lamina_queue_create(engine->scheduler, &zone, &ledger->queue))
		return error_no_memory(error);
	ledger->upkeep_queue = engine_share_queue(engine, vdo_disk_height(ledger->disk), error);
	return ledger->upkeep_queue ? 0 : -1;
}

static int init_ledger(struct vdo_ledger *ledger, struct error *error)
{
	const struct vdo_disk *disk = ledger->disk;

	vdo_upkeep_init(ledger);
	if (create_queues(ledger, error) || vdo_packer_init(ledger, error) ||
	    vdo_batch_init(&ledger->commit.batch, disk, error) ||
	    vdo_batch_init(&ledger->reclaim.batch, disk, error) ||
	    vdo_checkpointer_init(&ledger->checkpoint.checkpointer, disk, error))
		return -1;
	return vdo_space_init(&ledger->space, &disk->super, error);
}

static void destroy(struct vdo_writer *writer)
{
	struct vdo_ledger *ledger = &writer->ledger;

	if (ledger->queue)
		lamina_queue_destroy(ledger->queue);
	free(ledger->readers);
	free(ledger->reclaim.blocks.pbns);
	vdo_batch_release(&ledger->reclaim.batch);
	vdo_batch_release(&ledger->commit.batch);
	vdo_checkpointer_release(&ledger->checkpoint.checkpointer);
	vdo_packer_release(&ledger->packer);
	vdo_journal_release(&ledger->journal);
	vdo_space_release(&ledger->space);
	free(writer);
}

static int start(struct vdo_writer *writer, const struct vdo_writer_options *options,
		 struct error *error)
{
	struct vdo_ledger *ledger = &writer->ledger;
	const struct vdo_disk as_found = *options->disk;

	writer->pool = engine_share_pool(as_found.device->engine, vdo_disk_height(&as_found),
					 DEVICE_PIECE_BYTES, error);
	if (!writer->pool || init_ledger(ledger, error) ||
	    vdo_take_over(&ledger->checkpoint.checkpointer, &ledger->space, options->replay, error))
		return -1;
	options->disk->super = ledger->checkpoint.checkpointer.super;
	vdo_replay_release(options->replay);
	*options->replay = (struct vdo_replay){0};
	if (vdo_journal_init(&ledger->journal, ledger->disk, error))
		return -1;
	if (!options->deduplicates)
		return 0;
	writer->hash_zones = vdo_hash_zones_create(&as_found, error);
	return writer->hash_zones ? 0 : -1;
}

struct vdo_writer *vdo_writer_open(const struct vdo_writer_options *options, struct error *error)
{
	struct vdo_writer *writer = aligned_alloc(alignof(struct vdo_writer), sizeof(*writer));

	if (!writer) {
		(void)error_no_memory(error);
		return NULL;
	}
	*writer = (struct vdo_writer){
		.compresses = options->compresses,
		.fetch_pool = options->fetch_pool,
		.ledger = {.disk = options->disk, .map = options->map},
	};
	if (start(writer, options, error)) {
		destroy(writer);
		return NULL;
	}
	return writer;
}

struct census {
	struct vdo_job job;
	struct vdo_usage usage;
	sem_t taken;
};

static void take_census(struct vdo_job *job)
{
	struct census *census = CONTAINER_OF(job, struct census, job);
	const struct vdo_ledger *ledger = job->ledger;
	uint64_t used_blocks = vdo_data_blocks(&ledger->disk->super) - ledger->space.free_blocks -
			       ledger->space.freed.count - ledger->reclaim.blocks.count;

	census->usage = (struct vdo_usage){
		.logical_blocks = ledger->journal.logical_blocks_used,
		.data_blocks = used_blocks - min_u64(used_blocks, ledger->journal.map_pages),
		.map_pages = ledger->journal.map_pages,
	};
	sem_post(&census->taken);
}

struct vdo_usage vdo_writer_usage(struct vdo_writer *writer)
{
	struct census census = {.job.ledger = &writer->ledger};

	sem_init(&census.taken, 0, 0);
	vdo_job_enter(&census.job, take_census);
	TEMP_FAILURE_RETRY(sem_wait(&census.taken));
	sem_destroy(&census.taken);
	return census.usage;
}

static int leave_clean(struct vdo_ledger *ledger, struct error *error)
{
	struct vdo_checkpointer *checkpointer = &ledger->checkpoint.checkpointer;

	if (ledger->failure)
		return error_set_errno(error, ledger->failure,
				       "%s was not stopped cleanly, so recent writes may be lost",
				       ledger->disk->device->name);
	checkpointer->super.state = VDO_CLEAN;
	vdo_batch_commit_super(&checkpointer->batch, &checkpointer->super);
	return vdo_batch_result(&checkpointer->batch, error);
}

int vdo_writer_close(struct vdo_writer *writer, struct error *error)
{
	int status;

	if (!writer)
		return 0;
	vdo_upkeep_stop(&writer->ledger);
	status = leave_clean(&writer->ledger, error);
	vdo_hash_zones_destroy(writer->hash_zones);
	destroy(writer);
	return status;
}
