/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/thin/map.h"

#include <errno.h>
#include <stdlib.h>

#include "target/thin/superblock.h"

#define VERSIONS 16384
#define CHANGES_MAX 4096

struct thin_change {
	uint64_t first, end;
	uint64_t data_block; /* Of the first. The others follow it. */
};

static int validate_node(void *context, struct metadata_wait *wait, int status)
{
	if (!status &&
	    pd_block_fault(wait->block->bytes, PD_NODE, wait->offset_bytes / PD_BLOCK_BYTES))
		return -EBADMSG;
	return status;
}

int thin_trees_open(struct thin_trees *trees, struct device *device, uint64_t data_blocks,
		    struct error *error)
{
	const struct metadata_options options = {
		.device = device, .block_bytes = PD_BLOCK_BYTES, .validate = validate_node};

	trees->device = device;
	trees->data_blocks = data_blocks;
	trees->cache = metadata_open(&options, error);
	return trees->cache ? 0 : -1;
}

int thin_trees_allow_changes(struct thin_trees *trees, struct error *error)
{
	if (!trees->readers)
		trees->readers = readers_create(trees->device->engine->scheduler);
	if (!trees->versions)
		trees->versions = calloc(VERSIONS, sizeof(*trees->versions));
	return trees->readers && trees->versions ? 0 : error_no_memory(error);
}

void thin_trees_close(struct thin_trees *trees)
{
	metadata_close(trees->cache);
	free(trees->readers);
	free((void *)trees->versions);
}

void thin_trees_rewritten(void *argument, uint64_t block)
{
	struct thin_trees *trees = argument;

	atomic_fetch_add(&trees->versions[block % VERSIONS], 1);
}

int thin_map_allow_changes(struct thin_map *map, struct error *error)
{
	map->changes = malloc(CHANGES_MAX * sizeof(*map->changes));
	return map->changes ? 0 : error_no_memory(error);
}

bool thin_map_has_room(const struct thin_map *map)
{
	return map->change_count + 2 <= CHANGES_MAX;
}

