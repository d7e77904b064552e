/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Growing a vdo layer: which sizes it can take, and bringing it to a clean stop first. */
#include "format/vdo/vdo.h"

#include <inttypes.h>

#include "target/vdo/grow.h"
#include "target/vdo/vdo.h"
#include "util/size.h"

struct sizes {
	uint64_t logical_blocks, physical_blocks;
};

static int check_physical(const struct vdo_disk *disk, uint64_t blocks, struct error *error)
{
	const struct vdo_super *super = &disk->super;
	uint64_t least_bytes = vdo_disk_offset(disk, vdo_growth_min_blocks(super));

	if (blocks == super->physical_blocks)
		return 0;
	if (blocks < super->physical_blocks)
		return format_refuse_shrinking(
			"--physical-size", vdo_disk_offset(disk, super->physical_blocks), error);
	if (blocks > vdo_growth_max_blocks(super) ||
	    vdo_growth_min_blocks(super) > vdo_growth_max_blocks(super))
		return error_set(error, ERROR_USAGE,
				 "--physical-size is too large: with at most %d slabs of %s, this "
				 "volume cannot grow beyond %" PRIu64 " bytes",
				 VDO_SLABS_MAX,
				 size_format(super->slab.blocks * VDO_BLOCK_BYTES).text,
				 vdo_disk_offset(disk, vdo_growth_max_blocks(super)));
	if (blocks < vdo_growth_min_blocks(super))
		return error_set(
			error, ERROR_USAGE,
			"--physical-size must add a slab, and room to move the journal: the "
			"minimum is %" PRIu64 " bytes (%" PRIu64 "M will do)",
			least_bytes, round_up(least_bytes, MIB) / MIB);
	return 0;
}

static int plan(const struct layer *layer, uint64_t size_bytes, struct vdo_disk *disk,
		struct sizes *sizes, struct error *error)
{
	struct option_value physical = layer_option(layer, "physical-size");

	if (vdo_disk_load(disk, layer->lower, error) < 0 || vdo_disk_check_size(disk, error) < 0)
		return -1;
	*sizes = (struct sizes){disk->super.logical_blocks, disk->super.physical_blocks};
	if (size_bytes && vdo_size_to_blocks("--size", size_bytes, VDO_LOGICAL_BLOCKS_MAX,
					     &sizes->logical_blocks, error) < 0)
		return -1;
	if (sizes->logical_blocks < disk->super.logical_blocks)
		return format_refuse_shrinking("--size",
					       disk->super.logical_blocks * VDO_BLOCK_BYTES, error);
	if (!physical.text)
		return 0;
	if (vdo_size_to_blocks("--physical-size", physical.number, VDO_PHYSICAL_BLOCKS_MAX,
			       &sizes->physical_blocks, error) < 0)
		return -1;
	sizes->physical_blocks += disk->geometry.bias_blocks;
	return check_physical(disk, sizes->physical_blocks, error);
}

static bool is_stopped(const struct vdo_disk *disk)
{
	return disk->super.state == VDO_NEW || disk->super.state == VDO_CLEAN;
}

static int refuse_state(const struct vdo_disk *disk, struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "%s cannot grow while its VDO state is %s; run `lamina check --repair`",
			 disk->device->name, vdo_state_name(disk->super.state));
}

static int vdo_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	struct vdo_disk disk;
	struct sizes sizes;

	if (plan(layer, *size_bytes, &disk, &sizes, error) < 0)
		return -1;
	*size_bytes = vdo_disk_offset(&disk, sizes.physical_blocks);
	return disk.super.state == VDO_READ_ONLY ? refuse_state(&disk, error) : 0;
}

/* Opening a volume for writing recovers it, and closing it leaves it clean. */
static int recover(struct layer *layer, struct vdo_disk *disk, struct error *error)
{
	/* Nothing is written, so the index need not be loaded. */
	const struct vdo_layer_options options = {.no_deduplication = true};
	struct device *device = vdo_layer_open(layer->lower, &options, error);

	if (!device || device_close(device, error) < 0 ||
	    vdo_disk_load(disk, layer->lower, error) < 0)
		return -1;
	return is_stopped(disk) ? 0 : refuse_state(disk, error);
}

static int vdo_apply_growth(struct layer *layer, uint64_t size_bytes, struct error *error)
{
	struct vdo_disk disk;
	struct sizes sizes;

	if (plan(layer, size_bytes, &disk, &sizes, error) < 0)
		return -1;
	if (sizes.logical_blocks == disk.super.logical_blocks &&
	    sizes.physical_blocks == disk.super.physical_blocks)
		return 0;
	if (!is_stopped(&disk) && recover(layer, &disk, error) < 0)
		return -1;
	return vdo_grow(&disk, sizes.logical_blocks, sizes.physical_blocks, error) < 0 ? -1 : 1;
}

const struct format_grower vdo_grower = {.plan = vdo_plan_growth, .grow = vdo_apply_growth};
