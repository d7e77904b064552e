/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A repair reads the block's round once, and keeps only its syndromes and each member's digest. A
 * member that is known to be bad costs one root to correct, and an unknown one two. So it decodes
 * with what it knows, and while the result has the wrong digest, asks the tree about more members.
 * That may need a damaged hash block, and so a repair within the repair.
 */
#include "target/verity/repair.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "crypto/reed_solomon.h"

#define READS_AT_ONCE 32
#define DEPTH_MAX 4
#define INNER_REPAIRS_MAX 256
#define MARKS 16384

struct verity_repairer {
	const struct verity_image *image;
	struct metadata *cache;
	struct lamina_queue *queue; /* The engine's. */
	const uint8_t *zero_digest;
	size_t block_bytes;
	unsigned window_blocks;

	/* Owner: the thread that repairs. */
	uint8_t *window; /* Only during a repair, since there can be many idle repairers. */
	unsigned depth, inner_repairs;
	bool lacked_memory, lacked_a_block;
	/* Hash blocks, by their number modulo this, that are under repair or were beyond it. */
	bool marks[MARKS];

	pthread_mutex_t lock;
	struct verity_repair_job *last; /* NULL if none is queued or running. Owner: lock. */
};

/* What is known of a member of a round, as bits. */
enum verdict {
	VERDICT_UNKNOWN = 0,
	VERDICT_SOUND = 1 << 0,
	VERDICT_UNREADABLE = 1 << 1,
	VERDICT_BAD_DATA = 1 << 2,
	VERDICT_BAD_HASH = 1 << 3,
	VERDICT_ANY_BAD = VERDICT_UNREADABLE | VERDICT_BAD_DATA | VERDICT_BAD_HASH,
};

struct round {
	struct verity_repairer *repairer;
	uint64_t number;
	unsigned members; /* The positions after them, up to the parity, are zeros. */
	unsigned sought;
	const uint8_t *wanted;
	enum verdict verdicts[RS_SYMBOLS];
	uint8_t digests[RS_SYMBOLS][BLOCK_HASH_DIGEST_MAX_BYTES];
	uint8_t *damaged, *result, *syndromes, *parity;
	uint8_t memory[];
};

static bool repair(struct verity_repairer *repairer, struct verity_block block,
		   const uint8_t *digest, void *contents);

static bool *mark_of(struct verity_repairer *repairer, struct verity_block block)
{
	return &repairer->marks[verity_tree_number(&repairer->image->geometry, block) % MARKS];
}

static bool load(struct verity_repairer *repairer, struct verity_block block, const uint8_t *digest,
		 bool may_repair, uint8_t *contents)
{
	const struct verity_image *image = repairer->image;

	if (!verity_read_blocks(image, block, 1, contents))
		repairer->lacked_a_block = true;
	else if (verity_matches(image, verity_blocking_user(image), block.level, contents, digest))
		return true;
	if (!may_repair || *mark_of(repairer, block) || repairer->depth == DEPTH_MAX ||
	    repairer->inner_repairs == INNER_REPAIRS_MAX)
		return false;
	repairer->inner_repairs++;
	return repair(repairer, block, digest, contents);
}

/* The digest that a block should have, if the tree can tell. */
static bool look_up(struct verity_repairer *repairer, struct verity_block block, bool may_repair,
		    uint8_t *digest)
{
	const struct verity_geometry *geometry = &repairer->image->geometry;
	const struct verity_block parent = verity_parent(geometry, block);
	uint8_t *contents;
	bool found;

	if (block.level == geometry->top) {
		memcpy(digest, repairer->image->root, geometry->digest_bytes);
		return true;
	}
	if (verity_peek_slots(geometry, repairer->cache, block, 1, digest))
		return true;
	contents = malloc(repairer->block_bytes);
	repairer->lacked_memory |= !contents;
	found = contents && look_up(repairer, parent, may_repair, digest) &&
		load(repairer, parent, digest, may_repair, contents);
	/* A block that shows the data to be cut short stays uncached, so that reads fail at it. */
	if (found && !verity_has_spare_digests(repairer->image, parent, contents))
		metadata_offer(repairer->cache, verity_tree_number(geometry, parent),
			       verity_block_offset(geometry, parent), contents);
	if (found)
		memcpy(digest, contents + verity_slot_offset(geometry, block),
		       geometry->digest_bytes);
	free(contents);
	return found;
}

