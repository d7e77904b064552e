/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The line of a volume that has a dm-cache. */
#include "target/cache/cache.h"

#include <inttypes.h>
#include <string.h>

#include "format/lvm/nodes.h"
#include "format/lvm/segment.h"

/* A cache volume holds both the metadata and the data. */
static struct node *cut_cache_volume(struct graph *graph, const struct lvm_segment *segment,
				     bool is_metadata, struct error *error)
{
	struct lvm_volume *volume = segment->uses[1].volume;
	struct node *whole = lvm_volume_node(graph, volume, error);
	uint64_t start_bytes, size_bytes;

	if (!whole ||
	    lvm_amount(segment->item, is_metadata ? "metadata_start" : "data_start", 0,
		       SECTOR_BYTES, &start_bytes, error) < 0 ||
	    lvm_amount(segment->item, is_metadata ? "metadata_len" : "data_len", 1, SECTOR_BYTES,
		       &size_bytes, error) < 0)
		return NULL;
	return lvm_name_node(graph, graph_add_linear(graph, whole, start_bytes, size_bytes, error),
			     volume, is_metadata ? "cmeta" : "cdata", error);
}

static int take_settings(const struct lvm_item *item, struct cache_parameters *cache,
			 struct error *error)
{
	const char *mode = lvm_words(item, "cache_mode");

	if (lvm_amount(item, "chunk_size", 1, SECTOR_BYTES, &cache->block_bytes, error) < 0)
		return -1;
	if (cache->block_bytes % CACHE_BLOCK_MIN_BYTES ||
	    cache->block_bytes > CACHE_BLOCK_MAX_BYTES)
		return error_set(error, ERROR_DAMAGED, "no cache has chunks of %" PRIu64 " bytes",
				 cache->block_bytes);
	cache->mode = CACHE_WRITETHROUGH;
	if (mode && strcmp(mode, "writeback") == 0)
		cache->mode = CACHE_WRITEBACK;
	if (mode && strcmp(mode, "passthrough") == 0)
		cache->mode = CACHE_PASSTHROUGH;
	cache->metadata2 = lvm_number_or(item, "metadata_format", 1) == 2;
	return 0;
}

struct node *lvm_cache_line(struct graph *graph, struct lvm_volume *volume,
			    const struct lvm_segment *segment, struct error *error)
{
	const struct lvm_volume *fast = segment->uses[1].volume;
	const struct lvm_segment *pool = lvm_is(fast, LVM_CACHE_POOL) ? fast->segments : NULL;
	struct node *node =
		graph_add_line(graph, &cache_target, segment->size_bytes, CACHE_INPUTS, error);

	if (!node ||
	    take_settings((pool ? pool : segment)->item, node->line.parameters, error) < 0 ||
	    lvm_set_input(graph, &node->line.inputs[CACHE_ORIGIN], segment->uses, error) < 0)
		return NULL;
	node->line.inputs[CACHE_ORIGIN].length_bytes = segment->size_bytes;
	for (unsigned i = CACHE_METADATA; i <= CACHE_DATA; i++) {
		node->line.inputs[i].node =
			pool ? lvm_volume_node(graph, pool->uses[i].volume, error)
			     : cut_cache_volume(graph, segment, i == CACHE_METADATA, error);
		if (!node->line.inputs[i].node)
			return NULL;
	}
	return node;
}
