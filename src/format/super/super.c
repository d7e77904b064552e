/* SPDX-License-Identifier: GPL-2.0-or-later */
/* super=NAME: Android's logical partitions. The layer's state is a struct super_state. */
#include <stdio.h>

#include "format/format.h"
#include "format/super/metadata.h"
#include "graph/walk.h"
#include "target/blank.h"
#include "util/describe.h"

/* A third is often there, and Android never uses it. */
#define SLOTS 2
#define FAULTS_MAX ((size_t)SUPER_COPIES * (1 + SLOTS))
#define STEM_BYTES 256

struct super_state {
	struct node *first; /* The input that has the metadata. */
	struct super_geometry geometry;
	/* The slots that are looked at, in order. */
	struct super_view {
		unsigned number;
		struct super_slot slot;
		struct error failure; /* Its kind is set if neither copy will do. */
		struct node *devices[SUPER_DEVICES_MAX]; /* NULL for one that is missing. */
	} views[SLOTS];
	unsigned view_count;
	struct finding faults[FAULTS_MAX];
	unsigned fault_count;
	bool has_warned;
};

/* clang-format off */
static const struct option_spec options[] = {
	{"super-slot", "N", OPTION_IS_NUMBER, FOR_ALL,
	 "the metadata to use (default: 1 for NAME_b, otherwise 0)", .maximum = 255},
	{0},
};
/* clang-format on */

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* A partition's label, or else a file's name without its extension and lpmake's prefix. */
static const char *title_of(const struct node *node, char stem[STEM_BYTES])
{
	if (node->label)
		return node->label;
	node_stem(node, stem, STEM_BYTES);
	return strncmp(stem, "super_", strlen("super_")) == 0 ? stem + strlen("super_") : stem;
}

static bool is_named(const struct node *node, const struct super_device *device, bool has_suffix)
{
	char stem[STEM_BYTES];
	const char *title = title_of(node, stem);
	const size_t length = strlen(title);

	/* lpmake's files are for either slot. */
	return strcmp(title, device->name) == 0 ||
	       (has_suffix && node->store && length + strlen("_a") == strlen(device->name) &&
		strncmp(title, device->name, length) == 0);
}

static bool is_taken(const struct super_view *view, const struct node *node)
{
	for (uint32_t i = 0; i < view->slot.device_count; i++) {
		if (view->devices[i] == node)
			return true;
	}
	return false;
}

/* The only input of its size, if no other device that is missing has that size. */
static struct node *find_by_size(const struct layer *layer, const struct super_view *view,
				 uint64_t size_bytes)
{
	struct node *found = NULL;
	unsigned count = 0;

	for (uint32_t i = 0; i < view->slot.device_count; i++)
		count += !view->devices[i] && view->slot.devices[i].size_bytes == size_bytes;
	for (unsigned i = 0; i < layer->input_count; i++) {
		struct node *node = layer->inputs[i];

		if (!node->label && node->line.size_bytes == size_bytes && !is_taken(view, node)) {
			count += found != NULL;
			found = node;
		}
	}
	return count == 1 ? found : NULL;
}

/* Only the first device has a signature. */
static void find_devices(const struct layer *layer, struct node *first, struct super_view *view)
{
	const struct super_slot *slot = &view->slot;

	view->devices[0] = first;
	for (uint32_t i = 1; i < slot->device_count; i++) {
		for (unsigned j = 0; !view->devices[i] && j < layer->input_count; j++) {
			struct node *node = layer->inputs[j];

			if (!is_taken(view, node) &&
			    is_named(node, &slot->devices[i], slot->owns_devices) &&
			    (!node->label || node->line.size_bytes == slot->devices[i].size_bytes))
				view->devices[i] = node;
		}
	}
	for (uint32_t i = 1; i < slot->device_count; i++) {
		if (!view->devices[i])
			view->devices[i] = find_by_size(layer, view, slot->devices[i].size_bytes);
	}
}

static int read_copy(const struct layer *layer, struct super_state *super, struct super_view *view,
		     unsigned copy, struct error *error)
{
	struct device *device = super->first->device;
	struct super_geometry geometry;
	struct super_slot slot;
	const bool is_needed = view ? !view->slot.device_count : !super->geometry.slot_count;

	if (view ? super_read_slot(device, &super->geometry, view->number, copy,
				   &layer->graph->arena, &slot, error) < 0
		 : super_read_geometry(device, copy, &geometry, error) < 0)
		return -1;
	if (is_needed && view)
		view->slot = slot;
	else if (is_needed)
		super->geometry = geometry;
	return 0;
}

