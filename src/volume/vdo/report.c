/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What `info` shows of a VDO volume. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <uuid.h>

#include "block/adapt.h"
#include "target/vdo/usage.h"
#include "target/vdo/vdo.h"
#include "util/describe.h"
#include "volume/builder.h"
#include "volume/vdo/vdo.h"

/* The kernel's recommended cache, and its longest era. */
#define TABLE_CACHE_BLOCKS 32768
#define TABLE_ERA_MAX 16380

/* The kernel's era counts blocks of 311 entries, and must span at most half of the journal. */
static uint64_t longest_era(uint64_t journal_blocks)
{
	uint64_t usable_blocks = journal_blocks - min_u64(journal_blocks / 4, 11);

	return min_u64(TABLE_ERA_MAX, usable_blocks / 2 * 434 / 311);
}

/* Anything but the image as a block device needs a loop device or a mapping, yet to be made. */
static const char *table_device(const struct layer *layer)
{
	const char *image = layer->request->image;
	struct stat file;

	if (image && layer->lower == layer->volume->store && image[0] == '/' &&
	    !strpbrk(image, " \t\n\\") && stat(image, &file) == 0 && S_ISBLK(file.st_mode))
		return image;
	return "DEVICE";
}

/*
 * dm-vdo offers sectors of 4096 bytes, or of 512 at some cost. Contents that cannot be examined get
 * the smaller, on which all but a partition table for large sectors work.
 */
static int choose_sector_bytes(struct device *lower, const struct vdo_usage *usage,
			       uint64_t *sector_bytes, struct error *error)
{
	struct contents contents;
	struct error ignored;
	struct device *device;
	int status;

	*sector_bytes = VDO_BLOCK_BYTES;
	if (usage->logical_blocks == 0)
		return 0;
	device = device_adapt(vdo_layer_open(lower, &(struct vdo_layer_options){0}, error), error);
	status = device ? probe_device(device, &contents, error) : -1;
	device_close(device, &ignored);
	if (status < 0 || contents.sector_bytes < VDO_BLOCK_BYTES)
		*sector_bytes = VDO_SECTOR_BYTES;
	return status < 0 && error->kind == ERROR_MEMORY ? -1 : 0;
}

static bool describe_table(const struct layer *layer, const struct vdo_super *super,
			   uint64_t sector_bytes, struct json_object *object)
{
	char *line;
	bool added;

	if (asprintf(&line, "0 %" PRIu64 " vdo V4 %s %" PRIu64 " %" PRIu64 " %d %" PRIu64,
		     super->logical_blocks * (VDO_BLOCK_BYTES / VDO_SECTOR_BYTES),
		     table_device(layer), vdo_recorded_blocks(super), sector_bytes,
		     TABLE_CACHE_BLOCKS, longest_era(super->journal_blocks)) < 0)
		return false;
	added = describe_text(object, "table", line);
	free(line);
	return added;
}

static bool describe_shape(const struct vdo_disk *disk, struct json_object *object)
{
	const struct vdo_geometry *geometry = &disk->geometry;
	const struct vdo_super *super = &disk->super;
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(geometry->uuid, uuid);
	return describe_text(object, "uuid", uuid) &&
	       describe_text(object, "state", vdo_state_name(super->state)) &&
	       describe_flag(object, "needs_recovery",
			     vdo_recovery_of(super->state) != VDO_RECOVERY_NONE) &&
	       describe_number(object, "size_bytes", super->logical_blocks * VDO_BLOCK_BYTES) &&
	       describe_number(object, "physical_bytes",
			       vdo_recorded_blocks(super) * VDO_BLOCK_BYTES) &&
	       describe_number(object, "slab_bytes", super->slab.blocks * VDO_BLOCK_BYTES) &&
	       describe_number(object, "slabs", super->slab_count) &&
	       describe_number(object, "index_bytes",
			       (geometry->super_pbn - geometry->index_pbn) * VDO_BLOCK_BYTES) &&
	       describe_flag(object, "sparse_index", geometry->index_sparse) &&
	       describe_number(object, "logical_blocks", super->logical_blocks) &&
	       describe_number(object, "physical_blocks", vdo_recorded_blocks(super));
}

static bool describe_usage(const struct vdo_super *super, const struct vdo_usage *usage,
			   struct json_object *object)
{
	const struct vdo_balance balance = vdo_balance_of(super, usage);

	return describe_number(object, "logical_blocks_used", usage->logical_blocks) &&
	       describe_number(object, "data_blocks_used", usage->data_blocks) &&
	       describe_number(object, "overhead_blocks_used", balance.overhead_blocks) &&
	       describe_number(object, "free_bytes", balance.free_blocks * VDO_BLOCK_BYTES) &&
	       describe_number(object, "saved_bytes", balance.saved_blocks * VDO_BLOCK_BYTES) &&
	       describe_number(object, "saved_percent",
			       100 * balance.saved_blocks / max_u64(usage->logical_blocks, 1));
}

int vdo_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	struct vdo_disk disk;
	struct vdo_usage usage;
	uint64_t sector_bytes;

	if (vdo_disk_load(&disk, layer->lower, error) < 0 ||
	    vdo_disk_check_size(&disk, error) < 0 || vdo_measure_usage(&disk, &usage, error) < 0 ||
	    choose_sector_bytes(layer->lower, &usage, &sector_bytes, error) < 0)
		return -1;
	if (!describe_shape(&disk, object) || !describe_usage(&disk.super, &usage, object) ||
	    !describe_table(layer, &disk.super, sector_bytes, object))
		return error_no_memory(error);
	return 0;
}
