/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Getting a block that may have to be read. The first to miss it reads it, and all who want it
 * meanwhile wait on it, each with a pin.
 *
 * If no block is idle, the owner gets one beyond the limit, as a loan that ends with its last pin.
 * With all its loans out, the get starves. The end of a loan wakes the first that starved, and each
 * one that then finds a block wakes the next.
 */
#include <errno.h>
#include <string.h>

#include "block/metadata/internal.h"
#include "work/counts.h"

static void wake(struct metadata_wait *wait)
{
	work_post(wait->metadata->options.device->engine->scheduler, wait->worker, &wait->task);
}

static void wake_starved(struct metadata *metadata, bool ends_loan)
{
	struct metadata_wait *wait;

	pthread_mutex_lock(&metadata->lock);
	metadata->loans -= ends_loan;
	wait = metadata->first_starved;
	if (wait)
		metadata->first_starved = wait->next;
	pthread_mutex_unlock(&metadata->lock);
	if (wait)
		wake(wait);
}

static void end_loan(struct metadata *metadata, struct metadata_block *block)
{
	if (!block->is_loan)
		return;
	block->is_loan = false;
	wake_starved(metadata, true);
}

void metadata_pin(struct metadata_block *block)
{
	if (!block->pins++ && !block->dirty_epoch)
		metadata_leave_idle(block);
}

/* For a valid block that is held. */
static void drop_pin(struct metadata_block *block)
{
	if (--block->pins)
		return;
	if (!block->dirty_epoch)
		metadata_join_idle(block);
	end_loan(block->owner, block);
}

void metadata_unpin(struct metadata_block *block)
{
	metadata_hold(block);
	drop_pin(block);
	metadata_release(block);
}

static void resume(struct work_task *task)
{
	struct metadata_wait *wait = CONTAINER_OF(task, struct metadata_wait, task);

	if (wait->block) {
		metadata_hold(wait->block);
		drop_pin(wait->block);
	}
	wait->done(wait);
}

static void finish_reading(struct metadata *metadata, struct metadata_block *block, int status)
{
	struct metadata_wait *waiters;

	metadata_hold(block);
	waiters = block->waiters;
	block->waiters = NULL;
	if (status)
		metadata_forget(block);
	else
		metadata_set_valid(block);
	metadata_release(block);
	if (status) {
		end_loan(metadata, block);
		metadata_give(metadata, block);
	}
	for (struct metadata_wait *wait = waiters, *next; wait; wait = next) {
		next = wait->next;
		wait->status = status;
		wait->block = status ? NULL : block;
		wake(wait);
	}
}

static void block_read(struct request *request)
{
	struct metadata_wait *wait = request->owner;
	const struct metadata_options *options = &wait->metadata->options;
	int verdict = options->validate ? options->validate(options->context, wait, request->status)
					: request->status;

	if (verdict != METADATA_UNDECIDED)
		metadata_decide(wait, verdict);
}

static void read_block(struct metadata_wait *wait)
{
	const struct metadata_options *options = &wait->metadata->options;
	struct request *request = wait->request;

	wait->reads++;
	*request = (struct request){
		.op = REQUEST_READ,
		.offset_bytes = wait->offset_bytes,
		.length_bytes = options->block_bytes,
		.data = wait->block->bytes,
		.done = block_read,
		.owner = wait,
		.worker = wait->worker,
		.device = options->device,
	};
	if (device_contains(options->device, request->offset_bytes, request->length_bytes))
		device_submit_timed(options->device, request, wait->stopwatch);
	else
		request_complete(request, -EBADMSG);
}

void metadata_decide(struct metadata_wait *wait, int verdict)
{
	if (verdict == METADATA_READ_AGAIN)
		read_block(wait);
	else
		finish_reading(wait->metadata, wait->block, verdict);
}

enum outcome {
	HAS_RESULT,
	AWAITS_READ,
	STARVES,
	IS_ABSENT, /* The shard is still locked. */
};

/* Locks the block's shard, and uses the block if it is there. */
static enum outcome join(struct metadata_wait *wait)
{
	struct metadata_block *block;

	pthread_mutex_lock(&metadata_shard(wait->metadata, wait->key)->lock);
	wait->block = block = metadata_look_up(wait->metadata, wait->key);
	if (!block)
		return IS_ABSENT;
	if (!block->waiters)
		return HAS_RESULT;
	wait->next = block->waiters;
	block->waiters = wait;
	block->pins++;
	metadata_release(block);
	return AWAITS_READ;
}

