/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "graph/walk.h"

#include <stdlib.h>

#include "graph/internal.h"
#include "target/blank.h"
#include "target/linear.h"

struct graph_walk {
	unsigned visit;
	bool (*goes_through)(const struct node *node);
	struct node_list *list;
	size_t room;
};

/* Whoever makes nodes bounds their depth. False if memory ran out. */
static bool visit(struct graph_walk *walk, struct node *node)
{
	struct node_list *list = walk->list;

	node = node_resolve(node);
	if (node->visit == walk->visit)
		return true;
	node->visit = walk->visit;
	if (!walk->goes_through || walk->goes_through(node)) {
		for (unsigned i = 0; i < node->line.input_count; i++) {
			if (node->line.inputs[i].node && !visit(walk, node->line.inputs[i].node))
				return false;
		}
	}
	if (list->count == walk->room) {
		struct node **larger;

		walk->room = 2 * walk->room + 8;
		larger = realloc(list->nodes, walk->room * sizeof(struct node *));
		if (!larger)
			return false;
		list->nodes = larger;
	}
	node->index = (unsigned)list->count;
	list->nodes[list->count++] = node;
	return true;
}

int graph_walk(struct graph *graph, struct node *top, bool (*goes_through)(const struct node *node),
	       struct node_list *list, struct error *error)
{
	*list = (struct node_list){0};
	if (visit(&(struct graph_walk){++graph->visit, goes_through, list, 0}, top))
		return 0;
	free(list->nodes);
	*list = (struct node_list){0};
	return error_no_memory(error);
}

static int check_line(struct graph *graph, struct node *node, struct check *check,
		      struct error *error)
{
	const struct target *target = node->line.target;

	if (graph_open_inputs(graph, node, error) < 0)
		return -1;
	check->layer = target->name;
	if ((!check->repairs || !target->repair || target->repair(&node->line, error) == 0) &&
	    target->check(&node->line, &graph->context, check, error) == 0)
		return 0;
	return node_blame(node, error);
}

int graph_check(struct graph *graph, struct node *top, struct check *check, struct error *error)
{
	const uint64_t unrepairable = check->unrepairable;

	if (top->is_checked)
		return 0;
	top->is_checked = true;
	for (unsigned i = 0; i < top->line.input_count; i++) {
		struct node *input = top->line.inputs[i].node;

		if (input && graph_check(graph, input, check, error) < 0)
			return -1;
		top->is_lost |= input && input->is_lost;
	}
	if (top->kind != NODE_LINE || !top->line.target->check || top->is_lost)
		return 0;
	if (check_line(graph, top, check, error) < 0)
		return -1;
	top->is_lost = check->unrepairable > unrepairable;
	return 0;
}

static bool has_no_check(const struct node *node)
{
	return node->kind != NODE_LINE || !node->line.target->check ||
	       node->line.target->lacks_checksums;
}

/* For a node at which a walk through the lines that have no check has arrived. */
static bool is_unverified(const struct node *node)
{
	return node->kind == NODE_STORE || node->line.target == &error_target;
}

int graph_traits(struct graph *graph, struct node *top, struct traits *traits, struct error *error)
{
	struct node_list list;
	bool has_gap = false;

	*traits = (struct traits){0};
	if (graph_walk(graph, top, has_no_check, &list, error) < 0)
		return -1;
	for (size_t i = 0; i < list.count; i++) {
		traits->is_verified |= !has_no_check(list.nodes[i]);
		has_gap |= is_unverified(list.nodes[i]);
	}
	traits->is_verified &= !has_gap;
	free(list.nodes);

	if (graph_walk(graph, top, NULL, &list, error) < 0)
		return -1;
	traits->is_writable = true;
	for (size_t i = 0; i < list.count; i++) {
		const struct node *node = list.nodes[i];
		const struct target *target = node->line.target;

		traits->is_writable &= !node->unwritable && !(target && target->read_only);
		if (target && target->repair && !traits->repairable)
			traits->repairable = node;
		traits->caches_writes |=
			(target && target->caches_writes) ||
			(node->store && (!store_is_path(node->store->image) ||
					 node->store->origin == STORE_IN_CONTAINER));
	}
	free(list.nodes);
	return 0;
}

static uint32_t largest_sector_bytes(struct node *node, unsigned mark)
{
	const struct line *line = &node->line;
	uint32_t bytes = line->sector_bytes;

	if (node->visit == mark || (line->target && line->target->hides_sectors))
		return 0;
	node->visit = mark;
	for (unsigned i = 0; i < line->input_count; i++) {
		if (line->inputs[i].node)
			bytes = (uint32_t)max_u64(bytes,
						  largest_sector_bytes(line->inputs[i].node, mark));
	}
	return node->store && node->store->origin == STORE_AS_NAMED
		       ? store_sector_bytes(node->store->image)
		       : bytes;
}

uint32_t node_sector_bytes(struct graph *graph, struct node *top)
{
	return largest_sector_bytes(top, ++graph->visit);
}

const struct node *node_find_unwritable(const struct node *top)
{
	while (top && !top->unwritable)
		top = top->line.input_count == 1 ? top->line.inputs->node : NULL;
	return top;
}

struct node *node_locate(struct node *node, uint64_t *offset_bytes)
{
	while (node->line.target == &linear_target && !node->line_number) {
		*offset_bytes += node->line.inputs->offset_bytes;
		node = node->line.inputs->node;
	}
	return node_resolve(node);
}

struct node *graph_find_device(const struct graph *graph, const struct device *device)
{
	const struct graph_device *kept = graph->newest_device;

	while (kept && kept->device != device)
		kept = kept->older;
	return kept ? kept->node : NULL;
}
