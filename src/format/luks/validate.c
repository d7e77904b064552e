/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The rules that cryptsetup applies to LUKS2's JSON, and one limit. The time taken is close to
 * linear. */
#include "format/luks/metadata.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "util/describe.h"

#define refuse(error, ...) error_set(error, ERROR_DAMAGED, __VA_ARGS__)
#define ONLINE_REENCRYPTION "online-reencrypt?(-v+([0-9]))"
/*
 * Of a section, and of a list that names its entries: twice what cryptsetup can use. Entries are
 * compared with each other later, which would take minutes with many thousands of them.
 */
#define ENTRIES_MAX 64

enum field_type {
	TEXT,	 /* Not empty. */
	DECIMAL, /* 64 bits, as a string. */
	UNITS,	 /* The same, and a multiple of 512. */
	INTEGER,
	UINT32,
	OBJECT,
	TEXTS, /* An array. */
};

/* A member that must be there, unless it has a condition that does not hold. */
struct field {
	const char *path;
	enum field_type type;
	const char *pattern;	/* That a TEXT must fit, for fnmatch with FNM_EXTMATCH. */
	const char *if_path;	/* The condition: this one is there, */
	const char *if_pattern; /* and fits this, if that is set. */
};

#define OPTIONAL(path, type)                                                                       \
	{                                                                                          \
		path, type, .if_path = (path)                                                      \
	}
#define IF(path, pattern) .if_path = (path), .if_pattern = (pattern)
#define IF_CRYPT IF("type", "?(hw-opal-)crypt")
#define IF_ARGON2 IF("kdf.type", "argon2i?(d)")

/* clang-format off */
static const struct field top_fields[] = {
	{"keyslots", .type = OBJECT}, {"tokens", .type = OBJECT}, {"segments", .type = OBJECT},
	{"digests", .type = OBJECT}, {"segments.0", .type = OBJECT},
	{"config.json_size", .type = DECIMAL}, {"config.keyslots_size", .type = DECIMAL},
	OPTIONAL("config.flags", TEXTS), OPTIONAL("config.requirements", OBJECT),
	OPTIONAL("config.requirements.mandatory", TEXTS), {0}};
static const struct field token_fields[] = {
	{"type", .type = TEXT}, {"keyslots", .type = TEXTS}, {0}};
static const struct field digest_fields[] = {
	{"type", .type = TEXT}, {"keyslots", .type = TEXTS}, {"segments", .type = TEXTS}, {0}};
static const struct field segment_fields[] = {
	{"type", .type = TEXT}, {"offset", .type = UNITS}, {"size", .type = TEXT},
	{"size", UNITS, IF("size", "!(dynamic)")}, OPTIONAL("flags", TEXTS),
	{"iv_tweak", DECIMAL, IF_CRYPT}, {"encryption", TEXT, IF_CRYPT},
	{"sector_size", UINT32, IF_CRYPT}, {"integrity.type", TEXT, IF("integrity", NULL)},
	{"integrity.journal_encryption", TEXT, IF("integrity", NULL)},
	{"integrity.journal_integrity", TEXT, IF("integrity", NULL)},
	{"opal_segment_number", INTEGER, IF("type", "hw-opal*")},
	{"opal_key_size", INTEGER, IF("type", "hw-opal*")},
	{"opal_segment_size", DECIMAL, IF("type", "hw-opal*")}, {0}};
static const struct field keyslot_fields[] = {
	{"type", .type = TEXT}, {"key_size", .type = UINT32}, {"area.type", .type = TEXT},
	{"area.offset", .type = DECIMAL}, {"area.size", .type = DECIMAL}, {0}};
static const struct field passphrase_fields[] = {
	{"af.type", TEXT, .pattern = "luks1"}, {"af.hash", .type = TEXT},
	{"af.stripes", .type = INTEGER}, {"area.type", TEXT, .pattern = "raw"},
	{"area.encryption", .type = TEXT}, {"area.key_size", .type = INTEGER},
	{"kdf.type", .type = TEXT}, {"kdf.salt", TEXT, IF("kdf.type", "@(pbkdf2|argon2i?(d))")},
	{"kdf.hash", TEXT, IF("kdf.type", "pbkdf2")},
	{"kdf.iterations", INTEGER, IF("kdf.type", "pbkdf2")},
	{"kdf.time", INTEGER, IF_ARGON2}, {"kdf.memory", INTEGER, IF_ARGON2},
	{"kdf.cpus", INTEGER, IF_ARGON2}, {0}};