static uint64_t fec_number_of(const struct round *round, unsigned position)
{
	return round->number + position * round->repairer->image->fec.rounds;
}

/* False for what FEC covers beyond the tree. */
static bool block_at(const struct round *round, unsigned position, struct verity_block *block)
{
	const struct verity_geometry *geometry = &round->repairer->image->geometry;

	for (unsigned level = 0; level <= geometry->top; level++) {
		*block = (struct verity_block){level, 0};
		block->index = fec_number_of(round, position) - verity_fec_number(geometry, *block);
		if (block->index < geometry->level_blocks[level])
			return true;
	}
	return false;
}

static void add_row(struct round *round, unsigned position, const uint8_t *row)
{
	reed_solomon_add_syndromes(round->repairer->image->code, round->syndromes, position, row,
				   round->repairer->block_bytes);
}

static void read_members(struct round *round, unsigned first, unsigned count)
{
	struct verity_repairer *repairer = round->repairer;
	const struct verity_image *image = repairer->image;
	const size_t block_bytes = repairer->block_bytes;
	struct blocking_call *calls[READS_AT_ONCE];
	bool started[READS_AT_ONCE];
	struct error ignored;

	for (unsigned i = 0; i < count; i++) {
		struct verity_place place =
			verity_fec_place(image, fec_number_of(round, first + i) * block_bytes);

		calls[i] = blocking_call_create(place.device, &ignored);
		started[i] =
			calls[i] && !blocking_call_start(calls[i], REQUEST_READ, place.offset_bytes,
							 repairer->window + i * block_bytes,
							 block_bytes, &ignored);
	}
	for (unsigned i = 0; i < count; i++) {
		uint8_t *row = repairer->window + i * block_bytes;

		if (!started[i] || blocking_call_wait(calls[i], &ignored)) {
			*(calls[i] ? &repairer->lacked_a_block : &repairer->lacked_memory) = true;
			round->verdicts[first + i] = VERDICT_UNREADABLE;
			memset(row, 0, block_bytes);
		}
		blocking_call_destroy(calls[i]);
		add_row(round, first + i, row);
		if (first + i == round->sought)
			memcpy(round->damaged, row, block_bytes);
	}
	block_hash_run(image->hasher, verity_blocking_user(image), repairer->window, block_bytes,
		       count, round->digests[first], sizeof(round->digests[0]));
}

static bool read_round(struct round *round)
{
	struct verity_repairer *repairer = round->repairer;
	const struct verity_fec *fec = &repairer->image->fec;
	const size_t parity_bytes = fec->roots * repairer->block_bytes;
	struct error ignored;

	if (device_read(fec->device, fec->offset_bytes + round->number * parity_bytes,
			round->parity, parity_bytes, &ignored)) {
		repairer->lacked_a_block = true;
		return false;
	}
	for (unsigned root = 0; root < fec->roots; root++) {
		for (size_t i = 0; i < repairer->block_bytes; i++)
			repairer->window[i] = round->parity[i * fec->roots + root];
		add_row(round, RS_SYMBOLS - fec->roots + root, repairer->window);
	}
	for (unsigned first = 0; first < round->members; first += repairer->window_blocks)
		read_members(round, first,
			     (unsigned)min_u64(repairer->window_blocks, round->members - first));
	return true;
}

/* False if there are more of them than roots. */
static bool collect(const struct round *round, unsigned verdicts, struct erasures *erasures)
{
	erasures->count = 0;
	for (unsigned position = 0; position < round->members; position++) {
		if (!(round->verdicts[position] & verdicts))
			continue;
		if (erasures->count == round->repairer->image->fec.roots)
			return false;
		erasures->positions[erasures->count++] = (uint8_t)position;
	}
	return true;
}

/* With the members that have these verdicts as erasures. */
static bool decode(struct round *round, unsigned verdicts)
{
	const struct verity_image *image = round->repairer->image;
	const size_t block_bytes = round->repairer->block_bytes;
	struct erasures erasures;

	if (!collect(round, verdicts, &erasures))
		return false;
	memcpy(round->result, round->damaged, block_bytes);
	reed_solomon_correct(image->code, round->syndromes, &erasures, round->sought, round->result,
			     block_bytes);
	return verity_matches(image, verity_blocking_user(image), 0, round->result, round->wanted);
}

