/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/lvm/nodes.h"

#include <assert.h>
#include <string.h>

#include "format/lvm/disks.h"
#include "target/blank.h"
#include "target/linear.h"
#include "target/snapshot/snapshot.h"
#include "target/striped.h"
#include "target/writecache.h"

/* A dash separates the parts of a name, so those inside them are doubled. */
static char *append_part(char *end, const char *part)
{
	for (; *part; part++) {
		if (*part == '-')
			*end++ = '-';
		*end++ = *part;
	}
	*end++ = '-';
	return end;
}

struct node *lvm_name_node(struct graph *graph, struct node *node, const struct lvm_volume *volume,
			   const char *layer, struct error *error)
{
	const char *group = volume->group->name, *uuid = lvm_words(volume->item, "id");
	const size_t room = 2 * (strlen(group) + strlen(volume->name)) + 2;
	char *name = node ? arena_allocate(&graph->arena, 1, room + (layer ? strlen(layer) + 1 : 0),
					   error)
			  : NULL;
	char *end;

	if (!name)
		return NULL;
	end = append_part(append_part(name, group), volume->name);
	if (layer)
		end = append_part(end, layer);
	end[-1] = '\0';
	node->table_name = name;
	node->name = arena_print(&graph->arena, error, "%s/%s", group, volume->name);
	node->identity = uuid;
	return node->name ? node : NULL;
}

int lvm_set_input(struct graph *graph, struct line_input *input, const struct lvm_use *use,
		  struct error *error)
{
	if (!use->pv && !use->volume)
		return 0;
	if (use->pv && !use->pv->disk) {
		*input = (struct line_input){
			.node = graph_add_line(graph, &error_target, use->length_bytes, 0, error),
			.length_bytes = use->length_bytes};
		return input->node ? 0 : -1;
	}
	*input = (struct line_input){
		.node = use->pv ? use->pv->disk->node : lvm_volume_node(graph, use->volume, error),
		.offset_bytes = use->offset_bytes + (use->pv ? use->pv->start_bytes : 0),
		.length_bytes = use->length_bytes,
	};
	return input->node ? 0 : -1;
}

struct node *lvm_add_line(struct graph *graph, const struct target *target,
			  const struct lvm_segment *segment, unsigned input_count,
			  struct error *error)
{
	struct node *node = graph_add_line(graph, target, segment->size_bytes, input_count, error);

	for (unsigned i = 0; node && i < input_count; i++) {
		if (lvm_set_input(graph, &node->line.inputs[i], &segment->uses[i], error) < 0)
			return NULL;
	}
	return node;
}

static struct node *striped_line(struct graph *graph, struct lvm_volume *volume,
				 const struct lvm_segment *segment, struct error *error)
{
	struct node *node;

	if (segment->use_count == 1)
		return lvm_add_line(graph, &linear_target, segment, 1, error);
	node = lvm_add_line(graph, &striped_target, segment, segment->use_count, error);
	if (node)
		((struct striped_parameters *)node->line.parameters)->chunk_bytes =
			segment->chunk_bytes;
	return node;
}

static struct node *blank_line(struct graph *graph, struct lvm_volume *volume,
			       const struct lvm_segment *segment, struct error *error)
{
	return lvm_add_line(graph, segment->type == LVM_ZERO ? &zero_target : &error_target,
			    segment, 0, error);
}

static struct node *writecache_line(struct graph *graph, struct lvm_volume *volume,
				    const struct lvm_segment *segment, struct error *error)
{
	struct node *node =
		lvm_add_line(graph, &writecache_target, segment, WRITECACHE_INPUTS, error);

	if (!node)
		return NULL;
	node->line.inputs[WRITECACHE_ORIGIN].length_bytes = segment->size_bytes;
	((struct writecache_parameters *)node->line.parameters)->block_bytes = segment->chunk_bytes;
	return node;
}

