/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Listed tables become nodes, and one of them the volume. Targets are read only for the tables that
 * matter, so that a whole machine's listing may hold ones that Lamina lacks.
 */
#include <string.h>

#include "crypto/secret.h"
#include "plan/table/listing.h"

#define MAPPER_PREFIX "/dev/mapper/"

struct table_parser {
	struct table_listing listing;
	unsigned line_number; /* Of the line that a target is parsing. */
	/* What the volume uses. */
	struct listed *tables[TABLE_MAPPED_MAX];
	unsigned table_count, file_count, device_line_count;
};

static struct listed *find_table(struct table_listing *listing, const char *name)
{
	struct listed *table;

	if (field_starts_with(name, MAPPER_PREFIX))
		name += strlen(MAPPER_PREFIX);
	table = *name ? table_listing_find(&listing->tables, name) : NULL;
	return table && table->table ? table->table : table;
}

static struct node *table_node(struct table_listing *listing, struct listed *table)
{
	if (!table->node)
		table->node =
			graph_add_table(listing->graph, table->line_count, listing->fields.error);
	if (table->node && *table->name)
		table->node->name = table->node->table_name = table->name;
	return table->node;
}

/* The table of that name, or else a file. */
static struct node *find_node(struct fields *fields, const char *name, const char *word)
{
	struct table_parser *parser = CONTAINER_OF(fields, struct table_parser, listing.fields);
	struct table_listing *listing = &parser->listing;
	struct listed *listed = find_table(listing, word);

	if (listed) {
		listed->is_used = true;
		return table_node(listing, listed);
	}
	if (field_is_like_key(word)) {
		error_format(fields->error, ERROR_USAGE,
			     "the %s looks like a key; if it is a file, put ./ in front", name);
		return NULL;
	}
	listed = table_listing_find_or_add(listing, &listing->files, word, parser->line_number);
	if (listed && !listed->node)
		listed->node = graph_add_store(listing->graph, listed->name, false, fields->error);
	if (!listed || !listed->node)
		return NULL;
	listed->node->line_number = listed->line_number;
	return listed->node;
}

static int refuse_target(const char *name, struct error *error)
{
	char known[256] = "";

	for (const struct target *const *target = targets; *target; target++)
		snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s%s",
			 target == targets ? ""
			 : target[1]	   ? ", "
					   : " and ",
			 (*target)->name);
	return error_set(error, ERROR_UNSUPPORTED, "the target %s is not supported; %s are",
			 field_quote(name).text, known);
}

static int parse_line(struct table_parser *parser, struct node *table,
		      const struct listed_line *listed)
{
	struct fields *fields = &parser->listing.fields;
	const struct target *target;
	struct node *node = NULL;
	const char *name;

	fields->next = listed->words;
	fields->left = listed->word_count;
	parser->line_number = listed->number;
	name = field_word(fields, "target");
	target = name ? target_find(name) : NULL;
	if (target)
		node = graph_add_line(parser->listing.graph, target, listed->size_bytes, 0,
				      fields->error);
	else if (name)
		refuse_target(name, fields->error);
	if (!node)
		return error_prefix(fields->error, "table line %u", listed->number);
	node->line_number = listed->number;
	node->name = table->name;
	node_append(table, node);
	fields->line = &node->line;
	if (target->parse(fields) < 0)
		return node_blame(node, fields->error);
	if (!fields->left)
		return 0;
	error_format(fields->error, ERROR_USAGE, "the argument %s is one too many",
		     field_quote(fields->next).text);
	return node_blame(node, fields->error);
}

/* Once for each table. */
static int parse_lines(struct table_parser *parser, struct listed *table)
{
	if (!table_node(&parser->listing, table))
		return -1;
	for (; table->lines; table->lines = table->lines->next) {
		if (parse_line(parser, table->node, table->lines) < 0)
			return -1;
	}
	return 0;
}

static int count_file(struct table_parser *parser, const struct node *node)
{
	struct listed *file = table_listing_find(&parser->listing.files, node->store->image);

	if (!file->is_counted && ++parser->file_count > TABLE_FILES_MAX)
		return error_set(parser->listing.fields.error, ERROR_USAGE,
				 "table line %u: too many files; the limit is %d",
				 file->line_number, TABLE_FILES_MAX);
	file->is_counted = true;
	return 0;
}

/* The depth is that of the line's own table, which is 1 for the volume. */
static int check_use(const struct node *line, const struct listed *used, unsigned depth,
		     struct error *error)
{
	if (!used->line_count)
		error_format(error, ERROR_USAGE, "the device %s has no table",
			     field_quote(used->name).text);
	else if (used->is_entered && !used->is_counted)
		error_format(
			error, ERROR_USAGE,
			"the device %s would lie on itself; if a file is meant, put ./ in front",
			field_quote(used->name).text);
	else if (depth + max_u64(used->height, 1) > TABLE_DEPTH_MAX)
		error_format(
			error, ERROR_USAGE,
			"with the device %s, too many tables lie on each other; the limit is %d",
			field_quote(used->name).text, TABLE_DEPTH_MAX);
	else
		return 0;
	return node_blame(line, error);
}

static int count_table(struct table_parser *parser, struct listed *table, unsigned depth);

