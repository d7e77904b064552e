/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Rewriting the data, zone by zone. Each of these steps is durable before the next begins:
 *
 * 1. The zone's checksums, or a copy of it, go into the area of the reencryption's keyslot.
 * 2. The header calls the zone hot.
 * 3. The zone is written in its new form.
 * 4. The header calls the zone done.
 *
 * After the last zone, the old form is still in the area and the old keyslots, and wherever the
 * data has moved away from. The header must stay unfinished until that is wiped, or a crash would
 * leave it for good. But cryptsetup would take a reencryption with one segment for one that has not
 * begun, and convert the data a second time. So the last step 4 records an idle reencryption, from
 * the new form to itself. A decryption has nothing left to hide, and ends at once.
 */
#include <endian.h>
#include <signal.h>
#include <stdatomic.h>

#include "block/blocking.h"
#include "block/sweep.h"
#include "format/luks/decimal.h"
#include "format/luks/reencryption/converter.h"
#include "format/luks/reencryption/job.h"
#include "format/luks/reencryption/record.h"
#include "util/describe.h"

/* Long enough to hide a zone's six flushes, and short enough to stay in the page cache. */
#define DEFAULT_ZONE_BYTES (64 * MIB)

enum pass_kind {
	PASS_COPY,
	PASS_HASH,
	PASS_CONVERT,
	PASS_RECOVER, /* Converts blocks that may be in either form. */
};

struct reencryption_pass {
	struct sweep sweep;
	enum pass_kind kind;
	struct device *from, *to;
	uint64_t from_bytes, to_bytes;
	struct luks_range range;
	const struct luks_converter *converter;
	bool is_forced;
	atomic_bool *is_damaged;
};

static struct sweep_transfer pass_step(const struct sweep *sweep, const struct sweep_job *job)
{
	const struct reencryption_pass *pass = CONTAINER_OF(sweep, struct reencryption_pass, sweep);
	const struct luks_converter *converter = pass->converter;
	const uint64_t at = job->number * sweep->job_bytes, start = pass->range.start_bytes;
	const uint64_t bytes = min_u64(sweep->job_bytes, luks_range_bytes(pass->range) - at);

	if (!job->last)
		return (struct sweep_transfer){pass->from, REQUEST_READ, pass->from_bytes + at,
					       bytes, job->memory};
	if (job->last->op == REQUEST_WRITE)
		return (struct sweep_transfer){0};
	if (pass->kind == PASS_HASH) {
		block_hash_run(converter->hash, job->worker, job->memory, converter->block_bytes,
			       bytes / converter->block_bytes,
			       converter->checksums + luks_checksums_bytes(converter, at),
			       converter->digest_bytes);
		return (struct sweep_transfer){0};
	}
	if (pass->kind == PASS_RECOVER &&
	    !luks_convert_back(converter, job->worker, start, start + at, job->memory, bytes) &&
	    !pass->is_forced) {
		atomic_store(pass->is_damaged, true);
		return (struct sweep_transfer){0};
	}
	if (pass->kind != PASS_COPY)
		luks_convert(converter, job->worker, LUKS_OLD, start + at, job->memory, bytes);
	return (struct sweep_transfer){pass->to, REQUEST_WRITE, pass->to_bytes + at, bytes,
				       job->memory};
}

static int run_pass(struct reencryption_pass pass, struct error *error)
{
	const struct copy_options options = {0};
	atomic_bool is_damaged = false;

	pass.is_damaged = &is_damaged;
	pass.sweep =
		(struct sweep){.devices = {pass.from, pass.to},
			       .jobs = round_up(luks_range_bytes(pass.range), DEVICE_PIECE_BYTES) /
				       DEVICE_PIECE_BYTES,
			       .job_bytes = DEVICE_PIECE_BYTES,
			       .memory_bytes = DEVICE_PIECE_BYTES,
			       .step = pass_step};
	if (sweep_run(&pass.sweep, &options, error) < 0)
		return -1;
	if (is_damaged)
		return error_set(
			error, ERROR_DAMAGED,
			"some blocks of the hot zone match their checksums under neither "
			"key; 'lamina read --salvage' lists them, and --force gives them up");
	return pass.kind == PASS_HASH ? 0 : device_flush(pass.to, error);
}

