/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/lvm/lvm.h"

#include <stdio.h>
#include <string.h>

#include "format/lvm/judge.h"
#include "format/lvm/nodes.h"
#include "format/lvm/report.h"

/* Whether users know it by its name, as something that holds data. */
static bool is_listed(const struct lvm_volume *volume)
{
	return (volume->tie || (volume->is_visible && !volume->is_tie)) && !volume->merges_into &&
	       !lvm_is_pool(volume);
}

static const char *unique_name(const struct lvm_group *group)
{
	return group->shares_name ? group->uuid.text : group->name;
}

static struct lvm_disks *disks_of(struct layer *layer, struct error *error)
{
	if (!layer->state)
		layer->state = lvm_disks_read(layer->inputs, layer->input_count,
					      &layer->graph->arena, error);
	return layer->state;
}

static const struct lvm_fault *first_fault(const struct lvm_disk *disk)
{
	if (disk->fault.text)
		return &disk->fault;
	for (unsigned i = 0; i < disk->label.area_count; i++) {
		if (disk->copies[i].fault.text)
			return &disk->copies[i].fault;
	}
	return NULL;
}

static int require_group(const struct lvm_disks *disks, struct error *error)
{
	if (disks->group_count)
		return 0;
	for (unsigned i = 0; i < disks->disk_count; i++) {
		const struct lvm_fault *fault = first_fault(&disks->disks[i]);

		if (fault)
			return error_set(error, fault->kind, "%s", fault->text);
	}
	return error_set(error, ERROR_UNSUPPORTED,
			 "%s is an LVM physical volume with no metadata: it is in no group, or the "
			 "group's other disks are needed",
			 disks->disks->name);
}

static void append_volumes(const struct lvm_disks *disks, struct error *error)
{
	const unsigned most = 12;
	unsigned count = 0;

	for (unsigned i = 0; i < disks->group_count; i++) {
		const struct lvm_group *group = disks->groups[i];

		for (uint32_t j = 0; j < group->volume_count; j++) {
			if (is_listed(&group->volumes[j]) && ++count <= most)
				error_append(error, "%s %s/%.200s",
					     count == 1 ? "; the volumes are" : ",",
					     unique_name(group), group->volumes[j].name);
		}
	}
	if (count > most)
		error_append(error, " and %u more", count - most);
}

static bool is_called(const char *name, const char *text, size_t length)
{
	return strlen(name) == length && memcmp(name, text, length) == 0;
}

static void refuse_ambiguity(const struct lvm_disks *disks, const char *name, const char *volume,
			     struct error *error)
{
	const char *separator = ":";

	error_format(error, ERROR_USAGE, "more than one group is called %s; name one by its UUID",
		     name);
	for (unsigned i = 0; i < disks->group_count; i++) {
		const struct lvm_group *group = disks->groups[i];

		if (strcmp(group->name, name) != 0)
			continue;
		error_append(error, "%s lvm=%s%.200s", separator, group->uuid.text, volume);
		if (group->member_count)
			error_append(error, " (on %s)", node_name(group->members[0]));
		separator = " or";
	}
}

static struct lvm_volume *find_volume(const struct lvm_disks *disks, const char *argument,
				      struct error *error)
{
	const char *slash = argument ? strchr(argument, '/') : NULL;
	const struct lvm_group *named = NULL;
	struct lvm_volume *volume;

	if (require_group(disks, error) < 0)
		return NULL;
	if (!slash) {
		error_format(error, ERROR_USAGE, "name a logical volume, as in lvm=VG/LV");
		append_volumes(disks, error);
		return NULL;
	}
	for (unsigned i = 0; !named && i < disks->group_count; i++) {
		if (is_called(disks->groups[i]->uuid.text, argument, (size_t)(slash - argument)))
			named = disks->groups[i];
	}
	for (unsigned i = 0; !named && i < disks->group_count; i++) {
		if (!is_called(disks->groups[i]->name, argument, (size_t)(slash - argument)))
			continue;
		named = disks->groups[i];
		if (named->shares_name) {
			refuse_ambiguity(disks, named->name, slash, error);
			return NULL;
		}
	}
	volume = named ? lvm_find_volume(named, slash + 1) : NULL;
	if (volume && (!volume->is_tie || volume->tie) && !lvm_is_pool(volume))
		return volume;
	if (volume && lvm_is_pool(volume))
		error_format(error, ERROR_USAGE, "%s is a %s, which only holds volumes", argument,
			     volume->segments->type_name);
	else
		error_format(error, ERROR_UNSUPPORTED, "there is no logical volume %.400s",
			     argument);
	append_volumes(disks, error);
	return NULL;
}

