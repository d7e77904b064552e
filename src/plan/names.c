/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/names.h"

#include <search.h>
#include <string.h>

static const char *own_name(const struct found *found)
{
	return found->part	     ? found->part->name
	       : found->parent_count ? found->layer->format->name
				     : found->name;
}

/* The name of a layer, such as luks, is no name on its own. */
static bool can_begin_name(const struct found *found)
{
	return found->part || !found->parent_count;
}

static const struct found *name_start(const struct found *found, const char *text, size_t length)
{
	const char *own = own_name(found);
	const size_t own_length = strlen(own);
	const struct found *start = NULL;

	if (own_length > length || memcmp(text + length - own_length, own, own_length) != 0)
		return NULL;
	length -= own_length;
	if (!length)
		return can_begin_name(found) ? found : NULL;
	for (unsigned i = 0; !start && text[length - 1] == ',' && i < found->parent_count; i++)
		start = name_start(found->parents[i], text, length - 1);
	return start;
}

bool found_begins_name(const struct found *found, const char *text)
{
	const size_t length = strlen(own_name(found));

	return can_begin_name(found) && strncmp(text, own_name(found), length) == 0 &&
	       text[length] == ',';
}

/* As in fstab, the value may be in quotes. */
static bool has_tag(const char *text, const char *tag, const char *value, bool ignores_case)
{
	size_t length;

	if (!value || !*value || strncasecmp(text, tag, strlen(tag)) != 0)
		return false;
	text += strlen(tag);
	length = strlen(text);
	if (length == strlen(value) + 2 && text[0] == '"' && text[length - 1] == '"') {
		text++;
		length -= 2;
	}
	return length == strlen(value) &&
	       (ignores_case ? strncasecmp : strncmp)(text, value, length) == 0;
}

const struct found *found_name_start(const struct found *found, const char *text)
{
	const struct part *part = found->part;

	if (part &&
	    ((part->alias && strcmp(text, part->alias) == 0) ||
	     (found->layer->format->is_range && (has_tag(text, "PARTLABEL=", part->label, false) ||
						 has_tag(text, "PARTUUID=", part->uuid, true)))))
		return found;
	return name_start(found, text, strlen(text));
}

bool name_is_of_contents(const char *text)
{
	return strncasecmp(text, "LABEL=", strlen("LABEL=")) == 0 ||
	       strncasecmp(text, "UUID=", strlen("UUID=")) == 0;
}

bool found_has_contents_named(const struct found *found, const char *text)
{
	return has_tag(text, "LABEL=", found->contents.label, false) ||
	       has_tag(text, "UUID=", found->contents.uuid, true);
}

/* Only first parents are followed further down, so that the time stays linear. */
bool found_is_inside_group_of(const struct found *found, const struct found *other)
{
	for (unsigned i = 0; found->parents && i < found->parent_count; i++) {
		const struct found *parent = found->parents[i];

		if (parent->depth < other->depth ||
		    (i && parent->parents == found->parents[0]->parents))
			continue;
		if (parent == other || (parent->parents && parent->parents == other->parents) ||
		    (i == 0 && found_is_inside_group_of(parent, other)))
			return true;
	}
	return false;
}

static int compare_own_names(const void *a, const void *b)
{
	return strcmp(own_name(a), own_name(b));
}

static void leave_found(void *found)
{
}

/* Marks each part whose own name would not be enough. */
static bool mark_ambiguous(struct search *search)
{
	void *tree = NULL;
	bool has_memory = true;

	for (struct found *found = search->first; has_memory && found; found = found->next) {
		struct found *const *first =
			can_begin_name(found) ? tsearch(found, &tree, compare_own_names) : &found;

		has_memory = first;
		if (!first || *first == found)
			continue;
		found->is_ambiguous = true;
		(*first)->is_ambiguous |= !found_is_inside_group_of(found, *first);
	}
	tdestroy(tree, leave_found);
	return has_memory;
}

int search_name_all(struct search *search, bool in_full, struct error *error)
{
	if (!mark_ambiguous(search))
		return error_no_memory(error);
	for (struct found *found = search->first; found; found = found->next) {
		if (found->parent_count && (in_full || found->is_ambiguous || !found->part))
			found->name = arena_print(&search->plan->setup.graph.arena, error, "%s,%s",
						  found->parents[0]->name, own_name(found));
		else
			found->name = own_name(found);
		if (!found->name)
			return -1;
	}
	return 0;
}
