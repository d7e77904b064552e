/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Laying out a new volume, and writing it to a device. */
#pragma once

#include "target/vdo/disk.h"

/* What vdoformat allows, and makes. */
#define VDO_SLAB_BITS_MIN 13
#define VDO_SLAB_BITS_MAX 23
#define VDO_DEFAULT_JOURNAL_BLOCKS UINT64_C(32768)

struct vdo_layout {
	uint64_t logical_blocks; /* 0: as many as fit with no saving at all. */
	uint64_t physical_blocks;
	uint64_t slab_blocks;	 /* A power of two, from 1024. */
	uint64_t journal_blocks; /* A power of two, from 64. */
	uint64_t index_blocks;	 /* As uds_shape_of_memory says, or 0 with no memory. */
	int32_t index_memory;
};

/* The physical size at which the layout has that many slabs. */
uint64_t vdo_layout_blocks(const struct vdo_layout *layout, uint64_t slabs);

/* How many slabs it takes to give each logical block one of its own, and to map them all. */
uint64_t vdo_layout_slabs_for(const struct vdo_layout *layout);

/*
 * Fills the disk's headers, with a new nonce and UUID. The physical size has room for between 1 and
 * VDO_SLABS_MAX slabs.
 */
void vdo_layout_plan(const struct vdo_layout *layout, struct vdo_disk *disk);

/* Moves the journal and the summary to the end of that many blocks, and fills up with slabs. */
void vdo_layout_set_physical(struct vdo_super *super, uint64_t physical_blocks);

/*
 * Neither is for a worker, and each ends with a flush. The first writes all but the geometry block,
 * whatever the device held before. Nothing recognises the volume until the second has written that.
 */
int vdo_layout_write(const struct vdo_disk *disk, struct error *error);
int vdo_layout_publish(const struct vdo_disk *disk, struct error *error);
