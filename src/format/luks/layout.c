/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/layout.h"

#include <endian.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uuid.h>

#include "block/blocking.h"
#include "crypto/libgcrypt.h"
#include "crypto/sector_cipher.h"
#include "format/luks/calibrate.h"
#include "util/random.h"

#define DEFAULT_ALIGNMENT_BYTES MIB
#define DEFAULT_LUKS2_BYTES (16 * MIB)
#define DIGEST_MS 125
#define FILL_PIECE_BYTES MIB

/* For a keyslot whose data has a cipher that cryptsetup can run only through the kernel. */
#define FALLBACK_CIPHER "aes-xts-plain64"
#define FALLBACK_KEY_BYTES 64
#define COMMON_CIPHERS "aes-@(xts|cbc)-@(plain|plain64|essiv:sha256)"

int luks_make_digest(const struct luks_parameters *parameters, const struct secret *key,
		     struct luks_digest *digest, struct error *error)
{
	struct luks_kdf *kdf = &digest->kdf;
	int algorithm = luks_hash_find(parameters->cost.kdf.hash, error);
	struct secret value = {.bytes = digest->value};

	*digest = (struct luks_digest){.kdf.iterations = LUKS_PBKDF2_ITERATIONS_MIN};
	if (algorithm < 0)
		return -1;
	value.length = gcry_md_get_algo_dlen(algorithm);
	if (parameters->version == 1 && value.length < LUKS1_DIGEST_BYTES)
		return error_set(error, ERROR_USAGE, "LUKS1 needs a hash of 160 bits or more");
	digest->value_bytes = value.length;
	memcpy(kdf->hash, parameters->cost.kdf.hash, sizeof(kdf->hash));
	if (random_fill(kdf->salt, sizeof(kdf->salt), error) < 0 ||
	    (parameters->cost.time_ms &&
	     luks_kdf_calibrate(kdf, key->length, DIGEST_MS, error) < 0))
		return -1;
	return luks_kdf_derive(NULL, kdf, key, &value, error);
}

/* For a detached header, the alignment is the offset. 0 if that is left open. */
static uint64_t given_offset_bytes(const struct luks_parameters *parameters)
{
	return max_u64(parameters->segment.offset_bytes,
		       parameters->is_detached ? parameters->alignment_bytes : 0);
}

static int place_data(const struct luks_parameters *parameters, uint64_t header_bytes,
		      struct luks_segment *segment, struct error *error)
{
	uint64_t unit =
		parameters->alignment_bytes ? parameters->alignment_bytes : DEFAULT_ALIGNMENT_BYTES;

	*segment = parameters->segment;
	segment->offset_bytes = given_offset_bytes(parameters);
	if (!segment->offset_bytes && !parameters->is_detached)
		segment->offset_bytes = (header_bytes + unit - 1) / unit * unit;
	if (segment->offset_bytes && segment->offset_bytes < header_bytes)
		return error_set(error, ERROR_USAGE,
				 "the data's offset is too small: the header needs %" PRIu64
				 " sectors of 512 bytes",
				 header_bytes / LUKS_UNIT_BYTES);
	return 0;
}

static int format_luks1(struct luks_header *header, const struct luks_parameters *parameters,
			const struct luks_digest *digest, struct error *error)
{
	struct luks_segment segment;

	luks1_lay_out(&header->luks1, parameters->segment.key_bytes);
	if (place_data(parameters, round_up(luks_header_bytes(header), LUKS_ALIGNMENT_BYTES),
		       &segment, error) < 0)
		return -1;
	luks1_set_data(&header->luks1, &segment, digest);
	header->json = luks1_decode(&header->luks1, error);
	return header->json ? 0 : -1;
}

