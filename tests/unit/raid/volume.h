/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The three kinds of array as nodes, on members that are laid out as metadata.h says. */
#pragma once

#include "graph/graph.h"
#include "target/array/shape.h"

enum array_kind {
	KIND_MD,
	KIND_RAID,   /* Each member starts with its leg's metadata. */
	KIND_MIRROR, /* The member after the last is the log. */
	KIND_COUNT,
};

/* An md array goes by its own metadata. The mirror's regions have that size. */
struct node *add_array(struct graph *graph, enum array_kind kind, const struct array_shape *shape,
		       uint64_t size_bytes, uint64_t region_bytes, struct node **members,
		       unsigned member_count, struct error *error);
