/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Space maps: reading and changing reference counts, and finding free blocks. */
#pragma once

#include "target/persistent/metadata.h"

/* The index entry of a bitmap that the map has, and the bitmap. They last as their pages do. */
const uint8_t *pd_index_entry(struct pd_metadata *metadata, const struct pd_space *space,
			      uint64_t index);
const uint8_t *pd_bitmap(struct pd_metadata *metadata, const struct pd_space *space,
			 uint64_t index);

/* A block's count, or -1. */
int64_t pd_count(struct pd_metadata *metadata, const struct pd_space *space, uint64_t block);

/* Moves *block on to the first that is free, or to the end of its bitmap or of the map. 1 if free.
 */
int pd_find_free(struct pd_metadata *metadata, const struct pd_space *space, uint64_t *block);

/* The rest are for steps. */

int pd_count_up(struct pd_metadata *metadata, struct pd_space *space, uint64_t block);

/* Gives the new count, or -1. */
int64_t pd_count_down(struct pd_metadata *metadata, struct pd_space *space, uint64_t block);

/* A fresh page of zeros, whose block has a count of 1. */
struct pd_page *pd_allocate(struct pd_metadata *metadata, enum pd_kind kind);

/* Lengthens a map of data towards that size, by at most one bitmap. */
int pd_extend(struct pd_metadata *metadata, struct pd_space *space, uint64_t blocks);
