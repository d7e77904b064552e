/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Making a volume: the order of the steps that keeps a half-made one from ever opening. */
#include <inttypes.h>

#include "block/blocking.h"
#include "block/pass.h"
#include "format/probe/refuse.h"
#include "graph/walk.h"
#include "plan/actions.h"
#include "plan/source.h"
#include "util/describe.h"
#include "util/size.h"

/* Between two reports of progress. */
#define ZERO_STEP_BYTES (64 * MIB)
#define LARGE_BLOCK_BYTES 4096

struct making {
	struct plan *plan;
	struct source *source; /* NULL without --from. */
	struct contents contents;
	uint64_t size_bytes; /* As clients will see it. 0: fit the contents, or fill the image. */
	struct demand demands[STACK_LAYERS_MAX];
};

/* In an image that exists, only what lies in the highest range is made. */
static struct output *choose_output(struct plan *plan, struct error *error)
{
	struct stack *stack = &plan->stack;
	unsigned count = stack->count;
	struct output *output;

	while (count > 0 && !stack->layers[count - 1].format->is_range)
		count--;
	output = setup_add_output(&plan->setup, plan->setup.images[0], count > 0, error);
	if (output && output->kind == OUTPUT_DEVICE)
		stack->kept_count = count;
	return output;
}

static int check_formats(const struct plan *plan, const struct output *output, struct error *error)
{
	const struct stack *stack = &plan->stack;

	for (unsigned i = 0; i < stack->count; i++) {
		const struct format *format = stack->layers[i].format;

		if (format->sealer)
			return error_set(error, ERROR_USAGE,
					 "%s is made over finished contents, so create the layers "
					 "above it first, and then it alone",
					 format->name);
		if (i >= stack->kept_count && !format->maker && format->is_range)
			return error_set(error, ERROR_UNSUPPORTED,
					 "%s is missing or empty, and a %s cannot be created; make "
					 "the disk first, such as with truncate and sfdisk",
					 output->name, format->name);
		if (i >= stack->kept_count && !format->maker)
			return error_set(error, ERROR_UNSUPPORTED, "a %s layer cannot be created",
					 format->name);
	}
	if (stack->kept_count && !setup_is_forced(&plan->setup))
		return error_set(
			error, ERROR_USAGE,
			"%s already exists; give --force to overwrite what is at %s=%s, and "
			"keep the rest",
			output->name, stack->layers[stack->kept_count - 1].format->name,
			stack->layers[stack->kept_count - 1].argument);
	return setup_check_output(&plan->setup, output, error);
}

static int check_sectors(const struct making *making, uint64_t sector_bytes, struct error *error)
{
	/* A layer refuses any other number, in better words. */
	if (!making->source || !is_power_of_2(sector_bytes))
		return 0;
	return refuse_sector_size(making->source->name, &making->contents, (uint32_t)sector_bytes,
				  "it needs a device and a --sector-size of", error);
}

/* Gives the length of a new file. Where that is fixed, the layers below a thin one just fill it. */
static int measure(struct making *making, const struct output *output, uint64_t *size_bytes,
		   struct error *error)
{
	struct stack *stack = &making->plan->stack;
	const bool is_fixed = output->kind == OUTPUT_DEVICE;
	struct demand demand = {
		.size_bytes = making->size_bytes || !making->source ? making->size_bytes
								    : making->source->size_bytes,
		.is_exact = making->size_bytes,
		.block_bytes = LARGE_BLOCK_BYTES,
		.contents = making->source ? &making->contents : NULL,
	};
	unsigned first = stack->kept_count;

	while (is_fixed && first < stack->count && !stack->layers[first].format->maker->is_thin)
		first++;
	for (unsigned i = stack->count; i-- > stack->kept_count;) {
		struct layer *layer = &stack->layers[i];
		const struct format_maker *maker = layer->format->maker;

		demand.lower_is_fixed = is_fixed && i <= first;
		making->demands[i] = demand;
		if (i >= first && (demand.size_bytes || maker->is_thin) &&
		    maker->measure(layer, &demand, error) < 0)
			return -1;
		if (demand.size_bytes > SIZE_LIMIT_BYTES)
			return error_set(error, ERROR_USAGE, "--size is too large for a file");
		if (maker->is_thin)
			demand.contents = NULL;
	}
	*size_bytes = is_fixed ? 0 : demand.size_bytes ? demand.size_bytes : output->old_bytes;
	if (!is_fixed && !*size_bytes)
		return error_set(error, ERROR_USAGE,
				 "the new volume needs a size; give --size, or --from with a file "
				 "that is not empty");
	return 0;
}

