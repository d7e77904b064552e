/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A VMDK is one sparse file with a descriptor inside it, or a descriptor that names its extents. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "format/container/vmdk_sparse.h"
#include "util/size.h"

#define SECTOR CONTAINER_SECTOR_BYTES
#define SECTORS_MAX (SIZE_LIMIT_BYTES / SECTOR)
#define DESCRIPTOR_MAX_BYTES MIB
/* QEMU looks there for a sparse file's descriptor, wherever the header says that it is. */
#define INNER_DESCRIPTOR_OFFSET SECTOR
#define INNER_DESCRIPTOR_BYTES (20 * (size_t)SECTOR)
#define NO_PARENT UINT32_MAX
#define SPACES " \t"
#define UNEVEN_SNAPSHOT                                                                            \
	"it is a split snapshot with partial or very large grains, which QEMU would fill wrongly"

/* What a descriptor says besides what the container keeps. */
struct vmdk_descriptor {
	bool has_parent_uuid;
	/* Of one inside a sparse file, whose line for an extent is about that file. */
	unsigned inner_extent_count;
	uint64_t inner_sectors;
};

/* VirtualBox rounds the capacity in a header up to a grain, and goes by the descriptor's size. */
static bool is_rounded_up(const struct vmdk_sparse *sparse, uint64_t sectors)
{
	return sectors && sectors < sparse->capacity_sectors &&
	       sparse->capacity_sectors - sectors < sparse->grain_sectors;
}

/*
 * QEMU fills the rest of a new grain from the parent, at the grain's offset in its extent instead
 * of in the disk. Those agree only in the first extent. A write of whole grains leaves nothing to
 * fill.
 */
static void require_whole_grains(const struct vmdk_sparse *sparse, const struct vmdk_extent *extent,
				 struct container *container)
{
	const uint64_t grain_bytes = sparse->grain_sectors * SECTOR;

	container->write_unit_bytes = max_u64(container->write_unit_bytes, grain_bytes);
	if (!is_power_of_2(grain_bytes) || grain_bytes > DEVICE_PIECE_BYTES ||
	    extent->start_sector % sparse->grain_sectors)
		container_forbid_writing(container, UNEVEN_SNAPSHOT);
}

static int read_sparse_extent(struct device *file, const struct vmdk_extent *extent, bool is_last,
			      struct container *container, struct error *error)
{
	struct vmdk_sparse sparse;

	if (vmdk_sparse_load(file, &sparse, error) < 0)
		return -1;
	/* QEMU goes by the extent's own header, and would follow a descriptor in one of no size. */
	if ((sparse.kind == VMDK_SESPARSE) != (strcmp(extent->type, "SESPARSE") == 0) ||
	    (sparse.capacity_sectors != extent->sectors &&
	     !is_rounded_up(&sparse, extent->sectors)))
		return container_refuse_damage(
			file, "it is not a sparse extent of the size that the descriptor gives",
			error);
	if (vmdk_sparse_check(file, &sparse, NULL, container, error) < 0)
		return -1;
	/* QEMU would take the start of the next extent from the rest of that grain. */
	if (!is_last &&
	    (extent->sectors % sparse.grain_sectors || extent->sectors != sparse.capacity_sectors))
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s ends within a grain, which is supported only in a VMDK's last "
				 "extent",
				 file->name);
	container->cluster_bytes = sparse.grain_sectors * SECTOR;
	container->is_rounded_up = sparse.capacity_sectors != extent->sectors;
	if (container->backing && extent->start_sector)
		require_whole_grains(&sparse, extent, container);
	return 0;
}

int vmdk_read_extent(struct device *file, const struct vmdk_extent *extent,
		     struct container *container, struct error *error)
{
	const bool is_last = extent == &container->extents[container->extent_count - 1];

