/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/reencryption/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "crypto/block_hash.h"
#include "util/describe.h"
#include "util/size.h"

#define damaged(error, ...) error_set(error, ERROR_DAMAGED, __VA_ARGS__)
#define unsupported(error, ...) error_set(error, ERROR_UNSUPPORTED, __VA_ARGS__)

const char *const luks_mode_names[] = {"reencrypt", "encrypt", "decrypt"};
const char *const luks_resilience_names[] = {"none", "checksum", "journal"};

const char *luks_reencryption_area_type(const struct luks_reencryption *state)
{
	static const char *const shifting[] = {"datashift", "datashift-checksum",
					       "datashift-journal"};

	return (state->shift_bytes ? shifting : luks_resilience_names)[state->resilience];
}

bool luks_reencryption_is_idle(const struct luks_reencryption *state)
{
	const struct luks_segment *old = &state->forms[LUKS_OLD], *new = &state->forms[LUKS_NEW];

	return state->digests[LUKS_OLD] == state->digests[LUKS_NEW] && !state->shift_bytes &&
	       strcmp(old->cipher, new->cipher) == 0 && old->sector_bytes == new->sector_bytes &&
	       old->offset_bytes == new->offset_bytes;
}

uint64_t luks_reencryption_place(const struct luks_reencryption *state, enum luks_form form,
				 uint64_t offset_bytes)
{
	if (form != LUKS_OLD)
		return state->forms[LUKS_NEW].offset_bytes + offset_bytes;
	if (offset_bytes < state->moved_bytes)
		return state->moved_offset_bytes + offset_bytes;
	return state->forms[LUKS_OLD].offset_bytes + offset_bytes;
}

uint64_t luks_reencryption_distance(const struct luks_reencryption *state, uint64_t offset_bytes)
{
	const uint64_t from = luks_reencryption_place(state, LUKS_OLD, offset_bytes);
	const uint64_t to = luks_reencryption_place(state, LUKS_NEW, offset_bytes);

	return max_u64(from, to) - min_u64(from, to);
}

uint64_t luks_reencryption_capacity(const struct luks_reencryption *state, uint64_t offset_bytes)
{
	const uint64_t distance_bytes = luks_reencryption_distance(state, offset_bytes);

	if (distance_bytes)
		return distance_bytes;
	if (state->resilience == LUKS_RESILIENCE_CHECKSUM)
		return min_u64(LUKS_ZONE_MAX_BYTES, state->area_bytes /
							    block_hash_digest_bytes(state->hash) *
							    state->block_bytes);
	return state->resilience == LUKS_RESILIENCE_JOURNAL ? state->area_bytes : 0;
}

static bool contains(struct luks_range range, uint64_t offset_bytes)
{
	return range.start_bytes <= offset_bytes && offset_bytes < range.end_bytes;
}

static struct luks_piece piece_at(const struct luks_reencryption *state, uint64_t start_bytes)
{
	const uint64_t cuts[] = {state->moved_bytes,
				 luks_range_bytes(state->done) ? state->done.start_bytes : 0,
				 luks_range_bytes(state->hot) ? state->hot.start_bytes : 0};
	struct luks_piece old = {{start_bytes, state->size_bytes}, LUKS_OLD};

	if (contains(state->hot, start_bytes))
		return (struct luks_piece){state->hot, LUKS_HOT};
	if (contains(state->done, start_bytes))
		return (struct luks_piece){state->done, LUKS_NEW};
	for (size_t i = 0; i < ARRAY_LENGTH(cuts); i++) {
		if (cuts[i] > start_bytes)
			old.range.end_bytes = min_u64(old.range.end_bytes, cuts[i]);
	}
	return old;
}

unsigned luks_reencryption_pieces(const struct luks_reencryption *state,
				  struct luks_piece pieces[LUKS_PIECES_MAX])
{
	unsigned count = 0;

	for (uint64_t at = 0; at < state->size_bytes; at = pieces[count++].range.end_bytes)
		pieces[count] = piece_at(state, at);
	return count;
}

