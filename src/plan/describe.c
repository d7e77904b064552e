/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a volume is: by its headers, by the probe, and as tables. */
#include <stdio.h>
#include <stdlib.h>

#include "graph/print.h"
#include "graph/walk.h"
#include "plan/actions.h"
#include "plan/images.h"
#include "plan/served/ask.h"
#include "util/describe.h"

/* The volume's size is that of the last layer described, and null if that is not known. */
static int describe_layer(struct layer *layer, bool is_top, void *layers, struct error *error)
{
	struct json_object *item = describe_item(layers);

	if (!item || !describe_text(item, "layer", layer->format->name))
		return error_no_memory(error);
	if (layer->format->describe(layer, item, error) < 0)
		return layer_explain(layer, error);
	return is_top ? 0 : layer_open(layer, error);
}

static bool describe_inputs(const struct line *line, struct json_object *object)
{
	struct json_object *array = describe_array(object, "devices");

	for (unsigned i = 0; array && i < line->input_count; i++) {
		const struct line_input *input = &line->inputs[i];
		struct json_object *item = describe_item(array);

		if (!item ||
		    !describe_text(item, "device", input->node ? input->device->name : NULL) ||
		    !describe_number(item, "offset_bytes", input->offset_bytes))
			return false;
	}
	return array;
}

static struct json_object *describe_line(const struct node *table, const struct line_input *place,
					 struct error *error)
{
	const struct line *line = &place->node->line;
	struct json_object *object = json_object_new_object();
	int status = 0;

	if (!object || !describe_text(object, "layer", line->target->name) ||
	    !describe_text(object, "table_name", table->table_name) ||
	    !describe_number(object, "line", place->node->line_number) ||
	    !describe_number(object, "start_bytes", place->offset_bytes) ||
	    !describe_number(object, "size_bytes", line->size_bytes))
		status = error_no_memory(error);
	if (status == 0 && line->target->describe &&
	    line->target->describe(line, object, error) < 0)
		status = node_blame(place->node, error);
	if (status == 0 && !describe_inputs(line, object))
		status = error_no_memory(error);
	if (status == 0)
		return object;
	json_object_put(object);
	return NULL;
}

/*
 * The lines that can fail are described in a first pass, and kept, so that a failure comes before
 * any record. The others, of which there can be very many, are described as they are recorded.
 */
static int describe_lines(struct plan *plan, struct node_list list, struct json_object *kept,
			  bool is_first_pass, struct error *error)
{
	size_t taken = 0;
	int status = 0;

	for (size_t i = 0; status == 0 && i < list.count; i++) {
		const struct node *table = list.nodes[i];

		for (unsigned j = 0;
		     status == 0 && table->kind == NODE_TABLE && j < table->line.input_count; j++) {
			const bool is_kept = table->line.inputs[j].node->line.target->open;
			struct json_object *item;

			if (is_first_pass && !is_kept)
				continue;
			item = is_kept && !is_first_pass
				       ? json_object_get(json_object_array_get_idx(kept, taken++))
				       : describe_line(table, &table->line.inputs[j], error);
			if (!item)
				status = -1;
			else if (!is_first_pass)
				status = setup_record(&plan->setup, "layers", item, true, error);
			else if (!describe_element(kept, item))
				status = error_no_memory(error);
		}
	}
	return status;
}

/* Describes any container too. One that is locked, or names other files, is not entered. */
static int choose_layers(struct plan *plan, const struct format **parts, struct json_object *layers,
			 struct error *error)
{
	const struct plan_container *container = &plan->containers[0];

	if (container->obstacle && container->obstacle->kind != ERROR_USAGE) {
		*error = *container->obstacle;
		return -1;
	}
	plan->is_settled |= container->obstacle != NULL;
	if (plan_choose_layers(plan, parts, error) < 0)
		return -1;
	return container->layer ? describe_layer(container->layer, true, layers, error) : 0;
}

/* Each part's --stack starts from what the image holds, so it needs that word in front. */
static bool spell_from_image(struct json_object *head, const char *word)
{
	struct json_object *parts = json_object_object_get(head, "partitions");

	for (size_t i = 0; word && parts && i < json_object_array_length(parts); i++) {
		struct json_object *part = json_object_array_get_idx(parts, i);
		const char *rest = json_object_get_string(json_object_object_get(part, "stack"));
		char stack[128];

		snprintf(stack, sizeof(stack), "%s,%s", word, rest ? rest : "");
		if (rest && !describe_text(part, "stack", stack))
			return false;
	}
	return true;
}