/* Writes nothing, so that all that can be refused is refused first. */
static int make_nodes(struct making *making, struct error *error)
{
	struct plan *plan = making->plan;
	struct setup *setup = &plan->setup;
	struct stack *stack = &plan->stack;
	const struct output *image = choose_output(plan, error);
	const struct device *base;
	uint64_t size_bytes;

	if (!image || plan_assign_options(plan, error) < 0 ||
	    check_formats(plan, image, error) < 0 ||
	    (stack->count &&
	     check_sectors(making,
			   option(&stack->layers[stack->count - 1].options, "sector-size").number,
			   error) < 0) ||
	    measure(making, image, &size_bytes, error) < 0)
		return -1;
	plan->base_count = 1;
	plan->bases[0] =
		graph_adopt_store(&setup->graph, setup->images[0],
				  output_start(setup->outputs[0], plan->engine, size_bytes,
					       option_given(&setup->options, "direct"), error),
				  error);
	if (!plan->bases[0] || plan_climb(plan, stack->kept_count, NULL, NULL, error) < 0)
		return -1;
	base = graph_open(&setup->graph, plan_top(plan), error);
	if (!base)
		return -1;
	for (unsigned i = stack->kept_count; i < stack->count; i++) {
		struct layer *layer = &stack->layers[i];

		if (making->demands[i].lower_is_fixed)
			making->demands[i].block_bytes = base->natural_block_bytes;
		layer->input = plan_top(plan);
		plan->tops[0] = layer->node =
			layer->format->maker->create(layer, &making->demands[i], error);
		if (!layer->node)
			return -1;
	}
	return 0;
}

static int check_size(const struct making *making, struct node *top, struct error *error)
{
	if (making->size_bytes && making->size_bytes != top->line.size_bytes)
		return error_set(error, ERROR_USAGE,
				 "a volume fills its device, so the one on %s has %" PRIu64
				 " bytes, not %" PRIu64 "; leave out --size",
				 node_name(top), top->line.size_bytes, making->size_bytes);
	if (making->source && making->source->size_bytes > top->line.size_bytes)
		return error_set(error, ERROR_IO,
				 "no space on %s: the volume holds %" PRIu64
				 " bytes, and the contents are %" PRIu64,
				 node_name(top), top->line.size_bytes, making->source->size_bytes);
	return check_sectors(making, node_sector_bytes(&making->plan->setup.graph, top), error);
}

/*
 * An old header on top of new contents would still unlock, and read as noise. A second copy of one
 * may lie where nothing new is written.
 */
static int wipe_signatures(struct device *device, struct error *error)
{
	struct contents contents;

	for (const struct format *const *format = formats; *format; format++) {
		const struct format_maker *maker = (*format)->maker;

		if (maker && maker->wipe && maker->wipe(device, error) < 0)
			return -1;
	}
	if (probe_header(device, &contents, error) < 0)
		return -1;
	return contents.class ? device_zero(device, 0, min_u64(4 * KIB, device->size_bytes), error)
			      : 0;
}

static struct device *begin(struct plan *plan, struct error *error)
{
	struct stack *stack = &plan->stack;
	struct graph *graph = &plan->setup.graph;
	const bool overwrites = setup_overwrites_device(&plan->setup);
	struct node *base = stack->kept_count < stack->count
				    ? stack->layers[stack->kept_count].input
				    : plan_top(plan);

	if (overwrites &&
	    (wipe_signatures(base->device, error) < 0 || graph_flush(graph, error) < 0))
		return NULL;
	for (unsigned i = stack->kept_count; i < stack->count; i++) {
		struct layer *layer = &stack->layers[i];
		const struct format_maker *maker = layer->format->maker;

		layer->lower = graph_open(graph, layer->input, error);
		if (!layer->lower || (maker->begin && maker->begin(layer, error) < 0) ||
		    (overwrites && graph_flush(graph, error) < 0))
			return NULL;
	}
	return graph_open(graph, plan_top(plan), error);
}

static int fill(struct making *making, struct device *to, struct error *error)
{
	struct source *source = making->source;
	struct pass pass;
	struct extent extent;
	uint64_t at_bytes;

	pass_init(&pass, &making->plan->setup.hooks, to->size_bytes);
	if (device_extent(to, 0, to->size_bytes, &extent, error) < 0)
		return -1;
	if (extent.zero && extent.length_bytes == to->size_bytes) {
		pass.options.skip = COPY_SKIP_ZEROS;
	} else if (option_given(&making->plan->setup.options, "sparse")) {
		pass.options.skip = COPY_SKIP_HOLES;
		engine_warn(
			to->engine,
			"--sparse leaves the holes of %s unwritten, and any space after it: they "
			"will read as noise, not as zeros",
			source->name);
	}
	if (source_copy(source, to, &pass.options, error) < 0)
		return -1;
	for (at_bytes = source->size_bytes; !pass.options.skip && at_bytes < to->size_bytes;) {
		uint64_t end_bytes = min_u64(
			round_down(at_bytes, ZERO_STEP_BYTES) + ZERO_STEP_BYTES, to->size_bytes);

		if (device_zero(to, at_bytes, end_bytes - at_bytes, error) < 0 ||
		    copy_report(&pass.options, end_bytes, error) < 0)
			return -1;
		at_bytes = end_bytes;
	}
	return copy_report(&pass.options, to->size_bytes, error);
}

