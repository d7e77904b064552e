/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/plan.h"

#include <json.h>
#include <stdio.h>
#include <string.h>

#include "block/blocking.h"
#include "format/md/guard.h"
#include "format/md/md.h"
#include "format/md/superblock.h"
#include "format/probe/refuse.h"
#include "graph/walk.h"
#include "plan/find.h"
#include "plan/guard.h"
#include "plan/images.h"
#include "plan/served/ask.h"
#include "plan/snapshot.h"
#include "plan/table/partitions.h"
#include "plan/table/table.h"
#include "target/fields.h"

static int copy_request(struct setup *setup, const struct plan_request *request,
			struct error *error)
{
	struct arena *arena = &setup->graph.arena;
	struct option_setting *settings =
		arena_allocate(arena, request->options.count, sizeof(*settings), error);

	for (unsigned i = 0; settings && i < request->options.count; i++) {
		settings[i] = request->options.settings[i];
		settings[i].value.text = arena_print(arena, error, "%s", settings[i].value.text);
		if (!settings[i].value.text)
			return -1;
	}
	for (unsigned i = 0; i < request->image_count; i++) {
		setup->images[i] = arena_print(arena, error, "%s", request->images[i]);
		if (!setup->images[i])
			return -1;
	}
	setup->options = (struct options){settings, settings ? request->options.count : 0};
	if (option_given(&setup->options, "table"))
		setup->disk_count = request->image_count;
	else
		setup->image_count = request->image_count;
	return settings ? 0 : -1;
}

static int check_source(const struct setup *setup, struct error *error)
{
	const bool has_table = option_given(&setup->options, "table");

	if (option_given(&setup->options, "admin"))
		return ask_check_options(setup, error);
	if (!setup->image_count && !has_table)
		return error_set(error, ERROR_USAGE, "the image is missing; name one, or a table");
	if (!has_table && option_given(&setup->options, "table-name"))
		return error_set(error, ERROR_USAGE, "--table-name is for --table; leave it out");
	return 0;
}

static void note_damage(void *context, const char *message)
{
	struct plan *plan = context;

	plan->is_doubtful = true;
	engine_warn(plan->engine, "%s", message);
}

int plan_start(struct plan *plan, const struct plan_request *request, struct error *error)
{
	struct setup *setup = &plan->setup;
	const struct engine_options options = {
		.threads = (unsigned)option(&request->options, "threads").number,
		.memory_bytes = option(&request->options, "memory").number,
		.metered = request->is_metered,
		.warn = request->hooks.warn,
		.warn_context = request->hooks.context,
		.parent = request->workers,
	};
	int settled;

	setup->action = request->action;
	setup->hooks = request->hooks;
	if (option_given(&request->options, "salvage")) {
		setup->hooks.damaged = note_damage;
		setup->hooks.damage_context = plan;
	}
	setup->credentials = (struct credentials){&setup->hooks, .input = &setup->graph.input};
	graph_init(&setup->graph, NULL, &setup->hooks);
	setup->graph.store_timeout_seconds =
		(unsigned)option(&request->options, "store-timeout").number;
	if (copy_request(setup, request, error) < 0 || stack_check_action(setup, error) < 0)
		return -1;
	settled = stack_from_options(&plan->stack, setup, error);
	if (settled < 0 || check_source(setup, error) < 0)
		return -1;
	/* A table is made of layers, and what is inside a layer is never guessed. */
	plan->is_settled = settled || !setup->image_count;
	plan->finds_volume = option_given(&setup->options, "volume");
	if (request->workers && (options.threads || options.memory_bytes))
		return error_set(error, ERROR_USAGE,
				 "shared workers have their own --threads and --memory");
	setup->graph.context.engine = plan->engine = engine_create(&options, error);
	return plan->engine ? 0 : -1;
}

int plan_end(struct plan *plan, int status, struct error *error)
{
	struct setup *setup = &plan->setup;
	struct error later_error;

	/* Until the keys are forgotten, the text of a table may have got into a message. */
	if (status < 0 && option_given(&setup->options, "table"))
		field_conceal(error);
	if (graph_close_devices(&setup->graph, status < 0 ? &later_error : error) < 0)
		status = -1;
	for (unsigned i = 0; i < setup->output_count; i++)
		output_close(setup->outputs[i]);
	credentials_forget(&setup->credentials);
	graph_free(&setup->graph);
	engine_destroy(plan->engine);
	return status;
}

static bool gathers(const struct stack *stack)
{
	for (unsigned i = 0; i < stack->count; i++) {
		if (stack->layers[i].format->gathers)
			return true;
	}
	return false;
}