static int format_luks2(struct luks_header *header, const struct luks_parameters *parameters,
			const struct luks_digest *digest, struct error *error)
{
	const uint64_t copy_bytes = max_u64(parameters->copy_bytes, LUKS2_COPY_MIN_BYTES);
	const uint64_t offset_bytes = given_offset_bytes(parameters);
	struct luks2_binary *binary = &header->luks2;
	uint64_t keyslots_bytes = parameters->keyslots_bytes;
	struct luks_segment segment;

	if (!keyslots_bytes)
		keyslots_bytes = offset_bytes ? LUKS2_KEYSLOTS_MAX_BYTES
					      : DEFAULT_LUKS2_BYTES - 2 * copy_bytes;
	if (offset_bytes)
		keyslots_bytes = min_u64(keyslots_bytes,
					 max_u64(offset_bytes, 2 * copy_bytes) - 2 * copy_bytes);
	if (place_data(parameters, 2 * copy_bytes + keyslots_bytes, &segment, error) < 0)
		return -1;
	binary->copy_bytes = htobe64(copy_bytes);
	snprintf(binary->checksum_hash, sizeof(binary->checksum_hash), "sha256");
	if (parameters->label)
		snprintf(binary->label, sizeof(binary->label), "%s", parameters->label);
	if (parameters->subsystem)
		snprintf(binary->subsystem, sizeof(binary->subsystem), "%s", parameters->subsystem);
	header->json = luks_metadata_new(copy_bytes, keyslots_bytes);
	if (!header->json || !luks_metadata_add_digest(header->json, 0, digest) ||
	    !luks_metadata_add_segment(header->json, 0, &segment,
				       luks_json_entry(header->json, "digests", 0)))
		return error_no_memory(error);
	return 0;
}

static int format(struct luks_header *header, const struct luks_parameters *parameters,
		  const struct secret *key, struct error *error)
{
	struct luks_digest digest;
	uuid_t uuid;

	if (!parameters->uuid)
		uuid_generate_random(uuid);
	else if (uuid_parse(parameters->uuid, uuid) < 0)
		return error_set(error, ERROR_USAGE, "'%s' is not a UUID", parameters->uuid);
	header->version = parameters->version == 1 ? 1 : 2;
	memcpy(header->luks2.magic, LUKS_MAGIC, sizeof(header->luks2.magic));
	header->luks2.version = htobe16((uint16_t)header->version);
	uuid_unparse_lower(uuid, header->luks2.uuid);
	if (luks_make_digest(parameters, key, &digest, error) < 0)
		return -1;
	return (header->version == 1 ? format_luks1 : format_luks2)(header, parameters, &digest,
								    error);
}

struct luks_header *luks_header_make(const struct luks_parameters *parameters,
				     const struct secret *key, struct error *error)
{
	struct luks_header *header = calloc(1, sizeof(*header));

	if (!header)
		(void)error_no_memory(error);
	else if (format(header, parameters, key, error) == 0)
		return header;
	luks_header_free(header);
	return NULL;
}

uint64_t luks_find_gap(const struct luks_header *header, uint64_t from_bytes, uint64_t size_bytes)
{
	uint64_t at = max_u64(from_bytes, 2 * be64toh(header->luks2.copy_bytes)), tried;
	struct json_object_iter other;

	do {
		tried = at;
		json_object_object_foreachC(luks_json_member(header->json, "keyslots"), other)
		{
			uint64_t start = luks_json_number(other.val, "area.offset");
			uint64_t end = start + luks_json_number(other.val, "area.size");

			if (start < at + size_bytes && at < end)
				at = round_up(end, LUKS_ALIGNMENT_BYTES);
		}
	} while (at != tried);
	return at;
}

static int find_area(const struct luks_header *header, struct luks_keyslot *slot,
		     struct error *error)
{
	const uint64_t size_bytes =
		round_up(luks_material_bytes(slot->key_bytes), LUKS_ALIGNMENT_BYTES);

	slot->offset_bytes = luks_find_gap(header, 0, size_bytes);
	if (slot->offset_bytes + size_bytes > luks_header_bytes(header))
		return error_set(error, ERROR_USAGE,
				 "the header has no room for a keyslot of %" PRIu64 " bytes",
				 size_bytes);
	return 0;
}

