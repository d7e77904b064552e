/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Beginning to reencrypt or decrypt a LUKS2 volume. All that can be refused is refused first. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "block/blocking.h"
#include "crypto/block_hash.h"
#include "format/luks/access.h"
#include "format/luks/ask.h"
#include "format/luks/reencryption/job.h"
#include "format/luks/reencryption/record.h"
#include "format/luks/segment.h"
#include "format/luks/settings.h"
#include "format/luks/token.h"

#define refuse(error, ...) error_set(error, ERROR_USAGE, __VA_ARGS__)
/* cryptsetup's. */
#define MOVED_MAX_BYTES (32 * MIB)

static int name_resilience(struct luks_reencryption *state, const char *name, struct error *error)
{
	/* A moved start is rewritten in place when decrypting. Otherwise all that shifts moves. */
	const bool has_choice = !state->shift_bytes || state->version == 3;

	if (strcmp(name, luks_reencryption_area_type(state)) == 0)
		return 0;
	for (state->resilience = state->shift_bytes ? LUKS_RESILIENCE_CHECKSUM
						    : LUKS_RESILIENCE_NONE;
	     has_choice && state->resilience <= LUKS_RESILIENCE_JOURNAL; state->resilience++) {
		if (strcmp(name, luks_resilience_names[state->resilience]) == 0 ||
		    strcmp(name, luks_reencryption_area_type(state)) == 0)
			return 0;
	}
	return refuse(error, "--resilience must be %s here, not '%s'",
		      !has_choice	   ? "datashift"
		      : state->shift_bytes ? "checksum or journal"
					   : "checksum, journal or none",
		      name);
}

int luks_choose_resilience(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;
	const char *name = layer_option(job->layer, "resilience").text;
	const char *hash = layer_option(job->layer, "resilience-hash").text;

	if (luks_reencryption_is_done(state))
		return 0;
	/* The command that began to shift also resumes what luks_extend_encryption has added. */
	if (name && strcmp(name, "datashift") == 0 && state->mode == LUKS_ENCRYPT &&
	    !layer_has(job->layer, "header"))
		name = NULL;
	if (name && name_resilience(state, name, error) < 0)
		return -1;
	if (state->resilience != LUKS_RESILIENCE_CHECKSUM) {
		state->block_bytes = 0;
		return 0;
	}
	if (hash || !state->hash[0])
		snprintf(state->hash, sizeof(state->hash), "%s", hash ? hash : "sha256");
	for (char *letter = state->hash; hash && *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	if (hash && (!luks_hash_is_common(state->hash) || !block_hash_digest_bytes(state->hash)))
		return refuse(error, "--resilience-hash %s is not supported; try sha256", hash);
	/* The smallest blocks are the least likely to be torn. */
	if (!state->block_bytes || (state->size_bytes | state->moved_bytes |
				    state->done.start_bytes | state->done.end_bytes) %
					   state->block_bytes)
		state->block_bytes = luks_reencryption_sector_bytes(state);
	return 0;
}

int luks_plan_reencryption(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;

	for (struct luks_range gap = luks_next_gap(state->header, 0); luks_range_bytes(gap);
	     gap = luks_next_gap(state->header, gap.end_bytes)) {
		if (luks_range_bytes(gap) > state->area_bytes) {
			state->area_offset_bytes = gap.start_bytes;
			state->area_bytes = luks_range_bytes(gap);
		}
	}
	if (!state->area_bytes)
		return refuse(error, "the header has no room for the reencryption's keyslot");
	if (state->version == 3) {
		state->moved_bytes = round_down(
			min_u64(state->moved_bytes, luks_reencryption_capacity(state, 0)),
			luks_reencryption_sector_bytes(state));
		state->done = (struct luks_range){state->moved_bytes, state->moved_bytes};
	}
	state->keyslot = luks_take_keyslot(state->header, error);
	if (state->keyslot < 0 || luks_record_segments(state, error) < 0)
		return -1;
	return luks_record_parameters(state, &job->keys, error);
}

/* The volume as it is now becomes the old form. */
static int read_old_form(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;
	struct luks_segment fitted;

	if (state->header->version == 1)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"LUKS1 cannot record a reencryption; run 'cryptsetup convert --type "
			"luks2' first");
	luks_header_segment(state->header, 0, &state->forms[LUKS_OLD]);
	fitted = state->forms[LUKS_OLD];
	if (luks_segment_fit(&fitted, state->header, job->layer->lower, error) < 0 ||
	    luks_cipher_check(&fitted, error) < 0)
		return -1;
	state->digests[LUKS_OLD] = luks_metadata_digest_of(state->header->json, "segments", 0);
	state->size_bytes = fitted.size_bytes;
	state->is_fixed = state->forms[LUKS_OLD].size_bytes;
	state->resilience = LUKS_RESILIENCE_CHECKSUM;
	state->version = 2;
	return 0;
}

