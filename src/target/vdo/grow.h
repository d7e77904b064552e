/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Growing a volume that is stopped. It takes effect with one write to one sector. */
#pragma once

#include "target/vdo/disk.h"

/* The least physical size that the volume can grow to, and the most, which may be lower. */
uint64_t vdo_growth_min_blocks(const struct vdo_super *super);
uint64_t vdo_growth_max_blocks(const struct vdo_super *super);

/*
 * Not on a worker. The volume is new or clean. Neither size shrinks, and a new physical one lies
 * within the bounds above and fits the device. Ends with a flush.
 */
int vdo_grow(const struct vdo_disk *disk, uint64_t logical_blocks, uint64_t physical_blocks,
	     struct error *error);
