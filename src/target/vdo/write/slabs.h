/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The slabs as they lie on the disk: their summary, journals and counts. Never on a worker. */
#pragma once

#include "target/vdo/replay.h"
#include "target/vdo/write/batch.h"

#define VDO_SUMMARY_COPY_BLOCKS (VDO_SUMMARY_BLOCKS / VDO_ZONES_MAX)

struct vdo_slab {
	uint64_t next_sequence; /* Of its journal. */
	uint64_t last_point;	/* Of that journal's last entry. */
	uint32_t free_blocks;
	bool has_counts, dirty; /* As in the summary. */
};

/* Appends changes to a slab's journal, where they count once the summary has been written. */
void vdo_slab_append(struct vdo_batch *batch, struct vdo_slab *slabs,
		     const struct vdo_slab_change *changes, size_t count);

/* Applies those changes to its counts. The summary must be durably dirty. */
void vdo_slab_apply(struct vdo_batch *batch, struct vdo_slab *slabs,
		    const struct vdo_slab_change *changes, size_t count);

/* Writes all of a slab's counts, as including all of its journal. */
void vdo_slab_store(struct vdo_batch *batch, struct vdo_slab *slabs, uint32_t slab,
		    const uint8_t *counts);

/* Writes the summary, for one zone. */
void vdo_slabs_summarise(struct vdo_batch *batch, const struct vdo_slab *slabs);
