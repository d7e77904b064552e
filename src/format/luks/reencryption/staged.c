/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/reencryption/staged.h"

#include <endian.h>
#include <string.h>

#include "block/blocking.h"
#include "format/luks/reencryption/job.h"
#include "util/bytes.h"

/* In the binary header's padding: this, the spare part's offset, and its size. */
#define MARK "staged:"
#define MARK_BYTES 8

static bool is_marked(const struct luks2_binary *binary)
{
	return memcmp(binary->magic, LUKS_MAGIC, sizeof(binary->magic)) == 0 &&
	       memcmp(binary->reserved, MARK, MARK_BYTES) == 0;
}

/* Of a new header's one keyslot, which comes right after the metadata. */
static struct luks_range stripes_of(const struct luks_reencryption *state)
{
	const uint64_t start_bytes = 2 * be64toh(state->header->luks2.copy_bytes);

	return (struct luks_range){
		start_bytes, start_bytes + luks_material_bytes(state->forms[LUKS_NEW].key_bytes)};
}

struct device *luks_staged_open(struct layer *layer, uint64_t offset_bytes, uint64_t size_bytes,
				struct error *error)
{
	struct node *node =
		graph_add_linear(layer->graph, layer->input, offset_bytes, size_bytes, error);

	return node ? graph_open(layer->graph, node, error) : NULL;
}

static int read_mark(struct device *device, struct luks2_binary *binary, struct error *error)
{
	if (device->size_bytes < LUKS_UNIT_BYTES)
		return 0;
	return device_read(device, 0, binary, LUKS_UNIT_BYTES, error) < 0 ? -1 : is_marked(binary);
}

int luks_staged_find(struct device *spare, struct error *error)
{
	struct luks2_binary binary;

	return read_mark(spare, &binary, error);
}

static int copy_to_front(const struct luks_header *header, struct device *data,
			 uint64_t start_bytes, uint64_t end_bytes, struct error *error)
{
	return luks_copy_range(header->device, start_bytes, data, start_bytes,
			       end_bytes - start_bytes, error);
}

/*
 * Signatures go first, so that nothing is mounted. The metadata is whole only once its keyslot is
 * there, and the rest of the header's room holds no plain data.
 */
static int complete_first_copy(const struct luks_reencryption *state, struct device *data,
			       struct error *error)
{
	struct luks_header *header = state->header;
	const struct luks_range stripes = stripes_of(state);

	if (copy_to_front(header, data, LUKS_UNIT_BYTES, LUKS2_BINARY_BYTES, error) < 0 ||
	    copy_to_front(header, data, stripes.start_bytes, stripes.end_bytes, error) < 0 ||
	    luks_fill(data, stripes.end_bytes, state->moved_bytes, error) < 0 ||
	    device_flush(data, error) < 0 ||
	    copy_to_front(header, data, LUKS2_BINARY_BYTES, stripes.start_bytes / 2, error) < 0)
		return -1;
	header->device = data;
	header->is_staged = header->primary_is_flawed = false;
	error_format(&header->flaw, ERROR_DAMAGED, "it is yet to be written");
	return 0;
}

static int settle(struct luks_header *header, struct error *error)
{
	memset(header->luks2.reserved, 0, sizeof(header->luks2.reserved));
	return luks_header_commit(header, error);
}

void luks_staged_mark(const struct luks_reencryption *state)
{
	struct luks2_binary *binary = &state->header->luks2;

	memcpy(binary->reserved, MARK, MARK_BYTES);
	put_le64(binary->reserved + MARK_BYTES, state->size_bytes);
	put_le64(binary->reserved + MARK_BYTES + 8, state->shift_bytes);
}

int luks_staged_write(const struct luks_reencryption *state, struct device *data,
		      struct error *error)
{
	struct luks_header *header = state->header;

	if (stripes_of(state).end_bytes > state->size_bytes)
		return error_set(error, ERROR_USAGE,
				 "too little would be left of the device; use --header");
	luks_staged_mark(state);
	/* The mark tells a later try that the end is given up. */
	if (device_write_durably(header->device, 0, &header->luks2, LUKS_UNIT_BYTES, error) < 0 ||
	    luks_copy_range(data, 0, data, state->moved_offset_bytes, state->moved_bytes, error) <
		    0 ||
	    luks_header_commit(header, error) < 0 ||
	    copy_to_front(header, data, 0, LUKS_UNIT_BYTES, error) < 0 ||
	    complete_first_copy(state, data, error) < 0)
		return -1;
	return settle(header, error);
}