struct succession {
	struct luks_job *job;
	const struct luks_cost *cost; /* NULL keeps each keyslot's own. */
	struct luks_unlocking unlocking;
	struct secret *key;   /* A wrong passphrase leaves noise in it. */
	struct error failure; /* Of adding the successor, once the keyslot has opened. */
};

static int add_successor(const struct succession *succession, int old,
			 const struct secret *passphrase, struct error *error)
{
	struct luks_job *job = succession->job;
	struct luks_header *header = job->state.header;
	const int new = luks_take_keyslot(header, error);
	struct luks_cost cost = {.scheduler = header->device->engine->scheduler};
	struct luks_keyslot slot;

	if (new < 0 || luks_metadata_keyslot(header->json, old, &slot, error) < 0)
		return -1;
	cost.kdf = slot.kdf;
	if (slot.kdf.type != LUKS_KDF_PBKDF2)
		memcpy(cost.kdf.hash, slot.stripe_hash, sizeof(cost.kdf.hash));
	if (luks_add_keyslot(header, new, job->state.segment_numbers[LUKS_NEW],
			     succession->cost ? succession->cost : &cost, passphrase,
			     job->keys.of[LUKS_NEW], error) < 0)
		return -1;
	return luks_record_successor(header, old, new, error);
}

static int try_keyslot(void *context, const struct secret *passphrase, struct error *error)
{
	struct succession *succession = context;
	const int number = succession->unlocking.slots[0];
	const int opened =
		luks_unlock_try(&succession->unlocking, passphrase, succession->key, error);

	if (opened == 0)
		luks_refuse_passphrase(number, error);
	if (opened <= 0)
		return opened;
	memcpy(succession->job->keys.of[LUKS_OLD]->bytes, succession->key->bytes,
	       succession->key->length);
	if (add_successor(succession, number, passphrase, &succession->failure) == 0)
		succession->failure.kind = ERROR_NONE;
	return 1;
}

/* 1 if the keyslot's passphrase now opens the new key too, 0 if it is not known, or -1. */
static int carry_over(struct succession *succession, int number, struct error *error)
{
	const struct layer *layer = succession->job->layer;
	const struct luks_reencryption *state = &succession->job->state;
	struct key_request request = layer_key_request(layer);

	request.name =
		arena_print(&layer->graph->arena, error, "keyslot %d of %s", number, request.name);
	if (!request.name)
		return -1;
	if (luks_unlock_prepare(&succession->unlocking, state->header,
				state->segment_numbers[LUKS_OLD], number, error) < 0)
		return error->kind == ERROR_MEMORY ? -1 : 0;
	/* Only the token knows such a keyslot's passphrase, whatever is given for the others. */
	if (!luks_offer_tokens(layer, &succession->unlocking, try_keyslot, succession) &&
	    key_unlock(&request, try_keyslot, succession, error) < 0)
		return error->kind == ERROR_DENIED ? 0 : -1;
	if (!succession->failure.kind)
		return 1;
	*error = succession->failure;
	return -1;
}

