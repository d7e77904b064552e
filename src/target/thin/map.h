/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A volume's map, as workers see it: the committed tree, read through the metadata cache, and over
 * it the changes of the open transaction. Workers never see a block that the writer is changing.
 */
#pragma once

#include <pthread.h>

#include "block/metadata.h"
#include "block/readers.h"
#include "target/persistent/format.h"

#define THIN_UNMAPPED UINT64_MAX

/* The committed metadata of a pool. */
struct thin_trees {
	struct metadata *cache;
	struct device *device;
	_Atomic uint64_t data_blocks; /* Only grows, before a mapping needs that. Relaxed. */
	/* The rest is set only if the pool has a writer. */
	struct readers *readers; /* Lookups in flight. */
	/* Part of each key in the cache, so that a block that is written again is read again. */
	_Atomic uint32_t *versions;
};

int thin_trees_open(struct thin_trees *trees, struct device *device, uint64_t data_blocks,
		    struct error *error);
int thin_trees_allow_changes(struct thin_trees *trees, struct error *error);
void thin_trees_close(struct thin_trees *trees);

/* Before a tree that has that block is published. The argument is the trees. */
void thin_trees_rewritten(void *argument, uint64_t block);

struct thin_map {
	struct thin_trees *trees;
	uint32_t snapshot_time;

	/* Only the writer changes these, under the lock. With a count of 0, root needs no lock. */
	pthread_mutex_t lock;
	_Atomic uint64_t root;
	_Atomic size_t change_count;
	struct thin_change *changes; /* In order, with no overlap. NULL if it is read-only. */
};

int thin_map_allow_changes(struct thin_map *map, struct error *error);

/* These three are for the writer. A change needs room. */
bool thin_map_has_room(const struct thin_map *map);
/* Maps one block, or with THIN_UNMAPPED takes away any number. */
void thin_map_change(struct thin_map *map, uint64_t first, uint64_t blocks, uint64_t data_block);
/* That tree, which is committed, has all the changes. */
void thin_map_publish(struct thin_map *map, uint64_t root);

struct thin_lookup {
	/* Set by the caller. */
	uint64_t block;
	uint64_t blocks; /* Above 0. It shrinks to a run that is all mapped, unmapped or damaged. */
	void (*done)(struct thin_lookup *lookup);
	struct metadata_wait wait; /* Only its request and its stopwatch. */

	/* The result, for the first block. */
	int status;
	uint64_t data_block;
	bool is_shared;	 /* A snapshot may have it too. */
	bool is_pending; /* A power cut would undo it. */

	/* Private. */
	struct thin_map *map;
	struct pd_place place;
	unsigned phase;
};

/* Workers only. Calls done on this worker, at once if it can. */
void thin_map_look_up(struct thin_map *map, struct thin_lookup *lookup);
