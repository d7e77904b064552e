/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/metadata.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "crypto/sector_cipher.h"
#include "format/luks/decimal.h"
#include "util/describe.h"

struct json_object *luks_json_member(struct json_object *object, const char *path)
{
	char names[64];

	snprintf(names, sizeof(names), "%s", path);
	for (char *rest = names; rest;)
		object = json_object_object_get(object, strsep(&rest, "."));
	return object;
}

const char *luks_json_text(struct json_object *object, const char *path)
{
	struct json_object *value = luks_json_member(object, path);

	return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
}

uint64_t luks_json_number(struct json_object *object, const char *path)
{
	struct json_object *value = luks_json_member(object, path);
	int64_t number = json_object_get_int64(value);

	if (json_object_is_type(value, json_type_string))
		return strtoull(json_object_get_string(value), NULL, 10);
	return number > 0 ? (uint64_t)number : 0;
}

bool luks_json_is(struct json_object *object, const char *path, const char *text)
{
	return strcmp(luks_json_text(object, path), text) == 0;
}

const char *luks_json_listed(struct json_object *object, const char *path, const char *pattern)
{
	struct json_object *array = luks_json_member(object, path);

	for (size_t i = 0; array && i < json_object_array_length(array); i++) {
		const char *text = json_object_get_string(json_object_array_get_idx(array, i));

		if (fnmatch(pattern, text, 0) == 0)
			return text;
	}
	return NULL;
}

bool luks_json_lists(struct json_object *object, const char *path, int number)
{
	return luks_json_listed(object, path, decimal((uint64_t)number).text);
}

struct json_object *luks_json_entry(struct json_object *json, const char *section, int number)
{
	return luks_json_member(luks_json_member(json, section), decimal((uint64_t)number).text);
}

struct json_object *luks_metadata_digest_of(struct json_object *json, const char *section,
					    int number)
{
	struct json_object_iter digest;

	json_object_object_foreachC(luks_json_member(json, "digests"), digest)
	{
		if (luks_json_lists(digest.val, section, number))
			return digest.val;
	}
	return NULL;
}

bool luks_metadata_is_bound(struct json_object *json, int keyslot)
{
	return luks_json_listed(luks_metadata_digest_of(json, "keyslots", keyslot), "segments",
				"*");
}

enum luks_priority luks_metadata_priority(struct json_object *json, int keyslot)
{
	struct json_object *slot = luks_json_entry(json, "keyslots", keyslot);

	if (!luks_json_member(slot, "priority"))
		return LUKS_PRIORITY_NORMAL;
	return (enum luks_priority)min_u64(luks_json_number(slot, "priority"),
					   LUKS_PRIORITY_PREFER);
}

/* 0 for what is not a number of 32 bits. No field that is read with this may be 0. */
static uint32_t number_of(struct json_object *object, const char *path)
{
	uint64_t number = luks_json_number(object, path);

	return number <= UINT32_MAX ? (uint32_t)number : 0;
}

void luks_metadata_segment(struct json_object *json, int number, struct luks_segment *segment)
{
	struct json_object *object = luks_json_entry(json, "segments", number);
	struct json_object *digest = luks_metadata_digest_of(json, "segments", number);
	const char *keyslot = luks_json_listed(digest, "keyslots", "*");

	*segment = (struct luks_segment){
		.sector_bytes =
			(uint32_t)max_u64(number_of(object, "sector_size"), LUKS_UNIT_BYTES),
		.offset_bytes = luks_json_number(object, "offset"),
		.size_bytes = luks_json_number(object, "size"), /* "dynamic" gives 0. */
		.mac_key_bytes = number_of(object, "integrity.key_size"),
	};
	if (luks_json_member(object, "integrity"))
		snprintf(segment->integrity, sizeof(segment->integrity), "%s",
			 *luks_json_text(object, "integrity.type")
				 ? luks_json_text(object, "integrity.type")
				 : "none");
	snprintf(segment->cipher, sizeof(segment->cipher), "%s",
		 luks_json_text(object, "encryption"));
	if (keyslot)
		segment->key_bytes = number_of(
			json_object_object_get(luks_json_member(json, "keyslots"), keyslot),
			"key_size");
}

