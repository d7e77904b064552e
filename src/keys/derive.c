/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The calling thread plans one round after another, and the workers run it. The first job that has
 * not ended leads: a round holds it, and as many later jobs of its kind as there is room for.
 */
#include "keys/derive.h"

#include <stdatomic.h>
#include <string.h>

#include "keys/headroom.h"
#include "keys/steps.h"
#include "util/size.h"

/* For the page tables, and whatever else the process needs meanwhile. */
#define MARGIN_BYTES (4 * MIB)
#define ARGON2_STEP_BLOCKS 128
#define WIPE_STEP_BLOCKS 1024
/* A shorter segment takes less time than waking a worker for it. */
#define SHARED_SEGMENT_MIN_BLOCKS 64

struct pbkdf2_round {
	const struct sha_kernel *kernel;
	size_t lanes, count;
	struct pbkdf2_chain *chains[STEPS_CPUS_MAX * SHA_LANES_MAX];
	atomic_bool is_over; /* A chain has ended. Relaxed: it only cuts the round short. */
};

struct argon2_round {
	struct argon2 *members[STEPS_CPUS_MAX];
	size_t count, lanes;
	uint32_t blocks; /* The most that a lane fills. */
	/* How many a worker fills at once. More than 1 only where the leader is the only member. */
	uint32_t part_lanes;
};

static bool is_waiting(const struct derivation *job)
{
	return job->output && !job->has_ended;
}

static bool is_argon2(const struct derivation *job)
{
	return job->argon2.type != 0;
}

static struct pbkdf2_chain *chains_of(const struct derivation *job, size_t *count)
{
	*count = job->chains ? job->chains->length / sizeof(struct pbkdf2_chain) : 0;
	return job->chains ? (void *)job->chains->bytes : NULL;
}

static bool wipe_step(void *context, size_t lane, uint32_t step)
{
	const uint32_t first = step * WIPE_STEP_BLOCKS, left = argon2_used_blocks(context) - first;

	argon2_wipe(context, (uint32_t)lane, first, (uint32_t)min_u64(left, WIPE_STEP_BLOCKS));
	return left > WIPE_STEP_BLOCKS;
}

static struct lamina_scheduler *if_worth_sharing(struct lamina_scheduler *scheduler,
						 const struct argon2 *argon2)
{
	return argon2->segment_blocks >= SHARED_SEGMENT_MIN_BLOCKS ? scheduler : NULL;
}

static struct derivation *end(struct lamina_scheduler *scheduler, struct derivation *job)
{
	size_t count;
	struct pbkdf2_chain *chains = chains_of(job, &count);

	for (size_t i = 0; i < count; i++)
		pbkdf2_end(&chains[i]);
	secret_free(job->chains);
	job->chains = NULL;
	if (job->memory.blocks) {
		steps_run(if_worth_sharing(scheduler, &job->memory), job->memory.lanes, wipe_step,
			  &job->memory);
		argon2_unmap(&job->memory);
	}
	job->has_ended = true;
	return job;
}

static int start_pbkdf2(struct derivation *job)
{
	const size_t digest_bytes = gcry_md_get_algo_dlen(job->pbkdf2.algorithm);
	size_t count = (job->output->length + digest_bytes - 1) / digest_bytes;
	struct pbkdf2_chain *chains;

	job->chains = secret_new(count * sizeof(*chains), &job->error);
	chains = chains_of(job, &count);
	for (uint32_t i = 0; i < count; i++) {
		if (pbkdf2_start(&chains[i], &job->pbkdf2, i, &job->error) < 0)
			return -1;
	}
	return chains ? 0 : -1;
}

/* Whether the output is complete. */
static bool collect_pbkdf2(struct derivation *job)
{
	const size_t digest_bytes = gcry_md_get_algo_dlen(job->pbkdf2.algorithm);
	size_t count;
	const struct pbkdf2_chain *chains = chains_of(job, &count);

	for (size_t i = 0; i < count; i++) {
		if (chains[i].iterations_left)
			return false;
	}
	for (size_t i = 0, at = 0; i < count; i++, at += digest_bytes)
		memcpy(job->output->bytes + at, chains[i].sum,
		       min_u64(digest_bytes, job->output->length - at));
	secret_wipe_traces();
	return true;
}

static bool pbkdf2_step(void *context, size_t part, uint32_t step)
{
	struct pbkdf2_round *round = context;
	struct pbkdf2_chain **chains = round->chains + part * round->lanes;
	const size_t count = min_u64(round->lanes, round->count - part * round->lanes);
	const uint64_t most = STEP_NS / pbkdf2_cost_ns(round->kernel);
	uint64_t left = UINT32_MAX;

	for (size_t i = 0; i < count; i++)
		left = min_u64(left, chains[i]->iterations_left);
	pbkdf2_iterate(round->kernel, chains, count, (uint32_t)min_u64(left, most));
	if (left <= most)
		atomic_store_explicit(&round->is_over, true, memory_order_relaxed);
	return !atomic_load_explicit(&round->is_over, memory_order_relaxed);
}

/* The unfinished chains that can share a kernel with the first, in their jobs' order. */
static void gather_chains(struct pbkdf2_round *round, const struct derivation *job)
{
	size_t count;
	struct pbkdf2_chain *chains = chains_of(job, &count);

	for (size_t i = 0; i < count && round->count < ARRAY_LENGTH(round->chains); i++) {
		if (chains[i].iterations_left &&
		    (!round->count || chains[i].family == round->chains[0]->family))
			round->chains[round->count++] = &chains[i];
	}
}

