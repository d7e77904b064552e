/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/hash_zones.h"

#include <stdlib.h>

/* A zone's work is a small part of a write's, so one keeps up with several workers. */
#define WORKERS_PER_ZONE 4
#define CLAIM_BUCKETS 4096

struct hash_zone {
	struct lamina_queue *queue;
	struct vdo_claim *buckets[CLAIM_BUCKETS]; /* Owner: queue. */
};

struct vdo_hash_zones {
	struct vdo_index *index;
	unsigned count;
	struct hash_zone zones[];
};

struct vdo_hash_zones *vdo_hash_zones_create(const struct vdo_disk *disk, struct error *error)
{
	const struct lamina_queue_options options = {
		.flags = LAMINA_QUEUE_ORDERED | LAMINA_QUEUE_HIGH_PRIORITY,
	};
	const struct engine *engine = disk->device->engine;
	uint64_t count = min_u64(engine->options.threads / WORKERS_PER_ZONE + 1, VDO_INDEX_SHARDS);
	struct vdo_hash_zones *zones = calloc(1, sizeof(*zones) + count * sizeof(zones->zones[0]));

	while (zones && zones->count < count &&
	       !lamina_queue_create(engine->scheduler, &options, &zones->zones[zones->count].queue))
		zones->count++;
	if (!zones || zones->count < count)
		(void)error_no_memory(error);
	else if ((zones->index = vdo_index_open(disk, error)))
		return zones;
	vdo_hash_zones_destroy(zones);
	return NULL;
}

void vdo_hash_zones_destroy(struct vdo_hash_zones *zones)
{
	if (!zones)
		return;
	for (unsigned i = 0; i < zones->count; i++)
		lamina_queue_destroy(zones->zones[i].queue);
	vdo_index_close(zones->index);
	free(zones);
}

/* The first zone that the query has still to visit, and its blocks there. */
static struct hash_zone *next_zone(const struct vdo_query *query, uint32_t *blocks)
{
	struct vdo_hash_zones *zones = query->zones;
	unsigned first = zones->count - 1;

	*blocks = first ? 0 : query->left;
	for (uint32_t left = first ? query->left : 0; left;) {
		unsigned block = vdo_take_block(&left);
		unsigned zone = vdo_index_shard(zones->index, &query->names[block]) % zones->count;

		if (zone < first) {
			first = zone;
			*blocks = 0;
		}
		if (zone == first)
			*blocks |= vdo_block_bit(block);
	}
	return &zones->zones[first];
}

static void move_on(struct vdo_query *query, void (*visit)(struct lamina_work *work))
{
	uint32_t blocks;

	if (!query->left) {
		query->done(query);
		return;
	}
	lamina_work_init(&query->work, visit);
	lamina_work_queue(next_zone(query, &blocks)->queue, &query->work);
}

static struct vdo_claim **bucket_of(struct hash_zone *zone, const struct vdo_name *name)
{
	return &zone->buckets[get_le16(name->bytes + VDO_NAME_BYTES - 2) % CLAIM_BUCKETS];
}

static struct vdo_claim *find_claim(struct hash_zone *zone, const struct vdo_name *name)
{
	struct vdo_claim *claim = *bucket_of(zone, name);

	while (claim && !vdo_name_equal(claim->name, name))
		claim = claim->next;
	return claim;
}

static void advise(struct vdo_query *query, struct hash_zone *zone, unsigned block)
{
	const struct vdo_name *name = &query->names[block];
	struct vdo_mapping advice = vdo_index_lookup(query->zones->index, name);

	if (query->retries && vdo_mapping_equal(advice, query->advice[block]))
		advice.pbn = 0;
	query->advice[block] = advice;
	if (advice.pbn && !query->retries)
		return;
	query->claims[block] = (struct vdo_claim){.name = name, .next = *bucket_of(zone, name)};
	*bucket_of(zone, name) = &query->claims[block];
	query->claimed |= vdo_block_bit(block);
}

static void look_up(struct lamina_work *work)
{
	struct vdo_query *query = CONTAINER_OF(work, struct vdo_query, work);
	uint32_t blocks;
	struct hash_zone *zone = next_zone(query, &blocks);

	for (uint32_t left = blocks; left;) {
		const struct vdo_name *name = &query->names[vdo_take_block(&left)];
		struct vdo_claim *claim = find_claim(zone, name);

		if (claim) {
			query->next_waiter = claim->waiters;
			claim->waiters = query;
			return;
		}
		vdo_index_prefetch(query->zones->index, name);
	}
	query->left &= ~blocks;
	while (blocks)
		advise(query, zone, vdo_take_block(&blocks));
	move_on(query, look_up);
}

void vdo_query_look_up(struct vdo_query *query, uint32_t blocks, bool retries,
		       void (*done)(struct vdo_query *query))
{
	query->left = blocks;
	query->retries = retries;
	query->done = done;
	move_on(query, look_up);
}

static void end_claim(struct hash_zone *zone, struct vdo_claim *claim)
{
	struct vdo_claim **link = bucket_of(zone, claim->name);

	while (*link != claim)
		link = &(*link)->next;
	*link = claim->next;
	while (claim->waiters) {
		struct vdo_query *waiter = claim->waiters;

		claim->waiters = waiter->next_waiter;
		move_on(waiter, look_up);
	}
}

static void record(struct lamina_work *work)
{
	struct vdo_query *query = CONTAINER_OF(work, struct vdo_query, work);
	uint32_t blocks;
	struct hash_zone *zone = next_zone(query, &blocks);

	for (uint32_t left = blocks & query->to_record; left;) {
		unsigned block = vdo_take_block(&left);

		vdo_index_record(query->zones->index, &query->names[block], query->advice[block]);
	}
	for (uint32_t left = blocks & query->claimed; left;)
		end_claim(zone, &query->claims[vdo_take_block(&left)]);
	query->claimed &= ~blocks;
	query->left &= ~blocks;
	move_on(query, record);
}

void vdo_query_record(struct vdo_query *query, uint32_t blocks,
		      void (*done)(struct vdo_query *query))
{
	query->left = blocks | query->claimed;
	query->to_record = blocks;
	query->done = done;
	move_on(query, record);
}
