/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/thin/writer.h"

#include <errno.h>
#include <stdlib.h>

#include "target/persistent/btree.h"
#include "target/persistent/edit.h"
#include "target/persistent/space.h"
#include "target/thin/allocator.h"
#include "work/memory/budget.h"
#include "work/task_list.h"

#define COMMIT_DELAY_NS NS_PER_S /* The kernel's. */
#define STEP_BLOCKS 128		 /* The most that one step unmaps. */
#define PAGES_MIN 64
#define MEMORY_SHARE 32
/* The kernel stops writing to a pool with no more free metadata than this, or than a tenth. */
#define RESERVE_BLOCKS 4096
#define DISCARD_BLOCKS 32 /* A tiny pool needs more than a tenth for a discard. */

/* Owner: the pool's lock, but for the queue, the inbox and has_changes. */
struct thin_writer {
	struct thin_pool *pool;
	struct pd_metadata *metadata;
	struct lamina_queue *queue;
	struct lamina_work work;
	struct lamina_delayed_work timer;
	struct task_stack inbox;
	atomic_bool has_changes;

	struct thin_roots roots; /* Of the open transaction. */
	size_t pages_max;
	uint64_t charged_bytes; /* To the layers' share of the memory, for those pages. */
	struct blocking_call *data_call;
	int failure; /* Of a commit. Nothing is written after that. */
	struct error failure_cause;
	bool has_warned;
	sem_t readers_gone;
	struct thin_allocator allocator;
};

/* One change to the metadata, which is made whole or not at all. */
struct step {
	struct thin_writer *writer;
	struct thin_member *member;
	struct pd_tree tree; /* The member's. */
	uint64_t first, end;
	uint64_t data_block; /* Or THIN_UNMAPPED. Unmapping may stop early, and lower the end. */
	unsigned most_blocks;
	size_t first_run;
};

static void note_readers_gone(void *writer)
{
	sem_post(&((struct thin_writer *)writer)->readers_gone);
}

static void discard_freed(struct thin_writer *writer)
{
	const struct thin_pool *pool = writer->pool;
	const struct thin_allocator *allocator = &writer->allocator;
	const uint64_t block_bytes = pool->super.block_bytes;

	if (!pool->data->discards || pool->parameters->no_discard_passdown ||
	    pool->parameters->ignore_discard)
		return;
	for (size_t i = 0; i < allocator->freed_count; i++) {
		struct thin_run run = allocator->freed[i];

		while (i + 1 < allocator->freed_count && allocator->freed[i + 1].first == run.end)
			run.end = allocator->freed[++i].end;
		/* It is only a hint. */
		(void)pd_transfer(writer->metadata, writer->data_call, REQUEST_DISCARD,
				  run.first * block_bytes, NULL,
				  (run.end - run.first) * block_bytes);
	}
}

static void publish(struct thin_writer *writer)
{
	struct thin_pool *pool = writer->pool;

	for (struct thin_member *member = LIST_FIRST(&pool->members); member;
	     member = LIST_NEXT(member, link))
		thin_map_publish(&member->map, member->open_root);
	writer->has_changes = false;
	/* The next transaction may overwrite the nodes of the old trees. */
	readers_await(pool->trees.readers, note_readers_gone, writer);
	while (sem_wait(&writer->readers_gone) < 0)
		continue;
}

static int repeat_failure(struct thin_writer *writer)
{
	writer->metadata->status = writer->failure;
	writer->metadata->error = writer->failure_cause;
	return -1;
}

static int commit(struct thin_writer *writer)
{
	struct thin_pool *pool = writer->pool;
	struct pd_metadata *metadata = writer->metadata;
	struct thin_superblock super = pool->super;

	if (writer->failure)
		return repeat_failure(writer);
	if (!writer->has_changes)
		return 0;
	if (pd_write_fresh(metadata, thin_trees_rewritten, &pool->trees) < 0)
		return -1;
	super.roots = writer->roots;
	super.metadata = metadata->open.space;
	thin_superblock_encode(&super);
	if (pd_transfer(metadata, writer->data_call, REQUEST_FLUSH, 0, NULL, 0) < 0 ||
	    pd_commit(metadata, super.bytes) < 0) {
		writer->failure = metadata->status;
		writer->failure_cause = metadata->error;
		engine_warn(pool->device.engine, "the thin pool takes no more changes: %s",
			    metadata->error.message);
		return -1;
	}
	pool->super = super;
	publish(writer);
	discard_freed(writer);
	thin_allocator_recycle(&writer->allocator);
	pd_trim(metadata, writer->pages_max / 2);
	return 0;
}

