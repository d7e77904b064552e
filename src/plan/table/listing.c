/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Cutting the text into tables, lines and words. */
#include "plan/table/listing.h"

#include <inttypes.h>
#include <search.h>
#include <string.h>

#include "util/blank.h"

#define BLANKS " \t\r\n"

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct listed *)a)->name, ((const struct listed *)b)->name);
}

struct listed *table_listing_find(void *const *tree, const char *name)
{
	struct listed *const *found = tfind(&(struct listed){.name = name}, tree, compare_names);

	return found ? *found : NULL;
}

struct listed *table_listing_find_or_add(struct table_listing *listing, void **tree,
					 const char *name, unsigned line_number)
{
	struct error *error = listing->fields.error;
	struct listed *listed = table_listing_find(tree, name);

	if (listed)
		return listed;
	listed = arena_allocate(&listing->arena, 1, sizeof(*listed), error);
	if (!listed)
		return NULL;
	listed->line_number = line_number;
	listed->name = arena_print(&listing->graph->arena, error, "%s", name);
	if (listed->name && tsearch(listed, tree, compare_names))
		return listed;
	(void)error_no_memory(error);
	return NULL;
}

static void leave_listed(void *listed)
{
}

void table_listing_free(struct table_listing *listing)
{
	tdestroy(listing->tables, leave_listed);
	tdestroy(listing->files, leave_listed);
	arena_empty(&listing->arena);
}

/* Makes words of the text up to the end, whose own byte is overwritten. */
static void cut_words(struct fields *fields, char *text, const char *end)
{
	char *out = text;

	fields->next = text;
	fields->left = 0;
	for (char *at = text; at < end && *at != '#';) {
		const char *word = out;

		while (at < end && !blank_bytes(at, end)) {
			/* The \x20 in udev's paths is four characters of the file's name. */
			at += *at == '\\' && at + 1 < end && at[1] != 'x';
			*out++ = *at++;
		}
		at += blank_bytes(at, end);
		if (out > word) {
			*out++ = '\0';
			fields->left++;
		}
	}
}

static struct listed *add_table(struct table_listing *listing, const char *name,
				unsigned line_number)
{
	struct listed *table = table_listing_find(&listing->tables, name);

	if (table)
		return table;
	table = table_listing_find_or_add(listing, &listing->tables, name, line_number);
	if (table) {
		*(listing->last_table ? &listing->last_table->next_table : &listing->first_table) =
			table;
		listing->last_table = table;
	}
	return table;
}

/* Takes the start and the length, and leaves the rest for the target. */
static int add_line(struct table_listing *listing, struct listed *table, unsigned number)
{
	struct fields *fields = &listing->fields;
	struct listed_line *line;
	uint64_t start_bytes, sectors;

	if (!table)
		return -1;
	if (listing->line_count == TABLE_LINES_MAX)
		return error_set(fields->error, ERROR_USAGE, "too many lines; the limit is %d",
				 TABLE_LINES_MAX);
	/* dmsetup lists a device that has no table by its name alone. */
	if (!fields->left) {
		listing->line_count++;
		return 0;
	}
	line = arena_allocate(&listing->arena, 1, sizeof(*line), fields->error);
	if (!line || field_bytes(fields, "start", SECTOR_BYTES, &start_bytes) < 0)
		return -1;
	if (start_bytes != table->size_bytes)
		return error_set(fields->error, ERROR_USAGE,
				 "the start '%" PRIu64 "' %s; it must be %" PRIu64 ", %s",
				 start_bytes / SECTOR_BYTES,
				 start_bytes > table->size_bytes ? "leaves a gap" : "overlaps",
				 table->size_bytes / SECTOR_BYTES,
				 table->lines ? "where the device's line before it ends"
					      : "since this is the device's first line");
	if (field_number(fields, "length", 1, (FIELD_MAX_BYTES - start_bytes) / SECTOR_BYTES,
			 &sectors) < 0)
		return -1;
	*line = (struct listed_line){NULL, fields->next, fields->left, number,
				     sectors * SECTOR_BYTES};
	*(table->lines ? &table->last_line->next : &table->lines) = line;
	table->last_line = line;
	table->line_count++;
	listing->line_count++;
	table->size_bytes += line->size_bytes;
	return 0;
}

