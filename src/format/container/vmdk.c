/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A VMDK is one sparse file with a descriptor inside it, or a descriptor that names its extents. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "format/container/header.h"
#include "util/bytes.h"
#include "util/size.h"

#define SECTOR CONTAINER_SECTOR_BYTES
#define SECTORS_MAX (SIZE_LIMIT_BYTES / SECTOR)
#define DESCRIPTOR_MAX_BYTES MIB
/* QEMU looks there for a sparse file's descriptor, wherever the header says that it is. */
#define INNER_DESCRIPTOR_OFFSET SECTOR
#define INNER_DESCRIPTOR_BYTES (20 * (size_t)SECTOR)
#define TABLE_ENTRIES_MAX 512
#define DIRECTORY_ENTRIES_MAX (8 * MIB)
#define DIRECTORY_AT_END UINT64_MAX
#define MAPPED_GRAINS_MAX (256 * MIB)
#define GRAIN_IS_ZERO 1
#define NO_PARENT UINT32_MAX
#define SPACES " \t"

static bool is_hosted(const uint8_t *header)
{
	return memcmp(header, "KDMV", 4) == 0;
}

/* 0 if it is no sparse file, or one that only holds a descriptor. */
static uint64_t capacity_sectors(const uint8_t *header)
{
	if (is_hosted(header))
		return get_le64(header + 12);
	return memcmp(header, "COWD", 4) == 0 ? get_le32(header + 12) : 0;
}

/* QEMU reads zeros past the end of a file. With an arena, this makes the container's map too. */
static int find_cut(struct device *file, const uint8_t *header, struct arena *arena,
		    struct container *container, struct error *error)
{
	const uint64_t capacity = capacity_sectors(header), grain = get_le64(header + 20);
	const uint64_t file_sectors = file->size_bytes / SECTOR,
		       directory_at = get_le64(header + 56);
	const size_t entries = get_le32(header + 44);
	const bool is_compressed = get_le16(header + 77);
	uint8_t table[4 * TABLE_ENTRIES_MAX], *directory;
	uint64_t table_count, tables_left = file_sectors;
	int status = 0;

	if (!grain || grain > UINT32_MAX || !entries || entries > TABLE_ENTRIES_MAX ||
	    (capacity - 1) / (grain * entries) >= DIRECTORY_ENTRIES_MAX)
		return container_refuse_damage(file, "its VMDK header has impossible sizes", error);
	/* Then it has a footer, which QEMU checks. */
	if (directory_at == DIRECTORY_AT_END)
		return 0;
	table_count = (capacity - 1) / (grain * entries) + 1;
	if (directory_at > file_sectors ||
	    !device_contains(file, directory_at * SECTOR, 4 * table_count))
		return container_refuse_damage(file, CUT_SHORT, error);
	if (arena && table_count * entries <= MAPPED_GRAINS_MAX) {
		container->map = (struct block_map){
			grain * SECTOR, table_count * entries,
			arena_allocate(arena, table_count * entries / 8 + 1, 1, error)};
		if (!container->map.present)
			return -1;
	}
	directory = container_load(file, directory_at * SECTOR, 4 * table_count, error);
	if (!directory)
		return -1;
	for (uint64_t i = 0; status == 0 && !container->damage && i < table_count; i++) {
		const uint64_t offset_bytes = get_le32(directory + 4 * i) * (uint64_t)SECTOR;

		if (!offset_bytes)
			continue;
		status = container_fetch(file, offset_bytes, table, 4 * entries, error);
		if (!device_contains(file, offset_bytes, 4 * entries) || !tables_left--)
			container->damage = CUT_SHORT;
		for (size_t j = 0;
		     status == 0 && j < entries && (i * entries + j) * grain < capacity; j++) {
			const uint64_t at = get_le32(table + 4 * j);
			const uint64_t needed =
				min_u64(grain, capacity - (i * entries + j) * grain);

			if (at && arena && container->map.present)
				block_map_set(&container->map, i * entries + j);
			if (at > GRAIN_IS_ZERO && at + (is_compressed ? 0 : needed) > file_sectors)
				container->damage = CUT_SHORT;
		}
	}
	free(directory);
	return status;
}

