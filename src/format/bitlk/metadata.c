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

#define VISTA_COPY_BYTES (16 * KIB)
/* In an NTFS boot sector. Vista puts the cluster of its first copy in place of the mirror's. */
#define AT_NTFS_SECTORS 40
#define AT_NTFS_MIRROR 56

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

static int read_vista_boot(struct device *device, struct bitlk_metadata *metadata,
			   struct error *error)
{
	const uint32_t sector_bytes = metadata->sector_bytes;
	uint8_t *sector = metadata->vista_boot_sector, signature[8];
	uint64_t cluster_bytes, last_bytes;

	if (device_read(device, 0, sector, sector_bytes, error) < 0)
		return -1;
	cluster_bytes = (uint64_t)sector[13] * sector_bytes;
	if (!is_power_of_2(cluster_bytes) || cluster_bytes > BITLK_COPY_BYTES ||
	    get_le64(sector + AT_NTFS_SECTORS) >= OFFSET_MAX_BYTES / sector_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "the BitLocker header of Windows Vista has impossible sizes");
	metadata->copy_bytes = (uint32_t)round_up(VISTA_COPY_BYTES, cluster_bytes);
	metadata->copy_offsets[0] = get_le64(sector + AT_NTFS_MIRROR) * cluster_bytes;
	last_bytes = get_le64(sector + AT_NTFS_SECTORS) * sector_bytes;
	metadata->encrypted_bytes = last_bytes + sector_bytes;
	if (!device_contains(device, last_bytes, sector_bytes))
		return 0;
	if (device_read(device, last_bytes + 3, signature, sizeof(signature), error) < 0)
		return -1;
	if (memcmp(signature, SIGNATURE, sizeof(signature)) == 0)
		metadata->vista_backup_offset_bytes = last_bytes;
	return 0;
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
	metadata->is_vista = !is_known && sector[1] == 0x52;
	if (!is_known && !metadata->is_vista)
		return error_set(error, ERROR_UNSUPPORTED,
				 "this kind of BitLocker header is not supported");
	metadata->sector_bytes = get_le16(sector + 11) ? get_le16(sector + 11) : SECTOR_BYTES;
	if (metadata->sector_bytes != SECTOR_BYTES &&
	    metadata->sector_bytes != BITLK_SECTOR_MAX_BYTES)
		return error_set(error, ERROR_UNSUPPORTED,
				 "BitLocker with sectors of %u bytes is not supported",
				 metadata->sector_bytes);
	if (metadata->is_vista)
		return read_vista_boot(device, metadata, error);
	metadata->copy_bytes = BITLK_COPY_BYTES;
	for (size_t i = 0; i < BITLK_COPIES; i++)
		metadata->copy_offsets[i] = get_le64(guid + 16 + 8 * i);
	for (size_t i = 0; i < ARRAY_LENGTH(metadata->map_offsets); i++)
		metadata->map_offsets[i] = get_le64(guid + 40 + 8 * i);
	return 0;
}

static size_t hashed_bytes(const uint8_t *copy)
{
	return (size_t)get_le16(copy + 8) * (get_le16(copy + 10) == 1 ? 1 : 16);
}

/* One that cannot be read is as good as damaged: another may do. */
static bool read_copy(struct device *device, const struct bitlk_metadata *metadata, size_t index,
		      uint8_t *copy)
{
	const uint64_t offset_bytes = metadata->copy_offsets[index];
	struct error ignored;
	size_t bytes;

	memset(copy, 0, BITLK_COPY_BYTES);
	if (offset_bytes >= device->size_bytes ||
	    device_read(device, offset_bytes, copy,
			min_u64(BITLK_COPY_BYTES, device->size_bytes - offset_bytes), &ignored) < 0)
		return false;
	bytes = hashed_bytes(copy);
	return memcmp(copy, SIGNATURE, 8) == 0 &&
	       get_le16(copy + 10) == (metadata->is_vista ? 1 : 2) && bytes >= HEADERS_BYTES &&
	       bytes <= BITLK_COPY_BYTES - TRAILER_BYTES &&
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
	return offset_bytes >=
		       (metadata->is_vista ? BITLK_VISTA_PLAIN_BYTES : metadata->boot_bytes) &&
	       offset_bytes < OFFSET_MAX_BYTES && offset_bytes % metadata->sector_bytes == 0;
}