static int read_requirement(struct luks_reencryption *state, struct error *error)
{
	struct json_object *list =
		luks_json_member(state->header->json, "config.requirements.mandatory");

	for (size_t i = 0; i < json_object_array_length(list); i++) {
		const char *text = json_object_get_string(json_object_array_get_idx(list, i));

		if (strcmp(text, "online-reencrypt") == 0)
			return unsupported(error,
					   "it is from before cryptsetup 2.4.3, and so "
					   "anyone could have forged it; if it is yours, run "
					   "'cryptsetup repair'");
		if (strcmp(text, "online-reencrypt-v2") != 0 &&
		    strcmp(text, "online-reencrypt-v3") != 0)
			return unsupported(
				error, "the header requires '%.64s', which is not supported", text);
		state->version = (unsigned)(text[strlen(text) - 1] - '0');
	}
	return 0;
}

static int read_keyslot(struct luks_reencryption *state, struct error *error)
{
	struct json_object *slot;
	uint64_t block_bytes;

	for (;; state->keyslot++) {
		if (state->keyslot == LUKS2_KEYSLOTS)
			return damaged(error, "it has no keyslot");
		slot = luks_json_entry(state->header->json, "keyslots", state->keyslot);
		if (luks_json_is(slot, "type", "reencrypt"))
			break;
	}
	while (state->mode < LUKS_DECRYPT &&
	       !luks_json_is(slot, "mode", luks_mode_names[state->mode]))
		state->mode++;
	state->is_backward = luks_json_is(slot, "direction", "backward");
	state->area_offset_bytes = luks_json_number(slot, "area.offset");
	state->area_bytes = luks_json_number(slot, "area.size");
	if (strstr(luks_json_text(slot, "area.type"), "datashift"))
		state->shift_bytes = luks_json_number(slot, "area.shift_size");
	for (; !luks_json_is(slot, "area.type", luks_reencryption_area_type(state));
	     state->resilience++) {
		if (state->resilience == LUKS_RESILIENCE_JOURNAL)
			return unsupported(error, "the resilience '%.64s' is not supported",
					   luks_json_text(slot, "area.type"));
	}
	if (!device_contains(state->header->device, state->area_offset_bytes, state->area_bytes))
		return damaged(error, "the header is cut short");
	if (state->resilience != LUKS_RESILIENCE_CHECKSUM)
		return 0;
	block_bytes = luks_json_number(slot, "area.sector_size");
	snprintf(state->hash, sizeof(state->hash), "%s", luks_json_text(slot, "area.hash"));
	if (!block_hash_digest_bytes(state->hash) || !is_power_of_2(block_bytes) ||
	    block_bytes < luks_reencryption_sector_bytes(state) || block_bytes > DEVICE_PIECE_BYTES)
		return unsupported(error, "%s checksums of %" PRIu64 " bytes are not supported",
				   state->hash, block_bytes);
	state->block_bytes = (uint32_t)block_bytes;
	return 0;
}

/* Its number, or -1. */
static int find_backup(struct json_object *json, const char *flag)
{
	for (int i = 0; luks_json_entry(json, "segments", i); i++) {
		if (luks_json_listed(luks_json_entry(json, "segments", i), "flags", flag))
			return i;
	}
	return -1;
}

static int read_form(struct luks_reencryption *state, enum luks_form form, struct error *error)
{
	struct json_object *json = state->header->json;
	const int number = find_backup(json, form == LUKS_OLD ? "backup-previous" : "backup-final");
	struct json_object *object = luks_json_entry(json, "segments", number);
	struct luks_segment *segment = &state->forms[form];

	if (number < 0)
		return damaged(error, "a backup segment is missing");
	state->segment_numbers[form] = number;
	luks_metadata_segment(json, number, segment);
	if (segment->offset_bytes > SIZE_LIMIT_BYTES / 4)
		return damaged(error, "the data's offset is too large");
	if (luks_json_is(object, "type", "linear")) {
		*segment = (struct luks_segment){.sector_bytes = LUKS_UNIT_BYTES,
						 .offset_bytes = segment->offset_bytes,
						 .size_bytes = segment->size_bytes};
		return 0;
	}
	if (!luks_json_is(object, "type", "crypt") || luks_json_member(object, "integrity") ||
	    luks_json_number(object, "iv_tweak") || !is_power_of_2(segment->sector_bytes) ||
	    segment->sector_bytes > LUKS_SECTOR_MAX_BYTES ||
	    segment->key_bytes > LUKS_KEY_MAX_BYTES)
		return unsupported(error, "segment %d is of a kind that is not supported", number);
	state->digests[form] = luks_metadata_digest_of(json, "segments", number);
	return 0;
}