/* LUKS1 leaves no choice but the cost. */
static int plan_keyslot(const struct luks_header *header, int number, int segment_number,
			struct luks_keyslot *slot, struct error *error)
{
	struct luks_segment segment;

	luks_header_segment(header, segment_number, &segment);
	memcpy(slot->cipher, segment.cipher, sizeof(slot->cipher));
	slot->cipher_key_bytes = slot->key_bytes;
	if (header->version == 1) {
		slot->kdf.type = LUKS_KDF_PBKDF2;
		memcpy(slot->kdf.hash, header->luks1.hash, sizeof(slot->kdf.hash) - 1);
		slot->offset_bytes = luks1_keyslot_offset_bytes(&header->luks1, number);
		return 0;
	}
	if (fnmatch(COMMON_CIPHERS, slot->cipher, FNM_EXTMATCH) != 0 || slot->key_bytes == 48 ||
	    segment.integrity[0] || sector_cipher_check(slot->cipher, slot->key_bytes, error) < 0) {
		snprintf(slot->cipher, sizeof(slot->cipher), FALLBACK_CIPHER);
		slot->cipher_key_bytes = FALLBACK_KEY_BYTES;
	}
	return find_area(header, slot, error);
}

int luks_add_keyslot(struct luks_header *header, int number, int segment_number,
		     const struct luks_cost *cost, const struct secret *passphrase,
		     const struct secret *key, struct error *error)
{
	struct json_object *digest =
		luks_metadata_digest_of(header->json, "segments", segment_number);
	struct luks_keyslot slot = {.key_bytes = key->length, .kdf = cost->kdf};
	uint8_t *material;

	if (number >= luks_header_keyslots(header) ||
	    luks_json_entry(header->json, "keyslots", number))
		return error_set(error, ERROR_USAGE, "keyslot %d is not free", number);
	if (plan_keyslot(header, number, segment_number, &slot, error) < 0 ||
	    random_fill(slot.kdf.salt, sizeof(slot.kdf.salt), error) < 0 ||
	    (cost->time_ms &&
	     luks_kdf_calibrate(&slot.kdf, slot.cipher_key_bytes, cost->time_ms, error) < 0))
		return -1;
	memcpy(slot.stripe_hash, slot.kdf.hash, sizeof(slot.stripe_hash));
	material = malloc(luks_material_bytes(slot.key_bytes));
	if (!material)
		return error_no_memory(error);
	if (luks_keyslot_seal(cost->scheduler, &slot, passphrase, key, material, error) < 0) {
		free(material);
		return -1;
	}
	header->new_material[number] = material;
	if (header->version == 1)
		luks1_enable_keyslot(&header->luks1, number, &slot.kdf);
	return luks_metadata_add_keyslot(header->json, number, &slot, digest)
		       ? 0
		       : error_no_memory(error);
}

int luks_fill(struct device *device, uint64_t start_bytes, uint64_t end_bytes, struct error *error)
{
	void *buffer = malloc(FILL_PIECE_BYTES);
	int status = buffer ? 0 : error_no_memory(error);

	for (uint64_t at = start_bytes; status == 0 && at < end_bytes; at += FILL_PIECE_BYTES) {
		uint64_t length = min_u64(FILL_PIECE_BYTES, end_bytes - at);

		status = random_fill(buffer, length, error);
		if (status == 0)
			status = device_write(device, at, buffer, length, error);
	}
	free(buffer);
	return status;
}

int luks_fill_keyslots(const struct luks_header *header, struct error *error)
{
	if (header->version == 2)
		return luks_fill(header->device, 2 * be64toh(header->luks2.copy_bytes),
				 luks_header_bytes(header), error);
	for (int i = 0; i < LUKS1_KEYSLOTS; i++) {
		uint64_t start_bytes = luks1_keyslot_offset_bytes(&header->luks1, i);

		if (luks_fill(header->device, start_bytes,
			      start_bytes + luks_material_bytes(be32toh(header->luks1.key_bytes)),
			      error) < 0)
			return -1;
	}
	return 0;
}
