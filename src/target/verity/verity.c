/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A read fetches its data, then verifies it from the front, a run of blocks at a time. If the hash
 * block with a run's digests is not cached, the read borrows a buffer and loads the lowest block
 * above it whose own digest is at hand. It keeps that block while it looks again, so each load
 * takes it one level down, however small the cache. From then on a read stays on one worker.
 */
#include "target/verity/verity.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "stats/figures.h"
#include "target/verity/repair.h"
#include "work/memory/per_worker.h"
#include "work/memory/pool.h"

#define RUN_BLOCKS 32
/* Below this, hashing is not worth offering to another worker, however many are waiting. */
#define QUEUE_MIN_COST_NS 4000
#define WARNINGS_PER_PERIOD 10
#define WARNING_PERIOD_NS (5 * NS_PER_S)

/* Kept by one worker. */
struct verity_counts {
	alignas(CACHE_LINE_BYTES) struct tally figures[FIGURE_COUNT];
};

struct verity {
	struct device device;
	const struct verity_image *image;
	struct verity_layer_options options;
	struct verity_cache *cache;
	struct work_pool *hash_buffers;
	struct verity_counts *counts;	  /* For each worker. NULL unless the engine is metered. */
	struct verity_repairer *repairer; /* NULL without FEC. */
	_Atomic uint64_t *checked; /* check_at_most_once: a bit for each data block. Relaxed. */
	uint8_t zero_digest[BLOCK_HASH_DIGEST_MAX_BYTES];
	_Atomic uint64_t warning_period;
	atomic_uint warnings; /* In that period. */
};

struct read_state {
	uint64_t next, end; /* The data blocks that are still to be verified. */
	int data_status;
	struct work_pool_loan loan; /* Its buffer is NULL until the first miss. */
	struct verity_block held; /* The verified block in that buffer, if its level is above 0. */

	/* The block that is being loaded or repaired, and how reading it went. */
	struct verity_repair_job job;
	uint8_t digest[BLOCK_HASH_DIGEST_MAX_BYTES];
	int job_status;
};

static struct verity *verity_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct verity, device);
}

static unsigned user_of(const struct verity *verity)
{
	return work_self(verity->device.engine->scheduler);
}

static void count_one(const struct verity *verity, enum figure figure)
{
	if (verity->counts)
		tally_add(&verity->counts[user_of(verity)].figures[figure], 1);
}

static void warn(struct verity *verity, struct verity_block block, const char *what)
{
	const struct engine *engine = verity->device.engine;
	uint64_t period = work_now_ns(engine->scheduler) / WARNING_PERIOD_NS;
	unsigned count;

	if (verity->options.probing)
		return;
	if (atomic_exchange(&verity->warning_period, period) != period)
		atomic_store(&verity->warnings, 0);
	count = atomic_fetch_add(&verity->warnings, 1) + 1;
	if (count <= WARNINGS_PER_PERIOD)
		engine_warn(engine, "%s: %s block %" PRIu64 " %s%s",
			    verity_device_of(verity->image, block.level)->name,
			    block.level ? "hash" : "data",
			    verity_block_offset(&verity->image->geometry, block) /
				    verity_block_bytes(&verity->image->geometry, block.level),
			    what,
			    count == WARNINGS_PER_PERIOD ? "; 'lamina check' lists all the damage"
							 : "");
}

static void finish(struct request *request, int status)
{
	struct read_state *state = request_state(request);

	if (state->loan.buffer)
		work_pool_give(verity_of(request)->hash_buffers, &state->loan);
	request_complete(request, status);
}

static bool look_in_cache(const struct verity *verity, struct verity_block first, size_t count,
			  uint8_t *slots)
{
	bool hit = verity_cache_read(verity->cache, first, count, slots);

	if (first.level == 0)
		count_one(verity, hit ? FIGURE_CACHE_HITS : FIGURE_CACHE_MISSES);
	return hit;
}

