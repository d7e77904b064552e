/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finding a leaf of the map, on a worker, through the page cache. */
#pragma once

#include "target/vdo/page_cache.h"

struct vdo_lookup {
	/* Set by the owner. */
	struct vdo_cache *cache;
	const struct vdo_super *super;
	struct request *request; /* Room for one to the disk's device, idle during a lookup. */
	void (*resume)(struct vdo_lookup *lookup);

	/*
	 * The result. Without a status, page is held for the owner to release: the leaf if height
	 * is 0, and otherwise its lowest ancestor, whose slot for it is empty. With a status there
	 * is no page, and the failure concerns all that lies below the ancestor at that height.
	 */
	uint64_t leaf;
	int status;
	struct vdo_page *page;
	unsigned height;

	/* Private. */
	uint64_t pbn;
	struct vdo_cache_wait wait;
};

/* True if the result is there. If false, resume is called with it later, on this worker. */
bool vdo_lookup_leaf(struct vdo_lookup *lookup, uint64_t leaf);

/*
 * For going through the leaves in order, without visiting those that do not exist. An empty slot
 * above the leaves rules out leaves of one tree only, so this notes how far each tree is empty.
 * It starts as zeros.
 */
struct vdo_gaps {
	uint32_t leaves_passed[VDO_TREES];
};

/* From a lookup that found no leaf, and whose page is still held. */
void vdo_gaps_note(struct vdo_gaps *gaps, const struct vdo_lookup *lookup);

/* The first leaf after that one that is not known to be absent. */
uint64_t vdo_gaps_next_leaf(const struct vdo_gaps *gaps, uint64_t after);
