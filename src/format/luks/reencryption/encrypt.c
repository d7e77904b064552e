/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Beginning to encrypt plain data. With a header in front, the data will shift by the header's
 * size, and twice that much of the device's end is given up:
 *
 *     | header | the data, but for its start | spare | the data's start |
 *
 * The header is not written in one piece, and it overwrites data. So the data's start is copied
 * first, and then the header is built in the spare part. If a crash comes while it is copied to the
 * front, those two say which sectors to put back.
 */
#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "block/blocking.h"
#include "format/luks/reencryption/job.h"
#include "format/luks/reencryption/record.h"
#include "format/luks/settings.h"
#include "format/probe/extent.h"
#include "util/size.h"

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

static struct device *open_spare(struct layer *layer, uint64_t shift_bytes, struct error *error)
{
	struct node *node =
		graph_add_linear(layer->graph, layer->input,
				 layer->lower->size_bytes - 2 * shift_bytes, shift_bytes, error);

	return node ? graph_open(layer->graph, node, error) : NULL;
}

static uint64_t metadata_bytes(const struct luks_header *header)
{
	return 2 * be64toh(header->luks2.copy_bytes);
}

/* Restores each sector of the front that is the spare header's. 1 if there was any, 0 or -1. */
static int put_back(const struct luks_reencryption *staged, struct device *data,
		    struct luks_range range, bool only_looks, struct error *error)
{
	uint8_t front[LUKS_UNIT_BYTES], other[LUKS_UNIT_BYTES];
	int found = 0;

	for (uint64_t at = range.start_bytes; at < range.end_bytes; at += sizeof(front)) {
		if (device_read(data, at, front, sizeof(front), error) < 0 ||
		    device_read(staged->header->device, at, other, sizeof(other), error) < 0)
			return -1;
		if (memcmp(front, other, sizeof(front)) != 0)
			continue;
		found = 1;
		if (!only_looks && (device_read(data, staged->moved_offset_bytes + at, other,
						sizeof(other), error) < 0 ||
				    device_write(data, at, other, sizeof(other), error) < 0))
			return -1;
	}
	return device_flush(data, error) < 0 ? -1 : found;
}

/* The stripes of a new header's one keyslot, which come right after the metadata. */
static struct luks_range stripes_of(const struct luks_reencryption *state)
{
	const uint64_t start_bytes = metadata_bytes(state->header);

	return (struct luks_range){
		start_bytes, start_bytes + luks_material_bytes(state->forms[LUKS_NEW].key_bytes)};
}

int luks_undo_encryption(struct luks_job *job, struct error *error)
{
	const uint64_t shift_bytes = shift_of(job->layer);
	struct device *data = job->layer->lower, *spare;
	struct luks_reencryption staged;
	struct luks_header *header;
	struct luks_range stripes;
	uint64_t bytes;
	int has_begun;

	if (!shift_bytes)
		return 0;
	spare = open_spare(job->layer, shift_bytes, error);
	if (!spare)
		return -1;
	has_begun = luks_header_find(spare, &bytes, error);
	if (has_begun <= 0)
		return has_begun;
	job->has_freed_end = true;
	header = luks_job_keep(job, luks_header_load(spare, error), error);
	if (!header)
		return error->kind == ERROR_MEMORY || error->kind == ERROR_IO ? -1 : 0;
	if (!luks_is_reencrypting(header) ||
	    luks_reencryption_load(&staged, header, data, error) < 0)
		return 0;
	stripes = stripes_of(&staged);
	if (staged.mode != LUKS_ENCRYPT || luks_range_bytes(staged.done) ||
	    staged.shift_bytes != shift_bytes || stripes.end_bytes > staged.moved_bytes ||
	    stripes.end_bytes > shift_bytes)
		return 0;
	/* The stripes go first and are put back last. Unlike the metadata, no data resembles them.
	 */
	has_begun = put_back(&staged, data, stripes, true, error);
	if (has_begun > 0 && (put_back(&staged, data, (struct luks_range){0, stripes.start_bytes},
				       false, error) < 0 ||
			      put_back(&staged, data, stripes, false, error) < 0))
		return -1;
	return has_begun < 0 ? -1 : 0;
}

/* Whether the bytes that are given up are zeros, as they are in a file that was just enlarged. */
static int is_blank(struct device *data, uint64_t start_bytes, struct error *error)
{
	uint8_t piece[16 * KIB];

	for (uint64_t at = start_bytes; at < data->size_bytes; at += sizeof(piece)) {
		const size_t bytes = min_u64(sizeof(piece), data->size_bytes - at);

		if (device_read(data, at, piece, bytes, error) < 0)
			return -1;
		if (piece[0] || memcmp(piece, piece + 1, bytes - 1) != 0)
			return 0;
	}
	return 1;
}

