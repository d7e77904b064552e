/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The metadata cache: the blocks of trees and maps that devices keep in memory. An engine and its
 * children have one, of an eighth of the memory limit. Each device opens a struct metadata on it,
 * and whichever is busy gets the room, since the blocks that were used longest ago are dropped.
 *
 * To use a block, from a worker:
 *
 *	wait->key = wait->offset_bytes = offset_bytes;
 *	wait->request = request_lower(request);
 *	wait->done = block_came;
 *	if (metadata_get(metadata, wait))
 *		block_came(wait);
 *
 * where block_came looks at wait->status, uses wait->block->bytes, and calls metadata_release.
 *
 * A block is kept in memory in one of three ways:
 *
 *	held	Nobody else can use it, so it may be read and changed. This is a lock, which other
 *		blocks share: hold one at a time, briefly, and never across a wait.
 *	pinned	Others can use it. Hold it again to read or change it.
 *	dirty	It was changed, and stays until the owner has written that. The cache never writes.
 *
 * A get always ends, even if other devices have pinned the whole cache, as those stacked on this
 * one may have: each struct metadata may then go beyond the limit by 1 + kept_pins blocks.
 */
#pragma once

#include <stdatomic.h>

#include "block/device.h"

#define METADATA_BLOCK_MIN_BYTES 512
#define METADATA_BLOCK_MAX_BYTES (512 * KIB)

/* One device's blocks. */
struct metadata;

struct metadata_block {
	uint8_t *bytes;	       /* Aligned to their size, or to 4096. */
	uint64_t offset_bytes; /* Where it was read from. */

	/* Private. Owner: whoever has its shard's lock. The atomics are for metadata_peek. */
	_Atomic(struct metadata *) owner;
	_Atomic uint64_t key;
	_Atomic(struct metadata_block *) next; /* In its bucket, or among the unused. */
	_Atomic uint64_t version;	       /* Odd while the bytes are valid. */
	atomic_bool was_used;		       /* Since it was last about to be dropped. */
	bool is_unused, is_charged, is_loan;
	unsigned pins;
	struct metadata_block *newer, *older; /* While it is neither pinned nor dirty. */
	struct metadata_wait *waiters;	      /* Not NULL while it is being read. */
	uint64_t dirty_epoch;		      /* Of its last change, or 0. */
	struct metadata_block *next_dirty;
};

/* One call of metadata_get. The cache may use all of it until there is a result. */
struct metadata_wait {
	/* Set by the caller. */
	uint64_t key;		     /* What the owner knows the block by. Its offset will do. */
	uint64_t offset_bytes;	     /* Where to read it from. */
	bool is_new;		     /* Do not read it: it starts as zeros, unless it is cached. */
	struct request *request;     /* Room for one to the device. */
	struct stopwatch *stopwatch; /* Optional: see device_submit_timed. */
	void (*done)(struct metadata_wait *wait);

	/* The result: a block that is held, or else NULL and a negative errno. */
	struct metadata_block *block;
	int status;
	unsigned reads; /* How often this call read the device. Others may have, in its place. */

	/* Private. */
	struct metadata *metadata;
	struct metadata_wait *next;
	struct work_task task;
	unsigned worker;
};

/* What validate may return, besides 0 for a good block and a negative errno for a bad one. */
enum {
	METADATA_READ_AGAIN = 1,
	METADATA_UNDECIDED, /* The owner calls metadata_decide later. */
};

struct metadata_options {
	struct device *device; /* Adapted. */
	uint32_t block_bytes;  /* A power of two within the limits above. */
	/*
	 * Optional. On the worker of the wait that read it, before anyone else sees the block. It
	 * may change wait->block->bytes. status is the read's: -EBADMSG beyond the device's end. A
	 * bad block fails all who wait for it, and is not kept.
	 */
	int (*validate)(void *context, struct metadata_wait *wait, int status);
	void *context;
	/* The most blocks that all its users together keep pinned while they wait for another. */
	unsigned kept_pins;
	bool gets_dirty;
};

/* Not on a worker. */
struct metadata *metadata_open(const struct metadata_options *options, struct error *error);

/* Not on a worker, with nothing held, pinned or awaited. Dirty blocks are lost. NULL is fine. */
void metadata_close(struct metadata *metadata);

/* Any thread. The size of its blocks that are in the cache. */
uint64_t metadata_cached_bytes(const struct metadata *metadata);

/* Workers only. True if the result is there. If false, done gets it later, on this worker. */
bool metadata_get(struct metadata *metadata, struct metadata_wait *wait);

/* On the wait's worker, after METADATA_UNDECIDED. Takes what else validate could have returned. */
void metadata_decide(struct metadata_wait *wait, int verdict);

/* Any thread, like all that follow unless they say otherwise. Holds the block, if it is cached. */
struct metadata_block *metadata_find(struct metadata *metadata, uint64_t key);

void metadata_release(struct metadata_block *block);

/* Pin a block that is held, and unpin one that is not. Pins count up. */
void metadata_pin(struct metadata_block *block);
void metadata_unpin(struct metadata_block *block);

/* Holds a block that is pinned or dirty. */
void metadata_hold(struct metadata_block *block);

/* For an owner that never changes its blocks. */

/*
 * Copies part of a block, if it is cached. It takes no lock and seldom writes anything shared. Now
 * and then it misses a block that metadata_get finds. After false, the copy holds garbage.
 */
bool metadata_peek(struct metadata *metadata, uint64_t key, size_t start_bytes, size_t length_bytes,
		   void *copy);

/* Not on a worker. Adds a valid block that the owner came by in another way, if there is room. */
void metadata_offer(struct metadata *metadata, uint64_t key, uint64_t offset_bytes,
		    const void *bytes);

/*
 * For an owner that sets gets_dirty. Its changes belong to epochs, such as transactions, whose
 * numbers are above 0 and never go back.
 */

enum metadata_room {
	METADATA_ROOMY,
	METADATA_CROWDED, /* It is time to write the dirty blocks. */
	METADATA_FULL,	  /* Start no more changes until some are clean. */
};

/* Whether one more block may get dirty. An owner with no dirty blocks always has room. */
enum metadata_room metadata_room(const struct metadata *metadata);

/* Both are for a block that is held. Marking never fails, so a change can always be finished. */
bool metadata_is_dirty(const struct metadata_block *block);
void metadata_mark_dirty(struct metadata_block *block, uint64_t epoch);

/*
 * The blocks that were last changed before that epoch are on the disk, and may be dropped. One call
 * at a time, with no block held.
 */
void metadata_clean(struct metadata *metadata, uint64_t epoch);

/* For the engine. It costs next to nothing until it has an owner. NULL if out of memory. */
struct metadata_cache *metadata_cache_create(uint64_t limit_bytes);
void metadata_cache_destroy(struct metadata_cache *cache);