/* The moved boot sectors are written through the volume, so they must not lie on a copy. */
static bool has_sound_places(const struct bitlk_metadata *metadata)
{
	bool is_sound = (metadata->is_vista || (metadata->boot_bytes &&
						is_place(metadata, metadata->boot_offset_bytes))) &&
			metadata->encrypted_bytes % metadata->sector_bytes == 0;

	for (size_t i = 0; is_sound && i < BITLK_COPIES; i++) {
		const uint64_t copy_bytes = metadata->copy_offsets[i];

		is_sound = is_place(metadata, copy_bytes) &&
			   (copy_bytes + BITLK_COPY_BYTES <= metadata->boot_offset_bytes ||
			    copy_bytes >= metadata->boot_offset_bytes + metadata->boot_bytes);
	}
	return is_sound;
}

static void take_offsets(struct bitlk_metadata *metadata, const uint8_t *copy, size_t first)
{
	for (size_t i = first; i < BITLK_COPIES; i++)
		metadata->copy_offsets[i] = get_le64(copy + 32 + 8 * i);
}

static int decode_copy(struct bitlk_metadata *metadata, const uint8_t *copy, struct error *error)
{
	const size_t bytes = hashed_bytes(copy);
	const size_t end_bytes = BLOCK_HEADER_BYTES + (size_t)get_le32(copy + BLOCK_HEADER_BYTES);
	const unsigned method = get_le16(copy + 100);

	metadata->state = get_le16(copy + 12);
	metadata->next_state = get_le16(copy + 14);
	/* Vista leaves it at 0 when all is encrypted. */
	if (!metadata->is_vista || !bitlk_is_whole(metadata))
		metadata->encrypted_bytes = get_le64(copy + 16);
	metadata->converting_bytes = get_le32(copy + 24);
	take_offsets(metadata, copy, 0);
	if (metadata->is_vista) {
		memcpy(metadata->vista_boot_sector + 3, "NTFS    ", 8);
		memcpy(metadata->vista_boot_sector + AT_NTFS_MIRROR, copy + 56, 8);
	} else {
		metadata->boot_bytes = (uint64_t)get_le32(copy + 28) * metadata->sector_bytes;
		metadata->boot_offset_bytes = get_le64(copy + 56);
	}
	metadata->guid = copy + 80;
	metadata->hashed = (struct bitlk_bytes){copy, bytes};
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
	uint8_t(*copies)[BITLK_COPY_BYTES] =
		metadata ? arena_allocate(arena, BITLK_COPIES, BITLK_COPY_BYTES, error) : NULL;

	if (!copies || read_boot_sector(device, metadata, error) < 0)
		return NULL;
	for (size_t i = 0; i < BITLK_COPIES; i++) {
		const struct bitlk_bytes copy = {copies[i], BITLK_COPY_BYTES};

		metadata->is_damaged[i] = !read_copy(device, metadata, i, copies[i]);
		/* Only its first copy lists the others. They confirm their own places. */
		if (metadata->is_vista && i == 0)
			take_offsets(metadata, copy.start, 1);
		if (metadata->is_damaged[i])
			continue;
		metadata->sealed_hashes[i] = bitlk_find(
			bitlk_skip(copy, hashed_bytes(copy.start) + TRAILER_BYTES), BITLK_SEALED);
		if (!metadata->guid && decode_copy(metadata, copy.start, error) < 0)
			return NULL;
	}
	if (metadata->guid)
		return metadata;
	error_format(error, ERROR_DAMAGED,
		     "all three copies of the BitLocker metadata are damaged or cut off");
	return NULL;
}