/* Of a slot, or else of the geometry. Notes what is wrong with each copy. */
static int read_copies(const struct layer *layer, struct super_state *super,
		       struct super_view *view, struct error *error)
{
	struct finding *fault = &super->faults[super->fault_count];
	struct error causes[SUPER_COPIES] = {0};
	char what[32] = "the geometry";

	if (view)
		snprintf(what, sizeof(what), "slot %u", view->number);
	for (unsigned copy = 0; copy < SUPER_COPIES; copy++) {
		if (read_copy(layer, super, view, copy, &causes[copy]) < 0 &&
		    causes[copy].kind == ERROR_MEMORY)
			return error_no_memory(error);
	}
	if (!causes[0].kind && !causes[1].kind)
		return 0;
	*fault = (struct finding){"metadata", .repairable = !causes[0].kind || !causes[1].kind};
	if (fault->repairable)
		error_format(error, ERROR_DAMAGED, "the %s copy of %s in %s is damaged: %s",
			     causes[0].kind ? "primary" : "backup", what, node_name(super->first),
			     causes[!causes[0].kind].message);
	else
		error_format(error, causes[0].kind, "neither copy of %s in %s can be used: %s",
			     what, node_name(super->first), causes[0].message);
	fault->message = arena_print(&layer->graph->arena, error, "%s", error->message);
	super->fault_count += fault->message != NULL;
	return fault->message && fault->repairable ? 0 : -1;
}

static int add_view(const struct layer *layer, struct super_state *super, unsigned number,
		    struct error *error)
{
	struct super_view *view = &super->views[super->view_count++];

	*view = (struct super_view){.number = number};
	if (read_copies(layer, super, view, error) == 0)
		find_devices(layer, super->first, view);
	else if (error->kind == ERROR_MEMORY)
		return -1;
	else
		view->failure = *error;
	return 0;
}

static int add_views(const struct layer *layer, struct super_state *super, struct error *error)
{
	const unsigned number = (unsigned)layer_option(layer, "super-slot").number;
	char stem[STEM_BYTES];

	if (number >= super->geometry.slot_count)
		return error_set(error, ERROR_USAGE, "--super-slot: the last slot of %s is %u",
				 node_name(super->first), super->geometry.slot_count - 1);
	if (add_view(layer, super, number, error) < 0)
		return -1;
	if (layer_has(layer, "super-slot") || super->geometry.slot_count == 1)
		return 0;
	if (!super->views->slot.owns_devices)
		return add_view(layer, super, 1, error);
	/* The other slot's metadata is about other devices. */
	if (!ends_with(title_of(super->first, stem), "_b"))
		return 0;
	super->view_count = 0;
	return add_view(layer, super, 1, error);
}

static int find_first(const struct layer *layer, struct super_state *super, struct error *error)
{
	for (unsigned i = 0; i < layer->input_count; i++) {
		struct node *node = layer->inputs[i];
		const int status = super_is_present(node->device, error);

		if (status < 0)
			return -1;
		if (status && super->first)
			return error_set(error, ERROR_USAGE,
					 "%s and %s are each a super partition; give only one",
					 node_name(super->first), node_name(node));
		if (status)
			super->first = node;
	}
	if (!super->first)
		return error_set(error, ERROR_UNSUPPORTED, "%s is not an Android super partition",
				 layer->lower->name);
	return 0;
}

static struct super_state *load(struct layer *layer, struct error *error)
{
	struct super_state *super = layer->state;

	if (super)
		return super;
	super = layer_allocate(layer, sizeof(*super), error);
	if (!super || find_first(layer, super, error) < 0 ||
	    read_copies(layer, super, NULL, error) < 0 || add_views(layer, super, error) < 0)
		return NULL;
	if (super->views[0].failure.kind && super->views[super->view_count - 1].failure.kind) {
		*error = super->views[0].failure;
		return NULL;
	}
	return layer->state = super;
}

static void warn_of_faults(struct super_state *super, const struct engine *engine)
{
	for (unsigned i = 0; !super->has_warned && i < super->fault_count; i++)
		engine_warn(engine, "%s; going on without it", super->faults[i].message);
	super->has_warned = true;
}

/* An update writes only the metadata of its own slot, so the other's may be out of date. */
static const struct super_view *view_of(const struct super_state *super, const char *name)
{
	const struct super_view *first = super->views, *last = first + super->view_count - 1;

	if (ends_with(name, "_b"))
		return last;
	return ends_with(name, "_a") || first->failure.kind || super_find(&first->slot, name)
		       ? first
		       : last;
}