/* The colon that ends the line's name, or NULL. dmsetup prints a name's spaces as they are. */
static char *find_colon(struct fields rest)
{
	for (unsigned taken = 0, numbers = 0; rest.left && numbers < 2; taken++) {
		char *word = field_word(&rest, "name");
		char *colon = strrchr(word, ':');

		if (colon &&
		    (!colon[1] || (field_is_digits(colon + 1) && (!taken || colon == word))))
			return colon;
		/* Two in front are a start and a length. */
		numbers += taken < 2 && field_is_digits(word);
	}
	return NULL;
}

/* Takes "NAME:" off the front, wherever the spaces are. Without one, the name is empty. */
static const char *take_name(struct fields *fields)
{
	char *name = fields->next;
	char *colon = find_colon(*fields);

	if (!colon)
		return "";
	for (char *at = name; at < colon; at++) {
		fields->left -= !*at;
		if (!*at && at + 1 < colon)
			*at = ' ';
	}
	fields->left -= !colon[1];
	fields->next = colon + (colon[1] ? 1 : 2);
	*colon = '\0';
	return name;
}

static int read_lines(struct table_listing *listing, char *text, const char *end)
{
	struct fields *fields = &listing->fields;

	for (unsigned number = 1; text < end; number++) {
		char *line = text, *line_end = text + strcspn(text, "\r\n");

		text = line_end + 1 + (line_end[0] == '\r' && line_end[1] == '\n');
		cut_words(fields, line, line_end);
		if (fields->left &&
		    add_line(listing, add_table(listing, take_name(fields), number), number) < 0)
			return error_prefix(fields->error, "table line %u", number);
	}
	return 0;
}

/* Makes words of the next field of the concise form. Returns the comma or semicolon after it. */
static char cut_field(struct fields *fields, char **text)
{
	char *start = *text, *end = start, separator;

	while (*end && *end != ',' && *end != ';')
		end += *end == '\\' && end[1] ? 2 : 1;
	separator = *end;
	*text = end + (separator != '\0');
	cut_words(fields, start, end);
	return separator;
}

/* The kernel's boot parameter names an earlier table by its minor, the lowest free one by default.
 */
static int add_minor(struct table_listing *listing, struct listed *table, uint64_t *free_minor)
{
	struct fields *fields = &listing->fields;
	const bool is_given = fields->left;
	struct listed *alias;
	uint64_t minor = 0;
	char name[32];

	if (is_given && field_number(fields, "minor", 0, UINT32_MAX, &minor) < 0)
		return -1;
	do
		snprintf(name, sizeof(name), "/dev/dm-%" PRIu64,
			 is_given ? minor : (*free_minor)++);
	while (!is_given && table_listing_find(&listing->tables, name));
	alias = table_listing_find_or_add(listing, &listing->tables, name, table->line_number);
	if (alias && (alias->table || alias->line_count))
		return error_set(fields->error, ERROR_USAGE, "%s is in use already", name);
	if (alias)
		alias->table = table;
	return alias ? 0 : -1;
}

/* A name with no table yet. */
static struct listed *add_new_table(struct table_listing *listing, const char *name)
{
	struct listed *table = add_table(listing, name, listing->line_count + 1);

	if (!table || (!table->line_count && !table->table))
		return table;
	error_format(listing->fields.error, ERROR_USAGE, "the name %s is given twice",
		     field_quote(table->name).text);
	return NULL;
}