static int read_geometry(struct luks_reencryption *state, struct error *error)
{
	struct json_object *json = state->header->json;
	struct json_object *moved =
		luks_json_entry(json, "segments", find_backup(json, "backup-moved-segment"));
	const uint64_t old_bytes = state->forms[LUKS_OLD].offset_bytes;
	const uint64_t new_bytes = state->forms[LUKS_NEW].offset_bytes;

	state->moved_bytes = luks_json_number(moved, "size");
	state->moved_offset_bytes = luks_json_number(moved, "offset");
	if (!state->digests[LUKS_OLD] != (state->mode == LUKS_ENCRYPT) ||
	    !state->digests[LUKS_NEW] != (state->mode == LUKS_DECRYPT))
		return damaged(error, "its segments contradict its mode");
	if ((state->is_backward ? new_bytes < old_bytes : new_bytes > old_bytes) ||
	    (moved && (!state->moved_bytes || state->moved_offset_bytes > SIZE_LIMIT_BYTES / 4 ||
		       state->mode != (state->is_backward ? LUKS_ENCRYPT : LUKS_DECRYPT))))
		return damaged(error, "its segments contradict its direction");
	return 0;
}

/* Whether a segment says that the data from that offset on is in that form, and in its place. */
static bool has_form(const struct luks_reencryption *state, int number, enum luks_form form,
		     uint64_t offset_bytes)
{
	struct json_object *object = luks_json_entry(state->header->json, "segments", number);

	if (luks_json_number(object, "offset") !=
	    luks_reencryption_place(state, form, offset_bytes))
		return false;
	if (!state->digests[form])
		return luks_json_is(object, "type", "linear");
	return luks_json_is(object, "type", "crypt") && !luks_json_member(object, "integrity") &&
	       luks_json_is(object, "encryption", state->forms[form].cipher) &&
	       luks_json_number(object, "sector_size") == state->forms[form].sector_bytes &&
	       luks_json_number(object, "iv_tweak") == offset_bytes / LUKS_UNIT_BYTES &&
	       luks_json_lists(state->digests[form], "segments", number);
}

static int add_segment(struct luks_reencryption *state, int number, uint64_t size_bytes,
		       struct error *error)
{
	struct json_object *object = luks_json_entry(state->header->json, "segments", number);
	const uint64_t at = state->size_bytes;
	const struct luks_range range = {at, at + size_bytes};
	const bool is_hot = luks_json_listed(object, "flags", "in-reencryption");
	const bool is_new = has_form(state, number, LUKS_NEW, at);

	if (size_bytes % luks_reencryption_sector_bytes(state))
		return damaged(error,
			       "segment %d is not whole sectors; the image is truncated, or has "
			       "bytes added",
			       number);
	if (is_hot && is_new && !luks_range_bytes(state->hot))
		state->hot = range;
	else if (!is_hot && is_new && !luks_range_bytes(state->done))
		state->done = range;
	else if (is_hot || !has_form(state, number, LUKS_OLD, at) ||
		 (at < state->moved_bytes && range.end_bytes != state->moved_bytes))
		return damaged(error, "segment %d is out of place", number);
	state->size_bytes = range.end_bytes;
	return 0;
}

static int read_segments(struct luks_reencryption *state, const struct device *data,
			 struct error *error)
{
	const uint64_t end_bytes = round_down(data->size_bytes, LUKS_UNIT_BYTES);
	const uint64_t start_bytes =
		max_u64(state->forms[LUKS_OLD].offset_bytes, state->forms[LUKS_NEW].offset_bytes);

	for (int i = 0;; i++) {
		struct json_object *object = luks_json_entry(state->header->json, "segments", i);
		const uint64_t room_bytes =
			end_bytes - min_u64(end_bytes, start_bytes + state->size_bytes);
		const uint64_t size_bytes = luks_json_number(object, "size");

		if (!object || luks_json_listed(object, "flags", "backup-*"))
			return 0;
		if (room_bytes == 0 || size_bytes > room_bytes)
			return damaged(error, "the image is truncated, or only a header");
		state->is_fixed = size_bytes;
		if (add_segment(state, i, size_bytes ? size_bytes : room_bytes, error) < 0)
			return -1;
	}
}

