/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The text of device-mapper tables becomes nodes. docs/reference/tables.md has the syntax. */
#pragma once

#include "graph/graph.h"

#define TABLE_TEXT_MAX_BYTES (16 * MIB)
#define TABLE_LINES_MAX 200000
/* These count only what the volume uses. */
#define TABLE_FILES_MAX 512
#define TABLE_MAPPED_MAX 1024
#define TABLE_DEVICE_LINES_MAX 1024 /* Lines that do more than redirect, and so are devices. */
#define TABLE_DEPTH_MAX 32
#define TABLE_NAME_MAX_BYTES 255 /* The kernel's have 127. */

/*
 * Does no I/O. The text is cut up in place, one byte after it is overwritten too, and the lines'
 * keys stay in it. The name picks the volume, and is NULL for the one table that no other uses.
 * Makes the graph read-only if a table that the volume needs is.
 */
struct node *table_parse(struct graph *graph, char *text, size_t length, const char *name,
			 struct error *error);

/* The same for the text in a file. With a path of -, that is standard input. */
struct node *table_load(struct graph *graph, const char *path, const char *name,
			struct error *error);