/* NAME,UUID,MINOR,FLAGS,LINE[,LINE]... Lines are numbered in turn, wherever they stand. */
static int read_concise_table(struct table_listing *listing, char **text, uint64_t *free_minor)
{
	struct fields *fields = &listing->fields;
	char separator = cut_field(fields, text);
	struct listed *table;

	if (!fields->left && separator != ',')
		return 0;
	for (char *at = fields->next; fields->left > 1; fields->left--)
		*(at += strlen(at)) = ' ';
	table = add_new_table(listing, fields->left ? fields->next : "");
	if (!table)
		return -1;
	if (separator != ',' || cut_field(fields, text) != ',' || cut_field(fields, text) != ',')
		return error_set(fields->error, ERROR_USAGE,
				 "a table in the concise form is NAME,UUID,MINOR,FLAGS,LINES");
	if (add_minor(listing, table, free_minor) < 0)
		return -1;
	separator = cut_field(fields, text);
	table->read_only = fields->left && strcasecmp(fields->next, "ro") == 0;
	if (fields->left > 1 ||
	    (fields->left && !table->read_only && strcasecmp(fields->next, "rw") != 0))
		return error_set(fields->error, ERROR_USAGE, "the flags %s are neither ro nor rw",
				 field_quote(fields->next).text);
	do {
		fields->left = 0;
		if (separator == ',')
			separator = cut_field(fields, text);
		if (add_line(listing, table, listing->line_count + 1) < 0)
			return -1;
	} while (separator == ',');
	return 0;
}

static int read_concise(struct table_listing *listing, char *text)
{
	uint64_t free_minor = 0;

	while (*text) {
		if (read_concise_table(listing, &text, &free_minor) < 0)
			return error_prefix(listing->fields.error, "table line %u",
					    listing->line_count + 1);
	}
	return 0;
}

/* NAME UUID ro|rw [LINES], and then each line after a comma. The head has been cut. */
static int read_chrome_table(struct table_listing *listing, char **text, uint64_t *free_minor)
{
	static const char *const modes[] = {"ro", "rw", NULL};
	struct fields *fields = &listing->fields;
	uint64_t line_count = 1;
	struct listed *table;
	const char *mode;

	if (fields->left != 3 && fields->left != 4)
		return error_set(fields->error, ERROR_USAGE,
				 "a table of dm= is NAME UUID ro|rw [COUNT], and then its lines");
	table = add_new_table(listing, field_word(fields, "name"));
	field_word(fields, "UUID");
	mode = field_word(fields, "mode");
	if (!table || (fields->left &&
		       field_number(fields, "count of lines", 1, TABLE_LINES_MAX, &line_count) < 0))
		return -1;
	if (!field_is_among(mode, modes))
		return error_set(fields->error, ERROR_USAGE, "the mode %s is neither ro nor rw",
				 field_quote(mode).text);
	table->read_only = strcasecmp(mode, "ro") == 0;
	if (add_minor(listing, table, free_minor) < 0)
		return -1;
	while (line_count--) {
		cut_field(fields, text);
		if (!fields->left)
			return error_set(fields->error, ERROR_USAGE,
					 "the table %s has fewer lines than its count says",
					 field_quote(table->name).text);
		if (add_line(listing, table, listing->line_count + 1) < 0)
			return -1;
	}
	return 0;
}

/* Chrome OS's form: a count of tables, which may be left out if it is 1, and then the tables. */
static int read_chrome(struct table_listing *listing, char *text)
{
	struct fields *fields = &listing->fields;
	uint64_t count = 1, free_minor = 0;

	cut_field(fields, &text);
	if (fields->left && field_is_digits(fields->next) &&
	    field_number(fields, "count of tables", 1, TABLE_MAPPED_MAX, &count) < 0)
		return -1;
	while (count--) {
		if (read_chrome_table(listing, &text, &free_minor) < 0)
			return error_prefix(fields->error, "table line %u",
					    listing->line_count + 1);
		cut_field(fields, &text);
	}
	if (fields->left || *text)
		return error_set(fields->error, ERROR_USAGE,
				 "dm= has more lines or tables than its counts say");
	return 0;
}