static int count_line(struct table_parser *parser, struct listed *table, const struct node *node,
		      unsigned depth)
{
	struct error *error = parser->listing.fields.error;

	parser->listing.graph->read_only |= table->read_only || node->line.target->read_only;
	if (node->line.target->open && ++parser->device_line_count > TABLE_DEVICE_LINES_MAX) {
		error_format(error, ERROR_USAGE,
			     "too many lines that do more than redirect; the limit is %d",
			     TABLE_DEVICE_LINES_MAX);
		return node_blame(node, error);
	}
	for (unsigned i = 0; i < node->line.input_count; i++) {
		const struct node *input = node->line.inputs[i].node;
		struct listed *used;

		if (input && input->store && count_file(parser, input) < 0)
			return -1;
		if (!input || input->store)
			continue;
		used = table_listing_find(&parser->listing.tables,
					  input->table_name ? input->table_name : "");
		if (check_use(node, used, depth, error) < 0 ||
		    count_table(parser, used, depth + 1) < 0)
			return -1;
		table->height = (unsigned)max_u64(table->height, used->height);
	}
	return 0;
}

/* Parses the table and all that it uses, and holds them to the limits. */
static int count_table(struct table_parser *parser, struct listed *table, unsigned depth)
{
	struct error *error = parser->listing.fields.error;

	if (table->is_counted)
		return 0;
	table->is_entered = true;
	if (parse_lines(parser, table) < 0)
		return -1;
	for (unsigned i = 0; i < table->line_count; i++) {
		if (count_line(parser, table, table->node->line.inputs[i].node, depth) < 0)
			return -1;
	}
	if (strlen(table->name) > TABLE_NAME_MAX_BYTES)
		return error_set(error, ERROR_USAGE,
				 "table line %u: the name has too many bytes; the limit is %d",
				 table->line_number, TABLE_NAME_MAX_BYTES);
	if (parser->table_count == TABLE_MAPPED_MAX)
		return error_set(error, ERROR_USAGE,
				 "table line %u: the volume uses too many tables; the limit is %d",
				 table->line_number, TABLE_MAPPED_MAX);
	parser->tables[parser->table_count++] = table;
	table->height++;
	table->is_counted = true;
	return 0;
}

static struct quoted title_of(const struct listed *table)
{
	return *table->name ? field_quote(table->name) : (struct quoted){"the one with no name"};
}

static int choose_only_top(struct table_parser *parser, struct listed **top, struct error *error)
{
	struct listed *const first = parser->listing.first_table;

	for (struct listed *table = first; table; table = table->next_table) {
		if (parse_lines(parser, table) < 0)
			return -1;
	}
	for (struct listed *table = first; table; table = table->next_table) {
		if (!table->line_count || table->is_used)
			continue;
		if (*top)
			return error_set(
				error, ERROR_USAGE,
				"the volume could be the table %s (line %u) or %s (line %u), "
				"since no table names either; pick one with --table-name",
				title_of(*top).text, (*top)->line_number, title_of(table).text,
				table->line_number);
		*top = table;
	}
	if (*top && count_table(parser, *top, 1) < 0)
		return -1;
	/* Whatever the top does not lead to is in a cycle or below one, and this finds it. */
	for (struct listed *table = first; table; table = table->next_table) {
		if (table->line_count && count_table(parser, table, 1) < 0)
			return -1;
	}
	return *top ? 0 : error_set(error, ERROR_USAGE, "the table is empty");
}

static int choose_named(struct table_parser *parser, const char *name, struct listed **top,
			struct error *error)
{
	*top = find_table(&parser->listing, name);
	if (!*top || !(*top)->line_count)
		return error_set(error, ERROR_USAGE, "--table-name: no table has the name %s",
				 field_quote(name).text);
	return count_table(parser, *top, 1);
}

/* Names go into messages, `info` and statistics. */
static int check_key_is_in_no_name(const struct table_parser *parser, const struct node *node,
				   struct error *error)
{
	const struct secret *key = node->line.key;
	char digits[TABLE_NAME_MAX_BYTES + 1] = "";
	const struct listed *holder = NULL;

	for (size_t i = 0; key && 2 * key->length < sizeof(digits) && i < key->length; i++)
		snprintf(digits + 2 * i, sizeof("00"), "%02x", key->bytes[i]);
	for (unsigned i = 0; field_is_like_key(digits) && i < parser->table_count; i++) {
		if (strcasestr(parser->tables[i]->name, digits))
			holder = parser->tables[i];
	}
	explicit_bzero(digits, sizeof(digits));
	if (holder)
		return error_set(error, ERROR_USAGE,
				 "table line %u: the name holds the key of line %u, and names are "
				 "shown; choose another",
				 holder->line_number, node->line_number);
	return 0;
}

static int check_names(const struct table_parser *parser, struct error *error)
{
	for (unsigned i = 0; i < parser->table_count; i++) {
		const struct line *table = &parser->tables[i]->node->line;

		for (unsigned j = 0; j < table->input_count; j++) {
			if (check_key_is_in_no_name(parser, table->inputs[j].node, error) < 0)
				return -1;
		}
	}
	return 0;
}

struct node *table_parse(struct graph *graph, char *text, size_t length, const char *name,
			 struct error *error)
{
	struct table_parser parser = {
		.listing = {.fields = {.arena = &graph->arena, .error = error, .find = find_node},
			    .graph = graph}};
	struct listed *top = NULL;
	struct node *node = NULL;

	if (table_listing_read(&parser.listing, text, length) == 0 &&
	    (name ? choose_named(&parser, name, &top, error)
		  : choose_only_top(&parser, &top, error)) == 0 &&
	    check_names(&parser, error) == 0)
		node = top->node;
	else
		field_conceal(error);
	table_listing_free(&parser.listing);
	return node;
}
