/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Making devices of nodes, from the bottom up. */
#include <inttypes.h>

#include "block/adapt.h"
#include "crypto/secret.h"
#include "graph/internal.h"
#include "target/blank.h"

/* The node, and then errors. Its lines share one, which doubles whenever it is too short. */
static struct node *pad(struct graph *graph, struct node *node, uint64_t size_bytes,
			struct error *error)
{
	const uint64_t real_bytes = node->line.size_bytes;
	const uint64_t padded_bytes = node->padded ? node->padded->line.size_bytes : 0;
	struct node *table, *start, *rest;

	if (size_bytes <= padded_bytes)
		return node->padded;
	size_bytes = max_u64(size_bytes, min_u64(padded_bytes, INT64_MAX / 2) * 2);
	table = graph_add_table(graph, 2, error);
	start = table ? graph_add_linear(graph, node, 0, real_bytes, error) : NULL;
	rest = start ? graph_add_line(graph, &error_target, size_bytes - real_bytes, 0, error)
		     : NULL;
	if (!rest)
		return NULL;
	if (real_bytes)
		node_append(table, start);
	node_append(table, rest);
	table->name = node_name(node);
	return node->padded = table;
}

/* While salvaging, what is missing from the end of a device only fails to read. */
static int check_input(struct graph *graph, struct line_input *input, struct error *error)
{
	const struct hooks *hooks = graph->context.hooks;
	struct node *node = node_resolve(input->node);

	if (!input->length_bytes ||
	    device_contains(input->device, input->offset_bytes, input->length_bytes))
		return 0;
	error_format(error, ERROR_DAMAGED,
		     "the device %s is too small: it has %" PRIu64
		     " sectors, and the line needs %" PRIu64 " from the offset %" PRIu64,
		     input->device->name, input->device->size_bytes / SECTOR_BYTES,
		     input->length_bytes / SECTOR_BYTES, input->offset_bytes / SECTOR_BYTES);
	if (!hooks->damaged || input->offset_bytes > INT64_MAX ||
	    input->length_bytes > INT64_MAX - input->offset_bytes)
		return -1;
	if (!node->padded)
		hooks->damaged(hooks->damage_context, error->message);
	node = pad(graph, node, input->offset_bytes + input->length_bytes, error);
	if (!node)
		return -1;
	*input = (struct line_input){node, input->offset_bytes, input->length_bytes,
				     .device = graph_open(graph, node, error)};
	return input->device ? 0 : -1;
}

struct graph_owner {
	struct graph_owner *next;
	const struct node *node;
};

/* Two devices that each keep metadata in memory would overwrite each other's. */
static int claim_inputs(struct graph *graph, const struct node *node, struct error *error)
{
	struct graph_owner *owner;

	for (owner = graph->owners; owner && owner->node != node; owner = owner->next) {
		if (owner->node->line.inputs->device == node->line.inputs->device)
			return error_set(error, ERROR_USAGE,
					 "the volume in %s is that of line %u too; give it a table "
					 "of its own, and use that by name",
					 node->line.inputs->device->name, owner->node->line_number);
	}
	if (owner)
		return 0;
	owner = arena_allocate(&graph->arena, 1, sizeof(*owner), error);
	if (!owner)
		return -1;
	*owner = (struct graph_owner){graph->owners, node};
	graph->owners = owner;
	return 0;
}

/* All that can refuse a line comes before any is opened, which may write. */
static int open_lines(struct graph *graph, struct line *table, struct error *error)
{
	for (unsigned i = 0; i < table->input_count; i++) {
		if (graph_open_inputs(graph, table->inputs[i].node, error) < 0)
			return -1;
	}
	for (unsigned i = 0; i < table->input_count; i++) {
		struct line_input *input = &table->inputs[i];

		/* The table's fan-out does the work of the lines that only redirect. */
		if (input->node->line.target->map)
			continue;
		input->device = graph_open(graph, input->node, error);
		if (!input->device)
			return -1;
	}
	return 0;
}

static const struct line *sole_line(const struct node *node)
{
	if (node->kind == NODE_TABLE && node->line.input_count == 1)
		node = node->line.inputs->node;
	return node->kind == NODE_LINE ? &node->line : NULL;
}

int graph_open_inputs(struct graph *graph, struct node *node, struct error *error)
{
	if (node->kind != NODE_LINE)
		return open_lines(graph, &node->line, error);
	for (unsigned i = 0; i < node->line.input_count; i++) {
		struct line_input *input = &node->line.inputs[i];

		if (!input->node)
			continue;
		input->device = graph_open(graph, input->node, error);
		if (!input->device)
			return -1;
		input->line = sole_line(input->node);
		if (check_input(graph, input, error) < 0)
			return node_blame(node, error);
	}
	if (node->line.target->owns_inputs && node->line_number &&
	    claim_inputs(graph, node, error) < 0)
		return node_blame(node, error);
	return 0;
}

static struct device *open_target(struct graph *graph, const struct node *node, struct error *error)
{
	struct device *device = node->line.target->open(&node->line, &graph->context, error);

	if (node->line.key) {
		graph->has_used_keys = true;
		secret_wipe_traces();
	}
	if (!device)
		node_blame(node, error);
	return device;
}

struct device *graph_open(struct graph *graph, struct node *node, struct error *error)
{
	const struct line *line = &node->line;
	struct device *device;

	if (node->device)
		return node_resolve(node)->device;
	if (node->kind == NODE_STORE) {
		if (!graph_open_store(graph, node, error))
			node_blame(node, error);
		return node->device;
	}
	if (graph_open_inputs(graph, node, error) < 0)
		return NULL;
	device = node->kind == NODE_TABLE && line->input_count == 1 ? line->inputs->device : NULL;
	if (device && device->size_bytes == line->size_bytes)
		return graph_keep_device(graph, node, device, true, error);

	device = node->kind == NODE_TABLE || line->target->map
			 ? graph_open_fan_out(graph, node, error)
			 : open_target(graph, node, error);
	if (device) {
		device->name = node_name(node);
		device->read_only |= graph->read_only || graph->is_looking || node->unwritable;
	}
	return graph_keep_device(graph, node, device_adapt(device, error), false, error);
}
