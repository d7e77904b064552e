/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/header.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "crypto/libgcrypt.h"
#include "util/random.h"

#define REENCRYPTING_MAGIC "LUKS\xde\xad"
#define SECONDARY_MAGIC "SKUL\xba\xbe"

static_assert(sizeof(struct luks2_binary) == LUKS2_BINARY_BYTES, "the layout on disk");
static_assert(offsetof(struct luks2_binary, uuid) == offsetof(struct luks1_header, uuid), "shared");

/* One of LUKS2's two. */
struct copy {
	struct luks2_binary binary;
	bool is_intact;		  /* Its checksum is right. */
	struct json_object *json; /* NULL unless all of it is valid, */
	struct error error;	  /* and then this says why. */
};

static bool has_magic(const struct luks2_binary *binary, const char *magic)
{
	return memcmp(binary->magic, magic, sizeof(binary->magic)) == 0;
}

/* What lies beyond the device's end reads as zeros. */
static int read_binary(void *source, uint64_t offset_bytes, struct luks2_binary *binary,
		       struct error *error)
{
	struct device *device = source;

	memset(binary, 0, sizeof(*binary));
	if (offset_bytes >= device->size_bytes)
		return 0;
	return device_read(device, offset_bytes, binary,
			   min_u64(sizeof(*binary), device->size_bytes - offset_bytes), error);
}

int64_t luks_secondary_find(luks_reader *read, void *source, struct luks2_binary *binary,
			    struct error *error)
{
	/* It follows the first copy, whose size cannot be trusted. */
	for (uint64_t offset = LUKS2_COPY_MIN_BYTES; luks2_is_copy_size(offset); offset *= 2) {
		if (read(source, offset, binary, error) < 0)
			return -1;
		if (has_magic(binary, SECONDARY_MAGIC) && be64toh(binary->offset_bytes) == offset)
			return (int64_t)offset;
	}
	return 0;
}

int luks_header_find(struct device *device, uint64_t *metadata_bytes, struct error *error)
{
	uint64_t copy_bytes = LUKS2_COPY_MIN_BYTES;
	struct luks2_binary binary;
	int64_t secondary_bytes;
	bool has_primary;

	*metadata_bytes = LUKS_ALIGNMENT_BYTES;
	if (read_binary(device, 0, &binary, error) < 0)
		return -1;
	has_primary = has_magic(&binary, LUKS_MAGIC) || has_magic(&binary, REENCRYPTING_MAGIC);
	if (has_primary && be16toh(binary.version) == 1)
		return 1;
	if (has_primary && luks2_is_copy_size(be64toh(binary.copy_bytes)))
		copy_bytes = be64toh(binary.copy_bytes);
	secondary_bytes = luks_secondary_find(read_binary, device, &binary, error);
	if (secondary_bytes < 0)
		return -1;
	*metadata_bytes = 2 * max_u64(copy_bytes, (uint64_t)secondary_bytes);
	return has_primary || secondary_bytes;
}

int luks_header_wipe(struct device *device, struct error *error)
{
	uint64_t metadata_bytes;
	int found = luks_header_find(device, &metadata_bytes, error);

	if (found <= 0)
		return found;
	return device_zero(device, 0, min_u64(metadata_bytes, device->size_bytes), error);
}

static int refuse_reencrypting(const struct device *device, struct error *error)
{
	return error_set(error, ERROR_UNSUPPORTED,
			 "%s: reencryption is unfinished; complete it with 'cryptsetup "
			 "reencrypt', in the folder where it was begun",
			 device->name);
}

int luks_check_not_reencrypting(struct device *device, struct error *error)
{
	struct luks2_binary binary;

	if (read_binary(device, 0, &binary, error) < 0)
		return -1;
	return has_magic(&binary, REENCRYPTING_MAGIC) ? refuse_reencrypting(device, error) : 0;
}