/* Whether the words before the first comma are [N] NAME UUID ro|rw [N], as in no other form. */
static bool is_chrome(const char *text)
{
	char words[5][4];
	const char *end = text + strcspn(text, ",#");
	unsigned count = 0, mode;

	for (text += strspn(text, BLANKS "\"'"); text < end; text += strspn(text, BLANKS)) {
		const size_t length = strcspn(text, BLANKS ",#");

		if (count == ARRAY_LENGTH(words))
			return false;
		snprintf(words[count++], sizeof(words[0]), "%.*s", (int)min_u64(length, 3), text);
		text += length;
	}
	if (*end != ',' || count < 3)
		return false;
	mode = field_is_digits(words[0]) ? 3 : 2;
	return mode < count && count <= mode + 2 &&
	       (strcasecmp(words[mode], "ro") == 0 || strcasecmp(words[mode], "rw") == 0);
}

/*
 * The value of dm= or dm-mod.create=, or NULL. In quotes, it may be anywhere in a kernel's command
 * line, and the last one counts, as at boot. Without them, it is all that follows.
 */
static char *find_parameter(char *text, bool *is_chromes)
{
	static const char *const names[] = {"dm=", "dm-mod.create=", "dm_mod.create="};
	char *found = NULL, *close = NULL;

	for (char *word = text; *word; word += strspn(word, BLANKS)) {
		char *name = word + (*word == '"'), *value = NULL;

		for (size_t i = 0; !value && i < ARRAY_LENGTH(names); i++) {
			if (field_starts_with(name, names[i]))
				value = name + strlen(names[i]);
		}
		if (!value || (name == word && *value != '"' && word != text)) {
			word += strcspn(word, *word == '#' ? "\r\n" : BLANKS);
			continue;
		}
		*is_chromes = field_starts_with(name, names[0]);
		if (name == word && *value != '"')
			return value;
		found = value + (name == word);
		close = strchr(found, '"');
		if (!close)
			return value;
		word = close + 1;
	}
	if (close)
		*close = '\0';
	return found;
}

/* Whether the third field is a minor and the fourth flags, as in no line of any target. */
static bool is_concise(const char *text)
{
	unsigned commas = 0;

	for (; *text && *text != '\n' && *text != '#' && commas < 4; text++) {
		if (*text == ',')
			commas++;
		else if (*text == '\\' && text[1] && commas < 2)
			text++;
		else if (commas >= 2 && !strchr(commas == 2 ? " \t0123456789" : " \trwoRWO", *text))
			return false;
	}
	return commas == 4;
}

/* As it stands in a shell, it may be in quotes. */
static char *unquote(char *text)
{
	char *end = text + strlen(text);

	while (end > text && strchr(BLANKS, end[-1]))
		end--;
	if (end - text >= 2 && strchr("\"'", *text) && end[-1] == *text) {
		text++;
		end--;
	}
	*end = '\0';
	return text;
}

int table_listing_read(struct table_listing *listing, char *text, size_t length)
{
	char *start = text, *end = text + length, *value;
	bool is_chromes;

	if (length > TABLE_TEXT_MAX_BYTES)
		return error_set(listing->fields.error, ERROR_USAGE,
				 "the table is too long; the limit is %" PRIu64 "M",
				 TABLE_TEXT_MAX_BYTES / MIB);
	if (memchr(text, '\0', length))
		return error_set(
			listing->fields.error, ERROR_USAGE,
			"the table has NUL bytes; it must be text, in UTF-8 and not UTF-16");
	*end = '\0';
	while (*start == '#' || blank_bytes(start, end))
		start += *start == '#' ? strcspn(start, "\r\n") : blank_bytes(start, end);
	value = find_parameter(start, &is_chromes);
	if (!value && !is_concise(start) && !is_chrome(start))
		return read_lines(listing, text, end);
	if (!value)
		is_chromes = !is_concise(start);
	value = unquote(value ? value : start);
	return is_chromes ? read_chrome(listing, value) : read_concise(listing, value);
}
