/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/reencryption/record.h"

#include <stdio.h>
#include <string.h>

#include "format/luks/decimal.h"
#include "format/luks/edit.h"
#include "util/describe.h"

/* cryptsetup's limit. */
#define DIGESTS_MAX 8

static bool append_text(struct json_object *array, const char *text)
{
	return describe_element(array, json_object_new_string(text));
}

static bool set_decimal(struct json_object *object, const char *key, uint64_t number)
{
	return describe_text(object, key, decimal(number).text);
}

static bool add_segment(const struct luks_reencryption *state, int number, enum luks_form form,
			uint64_t start_bytes, uint64_t offset_bytes, uint64_t size_bytes,
			const char *flag)
{
	struct json_object *json = state->header->json, *object;
	struct luks_segment segment = state->forms[form];

	segment.offset_bytes = offset_bytes;
	segment.size_bytes = size_bytes;
	if (!luks_metadata_add_segment(json, number, &segment, state->digests[form]))
		return false;
	object = luks_json_entry(json, "segments", number);
	if (flag && !append_text(describe_array(object, "flags"), flag))
		return false;
	if (state->digests[form])
		return set_decimal(object, "iv_tweak", start_bytes / LUKS_UNIT_BYTES);
	json_object_object_del(object, "iv_tweak");
	json_object_object_del(object, "encryption");
	json_object_object_del(object, "sector_size");
	return describe_text(object, "type", "linear");
}

static bool add_form(const struct luks_reencryption *state, int number, enum luks_form form,
		     const char *flag)
{
	return add_segment(state, number, form, 0, state->forms[form].offset_bytes,
			   state->forms[form].size_bytes, flag);
}

static bool add_piece(const struct luks_reencryption *state, int number, struct luks_piece piece)
{
	const bool is_hot = piece.form == LUKS_HOT;
	const uint64_t start_bytes = piece.range.start_bytes;
	const bool is_dynamic = !state->is_fixed && !is_hot && start_bytes >= state->moved_bytes &&
				piece.range.end_bytes == state->size_bytes;

	if (!add_segment(state, number, is_hot ? LUKS_NEW : piece.form, start_bytes,
			 luks_reencryption_place(state, piece.form, start_bytes),
			 is_dynamic ? 0 : luks_range_bytes(piece.range),
			 is_hot ? "in-reencryption" : NULL))
		return false;
	/* A hot zone has both keys. */
	return !is_hot || state->mode != LUKS_REENCRYPT ||
	       state->digests[LUKS_OLD] == state->digests[LUKS_NEW] ||
	       append_text(luks_json_member(state->digests[LUKS_OLD], "segments"),
			   decimal((uint64_t)number).text);
}

static bool clear_segments(struct json_object *json)
{
	struct json_object_iter digest;

	json_object_object_foreachC(luks_json_member(json, "digests"), digest)
	{
		if (!describe_array(digest.val, "segments"))
			return false;
	}
	return describe_object(json, "segments");
}

int luks_record_segments(struct luks_reencryption *state, struct error *error)
{
	struct luks_piece pieces[LUKS_PIECES_MAX];
	const int count = (int)luks_reencryption_pieces(state, pieces);
	bool is_whole = clear_segments(state->header->json);

	for (int i = 0; is_whole && i < count; i++)
		is_whole = add_piece(state, i, pieces[i]);
	state->segment_numbers[LUKS_OLD] = count;
	state->segment_numbers[LUKS_NEW] = count + 1;
	if (is_whole && add_form(state, count, LUKS_OLD, "backup-previous") &&
	    add_form(state, count + 1, LUKS_NEW, "backup-final") &&
	    (!state->moved_bytes ||
	     add_segment(state, count + 2, LUKS_OLD, 0, state->moved_offset_bytes,
			 state->moved_bytes, "backup-moved-segment")))
		return 0;
	return error_no_memory(error);
}

static void remove_unused_digests(struct json_object *json)
{
	for (int i = 0; i < DIGESTS_MAX; i++) {
		struct json_object *digest = luks_json_entry(json, "digests", i);

		if (!luks_json_listed(digest, "keyslots", "*") &&
		    !luks_json_listed(digest, "segments", "*"))
			json_object_object_del(luks_json_member(json, "digests"),
					       decimal((uint64_t)i).text);
	}
}

struct json_object *luks_record_digest(struct luks_header *header, struct json_object *model,
				       const struct secret *key, struct error *error)
{
	struct luks_parameters parameters = {.version = 2,
					     .cost.time_ms = luks_json_number(model, "iterations") >
							     LUKS_PBKDF2_ITERATIONS_MIN};
	struct luks_digest digest;
	int number = 0;

	snprintf(parameters.cost.kdf.hash, sizeof(parameters.cost.kdf.hash), "%s",
		 luks_json_text(model, "hash"));
	while (luks_json_entry(header->json, "digests", number))
		number++;
	if (number >= DIGESTS_MAX) {
		error_format(error, ERROR_USAGE,
			     "the header has too many digests; remove some unbound keyslots");
		return NULL;
	}
	if (luks_make_digest(&parameters, key, &digest, error) < 0)
		return NULL;
	if (luks_metadata_add_digest(header->json, number, &digest))
		return luks_json_entry(header->json, "digests", number);
	(void)error_no_memory(error);
	return NULL;
}

