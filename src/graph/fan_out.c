/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The device of a table: one fan-out for all its lines, which cost a few dozen bytes each. */
#include <stdlib.h>

#include "graph/internal.h"
#include "graph/walk.h"
#include "target/linear.h"

struct segment {
	uint64_t end_bytes; /* It starts where the one before ends. */
	/* If the whole of it is one run of a device, the line is not asked: that saves cache
	 * misses. */
	struct device *device;
	uint64_t device_end_bytes;
	const struct line *line;
};

struct segments {
	struct segment *all;
	/*
	 * The table is cut into about as many equal spans as it has segments. For each, and one
	 * more, this has the segment in which it starts: searching them all would miss the cache
	 * too often.
	 */
	unsigned span_shift;
	uint32_t first_in_span[];
};

static struct place locate(const void *context, uint64_t offset_bytes)
{
	const struct segments *segments = context;
	const uint32_t *first = &segments->first_in_span[offset_bytes >> segments->span_shift];
	const struct segment *segment;
	size_t low = first[0], high = first[1];
	uint64_t left_bytes;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (segments->all[middle].end_bytes <= offset_bytes)
			low = middle + 1;
		else
			high = middle;
	}
	segment = &segments->all[low];
	left_bytes = segment->end_bytes - offset_bytes;
	if (!segment->device)
		return segment->line->target->map(segment->line,
						  segment->line->size_bytes - left_bytes);
	return (struct place){.device = segment->device,
			      .offset_bytes = segment->device_end_bytes - left_bytes,
			      .length_bytes = left_bytes};
}

static struct segment segment_of(const struct node *node, uint64_t start_bytes)
{
	const struct line *line = &node->line;
	struct place place = {.device = node->device, .length_bytes = line->size_bytes};

	if (line->target->map)
		place = line->target->map(line, 0);
	return (struct segment){start_bytes + line->size_bytes,
				place.length_bytes == line->size_bytes ? place.device : NULL,
				place.offset_bytes + line->size_bytes, line};
}

static struct segments *make_segments(struct graph *graph, struct node *node, struct error *error)
{
	const unsigned count = node_line_count(node);
	const uint64_t last_bytes = max_u64(node->line.size_bytes, 1) - 1;
	struct segments *segments = arena_allocate(
		&graph->arena, 1, sizeof(*segments) + (count + 1) * sizeof(uint32_t), error);
	uint32_t index = 0;

	if (segments)
		segments->all = arena_allocate(&graph->arena, count, sizeof(struct segment), error);
	if (!segments || !segments->all)
		return NULL;
	for (unsigned i = 0; i < count; i++)
		segments->all[i] =
			segment_of(node_line(node, i), i ? segments->all[i - 1].end_bytes : 0);
	while (last_bytes >> segments->span_shift >= count)
		segments->span_shift++;
	for (uint64_t span = 0; span <= (last_bytes >> segments->span_shift) + 1; span++) {
		uint64_t start_bytes = min_u64(span << segments->span_shift, last_bytes);

		while (index + 1 < count && segments->all[index].end_bytes <= start_bytes)
			index++;
		segments->first_in_span[span] = index;
	}
	return segments;
}

static bool has_no_device(const struct node *node)
{
	return !node->device;
}

static bool passes_flushes(const struct node *node)
{
	return node->kind == NODE_TABLE ||
	       (node->kind == NODE_LINE && node->line.target->passes_flushes);
}

/* The devices at which a walk ends that goes through all nodes of one kind. */
static struct device **list_devices(struct graph *graph, struct node *top,
				    bool (*goes_through)(const struct node *node), size_t *count,
				    struct error *error)
{
	struct node_list list;
	struct device **devices;

	if (graph_walk(graph, top, goes_through, &list, error) < 0)
		return NULL;
	*count = 0;
	for (size_t i = 0; i < list.count; i++) {
		if (!goes_through(list.nodes[i]))
			list.nodes[(*count)++] = list.nodes[i];
	}
	devices = arena_allocate(&graph->arena, *count, sizeof(struct device *), error);
	for (size_t i = 0; devices && i < *count; i++)
		devices[i] = list.nodes[i]->device;
	free(list.nodes);
	return devices;
}

struct device *graph_open_fan_out(struct graph *graph, struct node *node, struct error *error)
{
	const bool is_range =
		node_line_count(node) == 1 && node_line(node, 0)->line.target == &linear_target;
	struct fan_out_options options = {
		.kind = is_range ? "linear" : "table",
		.name = node_name(node),
		.size_bytes = node->line.size_bytes,
		.locate = locate,
		.context = make_segments(graph, node, error),
	};

	if (options.context)
		options.lowers =
			list_devices(graph, node, has_no_device, &options.lower_count, error);
	options.holders = options.lowers;
	options.holder_count = options.lower_count;
	if (options.lowers && options.lower_count > 1)
		options.holders =
			list_devices(graph, node, passes_flushes, &options.holder_count, error);
	return options.holders ? fan_out_open(graph->context.engine, &options, error) : NULL;
}
