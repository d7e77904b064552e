/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "graph/print.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "graph/walk.h"
#include "target/fields.h"

#define MAPPER_PREFIX "/dev/mapper/"

struct printout {
	struct printer printer;
	struct node_list list;
	const char **names; /* By index. NULL for a store, and for a line inside a table. */
	void *taken;	    /* A tree of those names. */
	const struct node *unprintable;
	char *text; /* Of the line that is being printed. */
	line_receiver *receive;
	void *context;
};

static int compare_texts(const void *a, const void *b)
{
	return strcmp(a, b);
}

static void leave_text(void *text)
{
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
	} else if (tfind(name, &printout->taken, compare_texts) || field_is_like_key(name) ||
		   fnmatch("[0-9]*:[0-9]*", name, 0) == 0) {
		fputs("./", printer->file);
	} else if (field_starts_with(name, MAPPER_PREFIX) &&
		   tfind(name + strlen(MAPPER_PREFIX), &printout->taken, compare_texts)) {
		fputs("/.", printer->file);
	}
	print_escaped(printout, node, name);
}

static void print_line(const struct line *line, uint64_t start_bytes, struct printer *printer)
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
	print_line(line, start_bytes, &printout->printer);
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
		const char *wish, *name;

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
		name = wish =
			node->table_name ? node->table_name : node_line(node, 0)->line.target->name;
		for (unsigned number = 2; name && tfind(name, &printout->taken, compare_texts);)
			name = arena_print(&graph->arena, error, "%s-%u", wish, number++);
		if (!name || !tsearch(name, &printout->taken, compare_texts))
			return error_no_memory(error);
		printout->names[i] = name;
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
	tdestroy(printout.taken, leave_text);
	free(printout.list.nodes);
	return status;
}

static ssize_t add_to_checksum(void *checksum, const char *bytes, size_t count)
{
	*(uint32_t *)checksum =
		(uint32_t)crc32_z(*(uint32_t *)checksum, (const uint8_t *)bytes, count);
	return (ssize_t)count;
}

static FILE *open_checksum(uint32_t *checksum)
{
	return fopencookie(checksum, "w", (cookie_io_functions_t){.write = add_to_checksum});
}

static int identify_store(const struct node_store *store, FILE *file, struct error *error)
{
	struct statx facts = {0};

	if (!store_is_path(store->image) ||
	    (store->origin != STORE_AS_NAMED && strcmp(store->image, "-") == 0))
		fputs(store->image, file);
	else if (statx(AT_FDCWD, store->image, 0, STATX_TYPE | STATX_INO | STATX_BTIME, &facts))
		return error_set_errno(error, errno, "cannot examine %s", store->image);
	else if (S_ISBLK(facts.stx_mode))
		fprintf(file, "%u:%u", facts.stx_rdev_major, facts.stx_rdev_minor);
	else /* A new file may get an old one's inode number, but not its time of birth. */
		fprintf(file, "%u:%u %llu %lld.%u", facts.stx_dev_major, facts.stx_dev_minor,
			facts.stx_ino, facts.stx_btime.tv_sec, facts.stx_btime.tv_nsec);
	fputc('\n', file);
	return 0;
}

static void print_index(struct printer *printer, const struct node *node)
{
	fprintf(printer->file, "%u", node_resolve((struct node *)node)->index);
}

int graph_identify(struct graph *graph, struct node *top, struct identity *identity,
		   struct error *error)
{
	FILE *images = open_checksum(&identity->image);
	struct printer printer = {open_checksum(&identity->contents), .print_name = print_index};
	struct node_list list = {0};
	int status = images && printer.file ? graph_walk(graph, top, NULL, &list, error)
					    : error_no_memory(error);

	*identity = (struct identity){0};
	for (size_t i = 0; status == 0 && i < list.count; i++) {
		const struct node *node = list.nodes[i];

		if (node->store)
			status = identify_store(node->store, images, error);
		else if (node->identity)
			fprintf(printer.file, "%s\n", node->identity);
		else if (node->kind == NODE_LINE)
			print_line(&node->line, 0, &printer);
	}
	free(list.nodes);
	if (images)
		fclose(images);
	if (printer.file)
		fclose(printer.file);
	return status;
}
