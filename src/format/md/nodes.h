/* SPDX-License-Identifier: GPL-2.0-or-later */
/* An array as nodes. It has no problem, and its members are open. */
#pragma once

#include "format/md/assembly.h"

struct node *md_add_linear(struct graph *graph, const struct md_array *array, struct error *error);

/* The layout counts only if the superblock states none. */
struct node *md_add_raid0(struct graph *graph, const struct md_array *array,
			  enum md_raid0_layout layout, struct error *error);

/* With for_table, it has only lines that the kernel takes, however many that needs. */
struct node *md_add_raid(struct graph *graph, const struct md_array *array, bool for_table,
			 struct error *error);

/* Lines with the array's chunks, and with its state. The caller fills their inputs. */
struct node *md_add_striped(struct graph *graph, const struct md_array *array, unsigned stripes,
			    uint64_t stripe_bytes, struct error *error);
struct node *md_add_raid_line(struct graph *graph, const struct md_array *array,
			      const struct array_shape *shape, uint64_t size_bytes,
			      struct error *error);
