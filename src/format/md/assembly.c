/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Every update of an array's superblocks counts as an event, so the member with the most speaks for
 * the array. A cut can leave another one event behind with nothing missed, but not two.
 */
#include "format/md/assembly.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static unsigned own_role(const struct md_member *member)
{
	return md_role(&member->superblock, member->superblock.number);
}

static bool lists(const struct md_superblock *superblock, const struct md_superblock *other)
{
	return md_role(superblock, other->number) == md_role(other, other->number);
}

/* Whether the array was running with nothing in the other's place. */
static bool did_without(const struct md_superblock *superblock, const struct md_superblock *other)
{
	for (uint32_t number = 0; number < MD_ROLES_MAX; number++) {
		if (md_role(superblock, number) == md_role(other, other->number))
			return false;
	}
	return !other->is_rebuilding;
}

static void set_aside(struct md_member *member, enum md_standing standing, const char *fault)
{
	member->standing = standing;
	member->fault = fault;
}

/* Spares are not kept up to date, and can be ahead as well as behind. */
static const struct md_member *find_newest(const struct md_array *array)
{
	const struct md_member *newest = NULL;

	for (const struct md_member *member = array->members; member; member = member->next) {
		if (!member->superblock.damage && own_role(member) < MD_ROLE_NONE &&
		    (!newest || member->superblock.events > newest->superblock.events))
			newest = member;
	}
	return newest;
}

static int find_shape(struct md_array *array, struct error *error)
{
	const struct md_superblock *newest = array->newest;
	struct array_shape *shape = &array->shape;

	if (newest->has_unknown_features)
		return error_set(error, ERROR_UNSUPPORTED,
				 "its superblock has features that Lamina does not know");
	if (newest->is_reshaping)
		return error_set(error, ERROR_UNSUPPORTED,
				 "it is in the middle of a reshape; let Linux finish that first");
	*shape = (struct array_shape){(unsigned)newest->level, newest->layout, newest->places,
				      newest->level == 1 ? 0 : newest->chunk_bytes};
	if (newest->level == 4) {
		shape->level = 5;
		shape->layout = LAYOUT_PARITY_LAST;
	} else if (newest->level == MD_LEVEL_LINEAR) {
		shape->level = 0;
	}
	if (shape->level) {
		if (shape_check(shape, ERROR_DAMAGED, error) < 0)
			return -1;
		array->size_bytes = shape_size_bytes(shape, newest->used_bytes);
		array->is_dirty = newest->synced_bytes != UINT64_MAX;
		return array->size_bytes
			       ? 0
			       : error_set(error, ERROR_DAMAGED,
					   "its superblock gives it no size, or too much");
	}
	/* These two take chunks of any size. */
	if (!shape->members || shape->members > ARRAY_MEMBERS_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "it has %u members, and not from 1 to %d", shape->members,
				 ARRAY_MEMBERS_MAX);
	if (newest->level == 0 &&
	    (!shape->chunk_bytes || shape->chunk_bytes / SECTOR_BYTES > INT32_MAX))
		return error_set(error, ERROR_DAMAGED, "its chunks have %" PRIu64 " bytes",
				 shape->chunk_bytes);
	return 0;
}

uint64_t md_striped_bytes(const struct md_array *array, const struct md_member *member)
{
	const uint64_t data_bytes = member->superblock.data_bytes;

	return data_bytes - (array->shape.chunk_bytes ? data_bytes % array->shape.chunk_bytes : 0);
}

/* A rescue uses a member as far as it goes: the graph lets the rest fail to read. */
static bool is_large_enough(const struct md_array *array, const struct md_member *member,
			    bool is_salvaged)
{
	const struct md_superblock *own = &member->superblock;
	const uint64_t needed_bytes = array->shape.level
					      ? shape_member_bytes(&array->shape, array->size_bytes)
					      : md_striped_bytes(array, member);

	return needed_bytes && needed_bytes <= own->data_bytes &&
	       device_contains(member->node->device, own->data_offset_bytes,
			       is_salvaged ? SECTOR_BYTES : needed_bytes);
}

