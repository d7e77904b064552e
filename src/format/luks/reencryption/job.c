/* SPDX-License-Identifier: GPL-2.0-or-later */
/* `lamina reencrypt`: finds the header, and then begins a reencryption or resumes one. */
#include "format/luks/reencryption/job.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "block/blocking.h"
#include "format/luks/access.h"
#include "format/luks/reencryption/record.h"
#include "format/luks/reencryption/staged.h"
#include "format/luks/reencryption/view.h"
#include "format/luks/settings.h"
#include "format/probe/refuse.h"
#include "util/describe.h"

#define refuse(error, ...) error_set(error, ERROR_USAGE, __VA_ARGS__)

static int check_options(const struct layer *layer, enum luks_mode mode, struct error *error)
{
	static const char *const for_encrypting[] = {"reduce-device-size",
						     "offset",
						     "luks2-metadata-size",
						     "label",
						     "luks2-keyslots-size",
						     "uuid",
						     "subsystem"};
	static const char *const for_new_data[] = {"cipher", "sector-size", "keep-key"};

	if (layer_has(layer, "encrypt") && layer_has(layer, "decrypt"))
		return refuse(error, "give --encrypt or --decrypt, not both");
	if (layer_has(layer, "init-only") && layer_has(layer, "resume-only"))
		return refuse(error, "give --init-only or --resume-only, not both");
	if (layer_has(layer, "keep-key") && mode == LUKS_ENCRYPT)
		return refuse(error, "--encrypt has no key to keep; leave out --keep-key");
	for (size_t i = 0; mode != LUKS_ENCRYPT && i < ARRAY_LENGTH(for_encrypting); i++) {
		if (layer_has(layer, for_encrypting[i]))
			return refuse(error, "--%s is for --encrypt; leave it out",
				      for_encrypting[i]);
	}
	for (size_t i = 0; mode == LUKS_DECRYPT && i < ARRAY_LENGTH(for_new_data); i++) {
		if (layer_has(layer, for_new_data[i]))
			return refuse(error, "--%s is not for --decrypt; leave it out",
				      for_new_data[i]);
	}
	if (mode == LUKS_DECRYPT && !layer_has(layer, "header"))
		return refuse(error, "--decrypt needs --header: the detached header, or a new file "
				     "that the header is moved to");
	if (layer->lower->read_only)
		return error_set(error, ERROR_DENIED, "it is read-only");
	return 0;
}

/* Whether --header names a file that is yet to be made. */
static bool is_new_file(const char *path)
{
	struct stat file;

	if (!store_is_path(path))
		return false;
	return stat(path, &file) < 0 ? errno == ENOENT : S_ISREG(file.st_mode) && !file.st_size;
}

/* For --encrypt, leaves the header NULL if there is none. */
static int find_header(struct luks_job *job, struct error *error)
{
	const char *path = layer_option(job->layer, "header").text;
	const enum luks_mode mode = job->state.mode;
	struct device *device = job->layer->lower;
	struct error cause;
	uint64_t bytes;
	int found;

	if (path && (mode == LUKS_REENCRYPT || !is_new_file(path))) {
		const struct node *file = setup_open_file(job->layer->setup, path, false, error);

		if (!file)
			return -1;
		device = file->device;
	}
	if (path && device == job->layer->lower && !is_new_file(path))
		return refuse(error, "--header names the image itself; name another file");
	job->state.header = luks_header_keep(&job->layer->graph->arena,
					     path ? luks_header_load(device, &cause)
						  : luks_staged_load(job->layer, &cause),
					     &cause);
	if (job->state.header)
		return 0;
	*error = cause;
	if (cause.kind != ERROR_DAMAGED)
		return -1;
	found = luks_header_find(device, &bytes, error);
	if (found > 0)
		*error = cause;
	if (found)
		return -1;
	if (mode != LUKS_ENCRYPT)
		return refuse_missing_luks(device, error);
	if (device != job->layer->lower)
		return refuse(error, "%s already exists; name a new file for the header",
			      device->name);
	return 0;
}