static int describe_image(struct plan *plan, const struct format *parts, struct json_object *layers,
			  struct json_object *head, struct error *error)
{
	const struct device *image = graph_open(&plan->setup.graph, plan->bases[0], error);
	const size_t count = json_object_array_length(layers);
	struct json_object *size =
		count ? json_object_object_get(json_object_array_get_idx(layers, count - 1),
					       "size_bytes")
		      : NULL;
	const struct layer *container = plan->containers[0].layer;
	struct layer *layer;

	if (!image)
		return -1;
	if (!describe_text(head, "image", image->name) ||
	    !describe_number(head, "image_bytes",
			     container ? container->lower->size_bytes : image->size_bytes) ||
	    !(size	       ? describe_value(head, "size_bytes", json_object_get(size))
	      : count || parts ? describe_text(head, "size_bytes", NULL)
			       : describe_number(head, "size_bytes", image->size_bytes)))
		return error_no_memory(error);
	if (!parts)
		return 0;
	layer = stack_make_found_layer(&plan->stack, &plan->setup, parts, error);
	if (!layer ||
	    layer_bind(layer, plan->bases, parts->gathers ? plan->base_count : 1, error) < 0)
		return -1;
	if (stack_check_options_used(&plan->stack, &plan->setup, error) < 0)
		return error_prefix(error, "%s holds several volumes, which are only listed",
				    image->name);
	if (parts->describe(layer, head, error) < 0)
		return -1;
	return spell_from_image(head, images_stack(plan, 0)) ? 0 : error_no_memory(error);
}

static int describe(struct plan *plan, struct json_object *head, struct json_object *layers,
		    struct json_object *lines, struct error *error)
{
	struct setup *setup = &plan->setup;
	const struct format *parts = NULL;
	struct node_list list;

	if (option_given(&setup->options, "admin"))
		return ask_server(setup, ADMIN_INFO, error);
	plan->only_looks = true;
	if (setup_guard_standard_output(setup, error) < 0 ||
	    plan_open_bases(plan, true, error) < 0 ||
	    choose_layers(plan, &parts, layers, error) < 0 ||
	    plan_climb(plan, plan->stack.count, describe_layer, layers, error) < 0 ||
	    describe_image(plan, parts, layers, head, error) < 0 ||
	    graph_walk(&setup->graph, plan->bases[0], NULL, &list, error) < 0 ||
	    !arena_adopt(&setup->graph.arena, (void *)list.nodes, free, error) ||
	    describe_lines(plan, list, lines, true, error) < 0 ||
	    setup_record(setup, NULL, json_object_get(head), true, error) < 0 ||
	    setup_record_list(setup, "layers", error) < 0 ||
	    describe_lines(plan, list, lines, false, error) < 0)
		return -1;
	return plan_record_items(plan, "layers", layers, error);
}

int plan_describe(struct plan *plan, struct error *error)
{
	struct json_object *head = json_object_new_object();
	struct json_object *layers = json_object_new_array(), *lines = json_object_new_array();
	int status = head && layers && lines ? describe(plan, head, layers, lines, error)
					     : error_no_memory(error);

	json_object_put(lines);
	json_object_put(layers);
	json_object_put(head);
	return status;
}

int plan_probe(struct plan *plan, struct error *error)
{
	struct json_object *object;
	struct contents contents;
	struct device *device;

	plan->is_settled = true;
	device = plan_open(plan, error);
	if (!device || probe_device(device, &contents, error) < 0)
		return -1;
	object = json_object_new_object();
	return setup_record(&plan->setup, NULL, object,
			    object && describe_if_set(object, "type", contents.type) &&
				    describe_if_set(object, "uuid", contents.uuid) &&
				    describe_if_set(object, "label", contents.label) &&
				    describe_number(object, "size_bytes", device->size_bytes),
			    error);
}

static int open_for_printing(struct layer *layer, bool is_top, void *context, struct error *error)
{
	layer->skips_key = is_top && !option_given(&layer->setup->options, "showkeys") &&
			   !key_is_given(&layer->options);
	return layer_open(layer, error);
}

static int record_line(void *setup, const char *text, struct error *error)
{
	struct json_object *object = json_object_new_object();

	return setup_record(setup, "lines", object, object && describe_text(object, "text", text),
			    error);
}

int plan_table(struct plan *plan, struct error *error)
{
	struct setup *setup = &plan->setup;

	if (setup_guard_standard_output(setup, error) < 0 ||
	    plan_open_bases(plan, true, error) < 0 || plan_choose_layers(plan, NULL, error) < 0 ||
	    plan_climb(plan, plan->stack.count, open_for_printing, NULL, error) < 0 ||
	    graph_open_inputs(&setup->graph, plan_top(plan), error) < 0)
		return -1;
	return graph_print(&setup->graph, plan_top(plan), option_given(&setup->options, "showkeys"),
			   record_line, setup, error);
}