/* Sets the checksum of the whole copy that starts here. Returns its length, or -1. */
static int set_checksum(struct luks2_binary *binary, struct error *error)
{
	uint8_t checksum[sizeof(binary->checksum)] = {0};
	char name[LUKS_NAME_BYTES] = "";
	int algorithm =
		luks_hash_find(memcpy(name, binary->checksum_hash, sizeof(name) - 1), error);
	gcry_buffer_t whole = {.data = binary, .len = be64toh(binary->copy_bytes)};
	gcry_error_t code;

	if (algorithm < 0)
		return -1;
	memset(binary->checksum, 0, sizeof(checksum));
	code = gcry_md_hash_buffers(algorithm, 0, checksum, &whole, 1);
	memcpy(binary->checksum, checksum, sizeof(checksum));
	return code ? libgcrypt_error(error, code, name) : (int)gcry_md_get_algo_dlen(algorithm);
}

/* The area holds one object, and then zeros to its end. */
static struct json_object *parse_json(const char *area, uint64_t copy_bytes, struct error *error)
{
	const size_t area_bytes = copy_bytes - LUKS2_BINARY_BYTES;
	struct json_tokener *tokener = json_tokener_new();
	struct json_object *json = NULL;
	size_t end = 0;

	errno = tokener ? 0 : ENOMEM;
	if (tokener) {
		json = json_tokener_parse_ex(tokener, area, (int)area_bytes);
		end = json_tokener_get_parse_end(tokener);
		json_tokener_free(tokener);
	}
	if (errno == ENOMEM)
		(void)error_no_memory(error);
	else if (!json || area[0] != '{' || end >= area_bytes || area[end] ||
		 memcmp(area + end, area + end + 1, area_bytes - end - 1) != 0)
		error_format(error, ERROR_DAMAGED, "its JSON is malformed");
	else if (luks_metadata_validate(json, copy_bytes, error) == 0)
		return json;
	json_object_put(json);
	return NULL;
}

static void read_copy(struct device *device, uint64_t offset_bytes, struct copy *copy)
{
	const struct luks2_binary *binary = &copy->binary;
	struct error *error = &copy->error;
	struct luks2_binary *whole;
	uint64_t copy_bytes;
	int length = -1;

	if (read_binary(device, offset_bytes, &copy->binary, error) < 0)
		return;
	copy_bytes = be64toh(binary->copy_bytes);
	if (!has_magic(binary, offset_bytes ? SECONDARY_MAGIC : LUKS_MAGIC) ||
	    be16toh(binary->version) != 2 || be64toh(binary->offset_bytes) != offset_bytes ||
	    !luks2_is_copy_size(copy_bytes) || (offset_bytes && offset_bytes != copy_bytes) ||
	    !device_contains(device, offset_bytes, copy_bytes)) {
		error_format(error, ERROR_DAMAGED, "its signature, size or place is wrong");
		return;
	}
	whole = malloc(copy_bytes);
	if (!whole) {
		(void)error_no_memory(error);
		return;
	}
	*whole = *binary;
	if (device_read(device, offset_bytes + sizeof(*whole), whole + 1,
			copy_bytes - sizeof(*whole), error) == 0)
		length = set_checksum(whole, error);
	copy->is_intact =
		length > 0 && memcmp(whole->checksum, binary->checksum, (size_t)length) == 0;
	if (copy->is_intact)
		copy->json = parse_json((char *)(whole + 1), copy_bytes, error);
	else if (length > 0)
		error_format(error, ERROR_DAMAGED, "its checksum is wrong");
	free(whole);
}

static bool lacked_memory(const struct copy *copy)
{
	return !copy->json && copy->error.kind == ERROR_MEMORY;
}

