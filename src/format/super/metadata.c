/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/super/metadata.h"

#include <stdio.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "crypto/libgcrypt.h"
#include "target/target.h"
#include "util/bytes.h"

#define AREA_BYTES (4 * KIB)
#define GEOMETRY_MAGIC "gDla"
#define GEOMETRY_BYTES 52
#define HEADER_MAGIC "0PLA"
#define MAGIC_BYTES 4
#define DIGEST_BYTES 32
#define MAJOR_VERSION 10
#define MINOR_VERSION_MAX 2
/* It grew in minor version 2. */
#define SHORT_HEADER_BYTES 128
#define LONG_HEADER_BYTES 256
#define STORED_NAME_BYTES 36
#define SECTORS_MAX ((uint64_t)INT64_MAX / SECTOR_BYTES)

#define PARTITION_READ_ONLY 1U
#define PARTITION_SUFFIXED 2U
#define PARTITION_DISABLED 8U
#define PARTITION_KNOWN_FLAGS 15U
/* Of a group or a device. */
#define ENTRY_SUFFIXED 1U

enum {
	PARTITIONS,
	EXTENTS,
	GROUPS,
	DEVICES,
	TABLE_COUNT
};

static const size_t entry_bytes[TABLE_COUNT] = {52, 24, 48, 64};

struct super_tables {
	const uint8_t *starts[TABLE_COUNT];
	uint32_t counts[TABLE_COUNT];
	unsigned slot_number;
};

static int refuse(const char *cause, struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "%s", cause);
}

static int fetch(struct device *device, uint64_t offset_bytes, void *to, size_t length_bytes,
		 struct error *error)
{
	if (!device_contains(device, offset_bytes, length_bytes))
		return refuse("it lies past the end of the image", error);
	return device_read(device, offset_bytes, to, length_bytes, error);
}

/* The field may lie within the bytes. It counts as zeros, and is left so. */
static int check_digest(const uint8_t *bytes, size_t length_bytes, uint8_t *field,
			struct error *error)
{
	uint8_t stored[DIGEST_BYTES], actual[DIGEST_BYTES];

	if (libgcrypt_start(error) < 0)
		return -1;
	memcpy(stored, field, DIGEST_BYTES);
	memset(field, 0, DIGEST_BYTES);
	gcry_md_hash_buffer(GCRY_MD_SHA256, actual, bytes, length_bytes);
	return memcmp(stored, actual, DIGEST_BYTES) ? refuse("its checksum is wrong", error) : 0;
}

int super_is_present(struct device *device, struct error *error)
{
	uint8_t magic[MAGIC_BYTES];

	for (unsigned copy = 0; copy < SUPER_COPIES; copy++) {
		if (!device_contains(device, (1 + copy) * AREA_BYTES, sizeof(magic)))
			break;
		if (device_read(device, (1 + copy) * AREA_BYTES, magic, sizeof(magic), error) < 0)
			return -1;
		if (memcmp(magic, GEOMETRY_MAGIC, sizeof(magic)) == 0)
			return 1;
	}
	return 0;
}

int super_read_geometry(struct device *device, unsigned copy, struct super_geometry *geometry,
			struct error *error)
{
	uint8_t bytes[GEOMETRY_BYTES];

	if (fetch(device, (1 + copy) * AREA_BYTES, bytes, sizeof(bytes), error) < 0)
		return -1;
	if (memcmp(bytes, GEOMETRY_MAGIC, MAGIC_BYTES) != 0 || get_le32(bytes + 4) != sizeof(bytes))
		return refuse("its signature is missing", error);
	if (check_digest(bytes, sizeof(bytes), bytes + 8, error) < 0)
		return -1;
	*geometry = (struct super_geometry){get_le32(bytes + 40), get_le32(bytes + 44)};
	if (!geometry->slot_count || geometry->slot_count > INT16_MAX || !geometry->slot_bytes ||
	    geometry->slot_bytes % SECTOR_BYTES)
		return refuse("the number or the size of its slots is impossible", error);
	return 0;
}

static uint64_t slot_offset(const struct super_geometry *geometry, unsigned copy, unsigned number)
{
	return (1 + SUPER_COPIES) * AREA_BYTES +
	       ((uint64_t)copy * geometry->slot_count + number) * geometry->slot_bytes;
}

static const uint8_t *entry_of(const struct super_tables *tables, unsigned table, uint32_t index)
{
	return tables->starts[table] + index * entry_bytes[table];
}

