/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A volume as the text of device-mapper tables. */
#pragma once

#include "graph/graph.h"

/* The text has no newline. */
typedef int line_receiver(void *context, const char *text, struct error *error);

/*
 * Each table follows those that it uses, in the form of `dmsetup table`. A volume that no table can
 * say is an error, and then nothing is printed.
 */
int graph_print(struct graph *graph, struct node *top, bool shows_keys, line_receiver *receive,
		void *context, struct error *error);