static int share_data(void *context, const uint8_t *mapping)
{
	struct thin_writer *writer = context;

	return pd_count_up(writer->metadata, &writer->roots.data,
			   get_le64(mapping) >> THIN_TIME_BITS);
}

static int share_tree(void *context, const uint8_t *root)
{
	struct pd_metadata *metadata = context;

	return pd_count_up(metadata, &metadata->open.space, get_le64(root));
}

static int release_data(struct step *step, uint64_t mapping)
{
	struct thin_writer *writer = step->writer;
	const uint64_t block = mapping >> THIN_TIME_BITS;
	const int64_t count = pd_count_down(writer->metadata, &writer->roots.data, block);

	if (count == 0)
		thin_allocator_free(&writer->allocator, block, step->first_run);
	return count < 0 ? -1 : 0;
}

/* These two add to the count of mapped blocks. */
static int map_block(struct step *step, uint64_t *mapped_blocks)
{
	struct thin_writer *writer = step->writer;
	bool is_new;
	uint8_t *value = pd_tree_edit(&step->tree, step->first, &is_new);

	if (!value || pd_count_up(writer->metadata, &writer->roots.data, step->data_block) < 0 ||
	    (!is_new && release_data(step, get_le64(value)) < 0))
		return -1;
	put_le64(value,
		 step->data_block << THIN_TIME_BITS | (writer->pool->super.time & THIN_TIME_MASK));
	*mapped_blocks += is_new;
	return 0;
}

static int unmap_blocks(struct step *step, uint64_t *mapped_blocks)
{
	uint64_t block = step->first;

	for (unsigned i = 0; i < step->most_blocks; i++) {
		struct pd_entry entry;
		uint64_t mapping;

		if (pd_seek(step->tree.metadata, step->tree.root, sizeof(mapping), block, &entry))
			return -1;
		if (!entry.value || entry.key >= step->end)
			return 0;
		mapping = get_le64(entry.value);
		if (pd_tree_remove(&step->tree, entry.key) < 0 || release_data(step, mapping) < 0)
			return -1;
		--*mapped_blocks;
		block = entry.key + 1;
	}
	step->end = block;
	return 0;
}

static int check_reserve(struct pd_metadata *metadata)
{
	const struct pd_space *space = &metadata->open.space;
	const uint64_t reserve = max_u64(min_u64(RESERVE_BLOCKS, space->blocks / 10),
					 min_u64(DISCARD_BLOCKS, space->blocks / 2));

	if (space->used_blocks + reserve >= space->blocks)
		return pd_fail(metadata, -ENOSPC, "cannot allocate a metadata block");
	return 0;
}

/* From the top down, so that what a metadata snapshot shares has its counts when it is reached. */
static int apply(struct step *step)
{
	struct thin_writer *writer = step->writer;
	struct pd_metadata *metadata = writer->metadata;
	struct pd_tree volumes = {
		metadata, writer->roots.volumes, sizeof(uint64_t), true, share_tree, metadata};
	struct pd_tree all_details = {metadata, writer->roots.details, THIN_DETAILS_BYTES,
				      .is_shareable = true};
	bool is_new;
	uint8_t *root = pd_tree_edit(&volumes, step->member->id, &is_new);
	uint8_t *details = root ? pd_tree_edit(&all_details, step->member->id, &is_new) : NULL;
	uint64_t mapped_blocks;

	if (!details)
		return -1;
	mapped_blocks = get_le64(details + THIN_DETAILS_MAPPED_BLOCKS);
	step->tree = (struct pd_tree){metadata, get_le64(root), sizeof(uint64_t),
				      true,	share_data,	writer};
	if (step->data_block == THIN_UNMAPPED
		    ? unmap_blocks(step, &mapped_blocks) < 0
		    : map_block(step, &mapped_blocks) < 0 || check_reserve(metadata) < 0)
		return -1;
	put_le64(root, step->tree.root);
	put_le64(details + THIN_DETAILS_MAPPED_BLOCKS, mapped_blocks);
	writer->roots.volumes = volumes.root;
	writer->roots.details = all_details.root;
	return 0;
}

static void note_change(struct thin_writer *writer)
{
	writer->pool->used_blocks = writer->roots.data.used_blocks;
	if (!writer->has_changes) {
		writer->has_changes = true;
		(void)lamina_work_queue_after(writer->queue, &writer->timer, COMMIT_DELAY_NS);
	}
}

