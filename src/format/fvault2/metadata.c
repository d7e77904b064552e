/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The header leads to a label, and that to a log of blocks, encrypted under a key that is in the
 * header. Of those, one lists the volume's extents, and two hold property lists in XML.
 */
#include "format/fvault2/metadata.h"

#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "crypto/libgcrypt.h"
#include "util/bytes.h"
#include "util/crc32c.h"
#include "util/zeros.h"

#define LABELS 4
#define LOG_MAX_BLOCKS (GIB / FVAULT2_BLOCK_BYTES)
#define UNITS_MAX (UINT64_C(1) << 40)
#define ITERATIONS_MAX 10000000
#define EXTENTS_OFFSET 72
#define EXTENT_BYTES 40
#define USER_BYTES 284
#define VOLUME_KEY_BYTES 256
#define VALUE_BYTES 512

#define damaged(error, what) error_set(error, ERROR_DAMAGED, "Core Storage's %s is damaged", what)
#define refuse(error, what) error_set(error, ERROR_UNSUPPORTED, "%s is not supported", what)

enum block_type {
	BLOCK_FAMILY = 0x19,
	BLOCK_VOLUME = 0x1a,
	BLOCK_EXTENTS = 0x305,
};

/* The newest block of each kind that is needed, decrypted. Zeros if there is none. */
struct fvault2_blocks {
	uint8_t extents[FVAULT2_BLOCK_BYTES], family[FVAULT2_BLOCK_BYTES],
		volume[FVAULT2_BLOCK_BYTES];
	uint32_t unit_bytes; /* Of offsets and extents. */
};

static bool is_sound(const uint8_t *block, size_t bytes)
{
	return get_le32(block + 4) == UINT32_MAX &&
	       crc32c(UINT32_MAX, block + 8, bytes - 8) == get_le32(block);
}

/* Copies the list that a block has, whose offset and length are at that field. */
static void take_list(const uint8_t *block, size_t field, char list[FVAULT2_BLOCK_BYTES + 1])
{
	const size_t offset = min_u64(get_le32(block + field), FVAULT2_BLOCK_BYTES);
	const size_t bytes = min_u64(get_le32(block + field + 4), FVAULT2_BLOCK_BYTES - offset);

	*(char *)mempcpy(list, block + offset, bytes) = '\0';
}

/* Copies the text of the next value with that key, and moves on. A value may refer to another. */
static bool next_value(const char *list, const char **cursor, const char *key,
		       char value[VALUE_BYTES])
{
	static const char reference[] = "<reference IDREF=";
	char pattern[64];
	const char *at;

	snprintf(pattern, sizeof(pattern), "<key>%s</key>", key);
	at = strstr(*cursor, pattern);
	value[0] = '\0';
	if (!at)
		return false;
	at = *cursor = at + strlen(pattern);
	if (strncmp(at, reference, strlen(reference)) == 0) {
		at += strlen(reference);
		snprintf(pattern, sizeof(pattern), " ID=%.*s", (int)min_u64(strcspn(at, "/ "), 16),
			 at);
		at = strstr(list, pattern);
	}
	at = at ? strchr(at, '>') : NULL;
	if (at && strcspn(at + 1, "<") < VALUE_BYTES)
		*(char *)mempcpy(value, at + 1, strcspn(at + 1, "<")) = '\0';
	return true;
}

static bool find_value(const char *list, const char *key, char value[VALUE_BYTES])
{
	const char *cursor = list;

	return next_value(list, &cursor, key, value);
}

static int decode_keys(const char *list, struct fvault2_metadata *metadata, struct error *error)
{
	char value[VALUE_BYTES];
	uint8_t bytes[VALUE_BYTES];
	bool has_volume_key = false;

	metadata->user_count = 0;
	for (const char *at = list; metadata->user_count < FVAULT2_KEYS_MAX &&
				    next_value(list, &at, "PassphraseWrappedKEKStruct", value);) {
		struct fvault2_key *user = &metadata->users[metadata->user_count];

		if (b64_pton(value, bytes, sizeof(bytes)) != USER_BYTES)
			continue;
		memcpy(user->salt, bytes + 8, sizeof(user->salt));
		memcpy(user->wrapped, bytes + 32, sizeof(user->wrapped));
		user->iterations = get_le32(bytes + 168);
		if (user->iterations > ITERATIONS_MAX)
			return refuse(error, "a key with more than " TEXT_OF(
						     ITERATIONS_MAX) " iterations");
		metadata->user_count += user->iterations > 0;
	}
	/* The last is the one in use. */
	for (const char *at = list; next_value(list, &at, "KEKWrappedVolumeKeyStruct", value);) {
		if (b64_pton(value, bytes, sizeof(bytes)) != VOLUME_KEY_BYTES)
			continue;
		memcpy(metadata->volume_key.wrapped, bytes + 8, FVAULT2_WRAPPED_BYTES);
		has_volume_key = true;
	}
	return has_volume_key ? 0 : refuse(error, "Core Storage without encryption");
}