static const struct field reencryption_fields[] = {
	{"mode", TEXT, .pattern = "@(reencrypt|encrypt|decrypt)"},
	{"direction", TEXT, .pattern = "@(forward|backward)"},
	{"area.hash", TEXT, IF("area.type", "?(datashift-)checksum")},
	{"area.sector_size", UINT32, IF("area.type", "?(datashift-)checksum")},
	{"area.shift_size", UNITS, IF("area.type", "datashift?(-checksum|-journal)")}, {0}};
/* clang-format on */

struct range {
	uint64_t start_bytes, end_bytes;
};

struct validation {
	struct json_object *json;
	/* For each name of a keyslot, and of a segment: whether just one digest lists it. */
	struct json_object *keyslot_digests, *segment_digests;
	struct range *ranges; /* Of the segments, and then of the keyslots. */
	size_t range_count;
	uint64_t areas_start_bytes, areas_end_bytes;
	unsigned reencryption_keyslots;
	struct error *error;
};

/* An extended pattern is slow on a long text, and the start is enough to tell. */
static bool fits(const char *text, const char *pattern)
{
	char start[LUKS_NAME_BYTES] = "";

	memcpy(start, text, strnlen(text, sizeof(start) - 1));
	return fnmatch(pattern, start, FNM_EXTMATCH) == 0;
}

static bool is_decimal(const char *text)
{
	errno = 0;
	return text[0] && !text[strspn(text, "0123456789")] &&
	       (strtoull(text, NULL, 10) < ULLONG_MAX || errno == 0);
}

static bool is_sound(struct json_object *object, const struct field *field)
{
	struct json_object *value = luks_json_member(object, field->path);
	const char *text = luks_json_text(object, field->path);

	switch (field->type) {
	case TEXT:
		return text[0] && (!field->pattern || fits(text, field->pattern));
	case DECIMAL:
		return is_decimal(text);
	case UNITS:
		return is_decimal(text) &&
		       luks_json_number(object, field->path) % LUKS_UNIT_BYTES == 0;
	case INTEGER:
		return json_object_is_type(value, json_type_int);
	case UINT32:
		return json_object_is_type(value, json_type_int) &&
		       (uint64_t)json_object_get_int64(value) <= UINT32_MAX;
	case OBJECT:
		return json_object_is_type(value, json_type_object);
	default:
		if (!json_object_is_type(value, json_type_array))
			return false;
		for (size_t i = 0; i < json_object_array_length(value); i++) {
			if (!json_object_is_type(json_object_array_get_idx(value, i),
						 json_type_string))
				return false;
		}
		return true;
	}
}

static int check_fields(struct json_object *object, const struct field *field, struct error *error)
{
	for (; field->path; field++) {
		if (field->if_path &&
		    (!luks_json_member(object, field->if_path) ||
		     (field->if_pattern &&
		      !fits(luks_json_text(object, field->if_path), field->if_pattern))))
			continue;
		if (!is_sound(object, field))
			return refuse(error, "'%s' is missing or wrong", field->path);
	}
	return 0;
}

/* All that a token or digest lists must exist. If there is a tally, they are added to it. */
static int check_list(const struct validation *state, struct json_object *entry,
		      const char *section, struct json_object *tally)
{
	struct json_object *list = luks_json_member(entry, section);

	if (json_object_array_length(list) > ENTRIES_MAX)
		return refuse(state->error, "it lists more than %d %s", ENTRIES_MAX, section);
	for (size_t i = 0; i < json_object_array_length(list); i++) {
		const char *name = json_object_get_string(json_object_array_get_idx(list, i));

		if (!json_object_object_get(luks_json_member(state->json, section), name))
			return refuse(state->error, "'%.20s' is not among the %s", name, section);
		if (tally && !describe_flag(tally, name, !json_object_object_get(tally, name)))
			return error_no_memory(state->error);
	}
	return 0;
}