static int try_step(struct step *step)
{
	struct thin_writer *writer = step->writer;
	const struct thin_roots roots = writer->roots;
	int status;

	step->first_run = writer->allocator.freed_count;
	status = apply(step);
	pd_end_step(writer->metadata, status == 0);
	if (status < 0) {
		writer->roots = roots;
		writer->allocator.freed_count = step->first_run;
		return -1;
	}
	note_change(writer);
	step->member->open_root = step->tree.root;
	thin_map_change(&step->member->map, step->first, step->end - step->first, step->data_block);
	return 0;
}

static int make_room(struct thin_writer *writer, const struct thin_map *map)
{
	struct pd_metadata *metadata = writer->metadata;

	if (metadata->page_count > writer->pages_max) {
		if (commit(writer) < 0)
			return -1;
		pd_trim(metadata, 0);
	}
	if (writer->failure || !thin_map_has_room(map) ||
	    writer->allocator.freed_count + STEP_BLOCKS > THIN_FREED_RUNS)
		return commit(writer);
	return 0;
}

static int take_step(struct step *step)
{
	struct thin_writer *writer = step->writer;
	const uint64_t end = step->end;

	if (make_room(writer, &step->member->map) < 0)
		return -1;
	step->most_blocks = STEP_BLOCKS;
	if (try_step(step) == 0)
		return 0;
	/* A commit frees the originals of all that has been shadowed. */
	if (writer->metadata->status != -ENOSPC || commit(writer) < 0)
		return -1;
	step->end = end;
	step->most_blocks = 1;
	return try_step(step);
}

static int unmap(struct thin_writer *writer, const struct thin_job *job)
{
	const uint64_t end = job->first + job->blocks;

	for (uint64_t block = job->first; block < end;) {
		struct step step = {writer, job->member, .end = end, .data_block = THIN_UNMAPPED};
		struct pd_entry entry;

		if (make_room(writer, &job->member->map) < 0 ||
		    pd_seek(writer->metadata, job->member->open_root, sizeof(uint64_t), block,
			    &entry) < 0)
			return -1;
		if (!entry.value || entry.key >= end)
			break;
		step.first = entry.key;
		if (take_step(&step) < 0)
			return -1;
		block = step.end;
	}
	return 0;
}

/* The data device has grown since Linux last had the pool. */
static int extend(struct thin_writer *writer, uint64_t blocks)
{
	struct pd_space space = writer->roots.data;
	const bool is_done = pd_extend(writer->metadata, &space, blocks) == 0 &&
			     check_reserve(writer->metadata) == 0;

	pd_end_step(writer->metadata, is_done);
	if (!is_done)
		return -1;
	writer->roots.data = space;
	writer->pool->trees.data_blocks = space.blocks;
	note_change(writer);
	return 0;
}

static int reserve(struct thin_writer *writer, struct thin_job *job)
{
	struct thin_pool *pool = writer->pool;
	const uint64_t blocks =
		min_u64(pool->device.size_bytes / pool->super.block_bytes, THIN_DATA_BLOCKS_MAX);

	if (writer->failure)
		return repeat_failure(writer);
	for (;;) {
		int status =
			thin_allocator_search(&writer->allocator, pool, &writer->roots.data, job);

		if (status <= 0)
			return status;
		if (writer->allocator.freed_count)
			status = commit(writer);
		else if (writer->roots.data.blocks < blocks)
			status = commit(writer) < 0 ? -1 : extend(writer, blocks);
		else
			status = pd_fail(writer->metadata, -ENOSPC, "cannot allocate a data block");
		if (status < 0)
			return -1;
	}
}

static int run_job(struct thin_writer *writer, struct thin_job *job)
{
	struct step step = {writer, job->member, .first = job->first, .end = job->first + 1};
	int status = 0;

	switch (job->kind) {
	case THIN_RESERVE:
		return reserve(writer, job);
	case THIN_MAP:
		step.data_block = job->data_block;
		status = take_step(&step);
		thin_allocator_settle(&writer->allocator, job, status == 0);
		break;
	case THIN_ABANDON:
		thin_allocator_settle(&writer->allocator, job, false);
		break;
	case THIN_UNMAP:
		return unmap(writer, job);
	case THIN_COMMIT:
		if (writer->has_changes)
			return commit(writer);
		return pd_transfer(writer->metadata, writer->data_call, REQUEST_FLUSH, 0, NULL, 0);
	}
	return status;
}

/* The request carries only an errno, which does not say whether data or metadata ran out. */
static int status_of(struct thin_writer *writer, int result)
{
	const struct pd_metadata *metadata = writer->metadata;

	if (result == 0)
		return 0;
	if (!writer->has_warned && !writer->failure)
		engine_warn(metadata->device->engine, "the thin pool in %s: %s",
			    metadata->device->name, metadata->error.message);
	writer->has_warned = true;
	return metadata->status;
}

