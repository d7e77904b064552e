/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/bitlk/metadata.h"

#include <zlib.h>

#include "block/blocking.h"
#include "util/bytes.h"

#define SIGNATURE "-FVE-FS-"
#define GUID_WHOLE "\x3b\xd6\x67\x49\x29\x2e\xd8\x4a\x83\x99\xf6\xa3\x39\xe3\xd0\x01"
#define GUID_MAPPED "\x3b\x4d\xa8\x92\x80\xdd\x0e\x4d\x9e\x4e\xb1\xe3\x28\x4e\xae\xd8"

#define BLOCK_HEADER_BYTES 64
#define HEADERS_BYTES (BLOCK_HEADER_BYTES + 48)
#define ENTRY_HEADER_BYTES 8
#define TRAILER_BYTES 8
#define PROTECTOR_HEADER_BYTES 28
#define FIRST_CIPHER 0x8000U
#define OFFSET_MAX_BYTES (UINT64_C(1) << 62)

#define ROLE_PROTECTOR 2
#define ROLE_VOLUME_KEY 3
#define ROLE_DESCRIPTION 7

struct bitlk_entry {
	unsigned role, type;
	struct bitlk_bytes value;
};

static const struct bitlk_cipher ciphers[] = {
	{"aes-cbc-elephant", 32, true}, {"aes-cbc-elephant", 64, true},
	{"aes-cbc-eboiv", 16, false},	{"aes-cbc-eboiv", 32, false},
	{"aes-xts-plain64", 32, false}, {"aes-xts-plain64", 64, false},
};

static bool take_entry(struct bitlk_bytes *list, struct bitlk_entry *entry)
{
	const size_t bytes = list->length < ENTRY_HEADER_BYTES ? 0 : get_le16(list->start);

	if (bytes < ENTRY_HEADER_BYTES || bytes > list->length)
		return false;
	*entry = (struct bitlk_entry){
		get_le16(list->start + 2),
		get_le16(list->start + 4),
		{list->start + ENTRY_HEADER_BYTES, bytes - ENTRY_HEADER_BYTES}};
	*list = bitlk_skip(*list, bytes);
	return true;
}

struct bitlk_bytes bitlk_find(struct bitlk_bytes entries, enum bitlk_type type)
{
	struct bitlk_entry entry;

	while (take_entry(&entries, &entry)) {
		if (entry.type == type)
			return entry.value;
	}
	return (struct bitlk_bytes){NULL, 0};
}

static int read_boot_sector(struct device *device, struct bitlk_metadata *metadata,
			    struct error *error)
{
	uint8_t sector[SECTOR_BYTES] = {0};
	const uint8_t *guid;
	bool is_known;

	if (device->size_bytes >= sizeof(sector) &&
	    device_read(device, 0, sector, sizeof(sector), error) < 0)
		return -1;
	metadata->is_to_go = memcmp(sector + 3, "MSWIN4.1", 8) == 0;
	guid = sector + (metadata->is_to_go ? 424 : 160);
	metadata->has_maps = memcmp(guid, GUID_MAPPED, BITLK_GUID_BYTES) == 0;
	is_known = metadata->has_maps || memcmp(guid, GUID_WHOLE, BITLK_GUID_BYTES) == 0;
	if (metadata->is_to_go ? !is_known : memcmp(sector + 3, SIGNATURE, 8) != 0)
		return error_set(error, ERROR_UNSUPPORTED, "it has no BitLocker header");
	if (!is_known)
		return error_set(error, ERROR_UNSUPPORTED, "%s is not supported",
				 sector[1] == 0x52 ? "the BitLocker of Windows Vista"
						   : "this kind of BitLocker header");
	metadata->sector_bytes = get_le16(sector + 11) ? get_le16(sector + 11) : SECTOR_BYTES;
	if (metadata->sector_bytes != SECTOR_BYTES && metadata->sector_bytes != 4096)
		return error_set(error, ERROR_UNSUPPORTED,
				 "BitLocker with sectors of %u bytes is not supported",
				 metadata->sector_bytes);
	for (size_t i = 0; i < BITLK_COPIES; i++)
		metadata->copy_offsets[i] = get_le64(guid + 16 + 8 * i);
	for (size_t i = 0; i < ARRAY_LENGTH(metadata->map_offsets); i++)
		metadata->map_offsets[i] = get_le64(guid + 40 + 8 * i);
	return 0;
}

static size_t hashed_bytes(const uint8_t *copy)
{
	return (size_t)get_le16(copy + 8) * 16;
}

/* One that cannot be read is as good as damaged: another may do. */
static bool read_copy(struct device *device, uint64_t offset_bytes, size_t index, uint8_t *copy)
{
	struct error ignored;
	size_t bytes;

	memset(copy, 0, BITLK_COPY_BYTES);
	if (offset_bytes >= device->size_bytes ||
	    device_read(device, offset_bytes, copy,
			min_u64(BITLK_COPY_BYTES, device->size_bytes - offset_bytes), &ignored) < 0)
		return false;
	bytes = hashed_bytes(copy);
	return memcmp(copy, SIGNATURE, 8) == 0 && get_le16(copy + 10) == 2 &&
	       bytes >= HEADERS_BYTES && bytes <= BITLK_COPY_BYTES - TRAILER_BYTES &&
	       crc32_z(0, copy, bytes) == get_le32(copy + bytes + 4) &&
	       get_le64(copy + 32 + 8 * index) == offset_bytes;
}

