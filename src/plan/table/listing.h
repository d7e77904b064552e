/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Tables as the text lists them, before their targets are looked at. */
#pragma once

#include "plan/table/table.h"
#include "target/fields.h"

struct listed_line {
	struct listed_line *next;
	char *words; /* The target and its arguments, in the text. */
	unsigned word_count, number;
	uint64_t size_bytes;
};

/* A table, or a file that one names. */
struct listed {
	const char *name;     /* Empty for the table of the lines that have none. */
	unsigned line_number; /* Its first line, or a file's first mention. */
	struct node *node;
	struct listed *next_table;
	struct listed *table; /* For a name such as /dev/dm-0, the table that it stands for. */
	struct listed_line *lines, *last_line;
	unsigned line_count;
	uint64_t size_bytes;
	bool read_only;

	/* For choosing the volume. */
	bool is_used, is_entered, is_counted;
	unsigned height;
};

struct table_listing {
	struct fields fields;
	struct graph *graph;
	struct arena arena;   /* For what is needed only until the nodes are made. */
	void *tables, *files; /* Trees of struct listed. */
	struct listed *first_table, *last_table;
	unsigned line_count;
};

/* Lists the text's tables: in the form of `dmsetup table`, its concise form, or Chrome OS's. */
int table_listing_read(struct table_listing *listing, char *text, size_t length);

/* NULL if it is not in the tree. */
struct listed *table_listing_find(void *const *tree, const char *name);

struct listed *table_listing_find_or_add(struct table_listing *listing, void **tree,
					 const char *name, unsigned line_number);

void table_listing_free(struct table_listing *listing);
