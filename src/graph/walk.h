/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What can be told of a volume by walking its nodes. */
#pragma once

#include "graph/graph.h"
#include "target/check.h"

struct node_list {
	struct node **nodes; /* The caller frees it, if the walk succeeded. */
	size_t count;
};

/*
 * Lists the top and all that it needs, each once and after its own inputs, and sets each one's
 * index. If goes_through is not NULL, the inputs of a node that it refuses are left out.
 */
int graph_walk(struct graph *graph, struct node *top, bool (*goes_through)(const struct node *node),
	       struct node_list *list, struct error *error);

/* A line counts as a table of one line. */
static inline unsigned node_line_count(const struct node *node)
{
	return node->kind == NODE_TABLE ? node->line.input_count : node->kind == NODE_LINE;
}

static inline struct node *node_line(struct node *node, unsigned index)
{
	return node->kind == NODE_TABLE ? node->line.inputs[index].node : node;
}

/*
 * Checks each line that has a check and has not had it, from the bottom up. It opens no more once
 * something is beyond repair. Findings are no error.
 */
int graph_check(struct graph *graph, struct node *top, struct check *check, struct error *error);

/* What holds for a volume as a whole. */
struct traits {
	bool is_verified; /* All of its contents come through lines that have a check. */
	const struct node *repairable; /* The lowest line that has a repair, or NULL. */
	bool is_writable;	       /* As far as the formats and the kinds of target can tell. */
	bool caches_writes; /* A write that is not flushed can be lost if only this process dies. */
};

int graph_traits(struct graph *graph, struct node *top, struct traits *traits, struct error *error);

/* The sector that Linux would give it. 0 if the user can choose, as for a file. */
uint32_t node_sector_bytes(struct graph *graph, struct node *top);

/* The node that a format has marked as unwritable and that the top is, or lies wholly in; or NULL.
 */
const struct node *node_find_unwritable(const struct node *top);

/* Follows a range down through the lines that only shift it, and gives the node where it lies. */
struct node *node_locate(struct node *node, uint64_t *offset_bytes);

/* The node that has made that device, or NULL. */
struct node *graph_find_device(const struct graph *graph, const struct device *device);