static struct node *make_line(struct graph *graph, struct lvm_volume *volume,
			      const struct lvm_segment *segment, struct error *error)
{
	static lvm_line_maker *const makers[] = {
		[LVM_STRIPED] = striped_line,	    [LVM_ZERO] = blank_line,
		[LVM_ERROR] = blank_line,	    [LVM_MIRROR] = lvm_mirror_line,
		[LVM_RAID] = lvm_raid_line,	    [LVM_THIN_POOL] = lvm_thin_pool_line,
		[LVM_THIN] = lvm_thin_line,	    [LVM_CACHE] = lvm_cache_line,
		[LVM_WRITECACHE] = writecache_line, [LVM_VDO_POOL] = lvm_vdo_pool_line,
		[LVM_VDO] = lvm_vdo_line,	    [LVM_INTEGRITY] = lvm_integrity_line,
	};

	/* A cache pool and a snapshot's tie are no devices, and no volume may use them as such. */
	assert(makers[segment->type]);
	return makers[segment->type](graph, volume, segment, error);
}

static struct node *make_table(struct graph *graph, struct lvm_volume *volume, struct error *error)
{
	struct node *table;

	if (volume->segment_count == 1)
		return make_line(graph, volume, volume->segments, error);
	table = graph_add_table(graph, volume->segment_count, error);
	for (uint32_t i = 0; table && i < volume->segment_count; i++) {
		struct node *line = make_line(graph, volume, &volume->segments[i], error);

		if (!line)
			return NULL;
		node_append(table, line);
	}
	return table;
}

/* Where the plain name is that of a device on top of the segments. */
static const char *layer_of(const struct lvm_volume *volume)
{
	if (lvm_is(volume, LVM_THIN_POOL))
		return "tpool";
	if (lvm_is(volume, LVM_VDO_POOL))
		return "vpool";
	if (volume->tie)
		return "cow";
	return volume->has_snapshots || volume->is_external_origin ? "real" : NULL;
}

struct node *lvm_volume_node(struct graph *graph, struct lvm_volume *volume, struct error *error)
{
	if (!volume->node)
		volume->node = lvm_name_node(graph, make_table(graph, volume, error), volume,
					     layer_of(volume), error);
	if (volume->node && volume->unwritable)
		volume->node->unwritable = volume->unwritable;
	return volume->node;
}

static struct node *make_snapshot(struct graph *graph, const struct target *target,
				  const struct lvm_volume *tie, uint64_t size_bytes,
				  struct error *error)
{
	struct node *node = lvm_add_line(graph, target, tie->segments, SNAPSHOT_INPUTS, error);

	if (!node)
		return NULL;
	node->line.size_bytes = node->line.inputs[SNAPSHOT_ORIGIN].length_bytes = size_bytes;
	*(struct snapshot_parameters *)node->line.parameters =
		(struct snapshot_parameters){.chunk_bytes = tie->segments->chunk_bytes};
	return node;
}

/* A line that passes all of the volume's segments on. */
static struct node *make_cover(struct graph *graph, const struct target *target,
			       struct lvm_volume *volume, struct error *error)
{
	struct lvm_use whole = {.volume = volume, .length_bytes = volume->size_bytes};

	return lvm_add_line(graph, target,
			    &(struct lvm_segment){.size_bytes = volume->size_bytes, .uses = &whole},
			    1, error);
}

const char *lvm_why_unwritable(const struct lvm_volume *volume)
{
	if (!volume->tie && (volume->is_part || !volume->is_visible))
		return "it is a hidden part of another LVM volume";
	return volume->unwritable;
}

static struct node *make_top(struct graph *graph, struct lvm_volume *volume, struct error *error)
{
	struct node *node;

	if (volume->tie)
		node = make_snapshot(graph, &snapshot_target, volume->tie, volume->tie->size_bytes,
				     error);
	else if (volume->merging && volume->merging->is_tie)
		node = make_snapshot(graph, &snapshot_merge_target, volume->merging,
				     volume->size_bytes, error);
	else if (volume->has_snapshots)
		node = make_cover(graph, &snapshot_origin_target, volume, error);
	else if (volume->is_external_origin)
		node = make_cover(graph, &linear_target, volume, error);
	/* The volume that it is a part of must still be able to write to it. */
	else if (lvm_why_unwritable(volume) != volume->unwritable)
		return make_cover(graph, &linear_target, volume, error);
	else
		return lvm_volume_node(graph, volume, error);
	return lvm_name_node(graph, node, volume, NULL, error);
}

struct node *lvm_open_volume(struct graph *graph, struct lvm_volume *volume, struct error *error)
{
	if (!volume->top)
		volume->top = make_top(graph, volume, error);
	if (volume->top && lvm_why_unwritable(volume))
		volume->top->unwritable = lvm_why_unwritable(volume);
	return volume->top;
}