/* The slots of count siblings, if they can be had without I/O. */
static bool find_digests(struct request *request, struct verity_block first, size_t count,
			 uint8_t *slots)
{
	const struct verity *verity = verity_of(request);
	const struct verity_geometry *geometry = &verity->image->geometry;
	const struct read_state *state = request_state(request);
	const struct verity_block parent = verity_parent(geometry, first);

	if (first.level == geometry->top)
		memcpy(slots, verity->image->root, geometry->digest_bytes);
	else if (state->held.level == parent.level && state->held.index == parent.index)
		memcpy(slots, (uint8_t *)state->loan.buffer + verity_slot_offset(geometry, first),
		       count * geometry->slot_bytes);
	else
		return look_in_cache(verity, first, count, slots);
	return true;
}

static void accept_block(struct request *request)
{
	struct read_state *state = request_state(request);

	if (state->job.block.level == 0) {
		state->next++;
		return;
	}
	state->held = state->job.block;
	verity_cache_add(verity_of(request)->cache, state->held, state->loan.buffer);
}

/* For a block that stays bad. Returns whether the read goes on, and otherwise ends it. */
static bool tolerate(struct request *request)
{
	struct verity *verity = verity_of(request);
	const struct read_state *state = request_state(request);

	if (state->job_status) {
		finish(request, state->job_status);
		return false;
	}
	count_one(verity, FIGURE_FAILED_BLOCKS);
	if (verity->options.ignore_corruption) {
		warn(verity, state->job.block, "fails verification, and is used as it is");
		accept_block(request);
		return true;
	}
	warn(verity, state->job.block,
	     verity->repairer ? "fails verification, and FEC cannot repair it"
			      : "fails verification");
	finish(request, -EBADMSG);
	return false;
}

static void verify(struct request *request);

static void repair_done(struct verity_repair_job *job, int status)
{
	struct read_state *state = CONTAINER_OF(job, struct read_state, job);
	struct request *request = request_of_state(state);

	if (status == -ENOMEM || (status == -EIO && !state->job_status &&
				  !verity_of(request)->options.ignore_corruption)) {
		warn(verity_of(request), job->block, "is bad, and its repair could not finish");
		state->job_status = status;
	}
	if (!status && !job->was_sound) {
		count_one(verity_of(request), FIGURE_REPAIRED_BLOCKS);
		warn(verity_of(request), job->block, "is damaged, and was read from FEC");
	}
	if (!status)
		accept_block(request);
	if (!status || tolerate(request))
		verify(request);
}

/* For the job's block. Returns whether the read goes on at once. */
static bool handle_damage(struct request *request)
{
	struct verity_repairer *repairer = verity_of(request)->repairer;
	struct read_state *state = request_state(request);

	if (!repairer)
		return tolerate(request);
	state->job.digest = state->digest;
	state->job.done = repair_done;
	verity_repair_queue(repairer, &state->job);
	return false;
}

static void hash_block_read(struct request *lower)
{
	struct request *request = lower->owner;
	const struct verity *verity = verity_of(request);
	struct read_state *state = request_state(request);
	bool sound = !lower->status &&
		     verity_matches(verity->image, user_of(verity), state->job.block.level,
				    lower->data, state->digest);

	state->job_status = lower->status;
	if (sound)
		accept_block(request);
	if (sound || handle_damage(request))
		verify(request);
}

static void read_hash_block(struct work_task *task)
{
	struct read_state *state = CONTAINER_OF(task, struct read_state, loan.task);
	struct request *request = request_of_state(state), *lower = request_lower(request);
	const struct verity_image *image = verity_of(request)->image;

	request_resumes(request);
	state->held.level = 0;
	state->job.contents = state->loan.buffer;
	*lower = (struct request){
		.op = REQUEST_READ,
		.offset_bytes = verity_block_offset(&image->geometry, state->job.block),
		.length_bytes = image->geometry.parameters.hash_block_bytes,
		.data = state->loan.buffer,
		.done = hash_block_read,
		.owner = request,
	};
	device_submit_timed(image->hash, lower, request->stopwatch);
}