/* A command that began a reencryption also resumes it. One that asks for another does not. */
static int check_same_goal(const struct luks_job *job, struct error *error)
{
	const struct layer *layer = job->layer;
	const struct luks_segment *new = &job->state.forms[LUKS_NEW];
	const enum luks_mode mode = job->state.mode;
	struct luks_parameters asked;

	if (layer_has(layer, "init-only"))
		return error_set(error, ERROR_BUSY, "a reencryption has begun already");
	if (mode != LUKS_REENCRYPT && !layer_has(layer, luks_mode_names[mode]) &&
	    !layer_has(layer, "resume-only"))
		return refuse(error,
			      "an unfinished --%s must be completed first; give --resume-only",
			      luks_mode_names[mode]);
	if ((layer_has(layer, "encrypt") && mode != LUKS_ENCRYPT &&
	     !luks_reencryption_is_idle(&job->state)) ||
	    (layer_has(layer, "decrypt") && mode != LUKS_DECRYPT))
		return refuse(error, "a reencryption of another kind is unfinished; complete it "
				     "with only --resume-only");
	if (mode == LUKS_DECRYPT || !new->key_bytes)
		return 0;
	if (luks_read_changes(layer, new, &asked, error) < 0)
		return -1;
	if (strcmp(asked.segment.cipher, new->cipher) != 0 ||
	    asked.segment.key_bytes != new->key_bytes ||
	    asked.segment.sector_bytes != new->sector_bytes)
		return refuse(error,
			      "a reencryption to %s, with %zu bits and sectors of %u bytes, is "
			      "unfinished; complete it with only --resume-only",
			      new->cipher, 8 * new->key_bytes, new->sector_bytes);
	return 0;
}

/* cryptsetup records --device-size only with the first zone, so its users give it on resuming. */
static int resize_rest(struct luks_job *job, struct error *error)
{
	const struct option_value size = layer_option(job->layer, "device-size");
	const struct luks_reencryption before = job->state;
	struct node *contents;

	if (!size.text || size.number == before.size_bytes || luks_reencryption_is_idle(&before) ||
	    (before.mode == LUKS_ENCRYPT && before.header->device == job->layer->lower))
		return 0;
	if (before.is_fixed || before.shift_bytes || before.is_backward ||
	    size.number <= before.done.end_bytes ||
	    (before.block_bytes && size.number % before.block_bytes))
		return refuse(error,
			      "a reencryption of %" PRIu64
			      " bytes is unfinished; complete it without --device-size",
			      before.size_bytes);
	contents = luks_reencryption_view(job->layer, &before, &job->keys, NULL, error);
	if (!contents || luks_apply_device_size(job, error) < 0)
		return -1;
	return luks_check_contents(job, contents, error);
}

static int resume(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;
	struct luks_job changed;

	if (luks_reencryption_load(state, state->header, job->layer->lower, error) < 0 ||
	    check_same_goal(job, error) < 0)
		return -1;
	changed = *job;
	/* What a killed process wrote may not be durable yet, and a copy may be out of date. */
	if (luks_choose_resilience(&changed, error) < 0 ||
	    luks_reencryption_unlock(job->layer, state, &job->keys, error) < 0 ||
	    device_flush(job->layer->lower, error) < 0 ||
	    device_flush(state->header->device, error) < 0 ||
	    luks_staged_resume(state, job->layer->lower, error) < 0 ||
	    (state->header->flaw.kind && luks_header_commit(state->header, error) < 0) ||
	    luks_rewrite_recover(job, error) < 0 || resize_rest(job, error) < 0)
		return -1;
	changed = *job;
	if (luks_choose_resilience(&changed, error) < 0)
		return -1;
	if (luks_reencryption_is_done(state) || (changed.state.resilience == state->resilience &&
						 changed.state.block_bytes == state->block_bytes &&
						 strcmp(changed.state.hash, state->hash) == 0))
		return 0;
	if (state->moved_bytes > luks_reencryption_capacity(&changed.state, 0))
		return refuse(error, "the header has too little room for that resilience");
	*job = changed;
	return luks_record_parameters(state, &job->keys, error) < 0
		       ? -1
		       : luks_header_commit(state->header, error);
}

static int begin(struct luks_job *job, struct error *error)
{
	if (layer_has(job->layer, "resume-only"))
		return refuse(error, "no reencryption is unfinished, so there is none to resume");
	if (job->state.mode != LUKS_ENCRYPT)
		return (job->state.mode == LUKS_DECRYPT ? luks_begin_decryption
							: luks_begin_reencryption)(job, error);
	if (job->state.header)
		return refuse(error, "%s has a LUKS header already; leave out --encrypt",
			      job->state.header->device->name);
	return luks_begin_encryption(job, error);
}

static bool is_same_form(const struct luks_header *own, const struct luks_header *given, int number)
{
	struct luks_segment a, b;

	luks_header_segment(own, 0, &a);
	luks_header_segment(given, number, &b);
	return strcmp(a.cipher, b.cipher) == 0 && a.sector_bytes == b.sector_bytes &&
	       luks_json_is(luks_metadata_digest_of(own->json, "segments", 0), "digest",
			    luks_json_text(luks_metadata_digest_of(given->json, "segments", number),
					   "digest"));
}