int luks_copy_range(struct device *from, uint64_t from_bytes, struct device *to, uint64_t to_bytes,
		    uint64_t length_bytes, struct error *error)
{
	return run_pass((struct reencryption_pass){.kind = PASS_COPY,
						   .from = from,
						   .to = to,
						   .from_bytes = from_bytes,
						   .to_bytes = to_bytes,
						   .range.end_bytes = length_bytes},
			error);
}

static struct reencryption_pass conversion_of(const struct luks_job *job,
					      const struct luks_converter *converter,
					      struct luks_range zone)
{
	return (struct reencryption_pass){
		.kind = PASS_CONVERT,
		.from = job->layer->lower,
		.to = job->layer->lower,
		.from_bytes = luks_reencryption_place(&job->state, LUKS_OLD, zone.start_bytes),
		.to_bytes = luks_reencryption_place(&job->state, LUKS_NEW, zone.start_bytes),
		.range = zone,
		.converter = converter,
		.is_forced = setup_is_forced(job->layer->setup)};
}

static enum luks_resilience resilience_of(const struct luks_reencryption *state,
					  struct luks_range zone)
{
	return luks_reencryption_distance(state, zone.start_bytes) ? LUKS_RESILIENCE_NONE
								   : state->resilience;
}

static int commit_segments(struct luks_reencryption *state, struct error *error)
{
	return luks_record_segments(state, error) < 0 ? -1
						      : luks_header_commit(state->header, error);
}

/* The part of a range of the data's device that exists, and is not the header's. */
static struct luks_range clip(const struct luks_job *job, struct luks_range range)
{
	const struct luks_header *header = job->state.header;
	const struct device *data = job->layer->lower;
	const uint64_t first_bytes = header->device == data ? luks_header_bytes(header) : 0;
	const uint64_t end_bytes = min_u64(range.end_bytes, data->size_bytes);

	return (struct luks_range){min_u64(max_u64(range.start_bytes, first_bytes), end_bytes),
				   end_bytes};
}

/* Durably. */
static int wipe(const struct luks_job *job, struct luks_range range, struct error *error)
{
	range = clip(job, range);
	if (luks_fill(job->layer->lower, range.start_bytes, range.end_bytes, error) < 0)
		return -1;
	return device_flush(job->layer->lower, error);
}

/* Once the last zone is written. It wipes only what a recovery of that zone would not read. */
static int find_stale(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;
	const uint64_t old_bytes = state->forms[LUKS_OLD].offset_bytes;
	const uint64_t new_bytes = state->forms[LUKS_NEW].offset_bytes;
	const struct luks_range front = {old_bytes, new_bytes};

	if (!state->is_backward) {
		state->stale = (struct luks_range){new_bytes + state->size_bytes,
						   old_bytes + state->size_bytes};
		return 0;
	}
	if (!state->moved_bytes) {
		state->stale = front;
		return 0;
	}
	state->stale = (struct luks_range){state->moved_offset_bytes,
					   state->moved_offset_bytes + state->moved_bytes};
	return wipe(job, front, error);
}

/* Step 4, except after the last zone. */
static int mark_done(struct luks_job *job, struct luks_range zone, struct error *error)
{
	struct luks_reencryption *state = &job->state;

	state->done.start_bytes = min_u64(state->done.start_bytes, zone.start_bytes);
	state->done.end_bytes = max_u64(state->done.end_bytes, zone.end_bytes);
	state->hot = (struct luks_range){0};
	if (!luks_reencryption_is_done(state))
		return commit_segments(state, error);
	return find_stale(job, error) < 0 ? -1 : luks_extend_encryption(job, error);
}

