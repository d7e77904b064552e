/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The records are kept until the last, since the tree and its columns depend on all of them. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/terminal/text.h"
#include "util/size.h"

#define GAP 2
#define BRANCH_COLUMNS 2
#define UNQUOTED "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=,./:"

enum column {
	TYPE,
	SIZE,
	LABEL,
	PARTITION_TYPE, /* Left out if there are no partitions. */
	COLUMNS
};

struct scan_row {
	const char *name;
	const char *cells[COLUMNS];
	struct json_object *record;
	struct size_text size;
	struct scan_row *parent, *first_child, *last_child, *next_sibling;
	const struct scan_row *joins; /* For a further member of a group, the first. */
};

static const struct scan_row heading = {"NAME", .cells = {"TYPE", "SIZE", "LABEL", "PARTTYPE"}};

static struct {
	struct scan_row root;
	void *by_name;
	const char *stack; /* The one that the scan was given, which its names need too. */
	int name_width, widths[COLUMNS];
} tree;

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct scan_row *)a)->name, ((const struct scan_row *)b)->name);
}

static struct scan_row *find_parent(const struct scan_row *row, size_t index)
{
	struct json_object *parents = json_object_object_get(row->record, "parents");
	const struct scan_row key = {
		.name = json_object_get_string(json_object_array_get_idx(parents, index))};
	struct scan_row *const *found = key.name ? tfind(&key, &tree.by_name, compare_names) : NULL;

	return found ? *found : NULL;
}

/* The tree shows the parent, whose name may be in front. */
static const char *short_name(const struct scan_row *row)
{
	const size_t length = row->parent && row->parent->name ? strlen(row->parent->name) : 0;

	return length && strncmp(row->name, row->parent->name, length) == 0 &&
			       row->name[length] == ','
		       ? row->name + length + 1
		       : row->name;
}

static int name_columns(const struct scan_row *row)
{
	int columns = text_columns(short_name(row));

	for (; row->parent && row->parent->parent; row = row->parent)
		columns += BRANCH_COLUMNS;
	return columns;
}

static void widen(const struct scan_row *row)
{
	tree.name_width = (int)max_u64((unsigned)tree.name_width, (unsigned)name_columns(row));
	for (int i = 0; i < COLUMNS; i++) {
		if (row->cells[i] && text_columns(row->cells[i]) > tree.widths[i])
			tree.widths[i] = text_columns(row->cells[i]);
	}
}

static bool add_row(struct json_object *record)
{
	struct scan_row *row = calloc(1, sizeof(*row)), *member;

	if (!row)
		return false;
	*row = (struct scan_row){record_text(record, "name"),
				 {record_text(record, "type"), row->size.text,
				  record_text(record, "label"),
				  record_text(record, "partition_type")},
				 json_object_get(record),
				 .size = size_format(record_number(record, "size_bytes"))};
	row->parent = find_parent(row, 0) ? find_parent(row, 0) : &tree.root;
	*(row->parent->last_child ? &row->parent->last_child->next_sibling
				  : &row->parent->first_child) = row;
	row->parent->last_child = row;
	for (size_t i = 1; (member = find_parent(row, i)); i++)
		member->joins = row->parent;
	widen(row);
	return tsearch(row, &tree.by_name, compare_names);
}

/* The lines of the row's ancestors that go on below it. */
static void print_trunks(const struct scan_row *row)
{
	if (row->parent == &tree.root)
		return;
	print_trunks(row->parent);
	fputs(row->next_sibling ? "│ " : "  ", stdout);
}

static void print_cells(const struct scan_row *row)
{
	int padding = tree.name_width - name_columns(row);

	text_print(stdout, short_name(row));
	for (int i = 0; i < COLUMNS && tree.widths[i]; i++) {
		const char *cell = row->cells[i] ? row->cells[i] : "";
		const int spare = tree.widths[i] - text_columns(cell);

		printf("%*s", padding + GAP + (i == SIZE ? spare : 0), "");
		text_print(stdout, cell);
		padding = i == SIZE ? 0 : spare;
	}
	printf("%*s", padding + GAP, "");
}