/*
 * If the image has this volume's header too, the file is a copy. An old one would destroy the data.
 * A true one will do only to decrypt, or to resume what it alone records.
 */
static int check_copy(struct luks_job *job, int old_number, struct error *error)
{
	const struct luks_header *given = job->state.header;
	const struct luks_header *own = luks_header_keep(
		&job->layer->graph->arena, luks_header_load(job->layer->lower, error), error);

	if (!own)
		return error->kind == ERROR_MEMORY || error->kind == ERROR_IO ? -1 : 0;
	if (strncmp(own->luks2.uuid, given->luks2.uuid, LUKS_UUID_BYTES) != 0 ||
	    (!luks_is_reencrypting(own) && is_same_form(own, given, old_number) &&
	     (luks_is_reencrypting(given) || job->state.mode == LUKS_DECRYPT)))
		return 0;
	return refuse(error, "%s has a header of its own, and %s is only a copy; %s",
		      own->device->name, given->device->name,
		      job->state.mode == LUKS_DECRYPT ? "name a new file" : "leave out --header");
}

static int refuse_plain(const struct luks_job *job, struct error *error)
{
	struct device *data = job->layer->lower;
	struct contents contents;

	if (probe_device(data, &contents, error) < 0)
		return -1;
	if (contents.class == CONTENTS_UNKNOWN)
		return 0;
	return refuse(error,
		      "%s holds %s in the clear, which would be destroyed; check that %s is its "
		      "header, or give --force",
		      data->name, contents.title, job->state.header->device->name);
}

/* A detached header does not say which image is its own. Plain data can be anything, though. */
static int check_pairing(struct luks_job *job, struct error *error)
{
	struct luks_header *header = job->state.header;
	struct device *data = job->layer->lower;
	struct luks_reencryption state = {.mode = LUKS_REENCRYPT};

	if (!header || !layer_has(job->layer, "header"))
		return 0;
	if (header->device == data)
		return luks_is_reencrypting(header)
			       ? refuse(error,
					"a reencryption is unfinished; complete it with only "
					"--resume-only, and no --header")
			       : 0;
	if (!luks_is_reencrypting(header) &&
	    luks_json_is(luks_json_entry(header->json, "segments", 0), "type", "linear"))
		return refuse(error, "%s says that its volume is decrypted already",
			      header->device->name);
	if ((luks_is_reencrypting(header) &&
	     luks_reencryption_load(&state, header, data, error) < 0) ||
	    check_copy(job, state.segment_numbers[LUKS_OLD], error) < 0)
		return -1;
	if (state.mode != LUKS_REENCRYPT || !layer_guards_writes(job->layer))
		return 0;
	if (refuse_other_header(data, header->device, error) < 0)
		return -1;
	return luks_json_number(header->json, "segments.0.offset") ? 0 : refuse_plain(job, error);
}

int luks_reencrypt(struct layer *layer, struct error *error)
{
	struct luks_job job = {.layer = layer};
	struct json_object *result;
	bool is_resumed;

	if (layer_has(layer, "encrypt") || layer_has(layer, "decrypt"))
		job.state.mode = layer_has(layer, "encrypt") ? LUKS_ENCRYPT : LUKS_DECRYPT;
	/* Each keyslot has a passphrase of its own. */
	layer->setup->credentials.tries_all = true;
	if (check_options(layer, job.state.mode, error) < 0)
		return error_prefix(error, "%s", layer->lower->name);
	if (find_header(&job, error) < 0 || check_pairing(&job, error) < 0 ||
	    (job.state.header && luks_guard_commit(job.state.header, error) < 0))
		return -1;
	is_resumed = job.state.header && luks_is_reencrypting(job.state.header);
	if ((is_resumed ? resume : begin)(&job, error) < 0 ||
	    (!layer_has(layer, "init-only") && luks_rewrite_rest(&job, error) < 0))
		return error_prefix(error, "%s", layer->lower->name);
	result = json_object_new_object();
	return setup_record(
		layer->setup, NULL, result,
		result && describe_text(result, "image", layer->lower->name) &&
			describe_text(result, "mode", luks_mode_names[job.state.mode]) &&
			describe_number(result, "size_bytes", job.state.size_bytes) &&
			describe_flag(result, "is_resumed", is_resumed) &&
			describe_flag(result, "is_finished", luks_reencryption_is_done(&job.state)),
		error);
}