static void load_ancestor(struct request *request, struct verity_block block)
{
	const struct verity *verity = verity_of(request);
	const struct verity_geometry *geometry = &verity->image->geometry;
	struct read_state *state = request_state(request);

	do
		block = verity_parent(geometry, block);
	while (!find_digests(request, block, 1, state->digest));
	state->job.block = block;
	state->loan.task.run = read_hash_block;
	if (state->loan.buffer ||
	    work_pool_take(verity->hash_buffers, geometry->parameters.hash_block_bytes,
			   &state->loan))
		read_hash_block(&state->loan.task);
	else
		request_waits(request);
}

/* After a failed read, nothing in the buffer is what was checked. */
static bool was_checked(const struct verity *verity, const struct read_state *state, uint64_t block)
{
	return verity->checked && !state->data_status &&
	       atomic_load_explicit(&verity->checked[block / 64], memory_order_relaxed) >>
			       block % 64 &
		       1;
}

/* A block that had to be repaired or zeroed is not what the device holds, so it is never marked. */
static void mark_checked(const struct verity *verity, const struct read_state *state,
			 uint64_t block)
{
	if (verity->checked && !state->data_status)
		atomic_fetch_or_explicit(&verity->checked[block / 64], UINT64_C(1) << block % 64,
					 memory_order_relaxed);
}

/* The next count blocks. Returns whether the read goes on at once. */
static bool verify_run(struct request *request, size_t count, const uint8_t *slots)
{
	const struct verity *verity = verity_of(request);
	const struct verity_geometry *geometry = &verity->image->geometry;
	const size_t block_bytes = verity->device.block_bytes,
		     digest_bytes = geometry->digest_bytes;
	struct read_state *state = request_state(request);
	uint8_t *data =
		(uint8_t *)request->data + (state->next * block_bytes - request->offset_bytes);
	uint8_t actual[RUN_BLOCKS * BLOCK_HASH_DIGEST_MAX_BYTES];

	verity_hash_blocks(verity->image, user_of(verity), 0, data, count, actual);
	for (size_t at = 0; at < count * geometry->slot_bytes;
	     at += geometry->slot_bytes, data += block_bytes) {
		if (!memcmp(actual + at, slots + at, digest_bytes)) {
			mark_checked(verity, state, state->next++);
		} else if (verity->options.ignore_zero_blocks &&
			   !memcmp(verity->zero_digest, slots + at, digest_bytes)) {
			memset(data, 0, block_bytes);
			state->next++;
		} else {
			state->job.block = (struct verity_block){0, state->next};
			state->job.contents = data;
			state->job_status = state->data_status;
			memcpy(state->digest, slots + at, digest_bytes);
			if (!handle_damage(request))
				return false;
		}
	}
	return true;
}

static void verify(struct request *request)
{
	const struct verity *verity = verity_of(request);
	struct read_state *state = request_state(request);
	uint8_t slots[RUN_BLOCKS * BLOCK_HASH_DIGEST_MAX_BYTES];

	while (state->next < state->end) {
		const struct verity_block first = {0, state->next};
		size_t most = min_u64(min_u64(RUN_BLOCKS, state->end - state->next),
				      verity_siblings_left(&verity->image->geometry, first));
		size_t count = 0;

		while (count < most && !was_checked(verity, state, state->next + count))
			count++;
		if (count == 0) {
			state->next++;
		} else if (!find_digests(request, first, count, slots)) {
			load_ancestor(request, first);
			return;
		} else if (!verify_run(request, count, slots)) {
			return;
		}
	}
	finish(request, 0);
}

static void start_verifying(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);

	request_resumes(request);
	verify(request);
}