static void judge(const struct md_array *array, struct md_member *member, bool is_salvaged)
{
	const struct md_superblock *own = &member->superblock, *newest = array->newest;
	const unsigned role = own_role(member);

	if (own->damage)
		set_aside(member, MD_DAMAGED, own->damage);
	else if (role == MD_ROLE_SPARE)
		set_aside(member, MD_SPARE, NULL);
	else if (role < MD_ROLE_NONE && did_without(own, newest))
		set_aside(member, MD_DIVERGED,
			  "was used apart from the others, and may have changes of its own");
	else if (role == MD_ROLE_FAULTY || !lists(newest, own) ||
		 newest->events - own->events > 1 || own->level != newest->level ||
		 own->layout != newest->layout || own->chunk_bytes != newest->chunk_bytes)
		set_aside(member, MD_STALE, "is stale");
	else if (role == MD_ROLE_JOURNAL)
		set_aside(member, MD_JOURNAL, NULL);
	else if (role >= array->shape.members || own->has_unknown_features)
		set_aside(member, MD_DAMAGED, "has a superblock that does not fit the array");
	else if (own->is_rebuilding)
		set_aside(member, MD_REBUILDING, "is only partly rebuilt");
	else if (!is_large_enough(array, member, is_salvaged))
		set_aside(member, MD_DAMAGED, "is shorter than its superblock says");
}

static int read_bad_ranges(struct graph *graph, struct md_member *member, struct error *error)
{
	struct error failure;
	int count;

	member->bad_ranges =
		arena_allocate(&graph->arena, MD_BAD_RANGES_MAX, sizeof(struct md_range), error);
	if (!member->bad_ranges)
		return -1;
	count = md_read_bad_ranges(member->node->device, &member->superblock, member->bad_ranges,
				   &failure);
	if (count < 0)
		set_aside(member, MD_DAMAGED, "has a list of bad blocks that cannot be read");
	member->bad_range_count = count < 0 ? 0 : (unsigned)count;
	return 0;
}

/* Linux can change an array and leave its count as it was, so two copies may well differ. */
static int take_place(struct md_member **place, struct md_member *member, struct error *error)
{
	struct md_member *rival = *place, *loser;

	*place = member;
	if (!rival)
		return 0;
	if (rival->superblock.events != member->superblock.events)
		loser = rival->superblock.events < member->superblock.events ? rival : member;
	else if (rival->superblock.is_replacement != member->superblock.is_replacement)
		loser = rival->superblock.is_replacement ? rival : member;
	else
		return error_set(
			error, ERROR_DAMAGED,
			"%s and %s are the same member, and neither is newer; leave one out",
			node_name(rival->node), node_name(member->node));
	*place = loser == rival ? member : rival;
	set_aside(loser, MD_DUPLICATE, "has the same place as another member");
	return 0;
}

static int fill_places(struct graph *graph, struct md_array *array, const struct md_member *newest,
		       struct error *error)
{
	for (struct md_member *member = array->members; member; member = member->next) {
		judge(array, member, graph->context.hooks->damaged);
		if (member->standing == MD_ACTIVE && array->shape.level &&
		    member->superblock.bad_list_bytes && read_bad_ranges(graph, member, error) < 0)
			return -1;
	}
	for (struct md_member *member = array->members; member; member = member->next) {
		if (member->superblock.events == array->newest->events &&
		    member->standing == MD_DIVERGED)
			return error_set(error, ERROR_DAMAGED,
					 "split brain: %s and %s were used apart, and neither is "
					 "newer; leave one out",
					 node_name(newest->node), node_name(member->node));
		if ((member->standing == MD_ACTIVE &&
		     take_place(&array->places[own_role(member)], member, error) < 0) ||
		    (member->standing == MD_JOURNAL &&
		     take_place(&array->journal, member, error) < 0))
			return -1;
	}
	return 0;
}

static int refuse_uncovered(const struct md_array *array, struct error *error)
{
	const struct md_member *member = array->members;

	error_format(error, ERROR_DAMAGED, "it has %u of its %u members, which is too few",
		     array->shape.members - array->missing, array->shape.members);
	for (; member; member = member->next) {
		if (member->fault)
			error_append(error, "; %s %s", node_name(member->node), member->fault);
	}
	return -1;
}

static int count_places(struct md_array *array, struct error *error)
{
	bool is_present[ARRAY_MEMBERS_MAX] = {0};

	for (unsigned i = 0; i < array->shape.members; i++) {
		is_present[i] = array->places[i];
		array->missing += !is_present[i];
		/* An update was cut short, and only a resync evens the counts out. */
		array->is_dirty |= is_present[i] && array->shape.level == 1 &&
				   array->places[i]->superblock.events != array->newest->events;
	}
	array->is_examined = true;
	if (!shape_is_covered(&array->shape, is_present))
		return refuse_uncovered(array, error);
	for (unsigned i = 0; !array->shape.level && i < array->shape.members; i++) {
		assert(array->places[i]);
		array->size_bytes += md_striped_bytes(array, array->places[i]);
		if (array->size_bytes > INT64_MAX)
			return error_set(error, ERROR_UNSUPPORTED, "it is larger than 8 EiB");
	}
	return 0;
}

