/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Changing a range of the map, in the ledger: each change is an entry of the journal too. */
#pragma once

#include "target/vdo/lookup.h"
#include "target/vdo/write/job.h"

struct vdo_remap {
	/* Set by the owner. The job's status is the result. */
	struct vdo_job job;
	struct request *request; /* Room for one to the disk's device, idle meanwhile. */
	uint64_t next_lbn, end_lbn;
	/* One for each block, with a hold that it takes over even on failure. NULL discards. */
	const struct vdo_mapping *mappings;
	void (*done)(struct vdo_remap *remap); /* Runs in the ledger. */

	/* Private. */
	struct vdo_lookup lookup;
	struct vdo_gaps gaps;
	uint64_t new_page_key, new_page_pbn;
	struct vdo_remap *next_growing;
};

/* A step. With the job's status already set, it only ends the holds. */
void vdo_remap_start(struct vdo_job *job);