static int carry_keyslots(struct luks_job *job, const struct luks_cost *cost, struct error *error)
{
	const struct option_value only = layer_option(job->layer, "key-slot");
	const size_t key_bytes = job->state.forms[LUKS_OLD].key_bytes;
	struct succession succession = {job, cost, .key = NULL};
	struct graph *graph = job->layer->graph;
	char dropped[4 * LUKS2_KEYSLOTS + 1] = "";
	bool has_one = false;

	succession.key = graph_keep_key(graph, secret_new(key_bytes, error), error);
	job->keys.of[LUKS_OLD] = graph_keep_key(graph, secret_new(key_bytes, error), error);
	if (!succession.key || !job->keys.of[LUKS_OLD])
		return -1;
	error_format(error, ERROR_DENIED, "--key-slot names no keyslot that holds the volume key");
	for (int i = 0; i < LUKS2_KEYSLOTS; i++) {
		int carried = 0;

		if (luks_metadata_digest_of(job->state.header->json, "keyslots", i) !=
		    job->state.digests[LUKS_OLD])
			continue;
		if (!only.text || only.number == (uint64_t)i)
			carried = carry_over(&succession, i, error);
		if (carried < 0)
			return -1;
		if (!carried)
			snprintf(dropped + strlen(dropped), sizeof(dropped) - strlen(dropped),
				 "%s%d", dropped[0] ? ", " : "", i);
		has_one |= carried;
	}
	if (!has_one)
		return -1;
	/* A slip in a key file is no reason to drop its keyslot, even with --force. */
	if (dropped[0] && !only.text &&
	    credentials_check_used(&job->layer->setup->credentials, error) < 0)
		return -1;
	if (dropped[0] && !setup_is_forced(job->layer->setup))
		return refuse(error,
			      "a new volume key would lock out keyslot %s; give a --key-file for "
			      "each keyslot, or --force to drop those that have none",
			      dropped);
	if (dropped[0])
		engine_warn(job->layer->lower->engine,
			    "%s: the new volume key locks out keyslot %s", job->layer->lower->name,
			    dropped);
	return 0;
}

static int get_old_key(struct luks_job *job, struct error *error)
{
	struct luks_proof proof;

	if (luks_prove(job->layer, job->state.header, luks_named_slot(job->layer), false, &proof,
		       error) < 0)
		return -1;
	job->keys.of[LUKS_OLD] = proof.key;
	return 0;
}

static int keep_key(struct luks_job *job, struct error *error)
{
	const struct luks_segment *old = &job->state.forms[LUKS_OLD];
	const struct luks_segment *new = &job->state.forms[LUKS_NEW];

	if (new->key_bytes != old->key_bytes)
		return refuse(error, "--keep-key cannot change the key's size, which is %zu bits",
			      8 * old->key_bytes);
	if (strcmp(new->cipher, old->cipher) == 0 && new->sector_bytes == old->sector_bytes)
		return refuse(error, "with --keep-key, give another --cipher or --sector-size");
	if (layer_has(job->layer, "volume-key-file"))
		return refuse(error,
			      "--volume-key-file names a new key here; leave out --keep-key");
	job->state.digests[LUKS_NEW] = job->state.digests[LUKS_OLD];
	if (get_old_key(job, error) < 0)
		return -1;
	job->keys.of[LUKS_NEW] = job->keys.of[LUKS_OLD];
	return 0;
}

static int change_key(struct luks_job *job, const struct luks_cost *cost, struct error *error)
{
	static const char *const cost_options[] = {"pbkdf",	     "iter-time",
						   "hash",	     "pbkdf-memory",
						   "pbkdf-parallel", "pbkdf-force-iterations"};
	struct luks_reencryption *state = &job->state;
	struct secret *key = graph_keep_key(
		job->layer->graph,
		luks_new_key(job->layer, state->forms[LUKS_NEW].key_bytes, error), error);
	bool has_cost = false;

	for (size_t i = 0; i < ARRAY_LENGTH(cost_options); i++)
		has_cost |= layer_has(job->layer, cost_options[i]);
	if (!key)
		return -1;
	job->keys.of[LUKS_NEW] = key;
	state->digests[LUKS_NEW] =
		luks_record_digest(state->header, state->digests[LUKS_OLD], key, error);
	if (!state->digests[LUKS_NEW] || luks_record_segments(state, error) < 0 ||
	    carry_keyslots(job, has_cost ? cost : NULL, error) < 0)
		return -1;
	if (key->length == job->keys.of[LUKS_OLD]->length &&
	    memcmp(key->bytes, job->keys.of[LUKS_OLD]->bytes, key->length) == 0)
		return refuse(error, "--volume-key-file names the new key here, but holds the "
				     "present one; give --keep-key to keep that");
	return 0;
}