static void end_job(const struct thin_writer *writer, struct thin_job *job, int status)
{
	job->status = status;
	work_post(writer->pool->device.engine->scheduler, job->worker, &job->task);
}

static void run_jobs(struct lamina_work *work)
{
	struct thin_writer *writer = CONTAINER_OF(work, struct thin_writer, work);
	struct task_list jobs = task_stack_take(&writer->inbox), commits = {0};
	struct work_task *task;

	pthread_mutex_lock(&writer->pool->lock);
	while ((task = task_list_pop(&jobs))) {
		struct thin_job *job = CONTAINER_OF(task, struct thin_job, task);

		if (job->kind == THIN_COMMIT)
			task_list_append(&commits, task);
		else
			end_job(writer, job, status_of(writer, run_job(writer, job)));
	}
	/* One serves them all. */
	if (commits.first) {
		const int status = status_of(
			writer,
			run_job(writer, CONTAINER_OF(commits.first, struct thin_job, task)));

		while ((task = task_list_pop(&commits)))
			end_job(writer, CONTAINER_OF(task, struct thin_job, task), status);
	}
	pthread_mutex_unlock(&writer->pool->lock);
}

static void commit_in_time(struct lamina_work *work)
{
	struct thin_writer *writer = CONTAINER_OF(work, struct thin_writer, timer.work);

	pthread_mutex_lock(&writer->pool->lock);
	(void)status_of(writer, commit(writer));
	pthread_mutex_unlock(&writer->pool->lock);
}

void thin_writer_submit(struct thin_writer *writer, struct thin_job *job)
{
	if (job->kind == THIN_RESERVE && thin_allocator_take(&writer->allocator, job)) {
		job->status = 0;
		work_defer(&job->task);
		return;
	}
	job->worker = work_self(writer->pool->device.engine->scheduler);
	task_stack_push(&writer->inbox, &job->task);
	(void)lamina_work_queue(writer->queue, &writer->work);
}

bool thin_writer_has_changes(const struct thin_writer *writer)
{
	return writer->has_changes;
}

int thin_writer_commit(struct thin_writer *writer, struct error *error)
{
	return commit(writer) < 0 ? pd_error(writer->metadata, error) : 0;
}

/* On a worker. If other pools have taken the room, this one makes do with the least. */
static void claim_memory(void *argument)
{
	struct thin_writer *writer = argument;
	const struct engine *engine = writer->pool->device.engine;
	const uint64_t bytes = engine->options.memory_bytes / MEMORY_SHARE;

	if (work_budget_try(engine->layer_budget, bytes))
		writer->charged_bytes = bytes;
	writer->pages_max = max_u64(PAGES_MIN, writer->charged_bytes / PD_BLOCK_BYTES);
}

static void return_memory(void *argument)
{
	const struct thin_writer *writer = argument;

	work_budget_give(writer->pool->device.engine->layer_budget, writer->charged_bytes);
}

struct thin_writer *thin_writer_start(struct thin_pool *pool, struct error *error)
{
	const struct lamina_queue_options options = {LAMINA_QUEUE_BLOCKING, .max_active = 1};
	struct engine *engine = pool->device.engine;
	struct thin_writer *writer = calloc(1, sizeof(*writer));
	int status;

	if (!writer) {
		(void)error_no_memory(error);
		return NULL;
	}
	writer->pool = pool;
	writer->metadata = pool->metadata;
	writer->roots = pool->super.roots;
	engine_call(engine, 0, claim_memory, writer);
	pthread_mutex_init(&writer->allocator.lock, NULL);
	sem_init(&writer->readers_gone, 0, 0);
	lamina_work_init(&writer->work, run_jobs);
	lamina_work_init(&writer->timer.work, commit_in_time);
	pd_begin(pool->metadata, &pool->super.metadata);
	writer->data_call = blocking_call_create(pool->data, error);
	if (writer->data_call) {
		status = lamina_queue_create(engine->scheduler, &options, &writer->queue);
		if (status == 0)
			return writer;
		error_format_errno(error, errno_of_start(-status),
				   "cannot start the thin pool's writer");
	}
	thin_writer_stop(writer);
	return NULL;
}

void thin_writer_stop(struct thin_writer *writer)
{
	if (!writer)
		return;
	if (writer->queue) {
		(void)lamina_work_cancel_and_wait(&writer->timer.work);
		(void)lamina_queue_destroy(writer->queue);
	}
	engine_call(writer->pool->device.engine, 0, return_memory, writer);
	blocking_call_destroy(writer->data_call);
	sem_destroy(&writer->readers_gone);
	free(writer);
}