static void data_read(struct request *lower)
{
	struct request *request = lower->owner;
	const struct verity *verity = verity_of(request);
	struct read_state *state = request_state(request);
	uint32_t cost_ns = (uint32_t)(request->length_bytes *
				      block_hash_cost_ns_per_kib(verity->image->hasher) / KIB);

	if (lower->status && !verity->repairer) {
		request_complete(request, lower->status);
		return;
	}
	/* FEC reads each block again by itself, and makes up for those that fail. */
	if (lower->status)
		memset(request->data, 0, request->length_bytes);
	state->next = request->offset_bytes / verity->device.block_bytes;
	state->end = request_end(request) / verity->device.block_bytes;
	state->data_status = lower->status;
	state->loan.buffer = NULL;
	state->held.level = 0;
	request->task.run = start_verifying;
	if (cost_ns < QUEUE_MIN_COST_NS) {
		verify(request);
	} else {
		request_waits(request);
		work_continue(&request->task, cost_ns);
	}
}

static void verity_submit(struct device *device, struct request *request)
{
	if (request->op == REQUEST_READ) {
		device_submit_timed(verity_of(request)->image->data,
				    request_clone(request, data_read), request->stopwatch);
		return;
	}
	/* A flush, or an extent. A hole below is not known to be right until it is read. */
	request->extent = (struct extent){.length_bytes = request->length_bytes};
	request_complete(request, 0);
}

static int verity_close(struct device *device, struct error *error)
{
	struct verity *verity = CONTAINER_OF(device, struct verity, device);

	verity_repairer_destroy(verity->repairer);
	verity_cache_destroy(verity->cache);
	work_pool_destroy(verity->hash_buffers);
	free(verity->counts);
	free(verity->checked);
	free(verity);
	return 0;
}

static void verity_report(struct device *device, struct figures *figures)
{
	static const enum figure counted[] = {FIGURE_CACHE_HITS, FIGURE_CACHE_MISSES,
					      FIGURE_REPAIRED_BLOCKS, FIGURE_FAILED_BLOCKS};
	const struct verity *verity = CONTAINER_OF(device, struct verity, device);

	figures_set(figures, FIGURE_CACHE_BYTES, verity_cache_bytes(verity->cache));
	for (size_t i = 0; i < ARRAY_LENGTH(counted); i++) {
		uint64_t total = 0;

		for (unsigned worker = 0; worker < device->engine->options.threads; worker++)
			total += tally_read(&verity->counts[worker].figures[counted[i]]);
		figures_set(figures, counted[i], total);
	}
}

static const struct device_ops verity_ops = {
	.kind = "verity",
	.submit = verity_submit,
	.close = verity_close,
	.report = verity_report,
};

/* Reads a hash block and verifies it, with FEC's help. Returns 0 or a negative errno. */
static int read_verified(struct verity *verity, struct verity_block block, const uint8_t *digest,
			 uint8_t *contents, struct error *error)
{
	const struct verity_image *image = verity->image;
	int status = -EIO, repaired;

	if (!device_read(image->hash, verity_block_offset(&image->geometry, block), contents,
			 verity_block_bytes(&image->geometry, block.level), error)) {
		if (verity_matches(image, verity_blocking_user(image), block.level, contents,
				   digest))
			return 0;
		status = -EBADMSG;
		error_format(error, ERROR_DAMAGED,
			     "the root hash does not match the tree in %s; 'lamina check' says "
			     "which is at fault",
			     image->hash->name);
	}
	if (!verity->repairer)
		return status;
	repaired = verity_repair(verity->repairer, block, digest, contents);
	if (repaired && repaired != -EBADMSG)
		error_format_errno(error, repaired, "cannot repair the tree in %s",
				   image->hash->name);
	return repaired;
}

/*
 * Follows the last block of each level down from the root. If the top is wrong, every read would
 * fail. A lower one that is lost fails only the reads of the data's end, so what can be read never
 * passes for the whole.
 */