static int check_token(struct validation *state, const char *name, struct json_object *token)
{
	return check_list(state, token, "keyslots", NULL);
}

static int check_digest(struct validation *state, const char *name, struct json_object *digest)
{
	if (check_list(state, digest, "keyslots", state->keyslot_digests) < 0)
		return -1;
	return check_list(state, digest, "segments", state->segment_digests);
}

static int check_segment(struct validation *state, const char *name, struct json_object *segment)
{
	uint64_t size_bytes = luks_json_number(segment, "size");
	uint64_t sector_bytes = luks_json_number(segment, "sector_size");

	if (size_bytes ? size_bytes > UINT64_MAX - luks_json_number(segment, "offset")
		       : !luks_json_is(segment, "size", "dynamic"))
		return refuse(state->error, "its size is wrong");
	if (!fits(luks_json_text(segment, "type"), "?(hw-opal-)crypt"))
		return 0;
	if (sector_bytes == 0 || sector_bytes % LUKS_UNIT_BYTES || size_bytes % sector_bytes)
		return refuse(state->error, "its sector size is wrong");
	if (!json_object_object_get(state->segment_digests, name))
		return refuse(state->error, "it has no digest");
	return 0;
}

static int check_keyslot(struct validation *state, const char *name, struct json_object *slot)
{
	uint64_t offset_bytes = luks_json_number(slot, "area.offset");
	uint64_t size_bytes = luks_json_number(slot, "area.size");

	if (offset_bytes < state->areas_start_bytes || offset_bytes > state->areas_end_bytes ||
	    size_bytes == 0 || size_bytes > state->areas_end_bytes - offset_bytes)
		return refuse(state->error, "it lies outside the area for keyslots");
	state->ranges[state->range_count++] =
		(struct range){offset_bytes, offset_bytes + size_bytes};
	if (luks_json_is(slot, "type", "reencrypt")) {
		state->reencryption_keyslots++;
		if (luks_json_number(slot, "key_size") != 1)
			return refuse(state->error, "its key size is wrong");
		return check_fields(slot, reencryption_fields, state->error);
	}
	if (!luks_json_is(slot, "type", "luks2"))
		return 0;
	if (!json_object_get_boolean(json_object_object_get(state->keyslot_digests, name)))
		return refuse(state->error, "it has no digest, or several");
	return check_fields(slot, passphrase_fields, state->error);
}

static int check_section(struct validation *state, const char *section, const struct field *fields,
			 int (*check)(struct validation *, const char *, struct json_object *))
{
	struct json_object_iter entry;

	if (json_object_object_length(luks_json_member(state->json, section)) > ENTRIES_MAX)
		return refuse(state->error, "it has more than %d %s", ENTRIES_MAX, section);
	json_object_object_foreachC(luks_json_member(state->json, section), entry)
	{
		if (!is_decimal(entry.key))
			return refuse(state->error, "one of the %s has no number", section);
		if (check_fields(entry.val, fields, state->error) < 0 ||
		    check(state, entry.key, entry.val) < 0)
			return error_prefix(state->error, "%s.%.20s", section, entry.key);
	}
	return 0;
}

static int compare_starts(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	return (a->start_bytes > b->start_bytes) - (a->start_bytes < b->start_bytes);
}

/* Uses up the ranges. */
static int check_apart(struct validation *state, const char *section)
{
	qsort(state->ranges, state->range_count, sizeof(*state->ranges), compare_starts);
	for (; state->range_count > 1; state->range_count--) {
		const struct range *last = &state->ranges[state->range_count - 1];

		if (last[-1].end_bytes > last->start_bytes)
			return refuse(state->error, "two %s overlap", section);
	}
	state->range_count = 0;
	return 0;
}

