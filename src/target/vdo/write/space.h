/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Which data blocks are in use, in memory. A count here is the block's mappings, plus the holds of
 * writes that are about to become mappings. A busy block can be neither shared nor allocated:
 * either its bytes are not yet written, or it was freed and something may still lead to it.
 *
 * The counts take a byte for each block, in the pages of memory where any is not 0.
 */
#pragma once

#include "target/vdo/format/slab.h"

struct vdo_pbn_list {
	uint64_t *pbns;
	size_t count, capacity;
};

struct vdo_space {
	uint64_t free_blocks;
	struct vdo_pbn_list freed; /* Busy, until the owner gives them back. */

	/* Private. */
	const struct vdo_super *super;
	uint8_t *counts;
	uint32_t *slab_free_blocks;
	uint64_t next_pbn, end_pbn; /* What is left of the slab that is being filled. */
};

/* Every block starts free. Release it even on failure. All zeros is fine to release. */
int vdo_space_init(struct vdo_space *space, const struct vdo_super *super, struct error *error);
void vdo_space_release(struct vdo_space *space);

/* Replaces a slab's counts. NULL stands for zeros. */
void vdo_space_load(struct vdo_space *space, uint32_t slab, const uint8_t *counts);
const uint8_t *vdo_space_counts(const struct vdo_space *space, uint32_t slab);
uint32_t vdo_space_slab_free(const struct vdo_space *space, uint32_t slab);

/* There must be a free block. It becomes busy. */
uint64_t vdo_space_allocate(struct vdo_space *space);

/* Gives a busy block its count. With 0 it is free at once. */
void vdo_space_settle(struct vdo_space *space, uint64_t pbn, unsigned count);

/* Whether the block has the count of a page of the map. */
bool vdo_space_may_be_page(const struct vdo_space *space, uint64_t pbn);

/* Whether the block is data in use, with room for that many more references. */
bool vdo_space_can_hold(const struct vdo_space *space, uint64_t pbn, unsigned references);
void vdo_space_hold(struct vdo_space *space, uint64_t pbn, unsigned references);

/* Takes one reference away. The last makes the block busy and freed. False if it had none. */
bool vdo_space_drop(struct vdo_space *space, uint64_t pbn);
