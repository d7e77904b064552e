/* SPDX-License-Identifier: GPL-2.0-or-later */
/* --snapshot: a writable view of a volume, whose changes are gone when the process ends. */
#pragma once

#include "graph/graph.h"

/* The origin is open, in a graph that is read-only. Gives a node that is open and writable. */
struct node *snapshot_open_over(struct graph *graph, struct node *origin, struct error *error);

/*
 * Its line of scratch_target, not opened. The changes go to that empty file, which stays the
 * caller's, under a key that is kept nowhere.
 */
struct node *snapshot_add(struct graph *graph, struct node *origin, int fd, struct error *error);

/* Loads all that its cipher needs, for a process that is about to give up opening files. */
int snapshot_load_cipher(struct error *error);