static int refuse_field(const char *key, struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "its '%s' is damaged", key);
}

static int read_name(struct json_object *object, const char *key, char *name, size_t room,
		     struct error *error)
{
	const char *text = luks_json_text(object, key);

	if ((size_t)snprintf(name, room, "%s", text) >= room)
		return error_set(error, ERROR_UNSUPPORTED, "the %s '%s...' is not supported", key,
				 name);
	return 0;
}

/* Gives how many there are. */
static int read_bytes(struct json_object *object, const char *key, uint8_t *bytes, size_t least,
		      size_t most, struct error *error)
{
	uint8_t decoded[LUKS_DIGEST_MAX_BYTES + 2]; /* The decoder wants room to spare. */
	int length = b64_pton(luks_json_text(object, key), decoded, sizeof(decoded));

	if (length < (int)least || length > (int)most)
		return refuse_field(key, error);
	memcpy(bytes, decoded, (size_t)length);
	return length;
}

/* A digest has the members of a keyslot's "kdf" among its own. */
static int read_kdf(struct json_object *object, struct luks_kdf *kdf, struct error *error)
{
	const char *type = luks_json_text(object, "type");

	if (strcmp(type, "pbkdf2") == 0) {
		kdf->type = LUKS_KDF_PBKDF2;
		kdf->iterations = number_of(object, "iterations");
		if (read_name(object, "hash", kdf->hash, sizeof(kdf->hash), error) < 0)
			return -1;
	} else if (strcmp(type, "argon2i") == 0 || strcmp(type, "argon2id") == 0) {
		kdf->type = strcmp(type, "argon2i") == 0 ? LUKS_KDF_ARGON2I : LUKS_KDF_ARGON2ID;
		kdf->iterations = number_of(object, "time");
		kdf->memory_kib = number_of(object, "memory");
		kdf->lanes = number_of(object, "cpus");
	} else {
		return error_set(error, ERROR_UNSUPPORTED,
				 "the key derivation '%.64s' is not supported", type);
	}
	if (read_bytes(object, "salt", kdf->salt, LUKS_SALT_BYTES, LUKS_SALT_BYTES, error) < 0)
		return -1;
	return luks_kdf_check(kdf, error);
}

static int expect_type(struct json_object *object, const char *type, struct error *error)
{
	if (!luks_json_is(object, "type", type))
		return error_set(error, ERROR_UNSUPPORTED, "the type '%.64s' is not supported",
				 luks_json_text(object, "type"));
	return 0;
}

static int read_digest(struct json_object *object, struct luks_digest *digest, struct error *error)
{
	int length;

	if (!object)
		return error_set(error, ERROR_DAMAGED, "it is missing");
	if (expect_type(object, "pbkdf2", error) < 0 || read_kdf(object, &digest->kdf, error) < 0)
		return -1;
	length = read_bytes(object, "digest", digest->value, LUKS_DIGEST_MIN_BYTES,
			    sizeof(digest->value), error);
	if (length < 0)
		return -1;
	digest->value_bytes = (size_t)length;
	return 0;
}

int luks_metadata_digest(struct json_object *json, const char *section, int number,
			 struct luks_digest *digest, struct error *error)
{
	*digest = (struct luks_digest){0};
	if (read_digest(luks_metadata_digest_of(json, section, number), digest, error) < 0)
		return error_prefix(error, "the key's digest");
	return 0;
}