static int decode_entries(struct bitlk_metadata *metadata, struct bitlk_bytes list,
			  struct error *error)
{
	struct bitlk_entry entry;

	while (take_entry(&list, &entry)) {
		if (entry.role == ROLE_VOLUME_KEY && !metadata->sealed_key.length)
			metadata->sealed_key = entry.value;
		if (entry.role == ROLE_DESCRIPTION && !metadata->description.length)
			metadata->description = entry.value;
		if (entry.role != ROLE_PROTECTOR || entry.type != BITLK_PROTECTOR ||
		    entry.value.length < PROTECTOR_HEADER_BYTES)
			continue;
		if (metadata->protector_count == BITLK_PROTECTORS_MAX)
			return error_set(error, ERROR_UNSUPPORTED,
					 "more than %d BitLocker protectors are not supported",
					 BITLK_PROTECTORS_MAX);
		metadata->protectors[metadata->protector_count++] = (struct bitlk_protector){
			entry.value.start, get_le16(entry.value.start + 26),
			bitlk_skip(entry.value, PROTECTOR_HEADER_BYTES)};
	}
	return 0;
}

static bool is_place(const struct bitlk_metadata *metadata, uint64_t offset_bytes)
{
	return offset_bytes >= metadata->boot_bytes && offset_bytes < OFFSET_MAX_BYTES &&
	       offset_bytes % metadata->sector_bytes == 0;
}

/* The moved boot sectors are written through the volume, so they must not lie on a copy. */
static bool has_sound_places(const struct bitlk_metadata *metadata)
{
	bool is_sound = metadata->boot_bytes && is_place(metadata, metadata->boot_offset_bytes) &&
			metadata->encrypted_bytes % metadata->sector_bytes == 0;

	for (size_t i = 0; is_sound && i < BITLK_COPIES; i++) {
		const uint64_t copy_bytes = metadata->copy_offsets[i];

		is_sound = is_place(metadata, copy_bytes) &&
			   (copy_bytes + BITLK_COPY_BYTES <= metadata->boot_offset_bytes ||
			    copy_bytes >= metadata->boot_offset_bytes + metadata->boot_bytes);
	}
	return is_sound;
}

static int decode_copy(struct bitlk_metadata *metadata, const uint8_t *copy, struct error *error)
{
	const size_t bytes = hashed_bytes(copy);
	const size_t end_bytes = BLOCK_HEADER_BYTES + (size_t)get_le32(copy + BLOCK_HEADER_BYTES);
	const unsigned method = get_le16(copy + 100);

	metadata->state = get_le16(copy + 12);
	metadata->next_state = get_le16(copy + 14);
	metadata->encrypted_bytes = get_le64(copy + 16);
	metadata->converting_bytes = get_le32(copy + 24);
	metadata->boot_bytes = (uint64_t)get_le32(copy + 28) * metadata->sector_bytes;
	for (size_t i = 0; i < BITLK_COPIES; i++)
		metadata->copy_offsets[i] = get_le64(copy + 32 + 8 * i);
	metadata->boot_offset_bytes = get_le64(copy + 56);
	metadata->guid = copy + 80;
	metadata->hashed = (struct bitlk_bytes){copy, bytes};
	metadata->sealed_hash = bitlk_find(
		bitlk_skip((struct bitlk_bytes){copy, BITLK_COPY_BYTES}, bytes + TRAILER_BYTES),
		BITLK_SEALED);
	if (end_bytes < HEADERS_BYTES || end_bytes > bytes || !has_sound_places(metadata))
		return error_set(error, ERROR_DAMAGED,
				 "the BitLocker metadata has impossible sizes or offsets");
	if (method - FIRST_CIPHER < ARRAY_LENGTH(ciphers))
		metadata->cipher = &ciphers[method - FIRST_CIPHER];
	else if (metadata->state != BITLK_DECRYPTED)
		return error_set(error, ERROR_UNSUPPORTED,
				 "BitLocker's encryption method %#x is not supported", method);
	return decode_entries(metadata,
			      (struct bitlk_bytes){copy + HEADERS_BYTES, end_bytes - HEADERS_BYTES},
			      error);
}

struct bitlk_metadata *bitlk_read_metadata(struct device *device, struct arena *arena,
					   struct error *error)
{
	struct bitlk_metadata *metadata = arena_allocate(arena, 1, sizeof(*metadata), error);
	uint8_t *copy = metadata ? arena_allocate(arena, 2, BITLK_COPY_BYTES, error) : NULL;
	size_t sound = 0;

	if (!copy || read_boot_sector(device, metadata, error) < 0)
		return NULL;
	while (sound < BITLK_COPIES &&
	       !read_copy(device, metadata->copy_offsets[sound], sound, copy))
		sound++;
	if (sound == BITLK_COPIES) {
		error_format(error, ERROR_DAMAGED,
			     "all three copies of the BitLocker metadata are damaged or cut off");
		return NULL;
	}
	if (decode_copy(metadata, copy, error) < 0)
		return NULL;
	for (size_t i = 0; i < BITLK_COPIES; i++)
		metadata->is_damaged[i] =
			i < sound || (i > sound && !read_copy(device, metadata->copy_offsets[i], i,
							      copy + BITLK_COPY_BYTES));
	return metadata;
}
