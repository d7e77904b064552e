/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The calling thread plans one round after another, and the workers run it. The first job that has
 * not ended leads: a round holds it, and as many later jobs as there is room for.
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
#define ROUND_STEPS 500
#define WIPE_STEP_BLOCKS 1024
/* A shorter segment takes less time than waking a worker for it. */
#define SHARED_SEGMENT_MIN_BLOCKS 64

/* What one worker does in a round: chains that share a kernel, or else an Argon2 of one lane. */
struct derive_part {
	const struct sha_kernel *kernel;
	struct pbkdf2_chain **chains;
	size_t count;
	struct argon2 *argon2;
};

struct mixed_round {
	unsigned count;
	struct derive_part parts[STEPS_CPUS_MAX];
	struct pbkdf2_chain *chains[STEPS_CPUS_MAX * SHA_LANES_MAX];
	atomic_bool is_over; /* A part has stopped. Relaxed: it only cuts the round short. */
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
		if (pbkdf2_start(&chains[i], &job->pbkdf2, job->skipped_digests + i, &job->error) <
		    0)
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

static bool collect_argon2(struct derivation *job)
{
	if (!job->memory.blocks || job->memory.pass < job->memory.passes)
		return false;
	argon2_finish(&job->memory, job->output);
	return true;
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

/* Runs the rest of the leader's slice. */
static void run_argon2(struct lamina_scheduler *scheduler, struct derivation *jobs, size_t count)
{
	struct argon2_round round = {0};
	struct lamina_scheduler *helpers;
	uint64_t total_kib = 0;

	helpers = if_worth_sharing(scheduler, &jobs->memory);
	round.blocks = jobs->memory.segment_blocks - jobs->memory.index;
	for (struct derivation *job = jobs; job < jobs + count; job++) {
		if (!is_waiting(job) || !is_argon2(job))
			continue;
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
}

/* Whether the part has more to do. */
static bool advance_part(const struct derive_part *part)
{
	struct argon2 *argon2 = part->argon2;
	uint64_t left = UINT32_MAX, most;

	if (argon2) {
		const uint32_t blocks = (uint32_t)min_u64(argon2->segment_blocks - argon2->index,
							  ARGON2_STEP_BLOCKS);

		argon2_fill(argon2, 0, 1, 0, blocks);
		argon2_advance(argon2, blocks);
		return argon2->pass < argon2->passes;
	}
	most = STEP_NS / pbkdf2_cost_ns(part->chains[0]->family, part->kernel);
	for (size_t i = 0; i < part->count; i++)
		left = min_u64(left, part->chains[i]->iterations_left);
	pbkdf2_iterate(part->kernel, part->chains, part->count, (uint32_t)min_u64(left, most));
	return left > most;
}

static bool mixed_step(void *context, size_t part, uint32_t step)
{
	struct mixed_round *round = context;

	if (!advance_part(&round->parts[part]) || step == ROUND_STEPS)
		atomic_store_explicit(&round->is_over, true, memory_order_relaxed);
	return !atomic_load_explicit(&round->is_over, memory_order_relaxed);
}

/*
 * Adds the job's unfinished chains of that family. Those that have most left come first, so that
 * where they take turns they end together, and no worker waits for the last.
 */
static size_t gather_chains(struct pbkdf2_chain **list, size_t listed, size_t room,
			    const struct derivation *job, enum sha_family family)
{
	const size_t first = listed;
	size_t count;
	struct pbkdf2_chain *chains = chains_of(job, &count);

	for (size_t i = 0; i < count && listed < room; i++) {
		size_t at = listed;

		if (!chains[i].iterations_left || chains[i].family != family)
			continue;
		for (; at > first && list[at - 1]->iterations_left < chains[i].iterations_left;
		     at--)
			list[at] = list[at - 1];
		list[at] = &chains[i];
		listed++;
	}
	return listed;
}

/* Gives the spare CPUs to the chains of that family, in their jobs' order. */
static void add_family(struct mixed_round *round, unsigned cpus, enum sha_family family,
		       const struct derivation *jobs, size_t count)
{
	const unsigned spare = cpus - round->count;
	struct pbkdf2_chain **list = round->chains + (size_t)round->count * SHA_LANES_MAX;
	const struct sha_kernel *kernel;
	size_t listed = 0, lanes;

	for (size_t i = 0; i < count; i++)
		listed = gather_chains(list, listed, (size_t)spare * SHA_LANES_MAX, &jobs[i],
				       family);
	kernel = pbkdf2_choose_kernel(family, listed, spare);
	lanes = kernel ? kernel->lanes : 1;
	for (size_t at = 0; at < listed && round->count < cpus; at += lanes)
		round->parts[round->count++] = (struct derive_part){
			kernel, list + at, .count = min_u64(lanes, listed - at)};
}

static bool has_one_lane(const struct derivation *job)
{
	return is_argon2(job) && job->argon2.lanes == 1;
}

/* Returns a job that has ended, or runs a round of PBKDF2 and of Argon2 with one lane. */
static struct derivation *run_mixed(struct lamina_scheduler *scheduler, struct derivation *jobs,
				    size_t count)
{
	const unsigned cpus = steps_cpus(scheduler);
	struct mixed_round round = {0};
	bool is_added[SHA_FAMILIES] = {0};
	uint64_t total_kib = 0;

	for (struct derivation *job = jobs; job < jobs + count; job++) {
		if (is_waiting(job) && !is_argon2(job) && !job->chains &&
		    (start_pbkdf2(job) < 0 || collect_pbkdf2(job)))
			return end(scheduler, job);
	}
	for (struct derivation *job = jobs; job < jobs + count && round.count < cpus; job++) {
		size_t chain_count;
		const struct pbkdf2_chain *chains = chains_of(job, &chain_count);

		if (is_waiting(job) && has_one_lane(job)) {
			total_kib += job->argon2.memory_kib;
			if (start_early(job, total_kib))
				round.parts[round.count++].argon2 = &job->memory;
		} else if (chains && !is_added[chains->family]) {
			is_added[chains->family] = true;
			add_family(&round, cpus, chains->family, jobs, count);
		}
	}
	steps_run(scheduler, round.count, mixed_step, &round);
	return NULL;
}

/* The first job is waiting. Returns a job that has ended as it was started, if any. */
static struct derivation *run_round(struct lamina_scheduler *scheduler, struct derivation *jobs,
				    size_t count)
{
	bool is_mixed = !is_argon2(jobs);

	if (is_argon2(jobs) && !jobs->memory.blocks &&
	    (derive_check_memory(jobs->argon2.memory_kib, &jobs->error) < 0 ||
	     argon2_start(&jobs->memory, &jobs->argon2, &jobs->error) < 0))
		return end(scheduler, jobs);
	for (size_t i = 1; has_one_lane(jobs) && i < count; i++)
		is_mixed |= is_waiting(&jobs[i]) && !is_argon2(&jobs[i]);
	if (is_mixed)
		return run_mixed(scheduler, jobs, count);
	run_argon2(scheduler, jobs, count);
	return NULL;
}

/* Without running a round, gives a job whose last round has just finished it. */
static struct derivation *collect_any(struct lamina_scheduler *scheduler, struct derivation *jobs,
				      size_t count)
{
	for (struct derivation *job = jobs; job < jobs + count; job++) {
		if (is_waiting(job) &&
		    (is_argon2(job) ? collect_argon2(job) : job->chains && collect_pbkdf2(job)))
			return end(scheduler, job);
	}
	return NULL;
}

bool derive_awhile(struct lamina_scheduler *scheduler, struct derivation *jobs, size_t count,
		   struct derivation **ended)
{
	for (; count && !is_waiting(jobs); count--)
		jobs++;
	*ended = collect_any(scheduler, jobs, count);
	if (count && !*ended)
		*ended = run_round(scheduler, jobs, count);
	if (!*ended)
		*ended = collect_any(scheduler, jobs, count);
	return count;
}

struct derivation *derive_next(struct lamina_scheduler *scheduler, struct derivation *jobs,
			       size_t count)
{
	struct derivation *ended = NULL;

	while (!ended && derive_awhile(scheduler, jobs, count, &ended))
		;
	return ended;
}

double derive_share_done(const struct derivation *job)
{
	const struct argon2 *argon2 = &job->memory;
	size_t count;
	const struct pbkdf2_chain *chains = chains_of(job, &count);
	double left = 0;

	if (argon2->blocks)
		return (argon2->pass + (double)argon2->slice / ARGON2_SLICES) / argon2->passes;
	if (!chains)
		return job->has_ended;
	for (size_t i = 0; i < count; i++)
		left += chains[i].iterations_left;
	return 1 - left / (double)count / job->pbkdf2.iterations;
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
