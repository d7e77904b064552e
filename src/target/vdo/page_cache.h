/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The pages of the map that are in memory, as they are after recovery.
 *
 * A page is known by its place in the map, so a hit on a leaf touches none of its ancestors. Pages
 * are dealt out to shards, each with its own lock. To hold a page is to hold that lock: hold one at
 * a time, briefly, and never across a wait. A pin keeps a page in memory without holding it.
 *
 * The cache grows while the layers' budget allows, up to half of it, and then drops the pages that
 * were used longest ago. It takes a page beyond the budget rather than wait for one.
 *
 * It never writes. A changed page is dirty, and stays until a checkpoint has made the same changes
 * on the disk. No shard is ever all dirty, so a read never waits for a checkpoint.
 */
#pragma once

#include "target/vdo/replay.h"

struct vdo_cache;
struct vdo_cache_wait;

/* Owner: whoever holds it. */
struct vdo_page {
	uint8_t *bytes;
	uint64_t pbn;

	/* Private. */
	uint64_t key;
	struct vdo_cache_shard *shard;
	struct vdo_page *next_in_bucket;
	struct vdo_page *newer, *older; /* While it has no pins. */
	unsigned pins;
	unsigned tries;	      /* To read it. Owner: that read. */
	uint64_t dirty_epoch; /* Of its last change, or 0. */
	struct vdo_page *next_dirty;
	struct vdo_cache_wait *waiters; /* Not NULL while it is being read. */
};

struct vdo_cache_wait {
	struct work_task task; /* Its function is set by the owner. */
	int status;	       /* Why vdo_cache_resume gave no page. 0: get it again. */

	/* Private. */
	struct vdo_cache_wait *next;
	struct vdo_page *page; /* Pinned for this waiter. */
	unsigned worker;
};

/* The ancestor of a leaf at that height. */
static inline uint64_t vdo_page_key(uint64_t leaf, unsigned height)
{
	return vdo_page_first_leaf(leaf, height) * (VDO_ROOT_HEIGHT + 1) + height;
}

/*
 * Neither is for a worker. The disk and the replay outlive the cache. NULL is fine to destroy.
 * One that salvages is never written to. It keeps a bad page as one whose entries are all invalid,
 * so that a failing disk is not asked for it again by every block below it.
 */
struct vdo_cache *vdo_cache_create(const struct vdo_disk *disk, const struct vdo_replay *replay,
				   bool salvages, struct error *error);
void vdo_cache_destroy(struct vdo_cache *cache);

/* Workers only, like all that follow. Holds the page if it is ready. */
struct vdo_page *vdo_cache_find(struct vdo_cache *cache, uint64_t key);

/*
 * The same, but after NULL the wait's task runs on this worker, and must call vdo_cache_resume.
 * Until then the cache may use the request, which has room for one to the disk's device.
 */
struct vdo_page *vdo_cache_get(struct vdo_cache *cache, uint64_t key, uint64_t pbn,
			       struct vdo_cache_wait *wait, struct request *request);

/* Holds the page that was waited for, if it came. */
struct vdo_page *vdo_cache_resume(struct vdo_cache_wait *wait);

void vdo_cache_release(struct vdo_page *page);

/* The first is for a page that is held, and the second for one that is not. */
void vdo_cache_pin(struct vdo_page *page);
void vdo_cache_unpin(struct vdo_page *page);

enum vdo_cache_room {
	VDO_CACHE_ROOMY,
	VDO_CACHE_CROWDED, /* It is time for a checkpoint. */
	VDO_CACHE_FULL,	   /* The page must not be changed before one has ended. */
};

/* For a page that is held. Epochs are numbers above 0 that never go back. */
enum vdo_cache_room vdo_cache_room_to_dirty(const struct vdo_page *page);
void vdo_cache_mark_dirty(struct vdo_page *page, uint64_t epoch);

/* With no page held. The changes of all earlier epochs are on the disk. */
void vdo_cache_clean(struct vdo_cache *cache, uint64_t epoch);