static void try_again(struct work_task *task);

/* False if the wait starves instead. One that did so before keeps its place in front. */
static bool begin_loan(struct metadata_wait *wait, bool has_starved)
{
	struct metadata *metadata = wait->metadata;
	bool is_lent;

	pthread_mutex_lock(&metadata->lock);
	is_lent = metadata->loans <= metadata->options.kept_pins;
	if (is_lent) {
		metadata->loans++;
	} else if (metadata->first_starved && !has_starved) {
		wait->next = NULL;
		metadata->last_starved->next = wait;
		metadata->last_starved = wait;
	} else {
		wait->next = metadata->first_starved;
		metadata->first_starved = wait;
		if (!wait->next)
			metadata->last_starved = wait;
	}
	if (!is_lent)
		wait->task.run = try_again;
	pthread_mutex_unlock(&metadata->lock);
	if (!is_lent)
		work_memory_wait_begins();
	return is_lent;
}

/* With the shard locked. */
static enum outcome fill(struct metadata_wait *wait, struct metadata_block *block)
{
	metadata_enter(wait->metadata, block, wait->key, wait->offset_bytes);
	wait->block = block;
	wait->next = NULL;
	block->waiters = wait;
	metadata_release(block);
	if (wait->is_new) {
		memset(block->bytes, 0, wait->metadata->options.block_bytes);
		finish_reading(wait->metadata, block, 0);
	} else {
		read_block(wait);
	}
	return AWAITS_READ;
}

static enum outcome attempt(struct metadata_wait *wait, bool has_starved)
{
	struct metadata *metadata = wait->metadata;
	struct metadata_block *block;
	enum outcome outcome;

	wait->task.run = resume;
	outcome = join(wait);
	if (outcome != IS_ABSENT)
		return outcome;
	pthread_mutex_unlock(&metadata_shard(metadata, wait->key)->lock);

	block = metadata_take(metadata, wait->key);
	if (!block) {
		if (!begin_loan(wait, has_starved))
			return STARVES;
		block = metadata_take_beyond_limit(metadata);
		if (!block) {
			wake_starved(metadata, true);
			wait->status = -ENOMEM;
			return HAS_RESULT;
		}
		block->is_loan = true;
	}

	outcome = join(wait);
	if (outcome == IS_ABSENT)
		return fill(wait, block);
	/* Another worker was quicker. */
	end_loan(metadata, block);
	metadata_give(metadata, block);
	return outcome;
}

static void try_again(struct work_task *task)
{
	struct metadata_wait *wait = CONTAINER_OF(task, struct metadata_wait, task);
	enum outcome outcome;

	work_memory_wait_ends();
	outcome = attempt(wait, true);
	if (outcome != STARVES)
		wake_starved(wait->metadata, false);
	if (outcome == HAS_RESULT)
		wait->done(wait);
}

bool metadata_get(struct metadata *metadata, struct metadata_wait *wait)
{
	wait->metadata = metadata;
	wait->worker = work_self(metadata->options.device->engine->scheduler);
	wait->status = 0;
	wait->reads = 0;
	return attempt(wait, false) == HAS_RESULT;
}

struct offer {
	struct metadata *metadata;
	uint64_t key, offset_bytes;
	const void *bytes;
};

/* If the block is being read, this one goes in front of it, and the other grows old unused. */
static void accept_offer(void *argument)
{
	const struct offer *offer = argument;
	struct metadata *metadata = offer->metadata;
	struct metadata_block *block = metadata_find(metadata, offer->key);

	if (block) {
		metadata_release(block);
		return;
	}
	block = metadata_take(metadata, offer->key);
	if (!block)
		return;
	memcpy(block->bytes, offer->bytes, metadata->options.block_bytes);
	pthread_mutex_lock(&metadata_shard(metadata, offer->key)->lock);
	metadata_enter(metadata, block, offer->key, offer->offset_bytes);
	metadata_set_valid(block);
	drop_pin(block);
	metadata_release(block);
}

void metadata_offer(struct metadata *metadata, uint64_t key, uint64_t offset_bytes,
		    const void *bytes)
{
	struct offer offer = {metadata, key, offset_bytes, bytes};

	engine_call(metadata->options.device->engine, 0, accept_offer, &offer);
}