/*
 * An erasure spends a root in every codeword, though a block may be wrong in only a few. So fewer
 * can succeed where all fail. The last two sets are those that the kernel tries.
 */
static bool decode_every_way(struct round *round)
{
	return decode(round, VERDICT_ANY_BAD) ||
	       decode(round, VERDICT_UNREADABLE | VERDICT_BAD_DATA) || decode(round, 0);
}

/* Adding what was read once more takes it out, and leaves the zeros that belong there. */
static enum verdict drop_member(struct round *round, unsigned position, struct verity_block block)
{
	const struct verity_repairer *repairer = round->repairer;

	if (round->verdicts[position] == VERDICT_UNREADABLE)
		return VERDICT_SOUND;
	if (!verity_read_blocks(repairer->image, block, 1, repairer->window))
		return VERDICT_BAD_DATA;
	add_row(round, position, repairer->window);
	return VERDICT_SOUND;
}

/* Asks the tree about a member. Returns whether that gives the decoder anything new. */
static bool judge(struct round *round, unsigned position, struct verity_block block,
		  bool may_repair)
{
	struct verity_repairer *repairer = round->repairer;
	const size_t digest_bytes = repairer->image->geometry.digest_bytes;
	enum verdict *verdict = &round->verdicts[position];
	uint8_t digest[BLOCK_HASH_DIGEST_MAX_BYTES];

	if (position == round->sought || (*verdict & ~(unsigned)VERDICT_UNREADABLE) ||
	    !look_up(repairer, block, may_repair, digest))
		return false;
	if (*verdict == VERDICT_UNKNOWN &&
	    !memcmp(digest, round->digests[position], digest_bytes)) {
		*verdict = VERDICT_SOUND;
		return false;
	}
	if (!block.level && repairer->zero_digest &&
	    !memcmp(digest, repairer->zero_digest, digest_bytes))
		*verdict = drop_member(round, position, block);
	else if (*verdict == VERDICT_UNKNOWN)
		*verdict = block.level ? VERDICT_BAD_HASH : VERDICT_BAD_DATA;
	return true;
}

static bool judge_and_decode(struct round *round, unsigned lowest_level, bool may_repair)
{
	bool news = false;

	for (unsigned position = 0; position < round->members; position++) {
		struct verity_block block;

		if (block_at(round, position, &block) && block.level >= lowest_level)
			news |= judge(round, position, block, may_repair);
	}
	return news && decode_every_way(round);
}

/* From the cheapest way to the dearest. */
static bool solve(struct round *round, unsigned level)
{
	struct erasures known;

	if (!read_round(round))
		return false;
	if (round->verdicts[round->sought] == VERDICT_UNKNOWN) {
		/* It may have read well this time. */
		memcpy(round->result, round->damaged, round->repairer->block_bytes);
		if (!memcmp(round->digests[round->sought], round->wanted,
			    round->repairer->image->geometry.digest_bytes))
			return true;
		round->verdicts[round->sought] = level ? VERDICT_BAD_HASH : VERDICT_BAD_DATA;
	}
	return decode_every_way(round) || judge_and_decode(round, 1, false) ||
	       judge_and_decode(round, 0, false) ||
	       (collect(round, VERDICT_ANY_BAD, &known) && judge_and_decode(round, 0, true));
}

static bool repair(struct verity_repairer *repairer, struct verity_block block,
		   const uint8_t *digest, void *contents)
{
	const struct verity_fec *fec = &repairer->image->fec;
	const size_t block_bytes = repairer->block_bytes;
	const uint64_t number = verity_fec_number(&repairer->image->geometry, block);
	struct round *round = calloc(1, sizeof(*round) + (2 + 2 * fec->roots) * block_bytes);
	bool solved;

	if (!round) {
		repairer->lacked_memory = true;
		return false;
	}
	round->repairer = repairer;
	round->number = number % fec->rounds;
	round->members =
		(unsigned)((fec->covered_bytes / block_bytes - 1 - round->number) / fec->rounds +
			   1);
	round->sought = (unsigned)(number / fec->rounds);
	round->wanted = digest;
	round->damaged = round->memory;
	round->result = round->damaged + block_bytes;
	round->syndromes = round->result + block_bytes;
	round->parity = round->syndromes + fec->roots * block_bytes;

	if (block.level)
		*mark_of(repairer, block) = true;
	repairer->depth++;
	solved = solve(round, block.level);
	repairer->depth--;
	if (solved)
		memcpy(contents, round->result, block_bytes);
	/* With this part of the tree back, what was beyond repair may no longer be. */
	if (solved && block.level)
		memset(repairer->marks, 0, sizeof(repairer->marks));
	free(round);
	return solved;
}

