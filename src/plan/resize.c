/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Growing a volume. Sizes are planned from the top down, so a refusal comes before any change. They
 * are applied from the bottom up, so a crash leaves each layer on one that is large enough.
 */
#include <string.h>

#include "block/blocking.h"
#include "block/valve.h"
#include "plan/actions.h"
#include "plan/options.h"
#include "plan/served/ask.h"
#include "plan/served/served.h"
#include "util/describe.h"
#include "util/size.h"

struct growth {
	struct plan *plan;
	/* What the store, and then each layer, must offer. 0: no more than now. */
	uint64_t sizes_bytes[1 + STACK_LAYERS_MAX];
	bool has_grown; /* The last that was visited. */
	unsigned grown_count;
};

/* The top layer stays closed: nothing needs its contents, unless they may be the volume meant. */
static int open_for_planning(struct layer *layer, bool is_top, void *plan, struct error *error)
{
	const struct format_maker *maker = layer->format->maker;
	struct device *device;

	if (!is_top)
		return layer_open(layer, error);
	if (((struct plan *)plan)->stack.is_named ||
	    !(key_is_given(&layer->options) || (maker && maker->is_thin)))
		return 0;
	device = layer_open(layer, error) < 0 ? NULL : graph_open(layer->graph, layer->node, error);
	return device ? plan_guard_inside(plan, device, error) : -1;
}

static int check_growers(const struct plan *plan, struct error *error)
{
	for (unsigned i = 0; i < plan->stack.count; i++) {
		if (!plan->stack.layers[i].format->grower)
			return error_set(error, ERROR_UNSUPPORTED, "the %s layer cannot be resized",
					 plan->stack.layers[i].format->name);
	}
	return 0;
}

/* The input of each layer is open. */
static int plan_sizes(struct growth *growth, uint64_t size_bytes, struct error *error)
{
	struct plan *plan = growth->plan;
	const uint64_t image_bytes = plan->bases[0]->line.size_bytes;

	growth->sizes_bytes[plan->stack.count] = size_bytes;
	for (unsigned i = plan->stack.count; i-- > 0;) {
		struct layer *layer = &plan->stack.layers[i];

		if (layer->format->grower->plan(layer, &size_bytes, error) < 0)
			return layer_explain(layer, error);
		if (size_bytes > SIZE_LIMIT_BYTES)
			return error_set(error, ERROR_USAGE, "that size is too large for a file");
		if (size_bytes <= layer->lower->size_bytes)
			size_bytes = 0;
		growth->sizes_bytes[i] = size_bytes;
	}
	if (size_bytes && size_bytes < image_bytes)
		return format_refuse_shrinking("--size", image_bytes, error);
	growth->has_grown = size_bytes > image_bytes;
	return 0;
}

/* The layer is NULL for the image. A size of 0 means that only what it occupies has grown. */
static int record_growth(struct growth *growth, const char *layer, uint64_t size_bytes,
			 struct error *error)
{
	struct json_object *item = json_object_new_object();

	growth->grown_count++;
	return setup_record(&growth->plan->setup, "grown", item,
			    item && describe_text(item, "image", plan_name(growth->plan)) &&
				    describe_text(item, "layer", layer) &&
				    (size_bytes ? describe_number(item, "size_bytes", size_bytes)
						: describe_text(item, "size_bytes", NULL)),
			    error);
}

static int grow_layer(struct layer *layer, bool is_top, void *context, struct error *error)
{
	struct growth *growth = context;
	const uint64_t size_bytes = growth->sizes_bytes[layer - growth->plan->stack.layers + 1];
	const struct format_grower *grower = layer->format->grower;
	int grown = grower->grow ? grower->grow(layer, size_bytes, error)
				 : growth->has_grown && size_bytes;

	if (grown < 0 ||
	    (grown && record_growth(growth, layer->format->name, size_bytes, error) < 0))
		return -1;
	growth->has_grown = grown;
	return is_top ? 0 : layer_open(layer, error);
}

/* It starts by closing every layer. */
static int apply_sizes(struct growth *growth, struct error *error)
{
	struct plan *plan = growth->plan;
	const uint64_t image_bytes = growth->sizes_bytes[0];
	struct json_object *end;

	if (graph_look(&plan->setup.graph, false, error) < 0 ||
	    (growth->has_grown && (graph_grow_store(plan->bases[0], image_bytes, error) < 0 ||
				   record_growth(growth, NULL, image_bytes, error) < 0)))
		return -1;
	/* A node's size is constant, so the layers make new ones. */
	if (plan_climb(plan, plan->stack.count, grow_layer, growth, error) < 0 ||
	    setup_record_list(&plan->setup, "grown", error) < 0)
		return -1;
	end = json_object_new_object();
	return setup_record(&plan->setup, NULL, end,
			    end && describe_text(end, "image", plan_name(plan)) &&
				    describe_flag(end, "has_grown", growth->grown_count),
			    error);
}

int plan_resize(struct plan *plan, struct error *error)
{
	const struct options *options = &plan->setup.options;
	struct growth growth = {.plan = plan};

	if (option_given(options, "read-only"))
		return error_set(error, ERROR_USAGE, "resize cannot be --read-only; leave it out");
	if (!option_given(options, "size") && !option_given(options, "physical-size"))
		return error_set(error, ERROR_USAGE, "resize needs --size or --physical-size");
	if (option_given(options, "admin"))
		return ask_server(&plan->setup, ADMIN_RESIZE, error);
	if (plan_open_bases(plan, false, error) < 0 || plan_choose_layers(plan, NULL, error) < 0 ||
	    check_growers(plan, error) < 0 || graph_look(&plan->setup.graph, true, error) < 0 ||
	    plan_climb(plan, plan->stack.count, open_for_planning, plan, error) < 0 ||
	    plan_sizes(&growth, option(options, "size").number, error) < 0)
		return -1;
	return apply_sizes(&growth, error);
}