static void take_name(const struct super_tables *tables, const uint8_t *stored, bool is_suffixed,
		      char name[SUPER_NAME_BYTES])
{
	snprintf(name, SUPER_NAME_BYTES, "%.*s%s", STORED_NAME_BYTES, (const char *)stored,
		 !is_suffixed	       ? ""
		 : tables->slot_number ? "_b"
				       : "_a");
}

static int take_devices(const struct super_tables *tables, struct super_slot *slot,
			struct error *error)
{
	for (; slot->device_count < tables->counts[DEVICES]; slot->device_count++) {
		const uint8_t *entry = entry_of(tables, DEVICES, slot->device_count);
		const bool is_suffixed = get_le32(entry + 60) & ENTRY_SUFFIXED;
		struct super_device *device = &slot->devices[slot->device_count];

		if (get_le64(entry) > SECTORS_MAX || get_le64(entry + 16) > INT64_MAX)
			return refuse("a device is too large", error);
		device->data_offset_bytes = get_le64(entry) * SECTOR_BYTES;
		device->size_bytes = get_le64(entry + 16);
		take_name(tables, entry + 24, is_suffixed, device->name);
		slot->owns_devices |= is_suffixed;
	}
	return slot->device_count ? 0 : refuse("it lists no device", error);
}

static int take_extent(const uint8_t *entry, const struct super_slot *slot,
		       struct super_extent *extent, struct error *error)
{
	const uint64_t sectors = get_le64(entry), start_sector = get_le64(entry + 12);
	const uint32_t type = get_le32(entry + 8);
	const struct super_device *device;

	*extent = (struct super_extent){sectors * SECTOR_BYTES, start_sector * SECTOR_BYTES,
					get_le32(entry + 20), type == 1};
	if (type > 1 || !sectors || sectors > SECTORS_MAX)
		return refuse("an extent has an impossible type or length", error);
	if (extent->is_zero)
		return 0;
	if (extent->device >= slot->device_count)
		return refuse("an extent is on a device that is not listed", error);
	device = &slot->devices[extent->device];
	if (start_sector > SECTORS_MAX || extent->offset_bytes < device->data_offset_bytes ||
	    extent->offset_bytes + extent->length_bytes > device->size_bytes)
		return refuse("an extent lies in the metadata, or past its device's end", error);
	return 0;
}

/* Extents are not shared, so that the work stays in proportion to the tables. */
static int take_partitions(const struct super_tables *tables, struct super_slot *slot,
			   struct super_extent *extents, struct error *error)
{
	for (uint32_t used = 0; slot->partition_count < tables->counts[PARTITIONS];
	     slot->partition_count++) {
		const uint8_t *entry = entry_of(tables, PARTITIONS, slot->partition_count), *group;
		const uint32_t flags = get_le32(entry + 36), first = get_le32(entry + 40);
		struct super_partition *partition = &slot->partitions[slot->partition_count];

		*partition = (struct super_partition){.extents = extents + used,
						      .extent_count = get_le32(entry + 44),
						      .is_read_only = flags & PARTITION_READ_ONLY,
						      .is_disabled = flags & PARTITION_DISABLED};
		take_name(tables, entry, flags & PARTITION_SUFFIXED, partition->name);
		if (!partition->name[0] || super_find(slot, partition->name))
			return refuse("a partition has no name of its own", error);
		if (flags & ~PARTITION_KNOWN_FLAGS)
			return refuse("a partition has unknown attributes", error);
		if ((uint64_t)max_u64(first, used) + partition->extent_count >
			    tables->counts[EXTENTS] ||
		    get_le32(entry + 48) >= tables->counts[GROUPS])
			return refuse("a partition's extents or group are not listed", error);
		group = entry_of(tables, GROUPS, get_le32(entry + 48));
		take_name(tables, group, get_le32(group + 36) & ENTRY_SUFFIXED, partition->group);
		for (uint32_t i = 0; i < partition->extent_count; i++, used++) {
			if (take_extent(entry_of(tables, EXTENTS, first + i), slot, &extents[used],
					error) < 0)
				return -1;
			partition->size_bytes += extents[used].length_bytes;
			if (partition->size_bytes > INT64_MAX)
				return refuse("a partition is too large", error);
		}
	}
	return 0;
}

static int take_tables(const uint8_t *header, const uint8_t *bytes, unsigned number,
		       struct arena *arena, struct super_slot *slot, struct error *error)
{
	struct super_tables tables = {.slot_number = number};
	struct super_extent *extents;