/* Returns a job that has ended, or runs a round. */
static struct derivation *run_pbkdf2(struct lamina_scheduler *scheduler, struct derivation *jobs,
				     size_t count)
{
	const unsigned cpus = steps_cpus(scheduler);
	struct pbkdf2_round round = {0};

	for (struct derivation *job = jobs; job < jobs + count; job++) {
		if (!is_waiting(job) || is_argon2(job))
			continue;
		if ((!job->chains && start_pbkdf2(job) < 0) || collect_pbkdf2(job))
			return end(scheduler, job);
		gather_chains(&round, job);
	}
	if (!round.count)
		return NULL;
	round.kernel = pbkdf2_choose_kernel(round.chains[0]->family, round.count, cpus);
	round.lanes = round.kernel ? round.kernel->lanes : 1;
	steps_run(scheduler, min_u64((round.count + round.lanes - 1) / round.lanes, cpus),
		  pbkdf2_step, &round);
	return NULL;
}

int derive_check_memory(uint32_t memory_kib, struct error *error)
{
	uint64_t available_bytes =
		memory_kib ? headroom_bytes("", HEADROOM_RAM_AND_SWAP) : UINT64_MAX;

	if (memory_kib * KIB + MARGIN_BYTES > available_bytes)
		return error_set(
			error, ERROR_MEMORY,
			"Argon2 needs %s of memory, and only %s is available; free some, or "
			"raise the limit",
			size_format(memory_kib * KIB + MARGIN_BYTES).text,
			size_format(available_bytes).text);
	return 0;
}

static uint32_t round_blocks(const struct argon2_round *round, const struct argon2 *argon2)
{
	return (uint32_t)min_u64(round->blocks, argon2->segment_blocks - argon2->index);
}

static bool argon2_step(void *context, size_t part, uint32_t step)
{
	const struct argon2_round *round = context;
	struct argon2 *const *member = round->members;
	const uint32_t done = step * ARGON2_STEP_BLOCKS;
	size_t lane = part * round->part_lanes;
	uint32_t lanes, left;

	for (; lane >= (*member)->lanes; member++)
		lane -= (*member)->lanes;
	left = round_blocks(round, *member) - done;
	lanes = (uint32_t)min_u64(round->part_lanes, (*member)->lanes - lane);
	argon2_fill(*member, (uint32_t)lane, lanes, done,
		    (uint32_t)min_u64(left, ARGON2_STEP_BLOCKS));
	return left > ARGON2_STEP_BLOCKS;
}

/*
 * A job behind the leader may never be needed, so it starts only if all that then run take at most
 * half of the RAM that is left: in swap they would all crawl. Otherwise it waits until it leads.
 */
static bool start_early(struct derivation *job, uint64_t total_kib)
{
	struct error ignored;

	if (!job->memory.blocks && !job->runs_alone)
		job->runs_alone =
			total_kib * KIB + MARGIN_BYTES > headroom_bytes("", HEADROOM_RAM) / 2 ||
			argon2_start(&job->memory, &job->argon2, &ignored) < 0;
	return job->memory.blocks;
}

/* Returns a job that has ended, or runs a round: the rest of the leader's slice. */
static struct derivation *run_argon2(struct lamina_scheduler *scheduler, struct derivation *jobs,
				     size_t count)
{
	struct argon2_round round = {0};
	struct lamina_scheduler *helpers;
	uint64_t total_kib = 0;

	if (!jobs->memory.blocks &&
	    (derive_check_memory(jobs->argon2.memory_kib, &jobs->error) < 0 ||
	     argon2_start(&jobs->memory, &jobs->argon2, &jobs->error) < 0))
		return end(scheduler, jobs);
	helpers = if_worth_sharing(scheduler, &jobs->memory);
	round.blocks = jobs->memory.segment_blocks - jobs->memory.index;
	for (struct derivation *job = jobs; job < jobs + count; job++) {
		if (!is_waiting(job) || !is_argon2(job))
			continue;
		if (job->memory.blocks && job->memory.pass == job->memory.passes) {
			argon2_finish(&job->memory, job->output);
			return end(scheduler, job);
		}
		total_kib += job->argon2.memory_kib;
		if (job > jobs && (round.lanes + job->argon2.lanes > steps_cpus(helpers) ||
				   !start_early(job, total_kib)))
			break;
		round.members[round.count++] = &job->memory;
		round.lanes += job->memory.lanes;
	}
	round.part_lanes = round.lanes > steps_cpus(helpers) ? ARGON2_FILL_LANES_MAX : 1;
	steps_run(helpers, (round.lanes + round.part_lanes - 1) / round.part_lanes, argon2_step,
		  &round);
	for (size_t i = 0; i < round.count; i++)
		argon2_advance(round.members[i], round_blocks(&round, round.members[i]));
	return NULL;
}

struct derivation *derive_next(struct lamina_scheduler *scheduler, struct derivation *jobs,
			       size_t count)
{
	struct derivation *ended = NULL;

	for (; count && !is_waiting(jobs); count--)
		jobs++;
	while (count && !ended)
		ended = is_argon2(jobs) ? run_argon2(scheduler, jobs, count)
					: run_pbkdf2(scheduler, jobs, count);
	return ended;
}

void derive_abandon(struct lamina_scheduler *scheduler, struct derivation *jobs, size_t count)
{
	for (size_t i = 0; i < count; i++)
		end(scheduler, &jobs[i]);
}

int derive(struct lamina_scheduler *scheduler, struct derivation *job, struct error *error)
{
	derive_next(scheduler, job, 1);
	if (!job->error.kind)
		return 0;
	*error = job->error;
	return -1;
}