int plan_suggest_path(const struct setup *setup, const char *image, struct error *error)
{
	if ((setup->action & (ACTION_READ | ACTION_LIST | ACTION_EXTRACT)) &&
	    !option_given(&setup->options, "path") && store_is_path(image))
		error_append(error, "; for a file or folder inside the volume, give --path %s",
			     image);
	return -1;
}

static int check_image_count(const struct plan *plan, struct error *error)
{
	const struct setup *setup = &plan->setup;
	const bool is_open = plan->base_count;

	if (setup->image_count < 2 || plan->looks_further || plan->finds_volume ||
	    gathers(&plan->stack) || (is_open ? plan->base_count == 1 : images_may_join(plan)))
		return 0;
	error_format(error, ERROR_USAGE,
		     "one image is enough, but both '%s' and '%s' were given; several are for the "
		     "members of an array or a volume group, or the pieces of one sparse image",
		     is_open ? node_name(plan->bases[0]) : store_label(setup->images[0]).text,
		     is_open ? node_name(plan->bases[1]) : store_label(setup->images[1]).text);
	return plan_suggest_path(setup, setup->images[1], error);
}

int plan_assign_options(struct plan *plan, struct error *error)
{
	if (plan->is_assigned)
		return 0;
	plan->is_assigned = true;
	plan->stack.layers[0].shares_keys = plan->looks_further || plan->finds_volume;
	if (plan->looks_further || plan->finds_volume)
		return stack_assign_options(&plan->stack, &plan->setup, error);
	if (check_image_count(plan, error) < 0 ||
	    stack_assign_options(&plan->stack, &plan->setup, error) < 0)
		return -1;
	return stack_check_options_used(&plan->stack, &plan->setup, error);
}

static int open_images(struct plan *plan, bool read_only, struct error *error)
{
	struct setup *setup = &plan->setup;
	struct graph *graph = &setup->graph;

	for (unsigned i = 0; i < setup_file_count(setup); i++) {
		plan->bases[i] = images_add(plan, i, read_only, error);
		if (!plan->bases[i])
			return -1;
	}
	for (struct node *node = graph->stores; node; node = node->store->next)
		node->store->options.direct =
			!node->device && option_given(&setup->options, "direct");
	for (unsigned i = 0; i < setup_file_count(setup); i++) {
		if (!graph_open(graph, plan->bases[i], error))
			return i && (error->kind == ERROR_UNSUPPORTED ||
				     error->kind == ERROR_DENIED)
				       ? plan_suggest_path(setup, setup->images[i], error)
				       : -1;
		if (plan->bases[i]->store->same)
			return error_set(error, ERROR_USAGE, "%s and %s are the same image",
					 plan->bases[i]->store->same->name, plan->bases[i]->name);
	}
	return images_open_containers(plan, error);
}

/* The table comes first, since it may make the images read-only. It then takes their place. */
static int open_table(struct plan *plan, bool read_only, struct error *error)
{
	struct setup *setup = &plan->setup;
	struct node *table = table_load(&setup->graph, option(&setup->options, "table").text,
					option(&setup->options, "table-name").text, error);

	if (!table || open_images(plan, read_only, error) < 0 ||
	    table_find_partitions(setup, table, plan->bases, setup->disk_count, error) < 0)
		return -1;
	memset(plan->containers, 0, sizeof(plan->containers));
	plan->bases[0] = table;
	return 0;
}

int plan_open_bases(struct plan *plan, bool read_only, struct error *error)
{
	struct setup *setup = &plan->setup;
	struct graph *graph = &setup->graph;

	if (option_given(&setup->options, "admin"))
		return error_set(error, ERROR_USAGE, "this cannot be done through --admin");
	/* Where it can be, wrong usage is reported before the image is touched. */
	if (plan->is_settled && plan_assign_options(plan, error) < 0)
		return -1;
	/* Creating writes other files, even where it only reads the image. */
	graph->read_only = setup->action != ACTION_CREATE &&
			   (read_only || option_given(&setup->options, "read-only"));
	for (unsigned i = 0; setup->action != ACTION_CREATE && i < plan->stack.count; i++)
		graph->read_only |= plan->stack.layers[i].format->sealer != NULL;
	plan->base_count = (unsigned)max_u64(setup->image_count, 1);
	if ((setup->image_count ? open_images : open_table)(plan, read_only, error) < 0 ||
	    (plan->is_settled && check_image_count(plan, error) < 0))
		return -1;
	return plan_climb(plan, 0, NULL, NULL, error);
}

/* Told just to leave the key out, its user would get a disk that is still encrypted. */
static int check_key_has_volume(const struct plan *plan, const struct contents *contents,
				struct error *error)
{
	const struct layer *container = plan->containers[0].layer;

