/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/grow.h"

#include <assert.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "target/vdo/format/slab.h"
#include "target/vdo/layout.h"

#define SUMMARY_BYTES (VDO_SUMMARY_BLOCKS * VDO_BLOCK_BYTES)

/* The journal and the summary. */
static uint64_t tail_blocks(const struct vdo_super *super)
{
	return super->physical_blocks - super->partitions[VDO_PARTITION_JOURNAL].pbn;
}

uint64_t vdo_growth_min_blocks(const struct vdo_super *super)
{
	/* The new tail must not overlap the old one, which a crash falls back on. */
	return max_u64(super->physical_blocks, vdo_slab_pbn(super, super->slab_count + 1)) +
	       tail_blocks(super);
}

uint64_t vdo_growth_max_blocks(const struct vdo_super *super)
{
	return min_u64(vdo_slab_pbn(super, VDO_SLABS_MAX + 1) - 1 + tail_blocks(super),
		       VDO_PHYSICAL_BLOCKS_MAX);
}

static int move_summary(const struct vdo_disk *disk, const struct vdo_super *grown,
			struct error *error)
{
	const struct vdo_summary_entry unused = {
		.free_hint = vdo_free_hint(&grown->slab, grown->slab.data_blocks)};
	uint8_t *summary = malloc(SUMMARY_BYTES);
	int status;

	if (!summary)
		return error_no_memory(error);
	status = vdo_disk_read(disk, disk->super.partitions[VDO_PARTITION_SUMMARY].pbn,
			       VDO_SUMMARY_BLOCKS, summary, error);
	for (uint32_t slab = disk->super.slab_count; slab < grown->slab_count; slab++)
		vdo_summary_set(summary, grown->zones, slab, unused);
	if (!status)
		status = device_write(
			disk->device,
			vdo_disk_offset(disk, grown->partitions[VDO_PARTITION_SUMMARY].pbn),
			summary, SUMMARY_BYTES, error);
	free(summary);
	return status;
}

/* Nothing in the journal of a stopped volume is needed again, so the new one starts empty. */
static int move_tail(const struct vdo_disk *disk, const struct vdo_super *grown,
		     struct error *error)
{
	const struct vdo_partition *journal = &grown->partitions[VDO_PARTITION_JOURNAL];

	if (device_zero(disk->device, vdo_disk_offset(disk, journal->pbn),
			journal->blocks * VDO_BLOCK_BYTES, error) ||
	    move_summary(disk, grown, error))
		return -1;
	return device_flush(disk->device, error);
}

int vdo_grow(const struct vdo_disk *disk, uint64_t logical_blocks, uint64_t physical_blocks,
	     struct error *error)
{
	struct vdo_super grown = disk->super;
	uint8_t block[VDO_BLOCK_BYTES];

	assert(grown.state == VDO_NEW || grown.state == VDO_CLEAN);
	assert(logical_blocks >= grown.logical_blocks);
	grown.logical_blocks = logical_blocks;
	if (physical_blocks != grown.physical_blocks) {
		assert(physical_blocks >= vdo_growth_min_blocks(&grown));
		assert(physical_blocks <= vdo_growth_max_blocks(&grown));
		vdo_layout_set_physical(&grown, physical_blocks);
		if (move_tail(disk, &grown, error))
			return -1;
	}
	vdo_super_encode(&grown, block);
	return device_write_durably(disk->device, vdo_disk_offset(disk, disk->geometry.super_pbn),
				    block, sizeof(block), error);
}