static int read_sparse(struct device *file, const uint8_t *header, struct arena *arena,
		       struct container *container, struct error *error)
{
	if (capacity_sectors(header) > SECTORS_MAX)
		return container_refuse_damage(file, "its VMDK header has impossible sizes", error);
	if (!is_hosted(header))
		return 0;
	if (get_le16(header + 77))
		container->unwritable =
			"it is a compressed VMDK, whose blocks are written only once";
	else if (get_le32(header + 4) == 3)
		container->unwritable = "VMware tracks its changed blocks, which QEMU would not do";
	container->cluster_bytes = get_le64(header + 20) * SECTOR;
	return find_cut(file, header, arena, container, error);
}

int vmdk_read_extent(struct device *file, const struct vmdk_extent *extent,
		     struct container *container, struct error *error)
{
	uint8_t header[SECTOR];

	if (strcmp(extent->type, "FLAT") == 0 &&
	    !device_contains(file, extent->offset_sectors * SECTOR, extent->sectors * SECTOR))
		container->damage = "the file of one of its extents is too short";
	if (strcmp(extent->type, "SPARSE") != 0)
		return 0;
	if (container_fetch(file, 0, header, sizeof(header), error) < 0)
		return -1;
	/* QEMU goes by the extent's own header, and would follow a descriptor in one of no size. */
	if (capacity_sectors(header) != extent->sectors)
		return container_refuse_damage(
			file, "it is not a sparse extent of the size that the descriptor gives",
			error);
	return read_sparse(file, header, NULL, container, error);
}

/* These three cut the text where what they return ends. */
static char *take_word(char **text)
{
	char *word;

	*text += strspn(*text, SPACES);
	word = *text;
	*text += strcspn(*text, SPACES);
	if (**text)
		*(*text)++ = '\0';
	return word;
}

static char *take_quoted(char **text)
{
	char *start = *text + strspn(*text, SPACES);
	char *end = *start == '"' ? strchr(start + 1, '"') : NULL;

	if (!end)
		return NULL;
	*end = '\0';
	*text = end + 1;
	return start + 1;
}

/* More than SECTORS_MAX if it is no number. Nothing at all is 0. */
static uint64_t take_sectors(char **text)
{
	char *end;
	const uint64_t sectors = strtoull(take_word(text), &end, 10);

	return *end ? UINT64_MAX : sectors;
}

/* ACCESS SECTORS TYPE "NAME" OFFSET, without its first word. */
static int parse_extent(const struct device *file, char *rest, struct arena *arena,
			struct container *container, struct error *error)
{
	static const char *const types[][2] = {{"FLAT", "FLAT"},	 {"VMFS", "FLAT"},
					       {"SPARSE", "SPARSE"},	 {"VMFSSPARSE", "SPARSE"},
					       {"SESPARSE", "SESPARSE"}, {"ZERO", "ZERO"}};
	struct vmdk_extent extent = {.sectors = take_sectors(&rest)};
	const char *type = take_word(&rest), *name = take_quoted(&rest);

	for (size_t i = 0; i < ARRAY_LENGTH(types); i++)
		extent.type = strcasecmp(type, types[i][0]) == 0 ? types[i][1] : extent.type;
	if (!extent.type)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s has an extent of type '%s', which is not supported",
				 file->name, type);
	extent.offset_sectors = take_sectors(&rest);
	if (!extent.sectors || extent.sectors > SECTORS_MAX - container->size_bytes / SECTOR ||
	    extent.offset_sectors > SECTORS_MAX ||
	    (strcmp(extent.type, "ZERO") != 0 && !(name && *name)))
		return container_refuse_damage(file, "a line for an extent makes no sense", error);
	if (container->extent_count == VMDK_EXTENTS_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s has too many extents; the limit is %d", file->name,
				 VMDK_EXTENTS_MAX);
	if (strcmp(extent.type, "ZERO") == 0 || strcmp(extent.type, "SESPARSE") == 0)
		container->unwritable = "it has an extent of a type that cannot be written";
	if (strcmp(extent.type, "ZERO") != 0) {
		extent.name = arena_print(arena, error, "%s", name);
		if (!extent.name)
			return -1;
	}
	container->size_bytes += extent.sectors * SECTOR;
	container->extents[container->extent_count++] = extent;
	return 0;
}

