/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Beginning to encrypt plain data. With a header in front, the data will shift by the header's
 * size, and twice that much of the device's end is given up:
 *
 *     | header | the data, but for its start | spare | the data's start |
 *
 * The header is staged in the spare part. In the end the data covers that, and the plain copy of
 * its start lies at the end of the new volume. That is encrypted last, in place like any other
 * data. So there is no moment at which the header is finished and plain text is left.
 */
#include <inttypes.h>

#include "block/blocking.h"
#include "format/luks/reencryption/job.h"
#include "format/luks/reencryption/staged.h"
#include "format/luks/settings.h"

#define refuse(error, ...) error_set(error, ERROR_USAGE, __VA_ARGS__)

/* 0 if the options leave no room for a header. */
static uint64_t shift_of(const struct layer *layer)
{
	const uint64_t half_bytes = layer_option(layer, "reduce-device-size").number / 2;
	const uint64_t offset_bytes = layer_option(layer, "offset").number * LUKS_UNIT_BYTES;

	if (offset_bytes > half_bytes || 2 * half_bytes >= layer->lower->size_bytes)
		return 0;
	return offset_bytes ? offset_bytes : round_down(half_bytes, LUKS_ALIGNMENT_BYTES);
}

static int lay_out(struct luks_job *job, struct luks_parameters *parameters, struct error *error)
{
	struct luks_reencryption *state = &job->state;
	const uint64_t end_bytes = job->layer->lower->size_bytes;
	const uint64_t shift_bytes = shift_of(job->layer);

	if (parameters->version == 1)
		return refuse(error, "only LUKS2 can record an encryption; leave out --type");
	if (parameters->is_detached == layer_has(job->layer, "reduce-device-size"))
		return refuse(error, "--encrypt needs one place for the header: either --header "
				     "FILE, or --reduce-device-size SIZE, such as 32M");
	if (parameters->is_detached) {
		state->forms[LUKS_OLD].offset_bytes = parameters->segment.offset_bytes;
		state->size_bytes =
			end_bytes - min_u64(end_bytes, parameters->segment.offset_bytes);
		state->resilience = LUKS_RESILIENCE_CHECKSUM;
	} else if (!shift_bytes) {
		return refuse(error, "--reduce-device-size must be less than the device, and at "
				     "least twice the header or --offset; 32M is usual");
	} else {
		parameters->segment.offset_bytes = state->shift_bytes = shift_bytes;
		state->size_bytes = end_bytes - 2 * shift_bytes;
	}
	state->forms[LUKS_OLD].sector_bytes = LUKS_UNIT_BYTES;
	state->forms[LUKS_NEW] = parameters->segment;
	if (!state->size_bytes || state->size_bytes % parameters->segment.sector_bytes)
		return refuse(error,
			      "the data's %" PRIu64 " bytes are not whole sectors of %" PRIu32,
			      state->size_bytes, parameters->segment.sector_bytes);
	if (luks_apply_device_size(job, error) < 0)
		return -1;
	if (state->shift_bytes) {
		state->forms[LUKS_OLD].size_bytes = state->size_bytes;
		state->moved_bytes = min_u64(shift_bytes, state->size_bytes);
		state->moved_offset_bytes = state->size_bytes + shift_bytes;
		state->done = (struct luks_range){state->size_bytes, state->size_bytes};
		state->is_backward = state->is_fixed = true;
	}
	state->version = 2;
	return 0;
}

/* Gives the header's device, and learns whether the device's end is given up already. */
static int open_spare(struct luks_job *job, struct device **spare, struct error *error)
{
	const struct luks_reencryption *state = &job->state;
	int found;

	*spare = luks_staged_open(job->layer, state->size_bytes, state->shift_bytes, error);
	found = *spare ? luks_staged_find(*spare, error) : -1;
	job->has_freed_end = found > 0;
	return found < 0 ? -1 : 0;
}

