/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What has become of each chunk of a volume, in memory that follows what was changed. It is a tree
 * in which one entry can stand for any range that is all untouched, or all zeros.
 *
 * Any thread, with no lock. But whoever changes a range must be the only one who uses that range.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The chunks of one leaf of the tree get their places in the store together. */
#define CHANGES_LEAF_CHUNKS 512

enum change {
	CHANGE_NONE,
	CHANGE_ZEROS,
	CHANGE_STORED,
};

/* Chunks that are alike. */
struct change_run {
	enum change change;
	uint64_t chunks;
	bool has_place;
	uint64_t store_chunk;
};

/* NULL if out of memory. */
struct changes *changes_create(uint64_t chunks);
void changes_destroy(struct changes *changes);

/* The run may reach beyond the volume's end, and the next may be of the same kind. */
struct change_run changes_find(const struct changes *changes, uint64_t chunk);

/* The same, for chunks that are alike only in having places, one after the other, or in having
 * none. */
struct change_run changes_find_place(const struct changes *changes, uint64_t chunk);

/* These give false if out of memory. Chunks can be marked as stored once they have places. */
bool changes_give_places(struct changes *changes, uint64_t chunk, uint64_t count);
bool changes_mark(struct changes *changes, uint64_t chunk, uint64_t count, enum change change);