static bool is_as_staged(struct luks_header *header, const struct luks2_binary *front,
			 const struct device *data)
{
	struct luks_reencryption state;
	struct error ignored;

	return memcmp(&header->luks2, front, LUKS_UNIT_BYTES) == 0 &&
	       luks_is_reencrypting(header) &&
	       luks_reencryption_load(&state, header, data, &ignored) == 0 &&
	       state.mode == LUKS_ENCRYPT && !luks_range_bytes(state.done) &&
	       !luks_range_bytes(state.hot) &&
	       state.size_bytes == get_le64(front->reserved + MARK_BYTES) &&
	       state.shift_bytes == header->device->size_bytes &&
	       luks_header_bytes(header) <= state.forms[LUKS_NEW].offset_bytes &&
	       stripes_of(&state).end_bytes <= min_u64(state.moved_bytes, state.shift_bytes);
}

struct luks_header *luks_staged_load(struct layer *layer, struct error *error)
{
	struct luks_header *header = luks_header_load(layer->lower, error);
	uint64_t offset_bytes, size_bytes;
	struct luks2_binary front;
	struct device *spare;
	struct error cause;

	if (header || error->kind != ERROR_DAMAGED || read_mark(layer->lower, &front, error) <= 0)
		return header;
	offset_bytes = get_le64(front.reserved + MARK_BYTES);
	size_bytes = get_le64(front.reserved + MARK_BYTES + 8);
	if (!size_bytes || (offset_bytes | size_bytes) % LUKS_UNIT_BYTES ||
	    !device_contains(layer->lower, offset_bytes, size_bytes))
		return NULL;
	spare = luks_staged_open(layer, offset_bytes, size_bytes, &cause);
	header = spare ? luks_header_load(spare, &cause) : NULL;
	if (header && is_as_staged(header, &front, layer->lower)) {
		header->is_staged = true;
		return header;
	}
	if (!header && cause.kind != ERROR_DAMAGED)
		*error = cause;
	luks_header_free(header);
	return NULL;
}

/* 1 if that sector of the front is the staged header's, 0 or -1. */
static int has_landed(const struct luks_header *header, struct device *data, uint64_t offset_bytes,
		      struct error *error)
{
	uint8_t front[LUKS_UNIT_BYTES], staged[LUKS_UNIT_BYTES];

	if (device_read(data, offset_bytes, front, sizeof(front), error) < 0 ||
	    device_read(header->device, offset_bytes, staged, sizeof(staged), error) < 0)
		return -1;
	return memcmp(front, staged, sizeof(front)) == 0;
}

/*
 * Linux mounts ext4 whatever its first sector holds, as it may have done on starting after a power
 * cut. So, unless the stripes have begun to overwrite it, the data's start is copied anew.
 */
static int renew_moved_copy(const struct luks_reencryption *state, struct device *data,
			    struct error *error)
{
	const struct luks_range stripes = stripes_of(state);
	const uint64_t to_bytes = state->moved_offset_bytes;
	int landed = 0;

	for (uint64_t at = stripes.start_bytes; !landed && at < stripes.end_bytes;
	     at += LUKS_UNIT_BYTES)
		landed = has_landed(state->header, data, at, error);
	if (landed)
		return landed < 0 ? -1 : 0;
	for (uint64_t at = LUKS_UNIT_BYTES; at < LUKS2_BINARY_BYTES; at += LUKS_UNIT_BYTES) {
		landed = has_landed(state->header, data, at, error);
		if (landed < 0 || (!landed && luks_copy_range(data, at, data, to_bytes + at,
							      LUKS_UNIT_BYTES, error) < 0))
			return -1;
	}
	return luks_copy_range(data, LUKS2_BINARY_BYTES, data, to_bytes + LUKS2_BINARY_BYTES,
			       state->moved_bytes - LUKS2_BINARY_BYTES, error);
}

int luks_staged_resume(const struct luks_reencryption *state, struct device *data,
		       struct error *error)
{
	const struct luks_header *header = state->header;

	if (header->is_staged && (renew_moved_copy(state, data, error) < 0 ||
				  complete_first_copy(state, data, error) < 0))
		return -1;
	return header->device == data && memcmp(header->luks2.reserved, MARK, MARK_BYTES) == 0
		       ? settle(state->header, error)
		       : 0;
}