/* The moved part goes last, and in one zone. The rest goes in the reencryption's direction. */
static bool is_in_order(const struct luks_reencryption *state)
{
	const struct luks_range done = state->done, hot = state->hot;
	const uint64_t moved_bytes = state->moved_bytes;

	if (moved_bytes > state->size_bytes)
		return false;
	if (luks_reencryption_is_done(state))
		return true;
	if (state->is_backward
		    ? done.end_bytes != state->size_bytes || done.start_bytes < moved_bytes
		    : done.start_bytes != moved_bytes)
		return false;
	if (!luks_range_bytes(hot))
		return true;
	if (hot.start_bytes < moved_bytes)
		return hot.start_bytes == 0 && hot.end_bytes == moved_bytes &&
		       luks_range_bytes(done) == state->size_bytes - moved_bytes;
	return state->is_backward ? hot.end_bytes == done.start_bytes
				  : hot.start_bytes == done.end_bytes;
}

static int check_places(const struct luks_reencryption *state, const struct device *data,
			struct error *error)
{
	const uint64_t first_bytes =
		state->header->device == data ? luks_header_bytes(state->header) : 0;
	const uint64_t new_bytes = state->forms[LUKS_NEW].offset_bytes;
	const uint64_t hot_bytes = luks_range_bytes(state->hot);

	if (!is_in_order(state))
		return damaged(error, "its segments are out of order");
	if (new_bytes < first_bytes)
		return unsupported(error, "this is a detached header; name it with --header, and "
					  "give the data as IMAGE");
	if (luks_reencryption_is_done(state))
		return 0;
	if ((state->moved_bytes < state->size_bytes &&
	     luks_reencryption_place(state, LUKS_OLD, state->moved_bytes) < first_bytes) ||
	    !device_contains(data, state->moved_offset_bytes, state->moved_bytes) ||
	    (state->moved_bytes &&
	     (state->is_backward ? state->moved_offset_bytes < new_bytes + state->size_bytes
				 : state->moved_offset_bytes != new_bytes)))
		return damaged(error, "the old data is out of place, or the image is truncated");
	if (hot_bytes > luks_reencryption_capacity(state, state->hot.start_bytes) ||
	    (state->block_bytes && !luks_reencryption_distance(state, state->hot.start_bytes) &&
	     hot_bytes % state->block_bytes))
		return damaged(error, "its resilience does not cover its hot zone");
	return 0;
}

/* Nothing vouches for this range, so one that touches the volume is ignored. */
static void read_stale(struct luks_reencryption *state)
{
	struct json_object *slot = luks_json_entry(state->header->json, "keyslots", state->keyslot);
	const uint64_t offset_bytes = state->forms[LUKS_NEW].offset_bytes;
	const struct luks_range stale = {luks_json_number(slot, "stale_start"),
					 luks_json_number(slot, "stale_end")};

	if (stale.start_bytes < stale.end_bytes &&
	    (stale.end_bytes <= offset_bytes ||
	     stale.start_bytes >= offset_bytes + state->size_bytes))
		state->stale = stale;
}

int luks_reencryption_load(struct luks_reencryption *state, struct luks_header *header,
			   const struct device *data, struct error *error)
{
	*state = (struct luks_reencryption){.header = header};
	if (read_requirement(state, error) == 0 && read_form(state, LUKS_OLD, error) == 0 &&
	    read_form(state, LUKS_NEW, error) == 0 && read_keyslot(state, error) == 0 &&
	    read_geometry(state, error) == 0 && read_segments(state, data, error) == 0) {
		if (luks_reencryption_is_idle(state)) {
			state->done = (struct luks_range){0, state->size_bytes};
			state->hot = (struct luks_range){0};
			read_stale(state);
		}
		if (!luks_range_bytes(state->done))
			state->done.start_bytes = state->done.end_bytes =
				state->is_backward ? state->size_bytes : state->moved_bytes;
		if (check_places(state, data, error) == 0)
			return 0;
	}
	return error_prefix(error, "an unfinished reencryption");
}

bool luks_reencryption_describe(const struct luks_reencryption *state, struct json_object *object)
{
	struct json_object *member = describe_object(object, "reencryption");

	return member && describe_text(member, "mode", luks_mode_names[state->mode]) &&
	       describe_text(member, "resilience", luks_reencryption_area_type(state)) &&
	       describe_number(member, "done_bytes", luks_range_bytes(state->done)) &&
	       describe_number(member, "hot_bytes", luks_range_bytes(state->hot));
}