static void warn_of_faults(struct lvm_disks *disks, const struct engine *engine)
{
	for (unsigned i = 0; !disks->has_warned && i < disks->disk_count; i++) {
		const struct lvm_fault *fault = first_fault(&disks->disks[i]);

		if (fault)
			engine_warn(engine, "%s; going on without it", fault->text);
	}
	disks->has_warned = true;
}

/* What a rescue can read of the volume is true, so only a failed read counts as damage. */
static int admit(const struct layer *layer, const struct lvm_volume *volume, struct error *error)
{
	if (lvm_check_openable(volume, error) == 0)
		return 0;
	if (!lvm_can_be_salvaged(volume))
		return -1;
	if (!layer->setup->hooks.damaged) {
		error_append(error, "; 'lamina read --salvage' gives what there is");
		return -1;
	}
	engine_warn(layer->graph->context.engine, "%s: %s; going on with what there is",
		    layer->argument, error->message);
	return 0;
}

static struct node *lvm_open(struct layer *layer, struct error *error)
{
	struct lvm_disks *disks = disks_of(layer, error);
	struct lvm_volume *volume;
	struct node *node = NULL;

	if (!disks || require_group(disks, error) < 0)
		return NULL;
	warn_of_faults(disks, layer->graph->context.engine);
	volume = find_volume(disks, layer->argument, error);
	if (!volume)
		return NULL;
	if (admit(layer, volume, error) == 0)
		node = lvm_open_volume(layer->graph, volume, error);
	if (!node)
		error_format_prefix(error, "cannot open %s", layer->argument);
	return node;
}

static int lvm_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct lvm_disks *disks = disks_of(layer, error);
	const struct lvm_volume *volume;

	if (!disks || require_group(disks, error) < 0)
		return -1;
	if (!layer->argument)
		return lvm_describe_groups(disks, object) ? 0 : error_no_memory(error);
	volume = find_volume(disks, layer->argument, error);
	if (!volume)
		return -1;
	return lvm_describe_volume(volume, object) ? 0 : error_no_memory(error);
}

static int lvm_check(struct layer *layer, struct check *check, struct error *error)
{
	struct lvm_disks *disks = disks_of(layer, error);
	const struct lvm_volume *volume;
	struct error ignored;

	if (!disks)
		return -1;
	if (!disks->group_count && require_group(disks, error) < 0 && error->kind != ERROR_DAMAGED)
		return -1;
	disks->has_warned = true;
	volume = layer->argument ? find_volume(disks, layer->argument, &ignored) : NULL;
	return lvm_check_disks(disks, volume, check, error);
}

static int make_part(const struct lvm_volume *volume, struct arena *arena, struct part *part,
		     struct error *error)
{
	const struct lvm_group *group = volume->group;
	struct error problem;

	*part = (struct part){
		.argument = arena_print(arena, error, "%s/%s", unique_name(group), volume->name),
		.uuid = lvm_words(volume->item, "id"),
		.size_bytes = lvm_size_bytes(volume),
		.members = group->members,
		.member_count = group->member_count,
		.lacks_members = group->lacks_members,
	};
	part->name = arena_print(arena, error, "%s/%s", group->name, volume->name);
	if (!part->argument || !part->name)
		return -1;
	if (lvm_check_openable(volume, &problem) == 0)
		return 0;
	part->problem = arena_print(arena, error, "%s", problem.message);
	return part->problem ? 0 : -1;
}

static int lvm_list(struct layer *layer, struct part **parts, size_t *count, struct error *error)
{
	const struct lvm_disks *disks = disks_of(layer, error);
	struct arena *arena = &layer->graph->arena;
	size_t room = 0;

	if (!disks || require_group(disks, error) < 0)
		return -1;
	for (unsigned i = 0; i < disks->group_count; i++)
		room += disks->groups[i]->volume_count;
	*count = 0;
	*parts = arena_allocate(arena, room, sizeof(**parts), error);
	for (unsigned i = 0; *parts && i < disks->group_count; i++) {
		for (uint32_t j = 0; j < disks->groups[i]->volume_count; j++) {
			const struct lvm_volume *volume = &disks->groups[i]->volumes[j];

			if (is_listed(volume) &&
			    make_part(volume, arena, &(*parts)[(*count)++], error) < 0)
				return -1;
		}
	}
	return *parts ? 0 : -1;
}

const struct format lvm_format = {
	.name = "lvm",
	.argument_name = "VG/LV",
	.signatures = (const char *const[]){"LVM2_member", NULL},
	.gathers = true,
	.checks_parts = true,
	.open = lvm_open,
	.describe = lvm_describe,
	.check = lvm_check,
	.list = lvm_list,
};
