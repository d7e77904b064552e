/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/resize.h"

#include "plan/actions.h"
#include "plan/served/ask.h"
#include "util/describe.h"
#include "util/size.h"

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

int growth_check_layers(const struct plan *plan, struct error *error)
{
	for (unsigned i = 0; i < plan->stack.count; i++) {
		if (!plan->stack.layers[i].format->grower)
			return error_set(error, ERROR_UNSUPPORTED, "the %s layer cannot be resized",
					 plan->stack.layers[i].format->name);
	}
	return 0;
}

int growth_plan(struct growth *growth, uint64_t size_bytes, struct error *error)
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

int growth_apply(struct growth *growth, struct error *error)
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
	    growth_check_layers(plan, error) < 0 ||
	    graph_look(&plan->setup.graph, true, error) < 0 ||
	    plan_climb(plan, plan->stack.count, open_for_planning, plan, error) < 0 ||
	    growth_plan(&growth, option(options, "size").number, error) < 0)
		return -1;
	return growth_apply(&growth, error);
}
