/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "graph/print.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "graph/internal.h"
#include "graph/walk.h"
#include "target/fields.h"

#define MAPPER_PREFIX "/dev/mapper/"

/* A name that a table has. The next that wishes for it gets NAME-NUMBER. */
struct taken_name {
	const char *text; /* First, for comparing. */
	unsigned next_number;
};

struct printout {
	struct printer printer;
	struct node_list list;
	const char **names; /* By index. NULL for a store, and for a line inside a table. */
	void *taken;	    /* A tree of struct taken_name. */
	const struct node *unprintable;
	char *text; /* Of the line that is being printed. */
	line_receiver *receive;
	void *context;
};

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void leave_name(void *name)
{
}

static struct taken_name *find_taken(const struct printout *printout, const char *text)
{
	struct taken_name *const *found = tfind(&text, &printout->taken, compare_names);

	return found ? *found : NULL;
}

/* With a backslash wherever the parser would otherwise see a space or a comment. */
static void print_escaped(struct printout *printout, const struct node *node, const char *text)
{
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (iscntrl(*at) || (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0))
			printout->unprintable = node;
		if (strchr(" \\#,;", *at) || (at[0] == 0xc2 && at[1] == 0xa0))
			fputc('\\', printout->printer.file);
		fputc(*at, printout->printer.file);
	}
}

static void print_name(struct printer *printer, const struct node *node)
{
	struct printout *printout = CONTAINER_OF(printer, struct printout, printer);
	const char *name = node->store && printer->shows_keys ? node->store->image : node->name;

	if (!node->store) {
		fputs(MAPPER_PREFIX, printer->file);
		name = printout->names[node->index];
	} else if (find_taken(printout, name) || field_is_like_key(name) ||
		   fnmatch("[0-9]*:[0-9]*", name, 0) == 0) {
		fputs("./", printer->file);
	} else if (field_starts_with(name, MAPPER_PREFIX) &&
		   find_taken(printout, name + strlen(MAPPER_PREFIX))) {
		fputs("/.", printer->file);
	}
	print_escaped(printout, node, name);
}

void graph_print_line(const struct line *line, uint64_t start_bytes, struct printer *printer)
{
	print_bytes(printer, SECTOR_BYTES, start_bytes);
	print_bytes(printer, SECTOR_BYTES, line->size_bytes);
	print_words(printer, "%s", line->target->name);
	if (line->target->print)
		line->target->print(line, printer);
}

static int give_line(struct printout *printout, struct node *table, const struct line *line,
		     uint64_t start_bytes, struct error *error)
{
	FILE *file = printout->printer.file;

	rewind(file);
	print_escaped(printout, table, printout->names[table->index]);
	fputc(':', file);
	graph_print_line(line, start_bytes, &printout->printer);
	if (fputc('\0', file) == EOF || fflush(file) != 0 || ferror(file))
		return error_no_memory(error);
	if (printout->printer.is_inexact)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"no table can describe this volume: one of its offsets or sizes is "
			"not whole sectors of %d bytes, or not whole blocks of its target",
			SECTOR_BYTES);
	if (printout->unprintable)
		return error_set(error, ERROR_UNSUPPORTED,
				 "a table cannot hold the control characters in the name %s; use a "
				 "symbolic link",
				 node_name(printout->unprintable));
	return printout->receive ? printout->receive(printout->context, printout->text, error) : 0;
}

static int give_lines(struct printout *printout, struct error *error)
{
	for (size_t i = 0; i < printout->list.count; i++) {
		struct node *node = printout->list.nodes[i];
		uint64_t start_bytes = 0;

		for (unsigned j = 0; printout->names[i] && j < node_line_count(node); j++) {
			if (give_line(printout, node, &node_line(node, j)->line, start_bytes,
				      error) < 0)
				return -1;
			start_bytes += node_line(node, j)->line.size_bytes;
		}
	}
	return 0;
}

/* An array can need thousands of tables that all wish for one name. */
static const char *take_name(struct arena *arena, struct printout *printout, const char *wish,
			     struct error *error)
{
	struct taken_name *name = arena_allocate(arena, 1, sizeof(*name), error);
	struct taken_name *first = find_taken(printout, wish);

	if (!name)
		return NULL;
	*name = (struct taken_name){wish, .next_number = 2};
	while (first && name->text && find_taken(printout, name->text))
		name->text = arena_print(arena, error, "%s-%u", wish, first->next_number++);
	if (name->text && tsearch(name, &printout->taken, compare_names))
		return name->text;
	(void)error_no_memory(error);
	return NULL;
}

/* From the top down, so that a table is met before its lines, which need no names. */
static int name_tables(struct graph *graph, struct printout *printout, struct error *error)
{
	bool *is_inside = arena_allocate(&graph->arena, printout->list.count, sizeof(bool), error);

	printout->names =
		arena_allocate(&graph->arena, printout->list.count, sizeof(char *), error);
	if (!is_inside || !printout->names)
		return -1;
	for (size_t i = printout->list.count; i-- > 0;) {
		struct node *node = printout->list.nodes[i];
		const char *wish;

		if (node->store && node->store->origin != STORE_AS_NAMED)
			return error_set(error, ERROR_UNSUPPORTED,
					 "no table can describe this volume: %s is %s, which "
					 "device-mapper cannot read; 'lamina read' makes a plain "
					 "image of it",
					 node->name,
					 node->store->origin == STORE_IN_CONTAINER
						 ? "a container"
						 : "compressed, or a pipe");
		if (node->kind == NODE_LINE && !node->line.target->parse)
			return error_set(error, ERROR_UNSUPPORTED,
					 "no table can describe this volume: device-mapper has no "
					 "target like the %s layer of %s",
					 node->line.target->name, node_name(node));
		if (node->store || is_inside[i])
			continue;
		for (unsigned j = 0; j < node_line_count(node); j++)
			is_inside[node_line(node, j)->index] = true;
		wish = node->table_name ? node->table_name : node_line(node, 0)->line.target->name;
		printout->names[i] = take_name(&graph->arena, printout, wish, error);
		if (!printout->names[i])
			return -1;
	}
	return 0;
}

int graph_print(struct graph *graph, struct node *top, bool shows_keys, line_receiver *receive,
		void *context, struct error *error)
{
	struct printout printout = {
		.printer = {.shows_keys = shows_keys, .print_name = print_name}};
	size_t length;
	int status = -1;

	if (top->store)
		top = graph_add_linear(graph, top, 0, top->line.size_bytes, error);
	if (!top || graph_walk(graph, top, NULL, &printout.list, error) < 0)
		return -1;
	printout.printer.file = open_memstream(&printout.text, &length);
	/* The first time, with no receiver, only finds what cannot be printed. */
	if (!printout.printer.file) {
		(void)error_no_memory(error);
	} else if (name_tables(graph, &printout, error) == 0 && give_lines(&printout, error) == 0) {
		printout.receive = receive;
		printout.context = context;
		status = give_lines(&printout, error);
	}
	if (printout.printer.file)
		fclose(printout.printer.file);
	free(printout.text);
	tdestroy(printout.taken, leave_name);
	free(printout.list.nodes);
	return status;
}