	if (!key_is_given(&plan->setup.options) || (container && container->has_used_key))
		return 0;
	return error_set(error, ERROR_USAGE,
			 "%s holds %s, so say with --volume which volume the key is for; 'lamina "
			 "scan' lists them",
			 plan_name(plan), contents->title);
}

int plan_choose_layers(struct plan *plan, const struct format **parts, struct error *error)
{
	struct device *image = plan->bases[0]->device;
	const struct format *format, *demanded = format_demanded_by(&plan->setup.options);
	struct contents contents;

	if (plan->finds_volume)
		return plan_find_volume(plan, error);
	if (plan->is_settled)
		return 0;
	/* The start of an array's member can look like what the array holds. */
	if ((plan->base_count > 1 ? probe_device : probe_quickly)(image, &contents, error) < 0)
		return -1;
	format = format_of_contents(&contents);
	/* A caller that goes on inside meets the demanded layer there. */
	if (demanded && !(format && parts))
		format = demanded;
	if (format && !format_needs_argument(format)) {
		if (images_check_entering(plan, format, &contents, error) < 0 ||
		    stack_push(&plan->stack, &plan->setup, format, NULL, error) < 0)
			return -1;
		return plan_assign_options(plan, error);
	}
	/* What was taken out of a container is a disk, whatever it holds. */
	if ((!format || !parts) && images_stack(plan, 0))
		return format && check_key_has_volume(plan, &contents, error) < 0
			       ? -1
			       : plan_assign_options(plan, error);
	if (!format || !parts) {
		refuse_unopened(image, &contents, error);
		return contents.is_file_system && plan->base_count > 1
			       ? plan_suggest_path(&plan->setup, plan->setup.images[1], error)
			       : -1;
	}
	*parts = format;
	return plan->looks_further ? 0 : check_key_has_volume(plan, &contents, error);
}

int layer_bind(struct layer *layer, struct node *const *inputs, unsigned count, struct error *error)
{
	layer->inputs = arena_allocate(&layer->graph->arena, count, sizeof(struct node *), error);
	if (!layer->inputs)
		return -1;
	layer->input_count = count;
	for (unsigned i = count; i-- > 0;) {
		layer->input = layer->inputs[i] = inputs[i];
		layer->lower = graph_open(layer->graph, inputs[i], error);
		if (!layer->lower)
			return -1;
	}
	return 0;
}

int layer_explain(const struct layer *layer, struct error *error)
{
	const struct format *format = layer->format;
	struct contents contents;
	struct error ignored;

	for (unsigned i = 0; i < layer->options.count; i++) {
		/* Its header is elsewhere. */
		if (layer->options.settings[i].spec->implies)
			return -1;
	}
	if (!format->signature_title ||
	    (error->kind != ERROR_DAMAGED && error->kind != ERROR_UNSUPPORTED) ||
	    probe_quickly(layer->lower, &contents, &ignored) < 0 ||
	    contents.class == CONTENTS_UNKNOWN || format_of_contents(&contents) == format ||
	    format_of_container(&contents) == format)
		return -1;
	return refuse_contents(layer->lower->name, &contents, format->signature_title, error);
}

int layer_guard_members(const struct layer *layer, struct error *error)
{
	for (unsigned i = 0; layer->format != &md_format && i < layer->input_count; i++) {
		struct device *device = graph_open(layer->graph, layer->inputs[i], error);

		if (!device || (!device->read_only && !setup_is_forced(layer->setup) &&
				md_refuse_member(device, MD_LEVEL_LINEAR, error) < 0))
			return -1;
	}
	return 0;
}

/* A table can be all that a linear array or a RAID 0 is, but it marks no mirror as dirty. */
static int guard_table(const struct setup *setup, struct error *error)
{
	if (setup->image_count || setup_is_forced(setup))
		return 0;
	for (struct node *node = setup->graph.stores; node; node = node->store->next) {
		if (node->device && !node->device->read_only &&
		    md_refuse_member(node->device, 1, error) < 0)
			return -1;
	}
	return 0;
}

int layer_open(struct layer *layer, struct error *error)
{
	if (layer_guard_members(layer, error) < 0)
		return -1;
	if (!layer->is_found)
		layer->node = layer->format->open(layer, error);
	return layer->node ? 0 : layer_explain(layer, error);
}

static int visit_layer(struct plan *plan, unsigned index, unsigned image, layer_visitor *visit,
		       void *context, struct error *error)
{
	struct layer *layer = &plan->stack.layers[index];
	int status;

	if (image) {
		struct layer *twin = layer_allocate(layer, sizeof(*twin), error);

		if (!twin)
			return -1;
		*twin = *layer;
		twin->key = NULL;
		layer = twin;
	}
	layer->state = NULL;
	if (layer->is_found) {
		status = layer_bind(layer, layer->inputs, layer->input_count, error);
	} else {
		layer->node = NULL;
		status = layer_bind(layer, &plan->tops[image],
				    layer->format->gathers ? plan->top_count : 1, error);
	}
	if (status < 0)
		return -1;
	status = visit ? visit(layer, index + 1 == plan->stack.count, context, error)
		       : layer_open(layer, error);
	plan->tops[image] = layer->node;
	if (layer->format->gathers || layer->is_found)
		plan->top_count = 1;
	return status;
}