static void read_secondary(struct device *device, const struct copy *primary, struct copy *copy)
{
	if (primary->is_intact) {
		read_copy(device, be64toh(primary->binary.copy_bytes), copy);
		return;
	}
	for (uint64_t offset = LUKS2_COPY_MIN_BYTES; luks2_is_copy_size(offset); offset *= 2) {
		struct copy tried = {0};

		read_copy(device, offset, &tried);
		if (tried.is_intact || tried.error.kind != ERROR_DAMAGED || !copy->error.kind)
			*copy = tried;
		if (copy->is_intact || lacked_memory(copy))
			return;
	}
}

static int refuse_copies(const struct copy *primary, const struct copy *secondary,
			 struct error *error)
{
	unsigned version = be16toh(primary->binary.version);

	/* What could not be read may well be sound. */
	*error = secondary->error.kind == ERROR_IO ? secondary->error : primary->error;
	if (error->kind == ERROR_UNSUPPORTED)
		error->kind = ERROR_DAMAGED;
	if (has_magic(&primary->binary, LUKS_MAGIC) && version > 2 && !secondary->is_intact)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the header is of LUKS version %u, which is not supported",
				 version);
	return -1;
}

/* Takes the newer of the valid copies, or the primary one. */
static int choose_copy(struct luks_header *header, struct copy *primary, struct copy *secondary,
		       struct error *error)
{
	const struct copy *used, *other;

	if (lacked_memory(primary) || lacked_memory(secondary))
		return error_no_memory(error);
	if (!primary->json && !secondary->json)
		return refuse_copies(primary, secondary, error);
	header->primary_is_flawed =
		!primary->json || (secondary->json && be64toh(secondary->binary.sequence) >
							      be64toh(primary->binary.sequence));
	used = header->primary_is_flawed ? secondary : primary;
	other = header->primary_is_flawed ? primary : secondary;
	header->luks2 = used->binary;
	header->json = json_object_get(used->json);
	if (!other->json)
		header->flaw = other->error;
	else if (other->binary.sequence != used->binary.sequence)
		error_format(&header->flaw, ERROR_DAMAGED, "it is older than the other copy");
	else if (!json_object_equal(used->json, other->json) ||
		 memcmp(used->binary.uuid, other->binary.uuid, LUKS_UUID_BYTES) != 0)
		error_format(&header->flaw, ERROR_DAMAGED, "it differs from the other copy");
	return 0;
}

static int load(struct luks_header *header, struct error *error)
{
	struct copy primary = {0}, secondary = {0};
	int status;

	read_copy(header->device, 0, &primary);
	if (has_magic(&primary.binary, REENCRYPTING_MAGIC))
		return refuse_reencrypting(header->device, error);
	if (has_magic(&primary.binary, LUKS_MAGIC) && be16toh(primary.binary.version) == 1) {
		header->version = 1;
		header->luks2 = primary.binary;
		header->json = luks1_decode(&header->luks1, error);
		status = header->json ? 0 : -1;
	} else {
		header->version = 2;
		read_secondary(header->device, &primary, &secondary);
		status = choose_copy(header, &primary, &secondary, error);
		json_object_put(primary.json);
		json_object_put(secondary.json);
	}
	if (status < 0 && error->kind == ERROR_DAMAGED) {
		const struct error cause = *error;

		return error_set(
			error, ERROR_DAMAGED,
			"%s: the LUKS header is damaged or cut short (%s); give a backup of "
			"it with --header",
			header->device->name, cause.message);
	}
	if (status < 0 && error->kind == ERROR_UNSUPPORTED)
		return error_prefix(error, "%s", header->device->name);
	return status;
}

struct luks_header *luks_header_load(struct device *device, struct error *error)
{
	struct luks_header *header = calloc(1, sizeof(*header));

	if (!header) {
		(void)error_no_memory(error);
		return NULL;
	}
	header->device = device;
	if (load(header, error) == 0)
		return header;
	luks_header_free(header);
	return NULL;
}

