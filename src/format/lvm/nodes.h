/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Logical volumes as nodes, shaped and named as lvm2 would load their tables. */
#pragma once

#include "format/lvm/group.h"
#include "graph/graph.h"

/* What users get for the volume's name. It is no pool, and is openable or being salvaged. */
struct node *lvm_open_volume(struct graph *graph, struct lvm_volume *volume, struct error *error);

/* Why that is read-only, or NULL. */
const char *lvm_why_unwritable(const struct lvm_volume *volume);

/* The rest is for those who make lines. */

/* The volume's segments. It has no fault, but that extents may be missing. Those fail to read. */
struct node *lvm_volume_node(struct graph *graph, struct lvm_volume *volume, struct error *error);

/* The layer is device-mapper's suffix, or NULL. Returns the node, and NULL passes through. */
struct node *lvm_name_node(struct graph *graph, struct node *node, const struct lvm_volume *volume,
			   const char *layer, struct error *error);

/* One that is left out changes nothing. */
int lvm_set_input(struct graph *graph, struct line_input *input, const struct lvm_use *use,
		  struct error *error);

/* A line whose inputs are the segment's first few uses. */
struct node *lvm_add_line(struct graph *graph, const struct target *target,
			  const struct lvm_segment *segment, unsigned input_count,
			  struct error *error);

/* Makes the line of one of the volume's segments. */
typedef struct node *lvm_line_maker(struct graph *graph, struct lvm_volume *volume,
				    const struct lvm_segment *segment, struct error *error);

lvm_line_maker lvm_mirror_line, lvm_raid_line;
lvm_line_maker lvm_thin_pool_line, lvm_thin_line;
lvm_line_maker lvm_cache_line;
lvm_line_maker lvm_integrity_line;
lvm_line_maker lvm_vdo_pool_line, lvm_vdo_line;
