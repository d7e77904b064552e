/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/luks1.h"

#include <assert.h>
#include <endian.h>
#include <stdio.h>
#include <string.h>

static_assert(sizeof(struct luks1_header) == 592, "the layout on disk");

uint64_t luks1_keyslot_offset_bytes(const struct luks1_header *header, int number)
{
	return (uint64_t)be32toh(header->keyslots[number].material_sector) * LUKS_UNIT_BYTES;
}

uint64_t luks1_header_bytes(const struct luks1_header *header)
{
	uint64_t last_bytes = 0;

	for (int i = 0; i < LUKS1_KEYSLOTS; i++)
		last_bytes = max_u64(last_bytes, luks1_keyslot_offset_bytes(header, i));
	return last_bytes + luks_material_bytes(be32toh(header->key_bytes));
}

static int validate(const struct luks1_header *header, const struct luks_segment *segment,
		    struct error *error)
{
	const uint64_t material_bytes = luks_material_bytes(segment->key_bytes);

	if (segment->key_bytes == 0)
		return error_set(error, ERROR_DAMAGED, "its key has no size");
	for (int i = 0; i < LUKS1_KEYSLOTS; i++) {
		uint64_t offset_bytes = luks1_keyslot_offset_bytes(header, i);

		if (be32toh(header->keyslots[i].stripes) != LUKS_STRIPES ||
		    offset_bytes < sizeof(*header))
			return error_set(error, ERROR_DAMAGED, "keyslot %d is invalid", i);
		for (int j = 0; j < i; j++) {
			uint64_t other_bytes = luks1_keyslot_offset_bytes(header, j);

			if (offset_bytes < other_bytes + material_bytes &&
			    other_bytes < offset_bytes + material_bytes)
				return error_set(error, ERROR_DAMAGED, "two keyslots overlap");
		}
	}
	if (segment->offset_bytes && segment->offset_bytes < luks1_header_bytes(header))
		return error_set(error, ERROR_DAMAGED, "the data overlaps the keyslots");
	return 0;
}

static struct luks_kdf decode_kdf(const struct luks1_header *header, uint32_t iterations,
				  const uint8_t *salt)
{
	struct luks_kdf kdf = {.type = LUKS_KDF_PBKDF2, .iterations = be32toh(iterations)};

	memcpy(kdf.hash, header->hash, sizeof(kdf.hash) - 1);
	memcpy(kdf.salt, salt, sizeof(kdf.salt));
	return kdf;
}

static bool translate(const struct luks1_header *header, const struct luks_segment *segment,
		      struct json_object *json)
{
	struct luks_digest digest = {
		.kdf = decode_kdf(header, header->digest_iterations, header->digest_salt),
		.value_bytes = sizeof(header->digest)};
	struct luks_keyslot slot = {.key_bytes = segment->key_bytes,
				    .cipher_key_bytes = segment->key_bytes};

	memcpy(digest.value, header->digest, sizeof(header->digest));
	memcpy(slot.cipher, segment->cipher, sizeof(slot.cipher));
	memcpy(slot.stripe_hash, digest.kdf.hash, sizeof(slot.stripe_hash));
	if (!luks_metadata_add_digest(json, 0, &digest))
		return false;
	for (int i = 0; i < LUKS1_KEYSLOTS; i++) {
		const struct luks1_keyslot *stored = &header->keyslots[i];

		slot.kdf = decode_kdf(header, stored->iterations, stored->salt);
		slot.offset_bytes = luks1_keyslot_offset_bytes(header, i);
		if (be32toh(stored->state) == LUKS1_KEYSLOT_ENABLED &&
		    !luks_metadata_add_keyslot(json, i, &slot, luks_json_entry(json, "digests", 0)))
			return false;
	}
	return luks_metadata_add_segment(json, 0, segment, luks_json_entry(json, "digests", 0));
}

struct json_object *luks1_decode(const struct luks1_header *header, struct error *error)
{
	struct luks_segment segment = {.key_bytes = be32toh(header->key_bytes),
				       .sector_bytes = LUKS_UNIT_BYTES,
				       .offset_bytes = (uint64_t)be32toh(header->data_sector) *
						       LUKS_UNIT_BYTES};
	struct json_object *json;

	snprintf(segment.cipher, sizeof(segment.cipher), "%.*s-%.*s", LUKS_NAME_BYTES - 1,
		 header->cipher, LUKS_NAME_BYTES - 1, header->mode);
	if (validate(header, &segment, error) < 0)
		return NULL;
	json = luks_metadata_new(LUKS2_COPY_MIN_BYTES, 0);
	if (json && translate(header, &segment, json))
		return json;
	json_object_put(json);
	(void)error_no_memory(error);
	return NULL;
}

void luks1_lay_out(struct luks1_header *header, size_t key_bytes)
{
	uint64_t room_bytes = round_up(luks_material_bytes(key_bytes), LUKS_ALIGNMENT_BYTES);

	header->key_bytes = htobe32((uint32_t)key_bytes);
	for (unsigned i = 0; i < LUKS1_KEYSLOTS; i++)
		header->keyslots[i] = (struct luks1_keyslot){
			.state = htobe32(LUKS1_KEYSLOT_DISABLED),
			.material_sector =
				htobe32((uint32_t)((LUKS_ALIGNMENT_BYTES + i * room_bytes) /
						   LUKS_UNIT_BYTES)),
			.stripes = htobe32(LUKS_STRIPES)};
}

void luks1_set_data(struct luks1_header *header, const struct luks_segment *segment,
		    const struct luks_digest *digest)
{
	size_t name_length = strcspn(segment->cipher, "-");
	const char *mode = segment->cipher + name_length + 1;

	memcpy(header->cipher, segment->cipher, name_length);
	memcpy(header->mode, mode, strnlen(mode, sizeof(header->mode) - 1));
	memcpy(header->hash, digest->kdf.hash, sizeof(header->hash));
	memcpy(header->digest, digest->value, sizeof(header->digest));
	memcpy(header->digest_salt, digest->kdf.salt, sizeof(header->digest_salt));
	header->digest_iterations = htobe32(digest->kdf.iterations);
	header->data_sector = htobe32((uint32_t)(segment->offset_bytes / LUKS_UNIT_BYTES));
}

void luks1_enable_keyslot(struct luks1_header *header, int number, const struct luks_kdf *kdf)
{
	header->keyslots[number].state = htobe32(LUKS1_KEYSLOT_ENABLED);
	header->keyslots[number].iterations = htobe32(kdf->iterations);
	memcpy(header->keyslots[number].salt, kdf->salt, sizeof(kdf->salt));
}
