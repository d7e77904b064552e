/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Hash zones: ordered queues that each own some shards of the index, and the claims on their names.
 *
 * A write claims a name that it is about to store. Others with that name wait until it has been
 * recorded, and then share the block. A query visits the zones in order, and takes its claims in
 * each together or not at all, so no two can wait for each other.
 */
#pragma once

#include "target/vdo/index/index.h"
#include "target/vdo/write/blocks.h"

struct vdo_hash_zones;

/* Owner: the zone of its name. */
struct vdo_claim {
	const struct vdo_name *name;
	struct vdo_claim *next;
	struct vdo_query *waiters;
};

struct vdo_query {
	/* Set by the owner, which starts claimed at 0. The arrays are by block. */
	struct vdo_hash_zones *zones;
	struct vdo_name names[VDO_PIECE_BLOCKS];
	struct vdo_mapping advice[VDO_PIECE_BLOCKS];
	uint32_t claimed;

	/* Private. */
	uint32_t left; /* The blocks whose zones are still to be visited. */
	uint32_t to_record;
	bool retries;
	void (*done)(struct vdo_query *query);
	struct lamina_work work;
	struct vdo_query *next_waiter;
	struct vdo_claim claims[VDO_PIECE_BLOCKS];
};

/* Neither is for a worker. The zones open the index, and close it. NULL is fine to destroy. */
struct vdo_hash_zones *vdo_hash_zones_create(const struct vdo_disk *disk, struct error *error);
void vdo_hash_zones_destroy(struct vdo_hash_zones *zones);

/* Any thread. Each of these calls done in a zone, or at once if it has none to visit. */

/*
 * With no claims. Gets advice for those blocks, and claims the ones that have none. A retry is for
 * blocks whose advice was no good: it claims them all, and gives only advice that has changed.
 */
void vdo_query_look_up(struct vdo_query *query, uint32_t blocks, bool retries,
		       void (*done)(struct vdo_query *query));

/* Records the advice that the owner has set for those blocks, and ends all claims. */
void vdo_query_record(struct vdo_query *query, uint32_t blocks,
		      void (*done)(struct vdo_query *query));
