/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Linux's software RAID, as mdadm makes it. The layer's inputs are members of any arrays. */
#include "format/md/md.h"

#include <stdio.h>
#include <string.h>

#include "format/md/journal.h"
#include "format/md/nodes.h"
#include "target/check.h"
#include "util/describe.h"

#define WRITE_HOLE "it is both dirty and degraded, so its parity may give wrong data"
#define SALVAGE_HINT "; 'lamina read --salvage' reads it anyway"

static const struct option_spec options[] = {
	{"raid0-layout", "original|alternate", OPTION_IS_TEXT, FOR_OPENING,
	 .help = "for an md RAID 0 of unequal members that records none"},
	{0},
};

static struct md_array *assemble(struct layer *layer, struct error *error)
{
	if (!layer->state)
		layer->state = md_assemble(layer->graph, layer->inputs, layer->input_count, error);
	return layer->state;
}

static void list_arrays(const struct md_array *arrays, struct error *error)
{
	for (const struct md_array *array = arrays; array; array = array->next)
		error_append(error, "%s md=%s", array == arrays ? ":" : ",", array->argument);
}

static const struct md_array *choose(struct layer *layer, struct error *error)
{
	const struct md_array *arrays = assemble(layer, error), *chosen = NULL;
	unsigned count = 0;

	if (!arrays)
		return NULL;
	for (const struct md_array *array = arrays; array; array = array->next) {
		if (!layer->argument || md_is_called(array, layer->argument)) {
			chosen = array;
			count++;
		}
	}
	if (count == 1)
		return chosen;
	if (count)
		error_format(error, ERROR_USAGE, "there are several md arrays; name one of them");
	else
		error_format(error, ERROR_UNSUPPORTED, "there is no md array called '%s', only",
			     layer->argument);
	list_arrays(arrays, error);
	return NULL;
}

static int open_members(struct layer *layer, const struct md_array *array, struct error *error)
{
	for (const struct md_member *member = array->members; member; member = member->next) {
		if (!graph_open(layer->graph, member->node, error))
			return -1;
	}
	return 0;
}

/* Gives the reason, if the journal may have data that the members lack. */
static int doubt_journal(const struct md_array *array, const char **doubt, struct error *error)
{
	bool is_applied;

	*doubt = NULL;
	if (!array->newest->has_journal || !shape_parities(&array->shape))
		return 0;
	if (!array->journal) {
		*doubt = "its journal is missing, and may hold its newest data";
		return 0;
	}
	if (md_journal_is_applied(array, &is_applied, error) < 0)
		return -1;
	if (!is_applied)
		*doubt = "its journal holds writes that Linux has yet to replay";
	return 0;
}

static int admit(struct layer *layer, const struct md_array *array, struct error *error)
{
	const struct hooks *hooks = layer->graph->context.hooks;
	const char *doubt;

	if (array->problem.kind) {
		*error = array->problem;
		return -1;
	}
	if (md_has_write_hole(array) && !hooks->damaged)
		return error_set(error, ERROR_DAMAGED, WRITE_HOLE SALVAGE_HINT);
	if (open_members(layer, array, error) < 0 || doubt_journal(array, &doubt, error) < 0)
		return -1;
	if (doubt && !hooks->damaged)
		return error_set(error, ERROR_DAMAGED, "%s" SALVAGE_HINT, doubt);
	if (doubt) {
		error_format(error, ERROR_DAMAGED, "the md array %s: %s", array->argument, doubt);
		hooks->damaged(hooks->damage_context, error->message);
	}
	return 0;
}

static struct node *add_array(struct layer *layer, const struct md_array *array,
			      struct error *error)
{
	const char *word = layer_option(layer, "raid0-layout").text;
	enum md_raid0_layout layout = MD_RAID0_UNSTATED;

	if (word && strcasecmp(word, "original") == 0) {
		layout = MD_RAID0_ORIGINAL;
	} else if (word && strcasecmp(word, "alternate") == 0) {
		layout = MD_RAID0_ALTERNATE;
	} else if (word) {
		error_format(error, ERROR_USAGE,
			     "--raid0-layout is original or alternate, not '%s'", word);
		return NULL;
	}
	if (array->newest->level == MD_LEVEL_LINEAR)
		return md_add_linear(layer->graph, array, error);
	if (array->newest->level == 0)
		return md_add_raid0(layer->graph, array, layout, error);
	return md_add_raid(layer->graph, array, layer->setup->action == ACTION_TABLE, error);
}

static void warn_of_members(const struct layer *layer, const struct md_array *array)
{
	const struct engine *engine = layer->graph->context.engine;

	for (const struct md_member *member = array->members; member; member = member->next) {
		if (member->fault)
			engine_warn(engine, "%s is left out of the md array %s: it %s",
				    node_name(member->node), array->argument, member->fault);
	}
}

static struct node *md_open(struct layer *layer, struct error *error)
{
	const struct md_array *array = choose(layer, error);
	struct node *node = NULL;

	if (!array)
		return NULL;
	if (admit(layer, array, error) == 0)
		node = add_array(layer, array, error);
	if (!node) {
		error_format_prefix(error, "the md array %s", array->argument);
		return NULL;
	}
	warn_of_members(layer, array);
	node->table_name = "md";
	node->identity = array->uuid;
	node->name = arena_print(&layer->graph->arena, error, "md=%s", array->argument);
	return node->name ? node : NULL;
}