static int decode_family(const uint8_t *block, struct fvault2_metadata *metadata,
			 struct error *error)
{
	char list[FVAULT2_BLOCK_BYTES + 1], value[VALUE_BYTES];
	uuid_t uuid;

	if (get_le32(block + 104) != get_le32(block + 108) ||
	    get_le32(block + 108) > get_le32(block + 116))
		return refuse(error,
			      "a FileVault2 key list that is compressed or in several blocks");
	take_list(block, 112, list);
	if (find_value(list, "com.apple.corestorage.lvf.uuid", value) &&
	    (uuid_parse(value, uuid) != 0 || uuid_compare(uuid, metadata->family_uuid) != 0))
		return refuse(error, "Core Storage with several logical volumes");
	if (find_value(list, "ConversionStatus", value) && strcmp(value, "Complete") != 0 &&
	    strcmp(value, "NoConversion") != 0)
		return refuse(error, "a volume that FileVault2 has only partly encrypted");
	if (find_value(list, "TargetContext", value) && strcmp(value, "0x0") == 0)
		return refuse(error, "Core Storage without encryption");
	return decode_keys(list, metadata, error);
}

static int decode_extents(const struct fvault2_blocks *blocks, struct fvault2_metadata *metadata,
			  struct error *error)
{
	const size_t count = get_le32(blocks->extents + 64);
	const uint64_t start = get_le64(blocks->extents + EXTENTS_OFFSET + 32);
	uint64_t units = 0;

	if (count > (FVAULT2_BLOCK_BYTES - EXTENTS_OFFSET) / EXTENT_BYTES)
		return damaged(error, "list of extents");
	for (size_t i = 0; i < count; i++) {
		const uint8_t *extent = blocks->extents + EXTENTS_OFFSET + i * EXTENT_BYTES;

		/* The top bits of a place are the number of its disk. */
		if (start >= UNITS_MAX || get_le64(extent + 8) != units ||
		    get_le64(extent + 32) != start + units)
			break;
		units += get_le32(extent + 16);
	}
	if (units * blocks->unit_bytes < metadata->size_bytes)
		return refuse(error,
			      "a Core Storage volume in several pieces, as on a Fusion Drive,");
	metadata->offset_bytes = start * blocks->unit_bytes;
	return 0;
}

static int decode(const struct fvault2_blocks *blocks, struct fvault2_metadata *metadata,
		  struct error *error)
{
	char list[FVAULT2_BLOCK_BYTES + 1], value[VALUE_BYTES];

	take_list(blocks->volume, 128, list);
	find_value(list, "com.apple.corestorage.lv.size", value);
	metadata->size_bytes = round_down(strtoull(value, NULL, 16), SECTOR_BYTES);
	find_value(list, "com.apple.corestorage.lv.familyUUID", value);
	if (!metadata->size_bytes || uuid_parse(value, metadata->family_uuid) != 0)
		return damaged(error, "description of the volume");
	return decode_family(blocks->family, metadata, error) < 0
		       ? -1
		       : decode_extents(blocks, metadata, error);
}

static int read_at(struct device *device, const struct fvault2_blocks *blocks, uint64_t unit,
		   uint64_t offset_bytes, uint8_t *data, size_t bytes, struct error *error)
{
	offset_bytes += unit * blocks->unit_bytes;
	if (unit >= UNITS_MAX || !device_contains(device, offset_bytes, bytes))
		return error_set(error, ERROR_DAMAGED,
				 "the image ends before Core Storage's metadata");
	return device_read(device, offset_bytes, data, bytes, error);
}