int verity_repair(struct verity_repairer *repairer, struct verity_block block,
		  const uint8_t *digest, void *contents)
{
	bool is_repaired;

	repairer->window = malloc(repairer->window_blocks * repairer->block_bytes);
	if (!repairer->window)
		return -ENOMEM;
	repairer->inner_repairs = 0;
	repairer->lacked_memory = repairer->lacked_a_block = false;
	is_repaired = repair(repairer, block, digest, contents);
	free(repairer->window);
	if (is_repaired)
		return 0;
	if (!repairer->lacked_memory && !repairer->lacked_a_block)
		return -EBADMSG;
	/* What it took to be beyond repair may not be. */
	memset(repairer->marks, 0, sizeof(repairer->marks));
	return repairer->lacked_memory ? -ENOMEM : -EIO;
}

static void finish_job(struct work_task *task)
{
	struct verity_repair_job *job = CONTAINER_OF(task, struct verity_repair_job, task);

	job->done(job, job->status);
}

/* A read fails as a whole, so most of its blocks need neither their round nor its parity. */
static bool reads_well_alone(const struct verity_repair_job *job)
{
	struct verity_repairer *repairer = job->repairer;
	uint8_t *contents = malloc(repairer->block_bytes);
	bool is_sound = contents && load(repairer, job->block, job->digest, false, contents);

	if (is_sound)
		memcpy(job->contents, contents, repairer->block_bytes);
	free(contents);
	return is_sound;
}

/* The job is finished last of all, since the repairer may be destroyed at once. */
static void run_job(struct lamina_work *work)
{
	struct verity_repair_job *job = CONTAINER_OF(work, struct verity_repair_job, work);
	struct verity_repairer *repairer = job->repairer;
	struct lamina_scheduler *scheduler = repairer->image->data->engine->scheduler;

	job->was_sound = reads_well_alone(job);
	job->status = job->was_sound
			      ? 0
			      : verity_repair(repairer, job->block, job->digest, job->contents);
	pthread_mutex_lock(&repairer->lock);
	if (repairer->last == job)
		repairer->last = NULL;
	pthread_mutex_unlock(&repairer->lock);
	if (job->next)
		lamina_work_queue(repairer->queue, &job->next->work);
	job->task.run = finish_job;
	work_post(scheduler, job->worker, &job->task);
}

/* One at a time, repairs take bounded memory, and one thread. */
void verity_repair_queue(struct verity_repairer *repairer, struct verity_repair_job *job)
{
	struct lamina_scheduler *scheduler = repairer->image->data->engine->scheduler;
	bool idle;

	lamina_work_init(&job->work, run_job);
	job->repairer = repairer;
	job->next = NULL;
	job->worker = work_self(scheduler);
	pthread_mutex_lock(&repairer->lock);
	idle = !repairer->last;
	if (!idle)
		repairer->last->next = job;
	repairer->last = job;
	pthread_mutex_unlock(&repairer->lock);
	if (idle)
		lamina_work_queue(repairer->queue, &job->work);
}

struct verity_repairer *verity_repairer_create(const struct verity_image *image,
					       struct metadata *cache, const uint8_t *zero_digest,
					       struct error *error)
{
	const size_t block_bytes = image->geometry.parameters.data_block_bytes;
	struct lamina_queue *queue =
		engine_share_queue(image->data->engine, verity_request_bytes(image) + 1, error);
	struct verity_repairer *repairer = queue ? calloc(1, sizeof(*repairer)) : NULL;

	if (!repairer) {
		(void)error_no_memory(error);
		return NULL;
	}
	repairer->image = image;
	repairer->cache = cache;
	repairer->queue = queue;
	repairer->zero_digest = zero_digest;
	repairer->block_bytes = block_bytes;
	repairer->window_blocks =
		(unsigned)min_u64(READS_AT_ONCE, max_u64(1, DEVICE_PIECE_BYTES / block_bytes));
	pthread_mutex_init(&repairer->lock, NULL);
	return repairer;
}

void verity_repairer_destroy(struct verity_repairer *repairer)
{
	if (!repairer)
		return;
	pthread_mutex_destroy(&repairer->lock);
	free(repairer);
}