static int write_new_keyslots(struct luks_header *header, struct error *error)
{
	for (int i = 0; i < LUKS2_KEYSLOTS; i++) {
		struct luks_keyslot slot;

		if (header->new_material[i] &&
		    (luks_metadata_keyslot(header->json, i, &slot, error) < 0 ||
		     device_write_durably(header->device, slot.offset_bytes,
					  header->new_material[i],
					  luks_material_bytes(slot.key_bytes), error) < 0))
			return -1;
		free(header->new_material[i]);
		header->new_material[i] = NULL;
	}
	return 0;
}

/* One copy is sound at every moment, so a flawed one is written first. */
static int write_copies(struct luks_header *header, struct luks2_binary *whole, struct error *error)
{
	const uint64_t copy_bytes = be64toh(header->luks2.copy_bytes);
	bool primary = !header->flaw.kind || header->primary_is_flawed;

	header->luks2.sequence = htobe64(be64toh(header->luks2.sequence) + 1);
	*whole = header->luks2;
	for (int turn = 0; turn < 2; turn++, primary = !primary) {
		header->primary_is_flawed = primary;
		error_format(&header->flaw, ERROR_IO, "it could not be written");
		memcpy(whole->magic, primary ? LUKS_MAGIC : SECONDARY_MAGIC, sizeof(whole->magic));
		whole->offset_bytes = htobe64(primary ? 0 : copy_bytes);
		if (random_fill(whole->salt, sizeof(whole->salt), error) < 0 ||
		    set_checksum(whole, error) < 0 ||
		    device_write_durably(header->device, primary ? 0 : copy_bytes, whole,
					 copy_bytes, error) < 0)
			return -1;
	}
	header->flaw.kind = ERROR_NONE;
	return 0;
}

static int commit_luks2(struct luks_header *header, struct error *error)
{
	const uint64_t copy_bytes = be64toh(header->luks2.copy_bytes);
	size_t length;
	const char *text = json_object_to_json_string_length(
		header->json, JSON_C_TO_STRING_NOSLASHESCAPE, &length);
	struct luks2_binary *whole;
	struct json_object *reread;
	int status = -1;

	if (text && length >= copy_bytes - LUKS2_BINARY_BYTES)
		return error_set(error, ERROR_IO,
				 "the LUKS2 header of %s has no room for more metadata",
				 header->device->name);
	whole = text ? calloc(1, copy_bytes) : NULL;
	if (!whole)
		return error_no_memory(error);
	/* Nothing is written that could not be loaded again. */
	reread = parse_json(memcpy(whole + 1, text, length), copy_bytes, error);
	if (reread && write_new_keyslots(header, error) == 0)
		status = write_copies(header, whole, error);
	json_object_put(reread);
	free(whole);
	return status;
}

int luks_header_commit(struct luks_header *header, struct error *error)
{
	if (header->version == 2)
		return commit_luks2(header, error);
	if (write_new_keyslots(header, error) < 0)
		return -1;
	return device_write_durably(header->device, 0, &header->luks1, sizeof(header->luks1),
				    error);
}

uint64_t luks_header_bytes(const struct luks_header *header)
{
	if (header->version == 1)
		return luks1_header_bytes(&header->luks1);
	return 2 * be64toh(header->luks2.copy_bytes) +
	       luks_json_number(header->json, "config.keyslots_size");
}

void luks_header_segment(const struct luks_header *header, int number, struct luks_segment *segment)
{
	luks_metadata_segment(header->json, number, segment);
	if (header->version == 1)
		segment->key_bytes = be32toh(header->luks1.key_bytes);
}

void luks_header_free(struct luks_header *header)
{
	if (!header)
		return;
	for (int i = 0; i < LUKS2_KEYSLOTS; i++)
		free(header->new_material[i]);
	json_object_put(header->json);
	free(header);
}

static void release(void *header)
{
	luks_header_free(header);
}

struct luks_header *luks_header_keep(struct arena *arena, struct luks_header *header,
				     struct error *error)
{
	return arena_adopt(arena, header, release, error);
}