/* The index of the first change that ends after that block, or their count. */
static size_t find_change(const struct thin_map *map, uint64_t block)
{
	size_t low = 0, high = map->change_count;

	while (low < high) {
		const size_t middle = (low + high) / 2;

		if (map->changes[middle].end <= block)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static uint64_t data_block_at(const struct thin_change *change, uint64_t block)
{
	return change->data_block == THIN_UNMAPPED ? THIN_UNMAPPED
						   : change->data_block + (block - change->first);
}

void thin_map_change(struct thin_map *map, uint64_t first, uint64_t blocks, uint64_t data_block)
{
	struct thin_change *changes = map->changes;
	const uint64_t end = first + blocks;
	const size_t count = map->change_count, from = find_change(map, first);
	size_t to = find_change(map, end), added = 0;
	struct thin_change replacement[3];

	if (from < count && changes[from].first < first)
		replacement[added++] =
			(struct thin_change){changes[from].first, first, changes[from].data_block};
	replacement[added++] = (struct thin_change){first, end, data_block};
	if (to < count && changes[to].first < end) {
		replacement[added++] = (struct thin_change){end, changes[to].end,
							    data_block_at(&changes[to], end)};
		to++;
	}
	pthread_mutex_lock(&map->lock);
	memmove(changes + from + added, changes + to, (count - to) * sizeof(*changes));
	memcpy(changes + from, replacement, added * sizeof(*changes));
	map->change_count = count - (to - from) + added;
	pthread_mutex_unlock(&map->lock);
}

void thin_map_publish(struct thin_map *map, uint64_t root)
{
	pthread_mutex_lock(&map->lock);
	map->root = root;
	map->change_count = 0;
	pthread_mutex_unlock(&map->lock);
}

static void end_run_at(struct thin_lookup *lookup, uint64_t last_block)
{
	lookup->blocks = min_u64(lookup->blocks - 1, last_block - lookup->block) + 1;
}

/* True if the changes have the answer. Otherwise the run ends before the next of them. */
static bool look_in_changes(struct thin_map *map, struct thin_lookup *lookup)
{
	size_t index;

	if (!map->change_count) {
		lookup->place = pd_root(map->root);
		return false;
	}
	pthread_mutex_lock(&map->lock);
	lookup->place = pd_root(map->root);
	index = find_change(map, lookup->block);
	if (index < map->change_count) {
		const struct thin_change *change = &map->changes[index];

		lookup->is_pending = change->first <= lookup->block;
		if (lookup->is_pending)
			lookup->data_block = data_block_at(change, lookup->block);
		end_run_at(lookup, (lookup->is_pending ? change->end : change->first) - 1);
	}
	pthread_mutex_unlock(&map->lock);
	return lookup->is_pending;
}

static bool is_in_pool(const struct thin_lookup *lookup, const uint8_t *leaf, unsigned index)
{
	return get_le64(pd_value(leaf, index)) >> THIN_TIME_BITS <
	       atomic_load_explicit(&lookup->map->trees->data_blocks, memory_order_relaxed);
}

static void use_mapping(struct thin_lookup *lookup, const uint8_t *leaf, unsigned index)
{
	const uint64_t mapping = get_le64(pd_value(leaf, index));
	const uint64_t most = min_u64(lookup->blocks, pd_entries(leaf) - index);
	unsigned run = 1;

	if (!is_in_pool(lookup, leaf, index))
		lookup->status = -EBADMSG;
	while (!lookup->status && run < most && pd_key(leaf, index + run) == lookup->block + run &&
	       is_in_pool(lookup, leaf, index + run))
		run++;
	lookup->blocks = run;
	lookup->data_block = mapping >> THIN_TIME_BITS;
	lookup->is_shared = (mapping & THIN_TIME_MASK) < lookup->map->snapshot_time;
}

/* True if the place has moved down to a child. */
static bool use_node(struct thin_lookup *lookup, const uint8_t *node)
{
	const unsigned rank = pd_rank(node, lookup->block);

	if (pd_place_fault(node, &lookup->place, sizeof(uint64_t))) {
		lookup->status = -EBADMSG;
	} else if (rank && !pd_is_leaf(node)) {
		lookup->place = pd_child(node, &lookup->place, rank - 1);
		end_run_at(lookup, lookup->place.last_key);
		return true;
	} else if (rank && pd_key(node, rank - 1) == lookup->block) {
		use_mapping(lookup, node, rank - 1);
	} else if (rank < pd_entries(node)) {
		end_run_at(lookup, pd_key(node, rank) - 1);
	}
	return false;
}

static bool use_result(struct thin_lookup *lookup)
{
	bool goes_on = false;

	lookup->status = lookup->wait.status;
	if (!lookup->status) {
		goes_on = use_node(lookup, lookup->wait.block->bytes);
		metadata_release(lookup->wait.block);
	}
	return goes_on;
}

static void finish(struct thin_lookup *lookup)
{
	if (lookup->map->changes)
		readers_leave(lookup->map->trees->readers, lookup->phase);
	lookup->done(lookup);
}

static void descend(struct thin_lookup *lookup)
{
	const struct thin_trees *trees = lookup->map->trees;

	do {
		const uint64_t block = lookup->place.block;
		const uint64_t version = trees->versions ? trees->versions[block % VERSIONS] : 0;

		if (block >= PD_METADATA_BLOCKS_MAX) {
			lookup->status = -EBADMSG;
			break;
		}
		lookup->wait.key = version << 32 | block;
		lookup->wait.offset_bytes = block * PD_BLOCK_BYTES;
		if (!metadata_get(trees->cache, &lookup->wait))
			return;
	} while (use_result(lookup));
	finish(lookup);
}

static void node_came(struct metadata_wait *wait)
{
	struct thin_lookup *lookup = CONTAINER_OF(wait, struct thin_lookup, wait);

	if (use_result(lookup))
		descend(lookup);
	else
		finish(lookup);
}

/* A read-only volume keeps its references, so the writer reuses no block of its tree. */
void thin_map_look_up(struct thin_map *map, struct thin_lookup *lookup)
{
	lookup->map = map;
	lookup->status = 0;
	lookup->data_block = THIN_UNMAPPED;
	lookup->is_shared = lookup->is_pending = false;
	lookup->wait.is_new = false;
	lookup->wait.done = node_came;
	if (map->changes)
		lookup->phase = readers_enter(map->trees->readers);
	if (look_in_changes(map, lookup))
		finish(lookup);
	else
		descend(lookup);
}