int plan_check_growable(const struct plan *plan, struct error *error)
{
	const struct graph *graph = &plan->setup.graph;

	if (!plan->setup.image_count || plan->finds_volume)
		return error_set(error, ERROR_UNSUPPORTED,
				 "a volume that is served with --table or --volume cannot grow; "
				 "serve an image with --stack");
	if (check_growers(plan, error) < 0)
		return -1;
	if (graph->read_only || graph->is_looking || plan_top(plan)->device->read_only)
		return error_set(error, ERROR_DENIED,
				 "%s cannot grow: the server has opened it read-only",
				 plan_name(plan));
	/* Several lines have several keys, and the layer keeps only one. */
	for (unsigned i = 0; i < plan->stack.count; i++) {
		if (plan->stack.layers[i].node->kind != NODE_LINE)
			return error_set(error, ERROR_UNSUPPORTED,
					 "%s cannot grow until its reencryption is finished",
					 plan_name(plan));
	}
	return 0;
}

/* Makes the options a copy of themselves, in that room, with one more. */
static void add_option(struct options *options, struct option_setting room[OPTIONS_MAX + 1],
		       const char *name, uint64_t number)
{
	memcpy(room, options->settings, options->count * sizeof(*room));
	room[options->count] =
		(struct option_setting){options_find(name), .value = {.text = "", number}};
	*options = (struct options){room, options->count + 1};
}

static struct layer *find_physical_layer(struct stack *stack, struct error *error)
{
	struct layer *found = NULL;
	unsigned count = 0;

	for (unsigned i = 0; i < stack->count; i++) {
		if (option_spec_find(stack->layers[i].format->options, "physical-size")) {
			found = &stack->layers[i];
			count++;
		}
	}
	if (count == 1)
		return found;
	error_format(error, ERROR_USAGE,
		     "--physical-size needs a volume with one vdo layer, and the server's has %u",
		     count);
	return NULL;
}

/* A layer that fails to close has lost nothing, since the clients' writes were flushed before. */
static struct device *open_again(struct plan *plan, const struct device *valve, bool read_only,
				 struct error *error)
{
	struct graph *graph = &plan->setup.graph;
	struct device *device = NULL;

	graph_look(graph, read_only, error);
	if (plan_climb(plan, plan->stack.count, NULL, NULL, error) == 0)
		device = graph_open(graph, plan_top(plan), error);
	if (!device || (valve_fits(valve, device) && device->read_only == read_only))
		return device;
	error_format(error, ERROR_DAMAGED, "it is no longer as it was; run `lamina check`");
	return NULL;
}

/* The valve is shut. Opening can need space that is not there, and reading needs none. */
static int give_back(struct plan *plan, struct device *valve, struct error *error)
{
	struct error failure, ignored;
	struct device *device = open_again(plan, valve, false, &failure);

	valve_resume(valve, device ? device : open_again(plan, valve, true, &ignored));
	if (device)
		return 0;
	*error = failure;
	error_format_prefix(error, "the clients' %s fail until a resize can open the volume again",
			    valve_lower(valve) ? "writes" : "requests");
	engine_warn(valve->engine, "%s", error->message);
	return -1;
}

/* Whatever fails, the clients get the volume back if it can be had, at the size that it then has.
 */
static int grow_under_clients(struct growth *growth, struct device *valve, uint64_t size_bytes,
			      struct error *error)
{
	struct device *device = valve_lower(valve);
	int status;

	if (plan_sizes(growth, size_bytes, error) < 0)
		return -1;
	if (growth->has_grown && !graph_can_grow_store(growth->plan->bases[0]))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s is no plain file or block device, so it cannot be lengthened "
			"under a server; stop the server, and enlarge it with its own tools",
			plan_name(growth->plan));
	/* The first flush leaves little for the second, during which the clients wait. */
	if (device_flush(device, error) < 0)
		return -1;
	valve_shut(valve);
	if (device_flush(device, error) < 0) {
		valve_resume(valve, device);
		return -1;
	}
	status = apply_sizes(growth, error);
	return give_back(growth->plan, valve, error) < 0 ? -1 : status;
}

static int resize_forced(struct plan *plan, struct device *valve, uint64_t size_bytes,
			 uint64_t physical_bytes, struct error *error)
{
	struct option_setting room[OPTIONS_MAX + 1];
	struct options layer_options = {0};
	struct layer *layer = NULL;
	int status;

	if (valve_is_impaired(valve)) {
		valve_shut(valve);
		if (give_back(plan, valve, error) < 0)
			return -1;
	}
	if (plan_check_growable(plan, error) < 0)
		return -1;
	if (physical_bytes) {
		layer = find_physical_layer(&plan->stack, error);
		if (!layer)
			return -1;
		layer_options = layer->options;
		add_option(&layer->options, room, "physical-size", physical_bytes);
	}
	status = grow_under_clients(&(struct growth){.plan = plan}, valve, size_bytes, error);
	if (layer)
		layer->options = layer_options;
	return status;
}

int plan_resize_in_use(struct plan *plan, struct device *valve, uint64_t size_bytes,
		       uint64_t physical_bytes, struct error *error)
{
	struct option_setting room[OPTIONS_MAX + 1];
	const struct options options = plan->setup.options;
	int status;

	/* The guards have been passed. What a guest has written since must not trip them now. */
	add_option(&plan->setup.options, room, "force", 0);
	status = resize_forced(plan, valve, size_bytes, physical_bytes, error);
	plan->setup.options = options;
	return status;
}
