/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Finding a leaf of the map, on a worker, through the metadata cache.
 *
 * Cached pages are as they are after recovery. A page's key is its place in the map, so a hit on a
 * leaf touches none of its ancestors. A changed page stays dirty until a checkpoint has made the
 * same changes on the disk.
 */
#pragma once

#include "block/metadata.h"
#include "target/vdo/replay.h"

/* Constant once open. */
struct vdo_map {
	const struct vdo_disk *disk;
	const struct vdo_replay *replay;
	/*
	 * Keep a bad page as one whose entries are all invalid, so that a failing disk is not asked
	 * for it again by every block below it. Such a map is never changed.
	 */
	bool salvages;
	struct metadata *pages; /* Set by vdo_map_open, for the owner to close. */
};

/* Not on a worker. */
int vdo_map_open(struct vdo_map *map, bool gets_changed, struct error *error);

/* The ancestor of a leaf at that height. */
static inline uint64_t vdo_page_key(uint64_t leaf, unsigned height)
{
	return vdo_page_first_leaf(leaf, height) * (VDO_ROOT_HEIGHT + 1) + height;
}

struct vdo_lookup {
	/* Set by the owner. */
	const struct vdo_map *map;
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
	struct metadata_block *page;
	unsigned height;

	/* Private. */
	struct metadata_wait wait;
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
