/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Telling one open volume from another. */
#pragma once

#include "graph/graph.h"

/* Checksums that tell open volumes apart, against mistakes only. Writing changes neither. */
struct identity {
	uint32_t image;	   /* Which files or devices it has, under any names. */
	uint32_t contents; /* Its lines, without their keys, or their UUIDs where they have any. */
};

/* Before the keys are forgotten. */
int graph_identify(struct graph *graph, struct node *top, struct identity *identity,
		   struct error *error);