int plan_climb(struct plan *plan, unsigned layer_count, layer_visitor *visit, void *context,
	       struct error *error)
{
	int status = 0;

	memcpy(plan->tops, plan->bases, sizeof(plan->tops));
	plan->top_count = plan->base_count;
	/* One passphrase, from a pipe or a person, is likely to serve every member. */
	plan->setup.credentials.tries_all |= plan->base_count > 1;
	for (unsigned i = 0; i < layer_count; i++) {
		for (unsigned image = 0; status == 0 && image < plan->top_count; image++)
			status = visit_layer(plan, i, image, visit, context, error);
	}
	return status;
}

int plan_guard_inside(const struct plan *plan, struct device *device, struct error *error)
{
	const char *below = images_stack(plan, 0);
	char words[64];

	if (plan->stack.count != 1 || plan->stack.is_named)
		return 0;
	snprintf(words, sizeof(words), "%s%s%s", below ? below : "", below ? "," : "",
		 plan->stack.layers[0].format->name);
	return refuse_inner_volume(device, words, error);
}

/* If nothing will be written through the volume, no layer below it has cause to write either. */
static int heed_unwritable(struct plan *plan, struct error *error)
{
	struct graph *graph = &plan->setup.graph;
	const struct node *node = node_find_unwritable(plan_top(plan));

	if (!node || graph->read_only)
		return 0;
	if (plan->setup.action == ACTION_WRITE)
		return error_set(error, ERROR_DENIED, "%s is read-only: %s", node_name(node),
				 node->unwritable);
	engine_warn(plan->engine,
		    "%s is read-only: %s; --snapshot allows writes that are dropped at exit",
		    node_name(node), node->unwritable);
	return graph_look(graph, true, error);
}

struct device *plan_open(struct plan *plan, struct error *error)
{
	const bool writes = plan->setup.action & (ACTION_OPEN | ACTION_WRITE);
	const bool is_snapshot = writes && option_given(&plan->setup.options, "snapshot");
	struct device *device;

	if (is_snapshot && option_given(&plan->setup.options, "read-only")) {
		error_format(
			error, ERROR_USAGE,
			"--snapshot takes writes, and --read-only refuses them; neither changes "
			"the image, so give only one");
		return NULL;
	}
	if (plan_open_bases(plan, !writes || is_snapshot, error) < 0 ||
	    plan_choose_layers(plan, NULL, error) < 0 ||
	    plan_climb(plan, plan->stack.count, NULL, NULL, error) < 0 ||
	    heed_unwritable(plan, error) < 0)
		return NULL;
	device = graph_open(&plan->setup.graph, plan_top(plan), error);
	if (!device || (!device->read_only && (guard_table(&plan->setup, error) < 0 ||
					       plan_guard_ciphertext(plan, error) < 0 ||
					       plan_guard_inside(plan, device, error) < 0)))
		return NULL;
	if (is_snapshot)
		plan->tops[0] = snapshot_open_over(&plan->setup.graph, plan_top(plan), error);
	return plan_top(plan) ? graph_open(&plan->setup.graph, plan_top(plan), error) : NULL;
}

void plan_forget_keys(struct plan *plan)
{
	credentials_forget(&plan->setup.credentials);
	if (plan->keeps_volume_keys)
		secret_wipe_traces();
	else
		graph_forget_keys(&plan->setup.graph);
	if (plan->setup.graph.has_used_keys && !secret_all_locked())
		engine_warn(plan->engine, "keys could not be locked in memory, and may reach swap; "
					  "raise 'ulimit -l'");
}

int plan_flush_last(struct device *device, struct error *error)
{
	if (device->read_only || device_flush(device, error) == 0)
		return 0;
	error->kind = ERROR_IO;
	return error_prefix(error, "the last flush failed");
}

int plan_record_items(const struct plan *plan, const char *list, struct json_object *array,
		      struct error *error)
{
	for (size_t i = 0; i < json_object_array_length(array); i++) {
		struct json_object *item = json_object_get(json_object_array_get_idx(array, i));

		if (setup_record(&plan->setup, list, item, true, error) < 0)
			return -1;
	}
	return 0;
}

const char *plan_name(const struct plan *plan)
{
	return plan->setup.image_count ? plan->bases[0]->name : "the table's volume";
}