/* Where cryptsetup has recorded that all is done, nothing needs the old form any more. */
static int redo_wiping(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;

	if (!luks_reencryption_is_done(state) || luks_reencryption_is_idle(state))
		return 0;
	if (find_stale(job, error) < 0 || wipe(job, state->stale, error) < 0)
		return -1;
	state->stale = (struct luks_range){0};
	return 0;
}

int luks_rewrite_recover(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;
	const struct luks_range zone = state->hot;
	const enum luks_resilience resilience = resilience_of(state, zone);
	struct luks_converter converter;
	struct reencryption_pass pass = conversion_of(job, &converter, zone);
	int status;

	if (!luks_range_bytes(zone))
		return redo_wiping(job, error);
	status = luks_converter_init(&converter, state, &job->keys, pass.to->engine,
				     luks_range_bytes(zone), error);
	if (resilience == LUKS_RESILIENCE_JOURNAL) {
		pass.from = state->header->device;
		pass.from_bytes = state->area_offset_bytes;
	} else if (status == 0 && resilience == LUKS_RESILIENCE_CHECKSUM) {
		pass.kind = PASS_RECOVER;
		status = device_read(
			state->header->device, state->area_offset_bytes, converter.checksums,
			luks_checksums_bytes(&converter, luks_range_bytes(zone)), error);
	}
	if (status == 0)
		status = run_pass(pass, error);
	luks_converter_free(&converter);
	return status < 0 ? -1 : mark_done(job, zone, error);
}

static int protect(struct luks_reencryption *state, struct reencryption_pass pass,
		   struct error *error)
{
	const enum luks_resilience resilience = resilience_of(state, pass.range);
	const uint64_t bytes = luks_range_bytes(pass.range);
	struct device *header = state->header->device;

	if (resilience == LUKS_RESILIENCE_NONE && !state->shift_bytes)
		return 0;
	pass.kind = PASS_HASH;
	if (resilience == LUKS_RESILIENCE_CHECKSUM &&
	    (run_pass(pass, error) < 0 ||
	     device_write_durably(header, state->area_offset_bytes, pass.converter->checksums,
				  luks_checksums_bytes(pass.converter, bytes), error) < 0))
		return -1;
	if (resilience == LUKS_RESILIENCE_JOURNAL &&
	    luks_copy_range(pass.from, pass.from_bytes, header, state->area_offset_bytes, bytes,
			    error) < 0)
		return -1;
	state->hot = pass.range;
	return commit_segments(state, error);
}

static uint64_t zone_bytes_at(const struct luks_job *job, uint64_t offset_bytes)
{
	const struct luks_reencryption *state = &job->state;
	const uint64_t unit_bytes = max_u64(LUKS_SECTOR_MAX_BYTES, state->block_bytes);
	uint64_t bytes = option_number_or(&job->layer->options, "hotzone-size", DEFAULT_ZONE_BYTES);

	bytes = min_u64(max_u64(bytes, unit_bytes), LUKS_ZONE_MAX_BYTES);
	if (state->resilience != LUKS_RESILIENCE_NONE || state->shift_bytes ||
	    luks_reencryption_distance(state, offset_bytes))
		bytes = min_u64(bytes, luks_reencryption_capacity(state, offset_bytes));
	return round_down(bytes, bytes < unit_bytes && !state->block_bytes
					 ? luks_reencryption_sector_bytes(state)
					 : unit_bytes);
}

static struct luks_range next_zone(const struct luks_reencryption *state, uint64_t zone_bytes)
{
	const struct luks_range done = state->done;

	if (luks_range_bytes(done) == state->size_bytes - state->moved_bytes)
		return (struct luks_range){0, state->moved_bytes};
	if (state->is_backward)
		return (struct luks_range){
			done.start_bytes -
				min_u64(zone_bytes, done.start_bytes - state->moved_bytes),
			done.start_bytes};
	return (struct luks_range){done.end_bytes,
				   min_u64(done.end_bytes + zone_bytes, state->size_bytes)};
}

