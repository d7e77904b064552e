/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Making nodes, and closing what was opened. */
#include "graph/graph.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "block/blocking.h"
#include "crypto/secret.h"
#include "graph/internal.h"
#include "target/linear.h"

void graph_init(struct graph *graph, struct engine *engine, const struct hooks *hooks)
{
	*graph = (struct graph){.context = {engine, hooks, &graph->arena}};
}

struct node *graph_add_line(struct graph *graph, const struct target *target, uint64_t size_bytes,
			    unsigned input_count, struct error *error)
{
	const size_t node_bytes = round_up(sizeof(struct node), alignof(max_align_t));
	const size_t inputs_bytes = input_count * sizeof(struct line_input);
	char *memory = arena_allocate(
		&graph->arena, 1,
		node_bytes + inputs_bytes + (target ? target->parameter_bytes : 0), error);
	struct node *node = (void *)memory;

	if (!node)
		return NULL;
	node->kind = NODE_LINE;
	node->line = (struct line){.target = target,
				   .size_bytes = size_bytes,
				   .inputs = (void *)(memory + node_bytes),
				   .input_count = input_count,
				   .parameters = memory + node_bytes + inputs_bytes};
	return node;
}

struct node *graph_add_linear(struct graph *graph, struct node *input, uint64_t offset_bytes,
			      uint64_t size_bytes, struct error *error)
{
	struct node *node = graph_add_line(graph, &linear_target, size_bytes, 1, error);

	if (node)
		*node->line.inputs =
			(struct line_input){input, offset_bytes, size_bytes, .device = NULL};
	return node;
}

struct node *graph_add_table(struct graph *graph, unsigned line_count, struct error *error)
{
	struct node *node = graph_add_line(graph, NULL, 0, line_count, error);

	if (node) {
		node->kind = NODE_TABLE;
		node->line.input_count = 0;
	}
	return node;
}

void node_append(struct node *table, struct node *line)
{
	assert(table->kind == NODE_TABLE && line->kind == NODE_LINE);
	table->line.inputs[table->line.input_count++] = (struct line_input){
		line, .offset_bytes = table->line.size_bytes, line->line.size_bytes};
	table->line.size_bytes += line->line.size_bytes;
}

struct secret *graph_keep_key(struct graph *graph, struct secret *key, struct error *error)
{
	return secret_keep(&graph->keys, key, error);
}

void graph_forget_keys(struct graph *graph)
{
	arena_empty(&graph->keys);
	secret_wipe_traces();
}

const char *node_name(const struct node *node)
{
	for (unsigned i = 0; !node->name && i < node->line.input_count; i++) {
		if (node->line.inputs[i].node)
			return node_name(node->line.inputs[i].node);
	}
	return node->name ? node->name : "the volume";
}

void node_stem(const struct node *node, char *stem, size_t stem_bytes)
{
	const char *name = basename(node_name(node));

	snprintf(stem, stem_bytes, "%.*s", (int)strcspn(name, "."), name);
}

int node_blame(const struct node *node, struct error *error)
{
	if (node->line_number && node->kind == NODE_LINE)
		error_format_prefix(error, "%s", node->line.target->name);
	if (node->line_number)
		error_format_prefix(error, "table line %u", node->line_number);
	return -1;
}

struct device *graph_keep_device(struct graph *graph, struct node *node, struct device *device,
				 bool is_borrowed, struct error *error)
{
	struct graph_device *kept =
		device ? arena_allocate(&graph->arena, 1, sizeof(*kept), error) : NULL;
	struct error ignored;

	if (!kept) {
		device_close(is_borrowed ? NULL : device, &ignored);
		return NULL;
	}
	*kept = (struct graph_device){graph->newest_device, node, is_borrowed ? NULL : device};
	graph->newest_device = kept;
	return node->device = device;
}

static int close_devices(struct graph *graph, bool keeps_stores, struct error *error)
{
	struct error later_error;
	int status = 0;

	for (struct graph_device **link = &graph->newest_device; *link;) {
		struct graph_device *kept = *link;

		if (keeps_stores && kept->node->kind == NODE_STORE) {
			link = &kept->older;
			continue;
		}
		if (device_close(kept->device, status < 0 ? &later_error : error) < 0)
			status = -1;
		kept->node->device = NULL;
		*link = kept->older;
	}
	return status;
}

int graph_look(struct graph *graph, bool is_looking, struct error *error)
{
	int status = close_devices(graph, true, error);

	graph->is_looking = is_looking;
	graph->owners = NULL;
	for (struct node *node = graph->stores; node; node = node->store->next)
		graph_hold_back_store(graph, node);
	return status;
}

int graph_flush(struct graph *graph, struct error *error)
{
	for (const struct graph_device *kept = graph->newest_device; kept; kept = kept->older) {
		if (kept->device && !kept->device->read_only &&
		    device_flush(kept->device, error) < 0)
			return -1;
	}
	return 0;
}

int graph_close_devices(struct graph *graph, struct error *error)
{
	return close_devices(graph, false, error);
}

void graph_free(struct graph *graph)
{
	arena_empty(&graph->keys);
	arena_empty(&graph->arena);
}