static int check_last_blocks(struct verity *verity, uint8_t *contents, struct error *error)
{
	const struct verity_image *image = verity->image;
	const struct verity_geometry *geometry = &image->geometry;
	uint8_t digest[BLOCK_HASH_DIGEST_MAX_BYTES];

	memcpy(digest, image->root, geometry->digest_bytes);
	for (unsigned level = geometry->top; level > 0; level--) {
		const struct verity_block block = {level, geometry->level_blocks[level] - 1};
		const struct verity_block child = {level - 1,
						   geometry->level_blocks[level - 1] - 1};
		struct error problem;

		if (read_verified(verity, block, digest, contents,
				  level == geometry->top ? error : &problem))
			return level == geometry->top ? -1 : 0;
		if (verity_has_spare_digests(image, block, contents))
			return error_set(error, ERROR_DAMAGED,
					 "the tree in %s was made for more than %" PRIu64
					 " data blocks, so the end of the data would be missing; "
					 "the count of data blocks is wrong, or was tampered with",
					 image->hash->name, geometry->parameters.data_blocks);
		memcpy(digest, contents + verity_slot_offset(geometry, child),
		       geometry->digest_bytes);
	}
	return 0;
}

static int check_tree(struct verity *verity, struct error *error)
{
	uint8_t *contents = malloc(verity->image->geometry.parameters.hash_block_bytes);
	int status = contents ? check_last_blocks(verity, contents, error) : error_no_memory(error);

	free(contents);
	return status;
}

static int set_up(struct verity *verity, struct error *error)
{
	const struct verity_image *image = verity->image;
	const struct verity_parameters *parameters = &image->geometry.parameters;
	const struct verity_layer_options *options = &verity->options;
	struct engine *engine = verity->device.engine;

	if (options->ignore_zero_blocks)
		verity_hash_blocks(image, verity_blocking_user(image), 0, engine->zeros, 1,
				   verity->zero_digest);
	if (options->check_at_most_once) {
		verity->checked =
			calloc(parameters->data_blocks / 64 + 1, sizeof(*verity->checked));
		if (!verity->checked)
			return error_no_memory(error);
	}
	if (engine->meters) {
		verity->counts = per_worker_calloc(engine->scheduler, 0, sizeof(*verity->counts));
		if (!verity->counts)
			return error_no_memory(error);
	}
	verity->cache = verity_cache_create(image, error);
	if (verity->cache)
		verity->hash_buffers =
			engine_create_pool(engine, parameters->hash_block_bytes, error);
	if (!verity->hash_buffers)
		return -1;
	if (options->probing)
		return 0;
	if (image->fec.device) {
		verity->repairer = verity_repairer_create(
			image, verity->cache,
			options->ignore_zero_blocks ? verity->zero_digest : NULL, error);
		if (!verity->repairer)
			return -1;
	}
	return options->ignore_corruption ? 0 : check_tree(verity, error);
}

struct device *verity_layer_open(const struct verity_image *image,
				 const struct verity_layer_options *options, struct error *error)
{
	struct verity *verity = malloc(sizeof(*verity));
	struct device *device;

	if (!verity) {
		(void)error_no_memory(error);
		return NULL;
	}
	*verity = (struct verity){.image = image, .options = *options};
	device = &verity->device;
	device_init(device, &verity_ops, image->data->engine, image->data->name,
		    sizeof(struct read_state));
	/* The nested request goes to data or hash. FEC counts for engine_share_pool's sake. */
	device->request_bytes +=
		(uint32_t)max_u64(max_u64(image->data->request_bytes, image->hash->request_bytes),
				  image->fec.device ? image->fec.device->request_bytes : 0);
	device->size_bytes = image->geometry.data_bytes;
	device->block_bytes = image->geometry.parameters.data_block_bytes;
	device->natural_block_bytes = device->block_bytes;
	device->cost_ns_per_kib =
		image->data->cost_ns_per_kib + block_hash_cost_ns_per_kib(image->hasher);
	device->read_only = true;
	if (set_up(verity, error)) {
		verity_close(device, error);
		return NULL;
	}
	return device;
}