/* The line lies at that offset in the file. */
static int parse_line(const struct device *file, char *line, uint64_t offset_bytes,
		      struct arena *arena, struct container *container, struct error *error)
{
	char *key = line + strspn(line, SPACES), *value = key + strcspn(key, SPACES "="), *end;

	if (*value)
		*value++ = '\0';
	value += strspn(value, SPACES "=");
	if (strcasecmp(key, "CID") == 0) {
		container->content_id = (uint32_t)strtoul(value, &end, 16);
		container->id_offset_bytes = offset_bytes + (uint64_t)(value - line);
		container->id_digits = (unsigned)min_u64((uint64_t)(end - value), 8);
	} else if (strcasecmp(key, "parentCID") == 0) {
		container->parent_id = (uint32_t)strtoul(value, NULL, 16);
	} else if (strcasecmp(key, "parentFileNameHint") == 0) {
		value = take_quoted(&value);
		if (value && *value) {
			container->backing = arena_print(arena, error, "%s", value);
			container->backing_driver = "vmdk";
			return container->backing ? 0 : -1;
		}
	} else if (container->extents && strcasecmp(key, "NOACCESS") == 0) {
		return error_set(error, ERROR_UNSUPPORTED, "%s has an extent that may not be read",
				 file->name);
	} else if (container->extents &&
		   (strcasecmp(key, "RW") == 0 || strcasecmp(key, "RDONLY") == 0)) {
		if (strcasecmp(key, "RW") != 0)
			container->unwritable = "its descriptor says so of an extent";
		return parse_extent(file, value, arena, container, error);
	}
	return 0;
}

static int read_descriptor(struct device *file, uint64_t offset_bytes, size_t length_bytes,
			   struct arena *arena, struct container *container, struct error *error)
{
	char *text = (char *)container_load(file, offset_bytes, length_bytes, error);
	int status = text ? 0 : -1;

	if (text && container->extents && strlen(text) == DESCRIPTOR_MAX_BYTES)
		status = error_set(error, ERROR_UNSUPPORTED,
				   "the descriptor of %s is too long; the limit is 1 MiB",
				   file->name);
	container->parent_id = NO_PARENT;
	for (char *rest = text; status == 0 && rest;) {
		char *line = strsep(&rest, "\r\n");

		status = parse_line(file, line, offset_bytes + (uint64_t)(line - text), arena,
				    container, error);
	}
	free(text);
	if (status == 0 && !container->backing && container->parent_id &&
	    container->parent_id != NO_PARENT)
		container->damage = "it holds only the changes to a parent, and does not name that";
	return status;
}

int vmdk_read(struct device *file, struct arena *arena, struct container *container,
	      struct error *error)
{
	uint8_t header[SECTOR];

	if (container_fetch(file, 0, header, sizeof(header), error) < 0)
		return -1;
	if (capacity_sectors(header)) {
		container->size_bytes = capacity_sectors(header) * SECTOR;
		if (read_sparse(file, header, arena, container, error) < 0)
			return -1;
		return read_descriptor(file, INNER_DESCRIPTOR_OFFSET, INNER_DESCRIPTOR_BYTES, arena,
				       container, error);
	}
	container->extents =
		arena_allocate(arena, VMDK_EXTENTS_MAX, sizeof(struct vmdk_extent), error);
	if (!container->extents ||
	    read_descriptor(file, is_hosted(header) ? get_le64(header + 28) * SECTOR : 0,
			    min_u64(file->size_bytes, DESCRIPTOR_MAX_BYTES), arena, container,
			    error) < 0)
		return -1;
	return container->extent_count ? 0 : container_refuse_missing(file, "VMDK", error);
}