/* Segments are numbered from 0: the data's first, and then those that reencryption keeps aside. */
static int check_segment_order(struct validation *state, int count)
{
	for (int i = 0; i < count; i++) {
		struct json_object *segment = luks_json_entry(state->json, "segments", i);
		uint64_t offset_bytes = luks_json_number(segment, "offset");
		uint64_t size_bytes = luks_json_number(segment, "size");

		if (i > 0 && luks_json_listed(segment, "flags", "backup-*"))
			continue;
		if (!segment || luks_json_listed(segment, "flags", "backup-*") ||
		    state->range_count != (size_t)i ||
		    (i > 0 && state->ranges[i - 1].end_bytes == UINT64_MAX))
			return refuse(state->error, "segment %d is missing or out of place", i);
		state->ranges[state->range_count++] = (struct range){
			offset_bytes, size_bytes ? offset_bytes + size_bytes : UINT64_MAX};
	}
	if (check_apart(state, "segments") < 0)
		return -1;
	/* The lowest is first now. At 0, the header is a detached one. */
	if (state->ranges[0].start_bytes && state->ranges[0].start_bytes < state->areas_end_bytes)
		return refuse(state->error, "the data overlaps the keyslots");
	return 0;
}

static bool are_alike(struct json_object *a, struct json_object *b)
{
	return luks_json_is(a, "type", luks_json_text(b, "type")) &&
	       luks_json_is(a, "encryption", luks_json_text(b, "encryption")) &&
	       luks_json_number(a, "sector_size") == luks_json_number(b, "sector_size");
}

/* A reencryption has one requirement, one keyslot, and data in either its old form or its new. */
static int check_reencryption(const struct validation *state, int segment_count)
{
	struct json_object *list = luks_json_member(state->json, "config.requirements.mandatory");
	struct json_object *previous = NULL, *final = NULL;
	unsigned required = 0;

	for (size_t i = 0; list && i < json_object_array_length(list); i++)
		required += fits(json_object_get_string(json_object_array_get_idx(list, i)),
				 ONLINE_REENCRYPTION);
	if (required > 1 || state->reencryption_keyslots != required)
		return refuse(state->error,
			      "the keyslots and requirements disagree on reencryption");
	for (int i = segment_count; required && i-- > 0;) {
		struct json_object *segment = luks_json_entry(state->json, "segments", i);

		if (luks_json_listed(segment, "flags", "backup-final"))
			final = segment;
		else if (luks_json_listed(segment, "flags", "backup-previous"))
			previous = segment;
		else if (!luks_json_listed(segment, "flags", "backup-*") &&
			 (!previous || !final ||
			  !(are_alike(segment, final) ||
			    (are_alike(segment, previous) &&
			     !luks_json_listed(segment, "flags", "in-reencryption")))))
			return refuse(state->error, "segment %d does not fit the reencryption", i);
	}
	return 0;
}

int luks_metadata_validate(struct json_object *json, uint64_t copy_bytes, struct error *error)
{
	uint64_t keyslots_bytes = luks_json_number(json, "config.keyslots_size");
	struct validation state = {.json = json,
				   .areas_start_bytes = 2 * copy_bytes,
				   .areas_end_bytes = 2 * copy_bytes + keyslots_bytes,
				   .error = error};
	int segments, keyslots, status = -1;

	if (check_fields(json, top_fields, error) < 0)
		return -1;
	if (luks_json_number(json, "config.json_size") != copy_bytes - LUKS2_BINARY_BYTES ||
	    keyslots_bytes % LUKS_ALIGNMENT_BYTES || keyslots_bytes > LUKS2_KEYSLOTS_MAX_BYTES)
		return refuse(error, "a size in its 'config' is wrong");
	segments = json_object_object_length(luks_json_member(json, "segments"));
	keyslots = json_object_object_length(luks_json_member(json, "keyslots"));
	state.ranges = calloc((size_t)segments + (size_t)keyslots, sizeof(*state.ranges));
	state.keyslot_digests = json_object_new_object();
	state.segment_digests = json_object_new_object();
	if (!state.ranges || !state.keyslot_digests || !state.segment_digests)
		(void)error_no_memory(error);
	else if (check_section(&state, "tokens", token_fields, check_token) == 0 &&
		 check_section(&state, "digests", digest_fields, check_digest) == 0 &&
		 check_section(&state, "segments", segment_fields, check_segment) == 0 &&
		 check_segment_order(&state, segments) == 0 &&
		 check_section(&state, "keyslots", keyslot_fields, check_keyslot) == 0 &&
		 check_apart(&state, "keyslots") == 0)
		status = check_reencryption(&state, segments);
	json_object_put(state.keyslot_digests);
	json_object_put(state.segment_digests);
	free(state.ranges);
	return status;
}