/* Overwrites all of the room for keyslots that none uses. */
static int wipe_gaps(const struct luks_header *header, struct error *error)
{
	for (struct luks_range gap = luks_next_gap(header, 0); luks_range_bytes(gap);
	     gap = luks_next_gap(header, gap.end_bytes)) {
		if (luks_fill(header->device, gap.start_bytes, gap.end_bytes, error) < 0)
			return -1;
	}
	return device_flush(header->device, error);
}

static int finish(struct luks_job *job, struct error *error)
{
	struct luks_header *header = job->state.header;
	const bool idles = job->state.mode != LUKS_DECRYPT;
	const uint64_t offset_bytes = job->state.forms[LUKS_NEW].offset_bytes;
	const uint64_t room_bytes = min_u64(round_down(offset_bytes, LUKS_ALIGNMENT_BYTES) -
						    2 * be64toh(header->luks2.copy_bytes),
					    LUKS2_KEYSLOTS_MAX_BYTES);

	/* Room for keyslots is what such a shift is for. */
	if (job->state.mode == LUKS_REENCRYPT && job->state.shift_bytes &&
	    header->device == job->layer->lower &&
	    !describe_text(luks_json_member(header->json, "config"), "keyslots_size",
			   decimal(room_bytes).text))
		return error_no_memory(error);
	job->state.stale = clip(job, job->state.stale);
	if (luks_record_end(&job->state, error) < 0 ||
	    (idles && luks_record_idling(&job->state, job->keys.of[LUKS_NEW], error) < 0) ||
	    luks_header_commit(header, error) < 0 ||
	    (idles && luks_record_end(&job->state, error) < 0))
		return -1;
	if (wipe(job, job->state.stale, error) < 0 || wipe_gaps(header, error) < 0)
		return error_prefix(error, "the data is rewritten, but what is left of its old "
					   "form could not be overwritten");
	return idles ? luks_header_commit(header, error) : 0;
}

/* Signals wait, so that they leave no hot zone, and do no harm without resilience. */
static int rewrite_zone(struct luks_job *job, const struct luks_converter *converter,
			struct luks_range zone, struct error *error)
{
	const struct reencryption_pass pass = conversion_of(job, converter, zone);
	sigset_t all, before;
	int status = -1;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	if (protect(&job->state, pass, error) == 0 && run_pass(pass, error) == 0 &&
	    mark_done(job, zone, error) == 0)
		status = luks_reencryption_is_done(&job->state) ? finish(job, error) : 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return status;
}

static bool goes_on(const struct luks_job *job)
{
	const struct hooks *hooks = &job->layer->setup->hooks;

	return !hooks->progress ||
	       hooks->progress(hooks->context, luks_range_bytes(job->state.done),
			       job->state.size_bytes);
}

/* To the end, or until the data has been shifted and the rest is rewritten in place. */
static int rewrite_zones(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;
	const uint64_t zone_bytes = zone_bytes_at(job, state->moved_bytes);
	const uint64_t shift_bytes = state->shift_bytes;
	struct luks_converter converter;
	int status;

	if (!zone_bytes || state->moved_bytes > luks_reencryption_capacity(state, 0))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the resilience %s cannot protect this reencryption from a crash",
				 luks_reencryption_area_type(state));
	status = luks_converter_init(&converter, state, &job->keys, job->layer->lower->engine,
				     max_u64(zone_bytes, state->moved_bytes), error);
	while (status == 0 && !luks_reencryption_is_done(state) &&
	       state->shift_bytes == shift_bytes)
		status = goes_on(job) ? rewrite_zone(job, &converter, next_zone(state, zone_bytes),
						     error)
				      : error_set(error, ERROR_CANCELLED, "cancelled");
	luks_converter_free(&converter);
	return status;
}

int luks_rewrite_rest(struct luks_job *job, struct error *error)
{
	if (luks_reencryption_is_done(&job->state))
		return finish(job, error);
	while (!luks_reencryption_is_done(&job->state)) {
		if (rewrite_zones(job, error) < 0)
			return -1;
	}
	(void)goes_on(job);
	return 0;
}
