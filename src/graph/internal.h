/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the graph's own files share. */
#pragma once

#include "graph/graph.h"

/* A node that is open. The list is in the order of closing. */
struct graph_device {
	struct graph_device *older;
	struct node *node;
	struct device *device; /* NULL if the node only borrows another's. */
};

/* Makes an adapted device the node's, and returns it. NULL passes through. */
struct device *graph_keep_device(struct graph *graph, struct node *node, struct device *device,
				 bool is_borrowed, struct error *error);

struct device *graph_open_store(struct graph *graph, struct node *node, struct error *error);

/* Makes a writable store seem read-only while the graph looks, and writable again afterwards. */
void graph_hold_back_store(const struct graph *graph, struct node *node);

/* A fan-out for a table, or for one line that redirects. Its inputs are open. Not adapted. */
struct device *graph_open_fan_out(struct graph *graph, struct node *node, struct error *error);

/* Its start, its length, its target and that target's words, each after a space. */
void graph_print_line(const struct line *line, uint64_t start_bytes, struct printer *printer);