int luks_begin_reencryption(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;
	const struct luks_segment *old = &state->forms[LUKS_OLD];
	struct luks_segment *new = &state->forms[LUKS_NEW];
	const bool keeps_key = layer_has(job->layer, "keep-key");
	struct luks_parameters parameters;

	if (read_old_form(job, error) < 0 ||
	    luks_read_changes(job->layer, old, &parameters, error) < 0)
		return -1;
	*new = parameters.segment;
	new->offset_bytes = old->offset_bytes;
	new->size_bytes = old->size_bytes;
	if (state->size_bytes % new->sector_bytes)
		return refuse(error,
			      "the volume's %" PRIu64 " bytes are not whole sectors of %" PRIu32,
			      state->size_bytes, new->sector_bytes);
	if (luks_apply_device_size(job, error) < 0 || luks_choose_resilience(job, error) < 0 ||
	    (keeps_key ? keep_key(job, error) : change_key(job, &parameters.cost, error)) < 0 ||
	    luks_check_contents(job, luks_old_contents(job, error), error) < 0 ||
	    luks_plan_reencryption(job, error) < 0)
		return -1;
	return luks_header_commit(state->header, error);
}

static int export_header(struct luks_job *job, struct error *error)
{
	struct luks_header *header = job->state.header;
	struct setup *setup = job->layer->setup;
	const uint64_t bytes = luks_header_bytes(header);
	const struct node *file =
		setup_create_file(setup, layer_option(job->layer, "header").text, bytes, error);

	if (!file || luks_copy_range(header->device, 0, file->device, 0, bytes, error) < 0)
		return -1;
	header->device = file->device;
	return setup_publish(setup, error);
}

/* What lies before the data must be this header, or what an earlier try has put in its place. */
static int check_front(const struct luks_job *job, struct error *error)
{
	struct device *data = job->layer->lower;
	uint8_t front[LUKS_UNIT_BYTES], start[LUKS_UNIT_BYTES];

	if (device_read(data, 0, front, sizeof(front), error) < 0 ||
	    device_read(data, job->state.shift_bytes, start, sizeof(start), error) < 0)
		return -1;
	if (setup_is_forced(job->layer->setup) || memcmp(front, start, sizeof(front)) == 0 ||
	    memcmp(front + offsetof(struct luks2_binary, uuid), job->state.header->luks2.uuid,
		   LUKS_UUID_BYTES) == 0)
		return 0;
	return refuse(error,
		      "decrypting moves the data over the %" PRIu64 " bytes in front of it, which "
		      "are not its header; give --force to overwrite them",
		      job->state.shift_bytes);
}

/*
 * The data takes the header's place. Until the commit, the header in the file describes the volume
 * as it was, and all of that is still there.
 */
static int make_way(struct luks_job *job, struct error *error)
{
	const struct luks_reencryption *state = &job->state;
	struct device *data = job->layer->lower;

	if (check_front(job, error) < 0 ||
	    (state->header->device == data && export_header(job, error) < 0) ||
	    luks_copy_range(data, state->shift_bytes, data, 0, LUKS_UNIT_BYTES, error) < 0)
		return -1;
	return luks_copy_range(data, state->shift_bytes, data, 0, state->moved_bytes, error);
}

int luks_begin_decryption(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;

	if (read_old_form(job, error) < 0)
		return -1;
	state->forms[LUKS_NEW].sector_bytes = LUKS_UNIT_BYTES;
	if (luks_apply_device_size(job, error) < 0)
		return -1;
	state->shift_bytes = state->forms[LUKS_OLD].offset_bytes;
	if (state->shift_bytes % state->forms[LUKS_OLD].sector_bytes)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the data's offset is not whole sectors, so it cannot be shifted");
	if (state->shift_bytes) {
		state->version = 3;
		state->moved_bytes =
			min_u64(min_u64(state->shift_bytes, state->size_bytes), MOVED_MAX_BYTES);
	}
	if (luks_choose_resilience(job, error) < 0 || get_old_key(job, error) < 0 ||
	    luks_check_contents(job, luks_old_contents(job, error), error) < 0 ||
	    luks_plan_reencryption(job, error) < 0 ||
	    (state->shift_bytes && make_way(job, error) < 0))
		return -1;
	return luks_header_commit(state->header, error);
}
