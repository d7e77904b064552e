/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opening, describing, checking and repairing a vdo line. */
#include <inttypes.h>

#include "target/check.h"
#include "target/vdo/check.h"
#include "target/vdo/line.h"
#include "target/vdo/vdo.h"
#include "target/vdo/write/recover.h"

/* The kernel would take a larger length as an order to grow, for good. */
static int load(const struct line *line, struct vdo_disk *disk, struct error *error)
{
	struct device *lower = line->inputs->device;
	const uint64_t physical_blocks = vdo_line_physical_blocks(line);
	uint64_t size_bytes;

	if (vdo_disk_load(disk, lower, error) < 0)
		return -1;
	size_bytes = disk->super.logical_blocks * VDO_BLOCK_BYTES;
	if (physical_blocks != vdo_recorded_blocks(&disk->super))
		return error_set(error, ERROR_USAGE,
				 "the physical size '%" PRIu64 "' is not the %" PRIu64
				 " blocks of the volume in %s",
				 physical_blocks, vdo_recorded_blocks(&disk->super), lower->name);
	if (line->size_bytes != size_bytes)
		return error_set(error, ERROR_USAGE,
				 "the length '%" PRIu64 "' is not the %" PRIu64
				 " sectors of the volume in %s%s",
				 line->size_bytes / SECTOR_BYTES, size_bytes / SECTOR_BYTES,
				 lower->name,
				 line->size_bytes > size_bytes ? "; 'lamina resize' grows it" : "");
	return 0;
}

static struct device *vdo_open(const struct line *line, const struct target_context *context,
			       struct error *error)
{
	const struct vdo_parameters *vdo = line->parameters;
	const struct vdo_layer_options options = {
		.geometry = vdo->geometry,
		.damaged = context->hooks->damaged,
		.context = context->hooks->damage_context,
		.no_deduplication = !vdo->deduplication,
		.no_compression = !vdo->compression,
	};
	struct vdo_disk disk;

	if (!vdo->geometry && load(line, &disk, error) < 0)
		return NULL;
	return vdo_layer_open(line->inputs->device, &options, error);
}

static int vdo_describe(const struct line *line, struct json_object *object, struct error *error)
{
	struct vdo_usage usage;
	struct vdo_disk disk;

	if (load(line, &disk, error) < 0 || vdo_disk_check_size(&disk, error) < 0 ||
	    vdo_measure_usage(&disk, &usage, error) < 0 ||
	    vdo_report(&disk, &usage, object, error) < 0)
		return -1;
	return vdo_line_describe(line, "DEVICE", object, error);
}

static void report(void *check, const struct vdo_finding *found)
{
	static const char *const parts[] = {
		[VDO_PART_IMAGE] = "image",   [VDO_PART_JOURNAL] = "journal",
		[VDO_PART_MAP] = "map",	      [VDO_PART_DATA] = "data",
		[VDO_PART_COUNTS] = "counts", [VDO_PART_SUMMARY] = "summary",
	};
	const struct finding finding = {
		.part = parts[found->part],
		.message = found->message,
		.offset_bytes = found->first_lbn * VDO_BLOCK_BYTES,
		.length_bytes = found->blocks * VDO_BLOCK_BYTES,
		/* Where counts and map disagree, nothing tells which of them is wrong. */
		.repairable = found->part == VDO_PART_SUMMARY,
		.repair_removes = found->part == VDO_PART_COUNTS || found->part == VDO_PART_SUMMARY,
	};

	check_report(check, &finding);
}

static int vdo_check_line(const struct line *line, const struct target_context *context,
			  struct check *check, struct error *error)
{
	struct vdo_disk disk;

	return load(line, &disk, error) < 0
		       ? -1
		       : vdo_check(&disk, context->hooks, report, check, error);
}

static int vdo_repair_line(const struct line *line, struct error *error)
{
	struct vdo_disk disk;

	return load(line, &disk, error) < 0 ? -1 : vdo_repair(disk.device, error);
}

const struct target vdo_target = {
	.name = "vdo",
	.parameter_bytes = sizeof(struct vdo_parameters),
	.caches_writes = true,
	.hides_sectors = true,
	.owns_inputs = true,
	.parse = vdo_line_parse,
	.print = vdo_line_print,
	.open = vdo_open,
	.describe = vdo_describe,
	.check = vdo_check_line,
	.repair = vdo_repair_line,
};