static bool describe_members(const struct md_array *array, struct json_object *object)
{
	static const char *const words[] = {
		[MD_ACTIVE] = "active",		[MD_SPARE] = "spare",
		[MD_JOURNAL] = "journal",	[MD_DUPLICATE] = "duplicate",
		[MD_STALE] = "stale",		[MD_DIVERGED] = "diverged",
		[MD_REBUILDING] = "rebuilding", [MD_DAMAGED] = "damaged",
	};
	struct json_object *list = describe_array(object, "members");

	for (const struct md_member *member = array->members; list && member;
	     member = member->next) {
		const struct md_superblock *own = &member->superblock;
		const unsigned role = md_role(own, own->number);
		struct json_object *item = describe_item(list);

		if (!item || !describe_text(item, "device", node_name(member->node)) ||
		    !describe_text(item, "state",
				   array->is_examined ? words[member->standing] : NULL) ||
		    !(role < MD_ROLE_NONE ? describe_number(item, "role", role)
					  : describe_text(item, "role", NULL)) ||
		    !describe_number(item, "events", own->events) ||
		    !describe_number(item, "data_offset_bytes", own->data_offset_bytes) ||
		    !describe_number(item, "bad_ranges", member->bad_range_count))
			return false;
	}
	return list;
}

static const char *problem_of(const struct md_array *array)
{
	if (array->problem.kind)
		return array->problem.message;
	return md_has_write_hole(array) ? WRITE_HOLE : NULL;
}

static int md_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct md_array *array = choose(layer, error);
	const struct md_superblock *newest = array ? array->newest : NULL;
	char level[16] = "linear";

	if (!newest)
		return -1;
	if (newest->damage)
		return error_set(error, ERROR_DAMAGED, "%s", array->problem.message);
	if (newest->level != MD_LEVEL_LINEAR)
		snprintf(level, sizeof(level), "raid%d", newest->level);
	if (!describe_text(object, "uuid", array->uuid) ||
	    !describe_text(object, "name", newest->name) ||
	    !describe_text(object, "metadata", newest->version) ||
	    !describe_text(object, "level", level) ||
	    !describe_number(object, "layout", newest->layout) ||
	    !describe_number(object, "chunk_bytes", newest->chunk_bytes) ||
	    !describe_number(object, "raid_devices", newest->places) ||
	    (array->is_examined && !describe_number(object, "missing_devices", array->missing)) ||
	    !describe_text(object, "state",
			   newest->is_reshaping ? "reshaping"
			   : array->is_dirty	? "dirty"
						: "clean") ||
	    !describe_flag(object, "bitmap", newest->has_bitmap) ||
	    (array->size_bytes && !describe_number(object, "size_bytes", array->size_bytes)) ||
	    !describe_text(object, "problem", problem_of(array)) ||
	    !describe_members(array, object))
		return error_no_memory(error);
	return 0;
}

/* The raid line compares the members' data, and says if the array is dirty. */
static int md_check(struct layer *layer, struct check *check, struct error *error)
{
	const struct md_array *array = choose(layer, error);
	char message[128];
	const char *doubt;

	if (!array || open_members(layer, array, error) < 0)
		return -1;
	if (array->problem.kind == ERROR_UNSUPPORTED)
		return error_set(error, ERROR_UNSUPPORTED, "the md array %s: %s", array->argument,
				 array->problem.message);
	doubt = problem_of(array);
	if (!doubt && doubt_journal(array, &doubt, error) < 0)
		return -1;
	for (const struct md_member *member = array->members; member; member = member->next) {
		if (member->standing < MD_STALE)
			continue;
		snprintf(message, sizeof(message), "this member %s", member->fault);
		check_report(check, &(struct finding){"member", message, member->node->device,
						      .repairable = !doubt});
	}
	for (unsigned i = 0; array->is_examined && i < array->shape.members; i++) {
		snprintf(message, sizeof(message), "the member of role %u is missing", i);
		if (!array->places[i])
			check_report(check,
				     &(struct finding){"member", message, .repairable = !doubt});
	}
	if (doubt)
		check_report(check, &(struct finding){"state", doubt, .repairable = false});
	return 0;
}

static int make_part(struct arena *arena, const struct md_array *array, struct part *part,
		     struct error *error)
{
	*part = (struct part){
		.argument = array->argument,
		.name = arena_print(arena, error, "md=%s", array->argument),
		.alias = arena_print(arena, error, "md=%s", array->newest->name),
		.uuid = array->uuid,
		.label = array->newest->name,
		.size_bytes = array->size_bytes,
		.problem = problem_of(array),
		.members = arena_allocate(arena, array->member_count, sizeof(struct node *), error),
		.lacks_members = !array->is_examined || array->missing ||
				 (array->newest->has_journal && !array->journal),
	};
	if (!part->name || !part->alias || !part->members)
		return -1;
	for (const struct md_member *member = array->members; member; member = member->next)
		part->members[part->member_count++] = member->node;
	return 0;
}

static int md_list(struct layer *layer, struct part **parts, size_t *count, struct error *error)
{
	const struct md_array *array = assemble(layer, error);
	struct arena *arena = &layer->graph->arena;

	*parts = array ? arena_allocate(arena, layer->input_count, sizeof(**parts), error) : NULL;
	if (!*parts)
		return -1;
	for (*count = 0; array; array = array->next) {
		if (make_part(arena, array, &(*parts)[(*count)++], error) < 0)
			return -1;
	}
	return 0;
}

const struct format md_format = {
	.name = "md",
	.argument_name = "NAME",
	.argument_is_optional = true,
	.options = options,
	.signatures = (const char *const[]){"linux_raid_member", NULL},
	.gathers = true,
	.open = md_open,
	.describe = md_describe,
	.checks_parts = true,
	.check = md_check,
	.list = md_list,
};