static bool add_keyslot(const struct luks_reencryption *state, const char *name)
{
	struct json_object *slot =
		describe_object(luks_json_member(state->header->json, "keyslots"), name);
	struct json_object *area = slot ? describe_object(slot, "area") : NULL;

	return area && describe_text(slot, "type", "reencrypt") &&
	       describe_number(slot, "key_size", 1) &&
	       describe_text(slot, "mode", luks_mode_names[state->mode]) &&
	       describe_text(slot, "direction", state->is_backward ? "backward" : "forward") &&
	       describe_number(slot, "priority", LUKS_PRIORITY_IGNORE) &&
	       describe_text(area, "type", luks_reencryption_area_type(state)) &&
	       set_decimal(area, "offset", state->area_offset_bytes) &&
	       set_decimal(area, "size", state->area_bytes) &&
	       (state->resilience != LUKS_RESILIENCE_CHECKSUM ||
		(describe_text(area, "hash", state->hash) &&
		 describe_number(area, "sector_size", state->block_bytes))) &&
	       (!state->shift_bytes || set_decimal(area, "shift_size", state->shift_bytes)) &&
	       /* cryptsetup ignores these two, and they go when the keyslot does. */
	       (!luks_range_bytes(state->stale) ||
		(set_decimal(slot, "stale_start", state->stale.start_bytes) &&
		 set_decimal(slot, "stale_end", state->stale.end_bytes)));
}

int luks_record_parameters(const struct luks_reencryption *state, const struct luks_keys *keys,
			   struct error *error)
{
	const struct decimal name = decimal((uint64_t)state->keyslot);
	struct json_object *json = state->header->json, *digest, *requirements;
	struct secret *statement = luks_reencryption_statement(state, keys, error);

	if (!statement)
		return -1;
	if (luks_json_entry(json, "keyslots", state->keyslot))
		luks_metadata_remove_keyslot(json, state->keyslot);
	digest = luks_record_digest(
		state->header, state->digests[state->mode == LUKS_DECRYPT ? LUKS_OLD : LUKS_NEW],
		statement, error);
	secret_free(statement);
	if (!digest)
		return -1;
	requirements = describe_object(luks_json_member(json, "config"), "requirements");
	if (requirements && add_keyslot(state, name.text) &&
	    append_text(luks_json_member(digest, "keyslots"), name.text) &&
	    append_text(describe_array(requirements, "mandatory"),
			state->version == 3 ? "online-reencrypt-v3" : "online-reencrypt-v2"))
		return 0;
	return error_no_memory(error);
}

int luks_record_end(struct luks_reencryption *state, struct error *error)
{
	struct json_object *json = state->header->json, *old = state->digests[LUKS_OLD];

	for (int i = 0; old && old != state->digests[LUKS_NEW] && i < LUKS2_KEYSLOTS; i++) {
		if (luks_metadata_digest_of(json, "keyslots", i) == old)
			luks_metadata_remove_keyslot(json, i);
	}
	luks_metadata_remove_keyslot(json, state->keyslot);
	json_object_object_del(luks_json_member(json, "config"), "requirements");
	if (!clear_segments(json) || !add_form(state, 0, LUKS_NEW, NULL))
		return error_no_memory(error);
	state->digests[LUKS_OLD] = NULL;
	remove_unused_digests(json);
	return 0;
}

int luks_record_idling(const struct luks_reencryption *state, struct secret *key,
		       struct error *error)
{
	struct luks_reencryption idle = {
		.header = state->header,
		.version = 2,
		.forms = {state->forms[LUKS_NEW], state->forms[LUKS_NEW]},
		.digests = {state->digests[LUKS_NEW], state->digests[LUKS_NEW]},
		.keyslot = state->keyslot,
		.area_offset_bytes = state->area_offset_bytes,
		.area_bytes = state->area_bytes,
		.size_bytes = state->size_bytes,
		/* The volume must not grow into what is yet to be wiped. */
		.is_fixed = state->is_fixed ||
			    (luks_range_bytes(state->stale) &&
			     state->stale.end_bytes > state->forms[LUKS_NEW].offset_bytes),
		.stale = state->stale,
		.done.end_bytes = round_down(state->size_bytes - 1, LUKS_SECTOR_MAX_BYTES),
	};

	if (luks_record_segments(&idle, error) < 0)
		return -1;
	return luks_record_parameters(&idle, &(struct luks_keys){{key, key}}, error);
}

int luks_record_successor(struct luks_header *header, int old, int new, struct error *error)
{
	const enum luks_priority priority = luks_metadata_priority(header->json, old);
	struct json_object_iter token;

	json_object_object_foreachC(luks_json_member(header->json, "tokens"), token)
	{
		if (luks_json_lists(token.val, "keyslots", old) &&
		    !append_text(luks_json_member(token.val, "keyslots"),
				 decimal((uint64_t) new).text))
			return error_no_memory(error);
	}
	if (priority != LUKS_PRIORITY_NORMAL &&
	    !describe_number(luks_json_entry(header->json, "keyslots", new), "priority", priority))
		return error_no_memory(error);
	return 0;
}

int luks_take_keyslot(const struct luks_header *header, struct error *error)
{
	const int number = luks_free_keyslot(header);

	if (number >= 0)
		return number;
	return error_set(error, ERROR_USAGE,
			 "reencryption needs a free keyslot for each one in use, and one more");
}

struct luks_range luks_next_gap(const struct luks_header *header, uint64_t offset_bytes)
{
	const uint64_t start_bytes = luks_find_gap(header, offset_bytes, LUKS_ALIGNMENT_BYTES);
	uint64_t end_bytes = min_u64(luks_header_bytes(header), header->device->size_bytes);
	struct json_object_iter slot;

	json_object_object_foreachC(luks_json_member(header->json, "keyslots"), slot)
	{
		if (luks_json_number(slot.val, "area.offset") > start_bytes)
			end_bytes = min_u64(end_bytes, luks_json_number(slot.val, "area.offset"));
	}
	return (struct luks_range){
		start_bytes, max_u64(start_bytes, round_down(end_bytes, LUKS_ALIGNMENT_BYTES))};
}