static bool is_listed(const struct super_state *super, const struct super_view *view,
		      const struct super_partition *partition)
{
	return partition->size_bytes && !partition->is_disabled &&
	       view_of(super, partition->name) == view;
}

static int refuse_name(const struct super_state *super, const char *name, struct error *error)
{
	char list[ERROR_MESSAGE_BYTES / 2] = "";

	for (const struct super_view *view = super->views; view < super->views + super->view_count;
	     view++) {
		for (uint32_t i = 0; i < view->slot.partition_count; i++) {
			if (is_listed(super, view, &view->slot.partitions[i]))
				snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s%s",
					 list[0] ? ", " : "", view->slot.partitions[i].name);
		}
	}
	return error_set(error, ERROR_UNSUPPORTED, "%s has no logical partition %s; it has %s",
			 node_name(super->first), name, list[0] ? list : "none");
}

static const struct super_partition *choose(const struct super_state *super, const char *name,
					    struct error *error)
{
	const struct super_view *view = view_of(super, name);
	const struct super_partition *partition = super_find(&view->slot, name);

	if (view->failure.kind)
		error_format(error, view->failure.kind,
			     "%s; --super-slot %u takes the other, which may be out of date",
			     view->failure.message, !view->number);
	else if (!partition)
		refuse_name(super, name, error);
	else if (!is_listed(super, view, partition))
		error_format(error, ERROR_UNSUPPORTED, "the logical partition %s of %s is %s", name,
			     node_name(super->first), partition->size_bytes ? "disabled" : "empty");
	else
		return partition;
	return NULL;
}

static int check_devices(const struct super_view *view, const struct super_partition *partition,
			 struct error *error)
{
	for (uint32_t i = 0; i < partition->extent_count; i++) {
		const struct super_extent *extent = &partition->extents[i];

		if (!extent->is_zero && !view->devices[extent->device])
			return error_set(
				error, ERROR_UNSUPPORTED,
				"part of %s is on the device %s, which is missing; give it "
				"as a further IMAGE, named %s.img",
				partition->name, view->slot.devices[extent->device].name,
				view->slot.devices[extent->device].name);
	}
	return 0;
}

/* Whether the update has been merged since is recorded outside the super partition. */
static void warn_of_update(const struct super_view *view, const char *name,
			   const struct engine *engine)
{
	const struct super_partition *changes;
	char changes_name[2 * SUPER_NAME_BYTES];

	snprintf(changes_name, sizeof(changes_name), "%s-cow", name);
	changes = super_find(&view->slot, changes_name);
	if (changes && changes->size_bytes)
		engine_warn(
			engine,
			"%s holds an update of %s, which is not applied here; if the device had "
			"not finished merging it, %s is out of date",
			changes_name, name, name);
}

static struct node *make_table(struct graph *graph, const struct super_view *view,
			       const struct super_partition *partition, struct error *error)
{
	struct node *table = graph_add_table(graph, partition->extent_count, error);

	for (uint32_t i = 0; table && i < partition->extent_count; i++) {
		const struct super_extent *extent = &partition->extents[i];
		struct node *line = extent->is_zero
					    ? graph_add_line(graph, &zero_target,
							     extent->length_bytes, 0, error)
					    : graph_add_linear(graph, view->devices[extent->device],
							       extent->offset_bytes,
							       extent->length_bytes, error);

		if (!line)
			return NULL;
		node_append(table, line);
		if (node_find_unwritable(line))
			table->unwritable = node_find_unwritable(line)->unwritable;
	}
	if (table && partition->is_read_only)
		table->unwritable = "the super partition's metadata marks it so";
	/* Nothing but a name ties the further ones to the first. */
	else if (table && view->slot.device_count > 1)
		table->unwritable = "its super partition spans several devices";
	return table;
}

static struct node *super_open(struct layer *layer, struct error *error)
{
	struct super_state *super = load(layer, error);
	const struct super_partition *partition =
		super ? choose(super, layer->argument, error) : NULL;
	const struct super_view *view = partition ? view_of(super, partition->name) : NULL;
	struct node *node;

	if (!view || check_devices(view, partition, error) < 0)
		return NULL;
	warn_of_faults(super, layer->graph->context.engine);
	warn_of_update(view, partition->name, layer->graph->context.engine);
	node = make_table(layer->graph, view, partition, error);
	if (!node)
		return NULL;
	node->table_name = node->label = partition->name;
	node->name = arena_print(&layer->graph->arena, error, "%s of %s", partition->name,
				 node_name(super->first));
	return node->name ? node : NULL;
}