static int check_end(const struct luks_job *job, struct error *error)
{
	struct device *data = job->layer->lower;
	const uint64_t kept_bytes = job->state.size_bytes;
	struct contents contents;
	uint64_t used_bytes;
	int blank = 0;

	if (setup_is_forced(job->layer->setup))
		return 0;
	if (probe_device(data, &contents, error) < 0 ||
	    probe_extent(data, &contents, &used_bytes, error) < 0)
		return -1;
	if (used_bytes > kept_bytes)
		return refuse(error,
			      "it holds %s of %" PRIu64 " bytes, but only %" PRIu64
			      " are kept; shrink that or enlarge the device, or give --force to "
			      "cut it short",
			      contents.title, used_bytes, kept_bytes);
	if (job->has_freed_end)
		return 0;
	if (contents.class == CONTENTS_UNKNOWN)
		blank = is_blank(data, kept_bytes, error);
	if (!used_bytes && !blank)
		return refuse(error,
			      "its last %s would be lost, and Lamina cannot tell whether they are "
			      "in use; give --force if they are not",
			      size_format(data->size_bytes - kept_bytes).text);
	return blank < 0 ? -1 : 0;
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
		state->forms[LUKS_OLD].size_bytes = state->size_bytes = end_bytes - 2 * shift_bytes;
		state->moved_bytes = min_u64(shift_bytes, state->size_bytes);
		state->moved_offset_bytes = end_bytes - shift_bytes;
		state->done = (struct luks_range){state->size_bytes, state->size_bytes};
		state->is_backward = state->is_fixed = true;
	}
	if (!state->size_bytes || state->size_bytes % parameters->segment.sector_bytes)
		return refuse(error,
			      "the data's %" PRIu64 " bytes are not whole sectors of %" PRIu32,
			      state->size_bytes, parameters->segment.sector_bytes);
	state->forms[LUKS_OLD].sector_bytes = LUKS_UNIT_BYTES;
	state->forms[LUKS_NEW] = parameters->segment;
	state->version = 2;
	return 0;
}

static int make_header(struct luks_job *job, const struct luks_parameters *parameters,
		       struct error *error)
{
	struct layer *layer = job->layer;
	const struct key_request request = layer_key_request(layer);
	struct secret *key = graph_keep_key(
		layer->graph, luks_new_key(layer, parameters->segment.key_bytes, error), error);
	struct luks_header *header =
		key ? luks_job_keep(job, luks_header_make(parameters, key, error), error) : NULL;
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
		header->device = open_spare(layer, job->state.shift_bytes, error);
	}
	passphrase = header->device ? key_read_passphrase(&request, true, error) : NULL;
	if (!passphrase)
		return -1;
	status = luks_add_keyslot(header, (int)layer_option(layer, "key-slot").number, 0,
				  &parameters->cost, passphrase, key, error);
	secret_free(passphrase);
	return status;
}

static int install_header(struct luks_job *job, struct error *error)
{
	const struct luks_reencryption *state = &job->state;
	struct luks_header *header = state->header;
	struct device *data = job->layer->lower, *spare = header->device;
	const struct luks_range stripes = stripes_of(state);
	const uint64_t copy_bytes = metadata_bytes(header) / 2;

	if (stripes.end_bytes > state->size_bytes)
		return refuse(error, "too little would be left of the device; use --header");
	/* The signature tells a later try that the end is given up. An earlier try's header goes.
	 */
	if (device_write(spare, 0, &header->luks2, LUKS_UNIT_BYTES, error) < 0 ||
	    device_flush(spare, error) < 0 ||
	    device_zero(spare, copy_bytes, LUKS_UNIT_BYTES, error) < 0 ||
	    device_flush(spare, error) < 0 ||
	    luks_copy_range(data, 0, data, state->moved_offset_bytes, state->moved_bytes, error) <
		    0 ||
	    luks_header_commit(header, error) < 0 ||
	    luks_copy_range(spare, stripes.start_bytes, data, stripes.start_bytes,
			    luks_range_bytes(stripes), error) < 0 ||
	    luks_copy_range(spare, 0, data, 0, copy_bytes, error) < 0 ||
	    luks_copy_range(spare, copy_bytes, data, copy_bytes, copy_bytes, error) < 0)
		return -1;
	header->device = data;
	/* The rest of the header's room still holds plain data. */
	if (luks_fill(data, stripes.end_bytes, state->shift_bytes, error) < 0 ||
	    luks_fill(spare, 0, stripes.end_bytes, error) < 0)
		return -1;
	return device_flush(data, error);
}

int luks_begin_encryption(struct luks_job *job, struct error *error)
{
	struct luks_parameters parameters;

	if (luks_read_parameters(job->layer, LUKS_UNIT_BYTES, &parameters, error) < 0 ||
	    lay_out(job, &parameters, error) < 0 || luks_choose_resilience(job, error) < 0 ||
	    luks_check_contents(job, job->layer->lower, error) < 0 ||
	    (job->state.shift_bytes && check_end(job, error) < 0) ||
	    make_header(job, &parameters, error) < 0 || luks_plan_reencryption(job, error) < 0)
		return -1;
	if (job->state.shift_bytes)
		return install_header(job, error);
	if (luks_fill_keyslots(job->state.header, error) < 0 ||
	    luks_header_commit(job->state.header, error) < 0)
		return -1;
	return setup_publish(job->layer->setup, error);
}