/* Makes the contents, then the headers, then the files' names durable. */
static int commit(struct plan *plan, struct device *top, struct error *error)
{
	if (device_flush(top, error) < 0)
		return -1;
	for (unsigned i = plan->stack.count; i-- > plan->stack.kept_count;) {
		struct layer *layer = &plan->stack.layers[i];
		const struct format_maker *maker = layer->format->maker;

		if ((maker->commit && maker->commit(layer, error) < 0) ||
		    graph_flush(&plan->setup.graph, error) < 0)
			return -1;
	}
	return setup_publish(&plan->setup, error);
}

static int make(struct making *making, struct json_object *result, struct error *error)
{
	struct source *source = making->source;
	const bool is_measured = source && source->size_bytes;
	struct device *top;

	if (making->size_bytes && source && source->size_bytes > making->size_bytes)
		return error_set(error, ERROR_USAGE,
				 "--size is too small: --from is larger, with %" PRIu64 " bytes",
				 source->size_bytes);
	if (make_nodes(making, error) < 0 || check_size(making, plan_top(making->plan), error) < 0)
		return -1;
	top = begin(making->plan, error);
	if (top)
		plan_forget_keys(making->plan);
	if (!top || (source && fill(making, top, error) < 0) ||
	    commit(making->plan, top, error) < 0)
		return -1;
	/* A pipe that ended early looks like any other, so its length is told even with --size. */
	if (source && (!making->size_bytes || !is_measured) && source->size_bytes < top->size_bytes)
		engine_warn(top->engine,
			    "the volume has %" PRIu64 " bytes, which is %" PRIu64
			    " more than --from",
			    top->size_bytes, top->size_bytes - source->size_bytes);
	return describe_number(result, "size_bytes", top->size_bytes) ? 0 : error_no_memory(error);
}

static int make_new(struct plan *plan, struct json_object *result, struct error *error)
{
	const struct options *options = &plan->setup.options;
	const char *from = option(options, "from").text;
	struct source source;
	struct making making = {plan, from ? &source : NULL,
				.size_bytes = option(options, "size").number};
	int status = -1;

	if (!from && option_given(options, "sparse"))
		return error_set(error, ERROR_USAGE,
				 "--sparse needs --from; without that, nothing is written anyway");
	if (!from)
		return make(&making, result, error);
	if (source_open(&source, from, &plan->setup, error) == 0 &&
	    source_probe(&source, &making.contents, error) == 0)
		status = make(&making, result, error);
	source_close(&source);
	return status;
}

static int seal_top(struct layer *layer, bool is_top, void *result, struct error *error)
{
	return is_top ? layer->format->sealer->seal(layer, result, error)
		      : layer_open(layer, error);
}

/* Makes the top layer over contents that exist. The layers below it are opened, not made. */
static int seal(struct plan *plan, struct layer *top, struct json_object *result,
		struct error *error)
{
	const struct options *options = &plan->setup.options;

	if (option_given(options, "size") || option_given(options, "from") ||
	    option_given(options, "sparse"))
		return error_set(error, ERROR_USAGE,
				 "for %s, the image is the existing data; leave out --size, --from "
				 "and --sparse",
				 top->format->name);
	plan->stack.kept_count = plan->stack.count - 1;
	if (setup_guard_standard_output(&plan->setup, error) < 0 ||
	    plan_assign_options(plan, error) < 0 ||
	    plan_open_bases(plan, !top->format->sealer->writes_image(top), error) < 0 ||
	    plan_climb(plan, plan->stack.count, seal_top, result, error) < 0)
		return -1;
	return setup_publish(&plan->setup, error);
}

int plan_create(struct plan *plan, struct error *error)
{
	struct stack *stack = &plan->stack;
	struct layer *top = &stack->layers[stack->count ? stack->count - 1 : 0];
	struct json_object *result;
	int status;

	if (plan->setup.hooks.owns_process && strcmp(plan->setup.images[0], "-") == 0)
		return error_set(error, ERROR_USAGE,
				 "a volume cannot be created in standard input; name a file");
	if (!stack->is_named && !option_given(&plan->setup.options, "type"))
		return error_set(error, ERROR_USAGE,
				 "a new volume needs its layers named, as in --stack luks");
	result = json_object_new_object();
	if (!result)
		return error_no_memory(error);
	if (!describe_text(result, "image", store_label(plan->setup.images[0]).text))
		status = error_no_memory(error);
	else if (stack->count && top->format->sealer)
		status = seal(plan, top, result, error);
	else
		status = make_new(plan, result, error);
	if (status == 0)
		return setup_record(&plan->setup, NULL, result, true, error);
	json_object_put(result);
	return -1;
}