static int read_keyslot(struct json_object *object, struct luks_keyslot *slot, struct error *error)
{
	struct json_object *area = luks_json_member(object, "area");
	struct json_object *af = luks_json_member(object, "af");

	if (!object)
		return error_set(error, ERROR_DENIED, "it is empty");
	if (expect_type(object, "luks2", error) < 0 ||
	    read_name(af, "hash", slot->stripe_hash, sizeof(slot->stripe_hash), error) < 0 ||
	    read_name(area, "encryption", slot->cipher, sizeof(slot->cipher), error) < 0)
		return -1;
	if (number_of(af, "stripes") != LUKS_STRIPES)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%" PRIu32 " stripes are not supported, only %d",
				 number_of(af, "stripes"), LUKS_STRIPES);
	slot->key_bytes = number_of(object, "key_size");
	slot->cipher_key_bytes = number_of(area, "key_size");
	slot->offset_bytes = luks_json_number(area, "offset");
	if (slot->key_bytes == 0 || slot->key_bytes > LUKS_KEY_MAX_BYTES ||
	    slot->cipher_key_bytes == 0 || slot->cipher_key_bytes > LUKS_KEY_MAX_BYTES)
		return refuse_field("key_size", error);
	if (luks_json_number(area, "size") < luks_material_bytes(slot->key_bytes))
		return refuse_field("area", error);
	if (luks_hash_find(slot->stripe_hash, error) < 0)
		return -1;
	return read_kdf(luks_json_member(object, "kdf"), &slot->kdf, error);
}

int luks_metadata_keyslot(struct json_object *json, int number, struct luks_keyslot *slot,
			  struct error *error)
{
	*slot = (struct luks_keyslot){0};
	if (read_keyslot(luks_json_entry(json, "keyslots", number), slot, error) < 0 ||
	    luks_metadata_digest(json, "keyslots", number, &slot->digest, error) < 0)
		return error_prefix(error, "keyslot %d cannot be used", number);
	/* This refuses the null cipher too, with which any passphrase would open the keyslot. */
	if (sector_cipher_check(slot->cipher, slot->cipher_key_bytes, error) < 0)
		return error_prefix(error, "keyslot %d is encrypted with %s", number, slot->cipher);
	return 0;
}

struct json_object *luks_metadata_new(uint64_t copy_bytes, uint64_t keyslots_bytes)
{
	struct json_object *json = json_object_new_object();
	struct json_object *config = NULL;

	if (json && describe_object(json, "keyslots") && describe_object(json, "tokens") &&
	    describe_object(json, "segments") && describe_object(json, "digests"))
		config = describe_object(json, "config");
	if (config &&
	    describe_text(config, "json_size", decimal(copy_bytes - LUKS2_BINARY_BYTES).text) &&
	    describe_text(config, "keyslots_size", decimal(keyslots_bytes).text))
		return json;
	json_object_put(json);
	return NULL;
}

/* NULL if memory ran out, now or in making the parent. */
static struct json_object *add_typed(struct json_object *parent, const char *key, const char *type)
{
	struct json_object *object = parent ? describe_object(parent, key) : NULL;

	return object && describe_text(object, "type", type) ? object : NULL;
}

static bool enlist(struct json_object *list, int number)
{
	return describe_element(list, json_object_new_string(decimal((uint64_t)number).text));
}

static struct json_object *add_entry(struct json_object *json, const char *section, int number,
				     const char *type, struct json_object *digest)
{
	if (digest && !enlist(luks_json_member(digest, section), number))
		return NULL;
	return add_typed(luks_json_member(json, section), decimal((uint64_t)number).text, type);
}

bool luks_metadata_add_token(struct json_object *json, int number, const char *type, int keyslot)
{
	struct json_object *object = add_entry(json, "tokens", number, type, NULL);

	return object && enlist(describe_array(object, "keyslots"), keyslot);
}

static void delist_keyslot(struct json_object *json, const char *section, int number)
{
	const struct decimal name = decimal((uint64_t)number);
	struct json_object_iter entry;

	json_object_object_foreachC(luks_json_member(json, section), entry)
	{
		struct json_object *list = luks_json_member(entry.val, "keyslots");

		for (size_t i = json_object_array_length(list); i-- > 0;) {
			if (strcmp(json_object_get_string(json_object_array_get_idx(list, i)),
				   name.text) == 0)
				json_object_array_del_idx(list, i, 1);
		}
	}
}

void luks_metadata_unlink_keyslot(struct json_object *json, int number)
{
	delist_keyslot(json, "digests", number);
	json_object_object_del(luks_json_member(json, "keyslots"), decimal((uint64_t)number).text);
}

