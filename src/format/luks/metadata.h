/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keyslots, digests and segments, as members of LUKS2's JSON. The JSON itself is the model, so what
 * Lamina does not know stays in it. A LUKS1 header is translated into the same form.
 */
#pragma once

#include <json.h>

#include "format/luks/keyslot.h"

/* The unit of offsets in LUKS1 and in cryptsetup's options, and the smallest sector. */
#define LUKS_UNIT_BYTES 512
#define LUKS_SECTOR_MAX_BYTES 4096
/* Of keyslots' areas. */
#define LUKS_ALIGNMENT_BYTES (4 * KIB)

/* Each copy of LUKS2's metadata is a binary part and then JSON: a power of two in this range. */
#define LUKS2_BINARY_BYTES (4 * KIB)
#define LUKS2_COPY_MIN_BYTES (16 * KIB)
#define LUKS2_COPY_MAX_BYTES (4 * MIB)
#define LUKS2_KEYSLOTS_MAX_BYTES (128 * MIB)

static inline bool luks2_is_copy_size(uint64_t bytes)
{
	return is_power_of_2(bytes) && bytes >= LUKS2_COPY_MIN_BYTES &&
	       bytes <= LUKS2_COPY_MAX_BYTES;
}

enum luks_priority {
	LUKS_PRIORITY_IGNORE,
	LUKS_PRIORITY_NORMAL,
	LUKS_PRIORITY_PREFER,
};

/* A run of the data. */
struct luks_segment {
	char cipher[LUKS_CIPHER_BYTES];
	size_t key_bytes; /* 0 if no keyslot holds the key. */
	uint32_t sector_bytes;
	uint64_t offset_bytes;
	uint64_t size_bytes;		 /* 0: up to the device's end. */
	char integrity[LUKS_NAME_BYTES]; /* Such as "hmac(sha256)", or empty: see integrity.h. */
	uint32_t mac_key_bytes;		 /* 0: the usual. */
};

/* A path is names with dots between. What is absent gives NULL, an empty text, 0 or false. */
struct json_object *luks_json_member(struct json_object *object, const char *path);
const char *luks_json_text(struct json_object *object, const char *path);
uint64_t luks_json_number(struct json_object *object, const char *path);
bool luks_json_is(struct json_object *object, const char *path, const char *text);
/* The first text of an array that fits the pattern of fnmatch. */
const char *luks_json_listed(struct json_object *object, const char *path, const char *pattern);
/* Whether an array names the entry of that number. */
bool luks_json_lists(struct json_object *object, const char *path, int number);
/* A member of "keyslots", "segments", "digests" or "tokens". */
struct json_object *luks_json_entry(struct json_object *json, const char *section, int number);

/*
 * Takes any JSON, and applies cryptsetup's rules: ERROR_DAMAGED if it breaks one. The calls below
 * are for JSON that passed, or that they made.
 */
int luks_metadata_validate(struct json_object *json, uint64_t copy_bytes, struct error *error);

/* With nothing in its sections. NULL if memory ran out. */
struct json_object *luks_metadata_new(uint64_t copy_bytes, uint64_t keyslots_bytes);

/* The digest that lists this one of the "keyslots" or "segments", or NULL. */
struct json_object *luks_metadata_digest_of(struct json_object *json, const char *section,
					    int number);

/* Whether the keyslot is in use, and holds the key of some segment. */
bool luks_metadata_is_bound(struct json_object *json, int keyslot);
enum luks_priority luks_metadata_priority(struct json_object *json, int keyslot);

void luks_metadata_segment(struct json_object *json, int number, struct luks_segment *segment);

/* What these two give without an error is within the limits of keyslot.h, and supported. */
int luks_metadata_digest(struct json_object *json, const char *section, int number,
			 struct luks_digest *digest, struct error *error);
int luks_metadata_keyslot(struct json_object *json, int number, struct luks_keyslot *slot,
			  struct error *error);

/* Deletes a keyslot, and takes it out of its digest's list. The tokens are left as they are. */
void luks_metadata_unlink_keyslot(struct json_object *json, int number);
/* The same, and takes it out of the tokens' lists. A digest that then serves nothing goes too. */
void luks_metadata_remove_keyslot(struct json_object *json, int number);

/* These add an entry, whose digest must be there already. False if memory ran out. */
bool luks_metadata_add_token(struct json_object *json, int number, const char *type, int keyslot);
bool luks_metadata_add_digest(struct json_object *json, int number,
			      const struct luks_digest *digest);
bool luks_metadata_add_segment(struct json_object *json, int number,
			       const struct luks_segment *segment, struct json_object *digest);
bool luks_metadata_add_keyslot(struct json_object *json, int number,
			       const struct luks_keyslot *slot, struct json_object *digest);