static int make_part(const struct super_view *view, const struct super_partition *partition,
		     struct arena *arena, struct part *part, struct error *error)
{
	struct error problem;

	part->argument = partition->name;
	part->size_bytes = partition->size_bytes;
	part->name = arena_print(arena, error, "super=%s", partition->name);
	if (!part->name || check_devices(view, partition, &problem) == 0)
		return part->name ? 0 : -1;
	part->problem = arena_print(arena, error, "%s", problem.message);
	return part->problem ? 0 : -1;
}

static int super_list(struct layer *layer, struct part **parts, size_t *count, struct error *error)
{
	struct super_state *super = load(layer, error);
	struct arena *arena = &layer->graph->arena;
	struct part group = {0};

	if (!super)
		return -1;
	warn_of_faults(super, layer->graph->context.engine);
	*count = 0;
	*parts = arena_allocate(
		arena, super->views[0].slot.partition_count + super->views[1].slot.partition_count,
		sizeof(**parts), error);
	group.members = arena_allocate(arena, layer->input_count, sizeof(struct node *), error);
	if (!*parts || !group.members)
		return -1;
	for (unsigned i = 0; i < layer->input_count; i++) {
		if (is_taken(&super->views[0], layer->inputs[i]) ||
		    is_taken(&super->views[1], layer->inputs[i]))
			group.members[group.member_count++] = layer->inputs[i];
	}
	for (const struct super_view *view = super->views; view < super->views + super->view_count;
	     view++) {
		for (uint32_t i = 0; i < view->slot.partition_count; i++) {
			if (!is_listed(super, view, &view->slot.partitions[i]))
				continue;
			(*parts)[*count] = group;
			if (make_part(view, &view->slot.partitions[i], arena, &(*parts)[(*count)++],
				      error) < 0)
				return -1;
		}
	}
	return 0;
}

static bool describe_partition(const struct super_view *view,
			       const struct super_partition *partition, struct json_object *object)
{
	return object && describe_text(object, "name", partition->name) &&
	       describe_text(object, "group", partition->group) &&
	       describe_number(object, "slot", view->number) &&
	       describe_number(object, "extents", partition->extent_count) &&
	       describe_flag(object, "read_only", partition->is_read_only) &&
	       describe_number(object, "size_bytes", partition->size_bytes);
}

static bool describe_all(const struct super_state *super, struct json_object *object)
{
	struct json_object *list = describe_array(object, "logical_partitions");

	for (const struct super_view *view = super->views;
	     list && view < super->views + super->view_count; view++) {
		for (uint32_t i = 0; i < view->slot.partition_count; i++) {
			if (is_listed(super, view, &view->slot.partitions[i]) &&
			    !describe_partition(view, &view->slot.partitions[i],
						describe_item(list)))
				return false;
		}
	}
	return list;
}

static int super_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	struct super_state *super = load(layer, error);
	const struct super_partition *partition =
		super && layer->argument ? choose(super, layer->argument, error) : NULL;
	const struct super_view *view;
	char version[16];

	if (!super || (layer->argument && !partition))
		return -1;
	warn_of_faults(super, layer->graph->context.engine);
	view = partition ? view_of(super, partition->name)
			 : &super->views[super->views->failure.kind != ERROR_NONE];
	snprintf(version, sizeof(version), "10.%u", view->slot.minor_version);
	if (!describe_text(object, "super_version", version) ||
	    !describe_number(object, "slots", super->geometry.slot_count) ||
	    !describe_number(object, "device_count", view->slot.device_count) ||
	    !describe_flag(object, "virtual_ab", view->slot.is_virtual_ab) ||
	    !(partition ? describe_partition(view, partition, object)
			: describe_all(super, object)))
		return error_no_memory(error);
	return 0;
}

static int super_check(struct layer *layer, struct check *check, struct error *error)
{
	struct super_state *super = load(layer, error);

	if (!super)
		return -1;
	super->has_warned = true;
	for (unsigned i = 0; i < super->fault_count; i++)
		check_report(check, &super->faults[i]);
	return 0;
}

const struct format super_format = {
	.name = "super",
	.argument_name = "NAME",
	.options = options,
	.signatures = (const char *const[]){TYPE_SUPER, NULL},
	.signature_title = "metadata of a super partition",
	.gathers = true,
	.has_bare_members = true,
	.open = super_open,
	.describe = super_describe,
	.check = super_check,
	.list = super_list,
};