/* As a shell would take it. Bytes that are not text are in \x form, which $'...' understands. */
static void print_option(const char *name, const char *word)
{
	const bool is_plain = !word[strspn(word, UNQUOTED)];

	printf("--%s %s", name, is_plain ? "" : "$'");
	for (const char *at = word; *at; at++)
		printf(is_plain || *at == ' ' || strchr(UNQUOTED, *at) ? "%c" : "\\x%02x",
		       (unsigned char)*at);
	fputs(is_plain ? "" : "'", stdout);
}

/* The name of a part has one of these, and the name of what a layer wraps has neither. */
static bool is_in_part(const struct scan_row *row)
{
	return row->parent->parent && (strpbrk(short_name(row), "=/") || is_in_part(row->parent));
}

static void print_options(const struct scan_row *row)
{
	const char *stack = record_text(row->record, "stack");

	if (row->first_child || row->joins || record_text(row->record, "problem"))
		return;
	if (stack && !is_in_part(row)) {
		print_option("stack", stack);
	} else {
		if (tree.stack) {
			print_option("stack", tree.stack);
			putchar(' ');
		}
		print_option("volume", row->name);
	}
	fputs(record_number(row->record, "writable") ? "" : " (read-only)", stdout);
}

static void print_note(const struct scan_row *row, const char *start, const char *text)
{
	print_trunks(row);
	printf("%s%s", row->first_child ? "│ " : "  ", start);
	text_print(stdout, text);
	putchar('\n');
}

static void print_rows(const struct scan_row *row)
{
	for (; row; row = row->next_sibling) {
		if (row->parent != &tree.root) {
			print_trunks(row->parent);
			fputs(row->next_sibling ? "├─" : "└─", stdout);
		}
		print_cells(row);
		print_options(row);
		putchar('\n');
		if (record_text(row->record, "problem"))
			print_note(row, "! ", record_text(row->record, "problem"));
		if (record_text(row->record, "verifies"))
			print_note(row, "verifies ", record_text(row->record, "verifies"));
		if (record_text(row->record, "hint"))
			print_note(row, "? ", record_text(row->record, "hint"));
		if (row->joins)
			print_note(row, "together with ", row->joins->name);
		print_rows(row->first_child);
	}
}

static void free_rows(struct scan_row *row)
{
	for (struct scan_row *next; row; row = next) {
		next = row->next_sibling;
		free_rows(row->first_child);
		json_object_put(row->record);
		free(row);
	}
}

static void leave_row(void *row)
{
}

static void finish(const struct arguments *arguments, bool is_whole)
{
	tree.stack = arguments->stack;
	if (is_whole) {
		const bool has_partitions = tree.widths[PARTITION_TYPE];

		widen(&heading);
		tree.widths[PARTITION_TYPE] *= has_partitions;
		print_cells(&heading);
		puts("OPENS WITH");
		print_rows(tree.root.first_child);
	}
	tdestroy(tree.by_name, leave_row);
	free_rows(tree.root.first_child);
}

const struct command scan_command = {
	.name = "scan",
	.synopsis = "IMAGE... [VOLUME OPTIONS] [--json]",
	.summary = "show everything inside a disk, down to its file systems",
	.details =
		"Draws the partitions, arrays, logical volumes and file systems in the images, "
		"with\n"
		"the options that open each. It never changes an image. Each --key-file is tried\n"
		"on each locked layer. With none, it asks at a terminal, and otherwise shows what\n"
		"is locked and goes on.\n",
	.example = "laptop.qcow2 --key-file key",
	.arguments = ARGUMENT_BIT(ARGUMENT_JSON),
	.action = LAMINA_ACTION_SCAN,
	.call = lamina_scan,
	.keep = add_row,
	.finish = finish,
};
