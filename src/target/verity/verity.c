/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A read fetches its data, then verifies it from the front, a run of blocks at a time. If the hash
 * block with a run's digests is not cached, the read gets the lowest block above it whose own
 * digest is at hand. It copies the next digest out of that block as it comes, so each get takes it
 * one level down, however small the cache. From then on a read stays on one worker.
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
	struct metadata *cache;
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
	unsigned run_blocks; /* How many from next on are verified together. */
	struct metadata_wait wait;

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

/* The slots of count siblings, if they can be had without I/O. */
static bool find_digests(const struct verity *verity, struct verity_block first, size_t count,
			 uint8_t *slots)
{
	const struct verity_geometry *geometry = &verity->image->geometry;

	if (first.level < geometry->top)
		return verity_peek_slots(geometry, verity->cache, first, count, slots);
	memcpy(slots, verity->image->root, geometry->digest_bytes);
	return true;
}

/* For the job's block, which stays bad. Returns the read's status: 0 if the block is used. */
static int tolerate(struct verity *verity, const struct read_state *state)
{
	if (state->job_status)
		return state->job_status;
	count_one(verity, FIGURE_FAILED_BLOCKS);
	if (verity->options.ignore_corruption) {
		warn(verity, state->job.block, "fails verification, and is used as it is");
		return 0;
	}
	warn(verity, state->job.block,
	     verity->repairer ? "fails verification, and FEC cannot repair it"
			      : "fails verification");
	return -EBADMSG;
}

/* For the job's hash block, once verified. Opening sees this too, unless the block was bad then. */
static int check_count(struct verity *verity, const struct read_state *state)
{
	if (verity->options.ignore_corruption ||
	    !verity_has_spare_digests(verity->image, state->job.block, state->job.contents))
		return 0;
	warn(verity, state->job.block, "shows that the count of data blocks is too low");
	return -EBADMSG;
}

/* Passes the job's data block, or ends the read. Returns whether the read goes on. */
static bool settle_data(struct request *request, int status)
{
	struct read_state *state = request_state(request);

	if (status)
		request_complete(request, status);
	else
		state->next++;
	return !status;
}

static void verify(struct request *request);

static void repair_done(struct verity_repair_job *job, int status)
{
	struct read_state *state = CONTAINER_OF(job, struct read_state, job);
	struct request *request = request_of_state(state);
	struct verity *verity = verity_of(request);

	if (status == -ENOMEM ||
	    (status == -EIO && !state->job_status && !verity->options.ignore_corruption)) {
		warn(verity, job->block, "is bad, and its repair could not finish");
		state->job_status = status;
	}
	if (!status && !job->was_sound) {
		count_one(verity, FIGURE_REPAIRED_BLOCKS);
		warn(verity, job->block, "is damaged, and was read from FEC");
	}
	if (job->block.level)
		metadata_decide(&state->wait,
				status ? tolerate(verity, state) : check_count(verity, state));
	else if (settle_data(request, status ? tolerate(verity, state) : 0))
		verify(request);
}

/* For the job's block. False without FEC. */
static bool start_repair(const struct verity *verity, struct read_state *state)
{
	if (!verity->repairer)
		return false;
	state->job.digest = state->digest;
	state->job.done = repair_done;
	verity_repair_queue(verity->repairer, &state->job);
	return true;
}

static int validate_hash_block(void *context, struct metadata_wait *wait, int status)
{
	struct read_state *state = CONTAINER_OF(wait, struct read_state, wait);
	struct verity *verity = context;

	count_one(verity, FIGURE_CACHE_MISSES);
	state->job.contents = wait->block->bytes;
	state->job_status = status;
	if (!status && verity_matches(verity->image, user_of(verity), state->job.block.level,
				      state->job.contents, state->digest))
		return check_count(verity, state);
	return start_repair(verity, state) ? METADATA_UNDECIDED : tolerate(verity, state);
}

static void hash_block_came(struct metadata_wait *wait);

/* Its digest is in the state. False if it has to wait. */
static bool get_hash_block(struct request *request, struct verity_block block)
{
	const struct verity *verity = verity_of(request);
	struct read_state *state = request_state(request);

	state->job.block = block;
	state->wait = (struct metadata_wait){
		.key = verity_tree_number(&verity->image->geometry, block),
		.offset_bytes = verity_block_offset(&verity->image->geometry, block),
		.request = request_lower(request),
		.stopwatch = request->stopwatch,
		.done = hash_block_came,
	};
	return metadata_get(verity->cache, &state->wait);
}

/* From the hash block that came, down to the run's slots. False if the read waits, or has ended. */
static bool descend(struct request *request, uint8_t *slots)
{
	const struct verity_geometry *geometry = &verity_of(request)->image->geometry;
	struct read_state *state = request_state(request);

	while (state->wait.block) {
		const unsigned level = state->job.block.level - 1;
		const struct verity_block child = {level,
						   state->next >> level * geometry->fanout_bits};

		memcpy(level ? state->digest : slots,
		       state->wait.block->bytes + verity_slot_offset(geometry, child),
		       level ? geometry->digest_bytes : state->run_blocks * geometry->slot_bytes);
		metadata_release(state->wait.block);
		if (!level)
			return true;
		if (!get_hash_block(request, child))
			return false;
	}
	request_complete(request, state->wait.status);
	return false;
}

/* The run's slots. False if the read waits, or has ended. */
static bool get_slots(struct request *request, uint8_t *slots)
{
	const struct verity *verity = verity_of(request);
	struct read_state *state = request_state(request);
	struct verity_block block = {0, state->next};

	if (find_digests(verity, block, state->run_blocks, slots)) {
		count_one(verity, FIGURE_CACHE_HITS);
		return true;
	}
	do
		block = verity_parent(&verity->image->geometry, block);
	while (!find_digests(verity, block, 1, state->digest));
	return get_hash_block(request, block) && descend(request, slots);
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

/* Returns whether the read goes on at once. */
static bool verify_run(struct request *request, const uint8_t *slots)
{
	struct verity *verity = verity_of(request);
	const struct verity_geometry *geometry = &verity->image->geometry;
	const size_t block_bytes = verity->device.block_bytes,
		     digest_bytes = geometry->digest_bytes;
	struct read_state *state = request_state(request);
	const size_t count = state->run_blocks;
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
			if (start_repair(verity, state) ||
			    !settle_data(request, tolerate(verity, state)))
				return false;
		}
	}
	return true;
}

static void hash_block_came(struct metadata_wait *wait)
{
	struct request *request = request_of_state(CONTAINER_OF(wait, struct read_state, wait));
	uint8_t slots[RUN_BLOCKS * BLOCK_HASH_DIGEST_MAX_BYTES];

	if (descend(request, slots) && verify_run(request, slots))
		verify(request);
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
		unsigned count = 0;

		while (count < most && !was_checked(verity, state, state->next + count))
			count++;
		state->run_blocks = count;
		if (count == 0)
			state->next++;
		else if (!get_slots(request, slots) || !verify_run(request, slots))
			return;
	}
	request_complete(request, 0);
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
	metadata_close(verity->cache);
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

	figures_set(figures, FIGURE_CACHE_BYTES, metadata_cached_bytes(verity->cache));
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
	const struct metadata_options cache_options = {
		.device = image->hash,
		.block_bytes = parameters->hash_block_bytes,
		.validate = validate_hash_block,
		.context = verity,
	};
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
	verity->cache = metadata_open(&cache_options, error);
	if (!verity->cache)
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
	/* The nested request goes to data or hash. FEC counts only for the device's height. */
	device->request_bytes += verity_request_bytes(image);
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
