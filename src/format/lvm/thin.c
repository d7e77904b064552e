/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The lines of thin pools and their volumes. */
#include "target/thin/thin.h"

#include <inttypes.h>
#include <string.h>

#include "block/blocking.h"
#include "format/lvm/nodes.h"
#include "target/blank.h"
#include "util/bytes.h"

/* In the pool's superblock. The pool's target verifies that. */
#define TRANSACTION_OFFSET_BYTES 48

struct node *lvm_thin_pool_line(struct graph *graph, struct lvm_volume *volume,
				const struct lvm_segment *segment, struct error *error)
{
	const char *discards = lvm_words(segment->item, "discards");
	struct node *node;

	if (segment->chunk_bytes % THIN_BLOCK_MIN_BYTES ||
	    segment->chunk_bytes > THIN_BLOCK_MAX_BYTES) {
		error_format(error, ERROR_DAMAGED, "no thin pool has chunks of %" PRIu64 " bytes",
			     segment->chunk_bytes);
		return NULL;
	}
	node = lvm_add_line(graph, &thin_pool_target, segment, THIN_POOL_INPUTS, error);
	if (!node)
		return NULL;
	node->line.inputs[THIN_POOL_DATA].length_bytes = segment->size_bytes;
	*(struct thin_pool_parameters *)node->line.parameters = (struct thin_pool_parameters){
		.block_bytes = segment->chunk_bytes,
		.skip_block_zeroing = !lvm_number_or(segment->item, "zero_new_blocks", 0),
		.ignore_discard = !discards || strcmp(discards, "ignore") == 0,
		.no_discard_passdown = discards && strcmp(discards, "nopassdown") == 0,
		.read_only = volume->unwritable,
		.error_if_no_space = lvm_has_flag(volume->item, "ERROR_WHEN_FULL"),
		.has_transaction_id = !volume->has_messages,
		.transaction_id = segment->transaction_id,
	};
	return node;
}

/* Once the pool has carried out LVM's messages, LVM gives it the transaction id of the text. */
static int has_had_messages(struct graph *graph, const struct lvm_segment *pool, bool *has_had,
			    struct error *error)
{
	struct node *node = lvm_volume_node(graph, pool->uses[THIN_POOL_METADATA].volume, error);
	struct device *metadata = node ? graph_open(graph, node, error) : NULL;
	uint8_t id[sizeof(uint64_t)];

	if (!metadata || device_read(metadata, TRANSACTION_OFFSET_BYTES, id, sizeof(id), error) < 0)
		return -1;
	*has_had = get_le64(id) == pool->transaction_id;
	return 0;
}

/* Gives the volume that has this one's blocks now, or NULL if it has none yet. */
static int find_holder(struct graph *graph, const struct lvm_volume **holder, struct error *error)
{
	const struct lvm_volume *volume = *holder, *pool = volume->segments->uses[THIN_POOL].volume;
	const char *origin_name = lvm_words(volume->segments->item, "origin");
	const struct lvm_volume *origin = lvm_find_volume(volume->group, origin_name);
	bool exists = true;

	if (volume->awaits_creation && has_had_messages(graph, pool->segments, &exists, error) < 0)
		return -1;
	if (exists)
		return 0;
	if (origin_name && (!origin || !lvm_is(origin, LVM_THIN) || origin->awaits_creation ||
			    origin->segments->uses[THIN_POOL].volume != pool))
		return error_set(
			error, ERROR_DAMAGED,
			"it is yet to be made as a snapshot of %.200s, which its pool lacks",
			origin_name);
	*holder = origin;
	return 0;
}

/* A volume that has no blocks: its external origin, and then zeros. */
static struct node *make_unwritten(struct graph *graph, const struct lvm_segment *segment,
				   struct error *error)
{
	struct lvm_volume *origin = segment->uses[THIN_ORIGIN].volume;
	const uint64_t origin_bytes = origin ? min_u64(origin->size_bytes, segment->size_bytes) : 0;
	struct node *table = graph_add_table(graph, 2, error), *line;

	if (table && origin) {
		line = lvm_volume_node(graph, origin, error);
		line = line ? graph_add_linear(graph, line, 0, origin_bytes, error) : NULL;
		if (!line)
			return NULL;
		node_append(table, line);
	}
	if (table && origin_bytes < segment->size_bytes) {
		line = graph_add_line(graph, &zero_target, segment->size_bytes - origin_bytes, 0,
				      error);
		if (!line)
			return NULL;
		node_append(table, line);
	}
	return table;
}

/* LVM merges a thin snapshot by giving its device id to the origin. */
struct node *lvm_thin_line(struct graph *graph, struct lvm_volume *volume,
			   const struct lvm_segment *segment, struct error *error)
{
	const struct lvm_volume *holder =
		volume->merging && !volume->merging->is_tie ? volume->merging : volume;
	struct node *node;

	if (find_holder(graph, &holder, error) < 0)
		return NULL;
	if (!holder)
		return make_unwritten(graph, segment, error);
	node = lvm_add_line(graph, &thin_target, segment, segment->uses[THIN_ORIGIN].volume ? 2 : 1,
			    error);
	if (node)
		((struct thin_parameters *)node->line.parameters)->device_id =
			holder->segments->device_id;
	return node;
}
