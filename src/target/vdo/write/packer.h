/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Bins: compressed blocks that gather the fragments of different writes.
 *
 * A bin has its PBN from the start, so a write that adds to it gets its mapping and completes at
 * once, and a bin keeps no request or borrowed memory waiting. In return, whoever follows such a
 * mapping must look here first, and the journal must wait for the bins that it mentions.
 */
#pragma once

#include <stdatomic.h>

#include "target/vdo/disk.h"
#include "target/vdo/write/job.h"

#define VDO_BINS 32U

struct vdo_bin {
	struct vdo_job job;
	struct request *request;
	uint8_t *bytes;
	size_t free_bytes;
	bool open;
	bool awaited;
};

/* Owner: the ledger. */
struct vdo_packer {
	/*
	 * 0 for an idle bin. Read anywhere: each is set before the map mentions it, and cleared,
	 * with release order, once the block can be read from the disk.
	 */
	_Atomic uint64_t pbns[VDO_BINS];
	struct vdo_bin bins[VDO_BINS];
	unsigned open_count, awaited_count;
};

/* It starts as zeros. Release it even on failure. */
int vdo_packer_init(struct vdo_ledger *ledger, struct error *error);
void vdo_packer_release(struct vdo_packer *packer);

/* Any thread. The bin that has the only good copy of a block, or -1. */
int vdo_packer_find(const struct vdo_packer *packer, uint64_t pbn);

/* Whether the mapping is to a fragment of that bin, which is then expanded into data. */
bool vdo_packer_expand(const struct vdo_packer *packer, int bin, struct vdo_mapping mapping,
		       void *data);

/* Holds its block that many times. -ENOSPC needs a free block, and -EAGAIN an idle bin. */
int vdo_packer_add(struct vdo_ledger *ledger, const void *fragment, size_t length_bytes,
		   unsigned references, struct vdo_mapping *mapping);

/* Starts writing every bin. They are all written once awaited_count is 0. */
void vdo_packer_drain(struct vdo_packer *packer);
