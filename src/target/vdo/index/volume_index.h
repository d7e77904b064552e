/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The volume index, the main part of a save: for a part of each name, the chapter that holds it. */
#pragma once

#include "target/vdo/index/region.h"
#include "target/vdo/index/table.h"

/* A name's key is its first eight bytes, big-endian, modulo this. */
static inline uint64_t uds_volume_keys(const struct uds_shape *shape)
{
	return shape->volume_lists << UDS_VOLUME_KEY_BITS;
}

/* Blocks, and does not flush. The tables share the keys evenly, in order. */
int uds_volume_index_write(struct uds_region *region, unsigned save, uint64_t open_chapter,
			   struct name_table *const *tables, unsigned table_count,
			   struct error *error);
