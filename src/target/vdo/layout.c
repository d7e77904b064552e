/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/layout.h"

#include <assert.h>
#include <uuid.h>

#include "block/blocking.h"
#include "target/vdo/format/map_page.h"
#include "target/vdo/format/slab.h"

#define INDEX_PBN 1
#define SLAB_JOURNAL_BLOCKS 224
/* The furthest signature: a second LUKS2 header, from which cryptsetup would restore the first. */
#define SIGNATURE_BLOCKS (4 * MIB / VDO_BLOCK_BYTES + 1)

static uint64_t divide_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) / unit;
}

uint64_t vdo_layout_blocks(const struct vdo_layout *layout, uint64_t slabs)
{
	return INDEX_PBN + layout->index_blocks + 1 + VDO_TREES + slabs * layout->slab_blocks +
	       layout->journal_blocks + VDO_SUMMARY_BLOCKS;
}

static struct vdo_slab_shape slab_shape(uint64_t blocks)
{
	uint64_t count_blocks = divide_up(blocks - SLAB_JOURNAL_BLOCKS, VDO_COUNTS_PER_BLOCK);

	/* The thresholds steer the kernel's slab journals, and are vdoformat's. */
	return (struct vdo_slab_shape){
		.blocks = blocks,
		.data_blocks = blocks - SLAB_JOURNAL_BLOCKS - count_blocks,
		.count_blocks = count_blocks,
		.journal_blocks = SLAB_JOURNAL_BLOCKS,
		.flush_threshold = 168,
		.block_threshold = 208,
		.scrub_threshold = 222,
	};
}

uint64_t vdo_layout_slabs_for(const struct vdo_layout *layout)
{
	uint64_t pages = divide_up(divide_up(layout->logical_blocks, VDO_PAGE_SLOTS), VDO_TREES);
	uint64_t blocks = layout->logical_blocks;

	for (unsigned height = 0; height < VDO_ROOT_HEIGHT; height++) {
		blocks += pages * VDO_TREES;
		pages = divide_up(pages, VDO_PAGE_SLOTS);
	}
	return divide_up(blocks, slab_shape(layout->slab_blocks).data_blocks);
}

/* The data blocks, less the map that they need. */
static uint64_t default_logical_blocks(const struct vdo_super *super)
{
	uint64_t blocks = vdo_data_blocks(super);
	uint64_t pages = divide_up(divide_up(blocks, VDO_PAGE_SLOTS), VDO_TREES);

	for (unsigned height = 1; height < VDO_ROOT_HEIGHT; height++) {
		pages = divide_up(pages, VDO_PAGE_SLOTS);
		blocks -= pages * VDO_TREES;
	}
	return blocks - divide_up(blocks, VDO_PAGE_SLOTS);
}

void vdo_layout_set_physical(struct vdo_super *super, uint64_t physical_blocks)
{
	struct vdo_partition *slabs = &super->partitions[VDO_PARTITION_SLABS];
	struct vdo_partition *journal = &super->partitions[VDO_PARTITION_JOURNAL];
	struct vdo_partition *summary = &super->partitions[VDO_PARTITION_SUMMARY];

	summary->pbn = physical_blocks - summary->blocks;
	journal->pbn = summary->pbn - journal->blocks;
	slabs->blocks = journal->pbn - slabs->pbn;
	super->physical_blocks = physical_blocks;
	super->slab_count = (uint32_t)((journal->pbn - super->slabs_pbn) / super->slab.blocks);
}

void vdo_layout_plan(const struct vdo_layout *layout, struct vdo_disk *disk)
{
	struct vdo_geometry *geometry = &disk->geometry;
	uint64_t roots_pbn = INDEX_PBN + layout->index_blocks + 1;

	assert(layout->physical_blocks >= vdo_layout_blocks(layout, 1));
	assert(layout->physical_blocks < vdo_layout_blocks(layout, VDO_SLABS_MAX + 1));
	*geometry = (struct vdo_geometry){
		.version = 5,
		.index_pbn = INDEX_PBN,
		.super_pbn = roots_pbn - 1,
		.index_memory = layout->index_memory,
	};
	uuid_generate_random(geometry->uuid);
	geometry->nonce = get_le64(geometry->uuid) ^ get_le64(geometry->uuid + 8);

	disk->super = (struct vdo_super){
		.state = VDO_NEW,
		.nonce = geometry->nonce,
		.partitions = {[VDO_PARTITION_ROOTS] = {roots_pbn, VDO_TREES},
			       [VDO_PARTITION_SLABS].pbn = roots_pbn + VDO_TREES,
			       [VDO_PARTITION_JOURNAL].blocks = layout->journal_blocks,
			       [VDO_PARTITION_SUMMARY].blocks = VDO_SUMMARY_BLOCKS},
		.journal_blocks = layout->journal_blocks,
		.journal_start = 1,
		.slab = slab_shape(layout->slab_blocks),
		.slabs_pbn = roots_pbn + VDO_TREES,
		.roots_pbn = roots_pbn,
	};
	vdo_layout_set_physical(&disk->super, layout->physical_blocks);
	disk->super.logical_blocks = layout->logical_blocks ? layout->logical_blocks
							    : default_logical_blocks(&disk->super);
}

static int zero_partition(const struct vdo_disk *disk, enum vdo_partition_id id,
			  struct error *error)
{
	const struct vdo_partition *partition = &disk->super.partitions[id];

	return device_zero(disk->device, vdo_disk_offset(disk, partition->pbn),
			   partition->blocks * VDO_BLOCK_BYTES, error);
}

int vdo_layout_write(const struct vdo_disk *disk, struct error *error)
{
	uint64_t head_blocks = min_u64(SIGNATURE_BLOCKS, disk->super.roots_pbn);
	struct device *device = disk->device;
	uint8_t block[VDO_BLOCK_BYTES];

	/* The headers of an old volume and of its index go before anything that they describe. */
	if (device_zero(device, 0, head_blocks * VDO_BLOCK_BYTES, error) ||
	    device_flush(device, error))
		return -1;
	/* The nonce disowns old blocks, but a write that tears must not leave garbage in these. */
	if (zero_partition(disk, VDO_PARTITION_ROOTS, error) ||
	    zero_partition(disk, VDO_PARTITION_JOURNAL, error))
		return -1;
	vdo_super_encode(&disk->super, block);
	return device_write_durably(device, vdo_disk_offset(disk, disk->geometry.super_pbn), block,
				    sizeof(block), error);
}

int vdo_layout_publish(const struct vdo_disk *disk, struct error *error)
{
	uint8_t block[VDO_BLOCK_BYTES];

	vdo_geometry_encode(&disk->geometry, block);
	return device_write_durably(disk->device, 0, block, sizeof(block), error);
}
