/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The reference counts that the slabs store, as the kernel has them once it has loaded the volume:
 * a slab's count blocks, then its own journal, then its share of the recovery journal.
 */
#pragma once

#include "target/vdo/replay.h"

struct vdo_slab_reader;

struct vdo_stored_slab {
	struct vdo_summary_entry summary;
	const uint8_t *counts;	 /* One for each data block, or NULL if the slab was never used. */
	bool scrubbed;		 /* Its counts on the disk are not the last word. */
	uint64_t next_sequence;	 /* Of its journal on the disk. */
	uint64_t recovery_point; /* The same. */
	uint64_t last_point;	 /* Of the last entry that a scrub went through. */
};

/* None of these is for a worker. The replay was loaded with the slabs' changes. */
struct vdo_slab_reader *vdo_slab_reader_create(const struct vdo_disk *disk,
					       const struct vdo_replay *replay,
					       struct error *error);
void vdo_slab_reader_destroy(struct vdo_slab_reader *reader);

/* The counts last until the next call. */
int vdo_slab_read(struct vdo_slab_reader *reader, uint32_t slab, struct vdo_stored_slab *stored,
		  struct error *error);
