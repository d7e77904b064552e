/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The size and the block allocation table of a VHDX, as Microsoft's [MS-VHDX] describes them. */
#include <stdlib.h>

#include "format/container/header.h"
#include "util/bytes.h"

#define REGION_TABLE_OFFSET (192 * KIB)
#define TABLE_BYTES (64 * KIB)
#define TABLE_ENTRY_BYTES 32
#define GUID_BYTES 16
#define SIZE_MAX_BYTES (64 * KIB * GIB)
#define BLOCK_MAX_BYTES (256 * MIB)
#define HAS_PARENT 2U
/* After the entries for this much of the disk comes one for a bitmap, with sectors of 512 bytes. */
#define CHUNK_BYTES (4 * GIB)
/* The states below this one read as zeros. */
#define STATE_MASK 7U
#define STATE_FIRST_PRESENT 4U

#define REGION_BAT "\x66\x77\xc2\x2d\x23\xf6\x00\x42\x9d\x64\x11\x5e\x9b\xfd\x4a\x08"
#define REGION_METADATA "\x06\xa2\x7c\x8b\x90\x47\x9a\x4b\xb8\xfe\x57\x5f\x05\x0f\x88\x6e"
#define ITEM_PARAMETERS "\x37\x67\xa1\xca\x36\xfa\x43\x4d\xb3\xb6\x33\xf0\xaa\x44\xe7\x6b"
#define ITEM_SIZE "\x24\x42\xa5\x2f\x1b\xcd\x76\x48\xb2\x11\x5d\xbe\xd8\x3b\xf4\xb8"
#define ITEM_SECTOR "\x1d\xbf\x41\x81\x6f\xa9\x09\x47\xba\x47\xf2\x33\xa8\xfa\xab\x5f"

struct vhdx {
	uint64_t bat_offset, size_bytes, block_bytes;
};

/* What follows the GUID in its entry, or zeros if it has none. */
static const uint8_t *find(const uint8_t *table, size_t first_offset, size_t count,
			   const char *guid)
{
	static const uint8_t none[TABLE_ENTRY_BYTES];

	for (size_t at = first_offset; count-- && at + TABLE_ENTRY_BYTES <= TABLE_BYTES;
	     at += TABLE_ENTRY_BYTES) {
		if (memcmp(table + at, guid, GUID_BYTES) == 0)
			return table + at + GUID_BYTES;
	}
	return none;
}

static int read_layout(struct device *file, uint8_t *table, struct vhdx *image, struct error *error)
{
	static const char *const items[] = {ITEM_PARAMETERS, ITEM_SIZE, ITEM_SECTOR};
	uint8_t values[ARRAY_LENGTH(items)][8];
	uint64_t offset;

	if (container_fetch(file, 0, table, 8, error) < 0)
		return -1;
	if (memcmp(table, "vhdxfile", 8) != 0)
		return container_refuse_missing(file, "VHDX", error);
	if (container_fetch(file, REGION_TABLE_OFFSET, table, TABLE_BYTES, error) < 0)
		return -1;
	image->bat_offset = get_le64(find(table, 16, get_le32(table + 8), REGION_BAT));
	offset = get_le64(find(table, 16, get_le32(table + 8), REGION_METADATA));
	if (container_fetch(file, offset, table, TABLE_BYTES, error) < 0)
		return -1;
	if (!image->bat_offset || image->bat_offset > file->size_bytes ||
	    memcmp(table, "metadata", 8) != 0)
		return container_refuse_damage(file, "its VHDX tables are missing", error);
	for (size_t i = 0; i < ARRAY_LENGTH(items); i++) {
		if (container_fetch(
			    file,
			    offset + get_le32(find(table, 32, get_le16(table + 10), items[i])),
			    values[i], sizeof(values[i]), error) < 0)
			return -1;
	}
	image->block_bytes = get_le32(values[0]);
	image->size_bytes = get_le64(values[1]);
	if (image->block_bytes < MIB || image->block_bytes > BLOCK_MAX_BYTES ||
	    !is_power_of_2(image->block_bytes) || image->size_bytes > SIZE_MAX_BYTES)
		return container_refuse_damage(file, "its VHDX metadata has impossible sizes",
					       error);
	if (get_le32(values[0] + 4) & HAS_PARENT)
		return container_refuse_differencing(file, "VHDX", error);
	if (get_le32(values[2]) != CONTAINER_SECTOR_BYTES)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s is a VHDX whose sectors are not of 512 bytes, which QEMU cannot read",
			file->name);
	return 0;
}

int vhdx_read(struct device *file, struct arena *arena, struct container *container,
	      struct error *error)
{
	uint8_t *table = malloc(TABLE_BYTES);
	struct vhdx image = {0};
	const int status = table ? read_layout(file, table, &image, error) : error_no_memory(error);

	container->size_bytes = image.size_bytes;
	container->cluster_bytes = image.block_bytes;
	free(table);
	return status;
}

static int read_bat(struct device *file, uint8_t *table, const struct vhdx *image,
		    struct block_map *map, struct error *error)
{
	const uint64_t per_chunk = CHUNK_BYTES / image->block_bytes;

	for (uint64_t block = 0; block < map->block_count; block++) {
		if (block % per_chunk == 0 &&
		    container_fetch(file, image->bat_offset + 8 * (block + block / per_chunk),
				    table, 8 * per_chunk, error) < 0)
			return -1;
		if ((table[8 * (block % per_chunk)] & STATE_MASK) >= STATE_FIRST_PRESENT)
			block_map_set(map, block);
	}
	return 0;
}

int vhdx_read_map(struct device *file, struct arena *arena, struct block_map *map,
		  struct error *error)
{
	uint8_t *table = malloc(TABLE_BYTES);
	struct vhdx image = {0};
	int status = table ? read_layout(file, table, &image, error) : error_no_memory(error);

	if (status == 0) {
		map->block_bytes = image.block_bytes;
		map->block_count =
			round_up(image.size_bytes, image.block_bytes) / image.block_bytes;
		map->present = arena_allocate(arena, map->block_count / 8 + 1, 1, error);
		status = map->present ? read_bat(file, table, &image, map, error) : -1;
	}
	free(table);
	return status;
}