static int examine(struct graph *graph, struct md_array *array, struct error *error)
{
	const struct md_member *newest = find_newest(array), *first = array->members;

	array->newest = &(newest ? newest : first)->superblock;
	if (!newest && first->superblock.damage)
		return error_set(error, ERROR_DAMAGED, "%s %s", node_name(first->node),
				 first->superblock.damage);
	if (!newest)
		return error_set(
			error, ERROR_DAMAGED,
			"none of its members with data is here, only a spare or a journal");
	if (find_shape(array, error) < 0 || fill_places(graph, array, newest, error) < 0)
		return -1;
	return count_places(array, error);
}

static const char *short_name(const struct md_array *array)
{
	const char *colon = strchr(array->newest->name, ':');

	return colon ? colon + 1 : array->newest->name;
}

static bool is_same_uuid(const char *uuid, const char *text)
{
	for (;; uuid++, text++) {
		uuid += strspn(uuid, "-");
		text += strspn(text, "-:");
		if (!*uuid || *uuid != tolower((unsigned char)*text))
			return !*uuid && !*text;
	}
}

bool md_is_called(const struct md_array *array, const char *name)
{
	return is_same_uuid(array->uuid, name) || strcmp(array->newest->name, name) == 0 ||
	       strcmp(short_name(array), name) == 0;
}

/* A comma would end the word in --stack. */
static bool names_only(const struct md_array *arrays, const struct md_array *array,
		       const char *name)
{
	while (arrays && (arrays == array || !md_is_called(arrays, name)))
		arrays = arrays->next;
	return !arrays && *name && !strchr(name, ',');
}

static int add_member(struct graph *graph, struct md_array **link, struct md_member *member,
		      struct error *error)
{
	const uint8_t *uuid = member->superblock.uuid;
	struct md_member **end;

	while (*link && memcmp((*link)->members->superblock.uuid, uuid, MD_UUID_BYTES) != 0)
		link = &(*link)->next;
	if (!*link) {
		*link = arena_allocate(&graph->arena, 1, sizeof(**link), error);
		if (!*link)
			return -1;
		for (size_t i = 0, at = 0; i < MD_UUID_BYTES; i++)
			at += (size_t)sprintf((*link)->uuid + at, "%s%02x",
					      i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", uuid[i]);
	}
	for (end = &(*link)->members; *end; end = &(*end)->next) {
		if ((*end)->node == member->node)
			return 0;
	}
	*end = member;
	(*link)->member_count++;
	return 0;
}

static struct md_array *sort_inputs(struct graph *graph, struct node *const *inputs,
				    unsigned input_count, struct error *error)
{
	const char **failures = arena_allocate(&graph->arena, input_count, sizeof(char *), error);
	struct md_array *arrays = NULL;

	for (unsigned i = 0; failures && i < input_count; i++) {
		struct md_member *member = arena_allocate(&graph->arena, 1, sizeof(*member), error);

		if (!member || !graph_open(graph, inputs[i], error))
			return NULL;
		member->node = node_resolve(inputs[i]);
		if (md_read_superblock(member->node->device, &member->superblock, error) == 0)
			error_format(error, ERROR_UNSUPPORTED, "%s has no md superblock",
				     node_name(member->node));
		if (error->kind == ERROR_MEMORY)
			return NULL;
		if (!member->superblock.version)
			failures[i] = arena_print(&graph->arena, error, "%s", error->message);
		if (!failures[i] &&
		    (!member->superblock.version || add_member(graph, &arrays, member, error) < 0))
			return NULL;
	}
	for (unsigned i = 0; arrays && i < input_count; i++) {
		if (failures[i])
			engine_warn(graph->context.engine, "%s; it is left out", failures[i]);
	}
	return arrays;
}

struct md_array *md_assemble(struct graph *graph, struct node *const *inputs, unsigned input_count,
			     struct error *error)
{
	struct md_array *arrays = sort_inputs(graph, inputs, input_count, error);

	for (struct md_array *array = arrays; array; array = array->next) {
		if (examine(graph, array, &array->problem) < 0 &&
		    array->problem.kind == ERROR_MEMORY) {
			*error = array->problem;
			return NULL;
		}
	}
	for (struct md_array *array = arrays; array; array = array->next) {
		if (names_only(arrays, array, short_name(array)))
			array->argument = short_name(array);
		else if (names_only(arrays, array, array->newest->name))
			array->argument = array->newest->name;
		else
			array->argument = array->uuid;
	}
	return arrays;
}