	if (strcmp(extent->type, "FLAT") == 0 &&
	    !device_contains(file, extent->offset_sectors * SECTOR, extent->sectors * SECTOR))
		container->damage = "the file of one of its extents is too short";
	if (strstr(extent->type, "SPARSE") &&
	    read_sparse_extent(file, extent, is_last, container, error) < 0)
		return -1;
	if (is_last && container->write_unit_bytes &&
	    container->size_bytes % container->write_unit_bytes)
		container_forbid_writing(container, UNEVEN_SNAPSHOT);
	return 0;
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
	struct vmdk_extent extent = {.start_sector = container->size_bytes / SECTOR,
				     .sectors = take_sectors(&rest)};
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
		container_forbid_writing(container,
					 "it has an extent of a type that cannot be written");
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
		      struct arena *arena, struct vmdk_descriptor *descriptor,
		      struct container *container, struct error *error)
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
	} else if (strcasecmp(key, "ddb.uuid.parent") == 0) {
		descriptor->has_parent_uuid = strpbrk(value, "123456789abcdefABCDEF");
	} else if (strcasecmp(key, "changeTrackPath") == 0 ||
		   (strcasecmp(key, "version") == 0 && strtoul(value, NULL, 10) == 3)) {
		container_forbid_writing(container, VMDK_TRACKS_CHANGES);
	} else if (container->extents && strcasecmp(key, "NOACCESS") == 0) {
		return error_set(error, ERROR_UNSUPPORTED, "%s has an extent that may not be read",
				 file->name);
	} else if (strcasecmp(key, "RW") == 0 || strcasecmp(key, "RDONLY") == 0) {
		if (strcasecmp(key, "RW") != 0)
			container_forbid_writing(container, "its descriptor says so of an extent");
		if (container->extents)
			return parse_extent(file, value, arena, container, error);
		descriptor->inner_extent_count++;
		descriptor->inner_sectors = take_sectors(&value);
	}
	return 0;
}

static int read_descriptor(struct device *file, uint64_t offset_bytes, size_t length_bytes,
			   struct arena *arena, struct vmdk_descriptor *descriptor,
			   struct container *container, struct error *error)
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
				    descriptor, container, error);
	}
	free(text);
	if (status < 0 || container->backing)
		return status;
	/* Only VirtualBox's own list of disks says which file has that UUID. */
	if (descriptor->has_parent_uuid)
		return container_refuse_differencing(file, "VMDK", error);
	if (container->parent_id && container->parent_id != NO_PARENT)
		container->damage = "it holds only the changes to a parent, and does not name that";
	return 0;
}

static int read_monolithic(struct device *file, const struct vmdk_sparse *sparse,
			   struct arena *arena, struct container *container, struct error *error)
{
	struct vmdk_descriptor descriptor = {0};
	uint64_t sectors = sparse->capacity_sectors;

	if (vmdk_sparse_check(file, sparse, arena, container, error) < 0 ||
	    read_descriptor(file, INNER_DESCRIPTOR_OFFSET, INNER_DESCRIPTOR_BYTES, arena,
			    &descriptor, container, error) < 0)
		return -1;
	if (descriptor.inner_extent_count == 1 && is_rounded_up(sparse, descriptor.inner_sectors))
		sectors = descriptor.inner_sectors;
	container->size_bytes = sectors * SECTOR;
	container->is_rounded_up = sparse->capacity_sectors != sectors;
	container->cluster_bytes = sparse->grain_sectors * SECTOR;
	return 0;
}

int vmdk_read(struct device *file, struct arena *arena, struct container *container,
	      struct error *error)
{
	struct vmdk_sparse sparse;

	if (vmdk_sparse_load(file, &sparse, error) < 0)
		return -1;
	if (sparse.kind == VMDK_COWD || sparse.kind == VMDK_SESPARSE)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s is only the extent of an ESXi snapshot; open the small .vmdk "
				 "file that names it",
				 file->name);
	if (sparse.capacity_sectors)
		return read_monolithic(file, &sparse, arena, container, error);
	container->extents =
		arena_allocate(arena, VMDK_EXTENTS_MAX, sizeof(struct vmdk_extent), error);
	if (!container->extents ||
	    read_descriptor(file, sparse.descriptor_sector * SECTOR,
			    min_u64(file->size_bytes, DESCRIPTOR_MAX_BYTES), arena,
			    &(struct vmdk_descriptor){0}, container, error) < 0)
		return -1;
	return container->extent_count ? 0 : container_refuse_missing(file, "VMDK", error);
}