void luks_metadata_remove_keyslot(struct json_object *json, int number)
{
	struct json_object *digests = luks_json_member(json, "digests");
	struct json_object *digest = luks_metadata_digest_of(json, "keyslots", number);
	struct json_object_iter entry;

	luks_metadata_unlink_keyslot(json, number);
	delist_keyslot(json, "tokens", number);
	if (luks_json_listed(digest, "keyslots", "*") || luks_json_listed(digest, "segments", "*"))
		return;
	json_object_object_foreachC(digests, entry)
	{
		if (entry.val == digest) {
			json_object_object_del(digests, entry.key);
			return;
		}
	}
}

static bool add_bytes(struct json_object *object, const char *key, const uint8_t *bytes,
		      size_t length)
{
	char text[2 * LUKS_DIGEST_MAX_BYTES];

	return b64_ntop(bytes, length, text, sizeof(text)) >= 0 && describe_text(object, key, text);
}

static bool add_kdf(struct json_object *object, const struct luks_kdf *kdf)
{
	return object &&
	       (kdf->type == LUKS_KDF_PBKDF2
			? describe_text(object, "hash", kdf->hash) &&
				  describe_number(object, "iterations", kdf->iterations)
			: describe_number(object, "time", kdf->iterations) &&
				  describe_number(object, "memory", kdf->memory_kib) &&
				  describe_number(object, "cpus", kdf->lanes)) &&
	       add_bytes(object, "salt", kdf->salt, sizeof(kdf->salt));
}

bool luks_metadata_add_digest(struct json_object *json, int number,
			      const struct luks_digest *digest)
{
	struct json_object *object = add_entry(json, "digests", number, "pbkdf2", NULL);

	return object && describe_array(object, "keyslots") && describe_array(object, "segments") &&
	       add_kdf(object, &digest->kdf) &&
	       add_bytes(object, "digest", digest->value, digest->value_bytes);
}

static bool add_integrity(struct json_object *segment, const char *type)
{
	struct json_object *object = add_typed(segment, "integrity", type);

	return object && describe_text(object, "journal_encryption", "none") &&
	       describe_text(object, "journal_integrity", "none");
}

bool luks_metadata_add_segment(struct json_object *json, int number,
			       const struct luks_segment *segment, struct json_object *digest)
{
	struct json_object *object = add_entry(json, "segments", number, "crypt", digest);
	const struct decimal size = decimal(segment->size_bytes);

	return object && describe_text(object, "offset", decimal(segment->offset_bytes).text) &&
	       describe_text(object, "size", segment->size_bytes ? size.text : "dynamic") &&
	       describe_text(object, "iv_tweak", "0") &&
	       describe_text(object, "encryption", segment->cipher) &&
	       describe_number(object, "sector_size", segment->sector_bytes) &&
	       (!segment->integrity[0] || add_integrity(object, segment->integrity));
}

bool luks_metadata_add_keyslot(struct json_object *json, int number,
			       const struct luks_keyslot *slot, struct json_object *digest)
{
	struct json_object *object = add_entry(json, "keyslots", number, "luks2", digest);
	bool has_size = object && describe_number(object, "key_size", slot->key_bytes);
	struct json_object *af = add_typed(object, "af", "luks1");
	struct json_object *area = add_typed(object, "area", "raw");
	uint64_t area_bytes = round_up(luks_material_bytes(slot->key_bytes), LUKS_ALIGNMENT_BYTES);

	return has_size && af && area && describe_number(af, "stripes", LUKS_STRIPES) &&
	       describe_text(af, "hash", slot->stripe_hash) &&
	       describe_text(area, "offset", decimal(slot->offset_bytes).text) &&
	       describe_text(area, "size", decimal(area_bytes).text) &&
	       describe_text(area, "encryption", slot->cipher) &&
	       describe_number(area, "key_size", slot->cipher_key_bytes) &&
	       add_kdf(add_typed(object, "kdf", luks_kdf_names[slot->kdf.type]), &slot->kdf);
}