static int make_header(struct luks_job *job, const struct luks_parameters *parameters,
		       struct device *spare, struct error *error)
{
	struct layer *layer = job->layer;
	const struct key_request request = layer_key_request(layer);
	struct secret *key = graph_keep_key(
		layer->graph, luks_new_key(layer, parameters->segment.key_bytes, error), error);
	struct luks_header *header =
		key ? luks_header_keep(&layer->graph->arena,
				       luks_header_make(parameters, key, error), error)
		    : NULL;
	struct secret *passphrase;
	int status;

	if (!header)
		return -1;
	job->state.header = header;
	job->state.digests[LUKS_NEW] = luks_json_entry(header->json, "digests", 0);
	job->keys.of[LUKS_NEW] = key;
	if (parameters->is_detached) {
		const struct node *file =
			setup_create_file(layer->setup, layer_option(layer, "header").text,
					  luks_header_bytes(header), error);

		header->device = file ? file->device : NULL;
	} else {
		header->device = spare;
	}
	passphrase = header->device ? key_read_passphrase(&request, true, error) : NULL;
	if (!passphrase)
		return -1;
	status = luks_add_keyslot(header, (int)layer_option(layer, "key-slot").number, 0,
				  &parameters->cost, passphrase, key, error);
	secret_free(passphrase);
	return status;
}

int luks_begin_encryption(struct luks_job *job, struct error *error)
{
	struct luks_parameters parameters;
	struct device *spare = NULL;

	if (luks_read_parameters(job->layer, LUKS_UNIT_BYTES, &parameters, error) < 0 ||
	    lay_out(job, &parameters, error) < 0 || luks_choose_resilience(job, error) < 0 ||
	    (job->state.shift_bytes && open_spare(job, &spare, error) < 0) ||
	    luks_check_contents(job, luks_old_contents(job, error), error) < 0 ||
	    make_header(job, &parameters, spare, error) < 0 ||
	    luks_plan_reencryption(job, error) < 0)
		return -1;
	if (spare)
		return luks_staged_write(&job->state, job->layer->lower, error);
	if (luks_fill_keyslots(job->state.header, error) < 0 ||
	    luks_header_commit(job->state.header, error) < 0)
		return -1;
	return setup_publish(job->layer->setup, error);
}

int luks_extend_encryption(struct luks_job *job, struct error *error)
{
	struct luks_reencryption *state = &job->state;
	const struct luks_reencryption was = *state;
	const struct luks_segment *new = &was.forms[LUKS_NEW];
	struct device *data = job->layer->lower;
	const uint64_t start_bytes = was.moved_offset_bytes - new->offset_bytes;
	const uint64_t end_bytes = was.moved_offset_bytes + was.moved_bytes;

	if (was.mode != LUKS_ENCRYPT || !was.moved_bytes || new->size_bytes ||
	    (start_bytes | was.moved_bytes) % new->sector_bytes)
		return 0;
	*state = (struct luks_reencryption){
		.header = was.header,
		.mode = LUKS_ENCRYPT,
		.version = was.version,
		.forms = {{.sector_bytes = LUKS_UNIT_BYTES, .offset_bytes = new->offset_bytes},
			  *new},
		.digests[LUKS_NEW] = was.digests[LUKS_NEW],
		.resilience = LUKS_RESILIENCE_CHECKSUM,
		.hash = "sha256",
		.block_bytes = new->sector_bytes,
		.size_bytes = start_bytes + was.moved_bytes,
		.is_fixed = end_bytes != round_down(data->size_bytes, LUKS_UNIT_BYTES),
		.done.end_bytes = start_bytes,
	};
	luks_metadata_remove_keyslot(was.header->json, was.keyslot);
	if (luks_plan_reencryption(job, error) < 0 || luks_header_commit(was.header, error) < 0)
		return -1;
	/* Nothing needs the copy now, and a second superblock could only mislead. */
	if (device_zero(data, was.moved_offset_bytes, was.moved_bytes, error) < 0)
		return -1;
	return device_flush(data, error);
}
