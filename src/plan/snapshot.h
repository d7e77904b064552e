/* SPDX-License-Identifier: GPL-2.0-or-later */
/* --snapshot: a writable view of a volume, whose changes are gone when the process ends. */
#pragma once

#include "graph/graph.h"

/* The origin is open, in a graph that is read-only. Gives a node that is open and writable. */
struct node *snapshot_open_over(struct graph *graph, struct node *origin, struct error *error);