	for (size_t i = 0; i < TABLE_COUNT; i++) {
		const uint8_t *place = header + 80 + 12 * i;

		tables.counts[i] = get_le32(place + 4);
		if (get_le32(place + 8) != entry_bytes[i] ||
		    get_le32(place) + (uint64_t)tables.counts[i] * entry_bytes[i] >
			    get_le32(header + 44))
			return refuse("a table does not fit", error);
		tables.starts[i] = bytes + get_le32(place);
	}
	if (tables.counts[PARTITIONS] > SUPER_PARTITIONS_MAX ||
	    tables.counts[DEVICES] > SUPER_DEVICES_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "it has more than %d partitions or %d devices",
				 SUPER_PARTITIONS_MAX, SUPER_DEVICES_MAX);
	slot->partitions =
		arena_allocate(arena, tables.counts[PARTITIONS], sizeof(*slot->partitions), error);
	slot->devices =
		arena_allocate(arena, tables.counts[DEVICES], sizeof(*slot->devices), error);
	extents = arena_allocate(arena, tables.counts[EXTENTS], sizeof(*extents), error);
	if (!slot->partitions || !slot->devices || !extents ||
	    take_devices(&tables, slot, error) < 0)
		return -1;
	return take_partitions(&tables, slot, extents, error);
}

static int check_header(uint8_t *header, const struct super_geometry *geometry, struct error *error)
{
	const unsigned major = get_le16(header + 4), minor = get_le16(header + 6);
	const uint32_t header_bytes = get_le32(header + 8), tables_bytes = get_le32(header + 44);

	if (memcmp(header, HEADER_MAGIC, MAGIC_BYTES) != 0)
		return refuse("its signature is missing", error);
	if (header_bytes < SHORT_HEADER_BYTES || header_bytes > SECTOR_BYTES)
		return refuse("its header has an impossible length", error);
	if (check_digest(header, header_bytes, header + 12, error) < 0)
		return -1;
	if (major != MAJOR_VERSION || minor > MINOR_VERSION_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "it has version %u.%u, and only %d.0 to %d.%d are supported",
				 major, minor, MAJOR_VERSION, MAJOR_VERSION, MINOR_VERSION_MAX);
	if (header_bytes != (minor < 2 ? SHORT_HEADER_BYTES : LONG_HEADER_BYTES) ||
	    tables_bytes > geometry->slot_bytes - header_bytes)
		return refuse("its header or its tables have an impossible length", error);
	if (tables_bytes > SUPER_TABLES_MAX_BYTES)
		return error_set(error, ERROR_UNSUPPORTED,
				 "its tables are over the limit of %u MiB",
				 (unsigned)(SUPER_TABLES_MAX_BYTES / MIB));
	return 0;
}

int super_read_slot(struct device *device, const struct super_geometry *geometry, unsigned number,
		    unsigned copy, struct arena *arena, struct super_slot *slot,
		    struct error *error)
{
	const uint64_t offset_bytes = slot_offset(geometry, copy, number);
	uint8_t header[SECTOR_BYTES], *tables;
	uint32_t tables_bytes;
	int status;

	if (fetch(device, offset_bytes, header, sizeof(header), error) < 0 ||
	    check_header(header, geometry, error) < 0)
		return -1;
	*slot = (struct super_slot){.minor_version = get_le16(header + 6)};
	slot->is_virtual_ab = slot->minor_version >= 2 && (get_le32(header + 128) & 1);
	tables_bytes = get_le32(header + 44);
	tables = malloc(tables_bytes + 1);
	if (!tables)
		return error_no_memory(error);
	status = fetch(device, offset_bytes + get_le32(header + 8), tables, tables_bytes, error);
	if (status == 0)
		status = check_digest(tables, tables_bytes, header + 48, error);
	if (status == 0)
		status = take_tables(header, tables, number, arena, slot, error);
	free(tables);
	if (status == 0 &&
	    slot->devices->data_offset_bytes < slot_offset(geometry, SUPER_COPIES, 0))
		return refuse("its partitions would overlap it", error);
	return status;
}

const struct super_partition *super_find(const struct super_slot *slot, const char *name)
{
	for (uint32_t i = 0; i < slot->partition_count; i++) {
		if (strcmp(slot->partitions[i].name, name) == 0)
			return &slot->partitions[i];
	}
	return NULL;
}
