/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Growing a volume while it is being served. */
#include "plan/resize.h"

#include <string.h>

#include "block/blocking.h"
#include "block/valve.h"
#include "plan/options.h"
#include "plan/served/served.h"

int plan_check_growable(const struct plan *plan, struct error *error)
{
	const struct graph *graph = &plan->setup.graph;

	if (!plan->setup.image_count || plan->finds_volume)
		return error_set(error, ERROR_UNSUPPORTED,
				 "a volume that is served with --table or --volume cannot grow; "
				 "serve an image with --stack");
	if (growth_check_layers(plan, error) < 0)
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

	if (growth_plan(growth, size_bytes, error) < 0)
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
	status = growth_apply(growth, error);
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