/* It ends at a block that was never written. */
static int read_log(struct device *device, gcry_cipher_hd_t cipher, uint64_t unit, uint64_t count,
		    struct fvault2_blocks *blocks, struct error *error)
{
	uint8_t block[FVAULT2_BLOCK_BYTES], tweak[16] = {0};

	*blocks = (struct fvault2_blocks){.unit_bytes = blocks->unit_bytes};
	for (uint64_t i = 0; i < min_u64(count, LOG_MAX_BLOCKS); i++) {
		uint8_t *kept = NULL;

		if (read_at(device, blocks, unit, i * sizeof(block), block, sizeof(block), error) <
		    0)
			return -1;
		if (is_all_zeros(block, sizeof(block)))
			break;
		put_le64(tweak, i);
		libgcrypt_run(cipher, false, tweak, sizeof(tweak), block, block, sizeof(block));
		if (!is_sound(block, sizeof(block)))
			return damaged(error, "metadata");
		if (get_le16(block + 10) == BLOCK_FAMILY)
			kept = blocks->family;
		else if (get_le16(block + 10) == BLOCK_VOLUME)
			kept = blocks->volume;
		else if (get_le16(block + 10) == BLOCK_EXTENTS)
			kept = blocks->extents;
		/* By the number of its transaction. */
		if (kept && get_le64(block + 16) >= get_le64(kept + 16))
			memcpy(kept, block, sizeof(block));
	}
	if (!get_le16(blocks->family + 10) || !get_le16(blocks->volume + 10) ||
	    !get_le16(blocks->extents + 10))
		return damaged(error, "metadata");
	return 0;
}

/* A label says how long the log is, and where its two copies are. */
static int follow_label(struct device *device, gcry_cipher_hd_t cipher, uint64_t unit,
			struct fvault2_blocks *blocks, struct error *error)
{
	uint8_t label[FVAULT2_BLOCK_BYTES], group[48];
	struct error ignored;

	if (read_at(device, blocks, unit, 0, label, sizeof(label), error) < 0)
		return -1;
	if (!is_sound(label, sizeof(label)))
		return damaged(error, "label");
	if (read_at(device, blocks, unit, get_le32(label + 220), group, sizeof(group), error) < 0)
		return -1;
	if (read_log(device, cipher, get_le64(group + 32), get_le64(group + 8), blocks, error) == 0)
		return 0;
	return read_log(device, cipher, get_le64(group + 40), get_le64(group + 8), blocks,
			&ignored);
}

int fvault2_read_metadata(struct device *device, struct fvault2_metadata *metadata,
			  struct error *error)
{
	uint8_t header[SECTOR_BYTES] = {0}, key[32];
	struct fvault2_blocks blocks;
	struct error ignored;
	gcry_cipher_hd_t cipher;
	int status = -1;

	if (device->size_bytes >= sizeof(header) &&
	    device_read(device, 0, header, sizeof(header), error) < 0)
		return -1;
	if (memcmp(header + 32, "NXSB", 4) == 0)
		return refuse(error, "FileVault on APFS");
	if (memcmp(header + 88, "CS", 2) != 0 || get_le16(header + 8) != 1 ||
	    get_le32(header + 168) != 16)
		return error_set(error, ERROR_UNSUPPORTED, "it has no FileVault2 header");
	blocks.unit_bytes = get_le32(header + 96);
	if (!is_sound(header, sizeof(header)) || !is_power_of_2(blocks.unit_bytes) ||
	    blocks.unit_bytes < SECTOR_BYTES || blocks.unit_bytes > MIB)
		return damaged(error, "header");
	memcpy(metadata->physical_uuid, header + 304, sizeof(uuid_t));
	memcpy(mempcpy(key, header + 176, 16), metadata->physical_uuid, sizeof(uuid_t));
	if (libgcrypt_start(error))
		return -1;
	cipher = libgcrypt_open_cipher(GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_XTS, key, sizeof(key),
				       error);
	if (!cipher)
		return -1;
	for (size_t i = 0; status < 0 && i < LABELS; i++)
		status = follow_label(device, cipher, get_le64(header + 104 + 8 * i), &blocks,
				      i ? &ignored : error);
	gcry_cipher_close(cipher);
	return status < 0 ? -1 : decode(&blocks, metadata, error);
}
