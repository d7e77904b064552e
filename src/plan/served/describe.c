/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What `info` shows of a volume that is being served. */
#include <stdlib.h>
#include <string.h>

#include "block/valve.h"
#include "graph/walk.h"
#include "plan/served/served.h"
#include "util/describe.h"

/* Given a key or a root hash, a format would try it by opening the volume a second time. */
static int describe_header(const struct layer *layer, struct json_object *item)
{
	struct option_setting settings[OPTIONS_MAX];
	struct layer twin = *layer;
	struct error ignored;

	/* To make the volume read-only, the device that its state knows of has been replaced. */
	if (layer->graph->is_looking && layer->input->kind != NODE_STORE)
		twin.state = NULL;
	twin.options = (struct options){settings, 0};
	for (unsigned i = 0; i < layer->options.count; i++) {
		const struct option_spec *spec = layer->options.settings[i].spec;

		if (spec->type != OPTION_IS_KEY && !strstr(spec->name, "root-hash"))
			settings[twin.options.count++] = layer->options.settings[i];
	}
	if (layer_bind(&twin, layer->inputs, layer->input_count, &ignored) < 0)
		return -1;
	return layer->format->describe(&twin, item, &ignored);
}

/* A header that cannot be described is no reason not to serve, so its layer has only a name. */
struct json_object *plan_read_headers(struct plan *plan)
{
	struct json_object *headers = json_object_new_array();

	for (unsigned i = 0; headers && i < plan->stack.count; i++) {
		const struct layer *layer = &plan->stack.layers[i];
		struct json_object *item = describe_item(headers);

		if (!item || !describe_text(item, "layer", layer->format->name)) {
			json_object_put(headers);
			return NULL;
		}
		if (!layer->format->describe_in_use)
			describe_header(layer, item);
	}
	return headers;
}

static int record_part(struct plan *plan, const char *kind, uint64_t size_bytes,
		       const struct node *table, const struct line_input *place,
		       struct error *error)
{
	struct json_object *item = json_object_new_object();

	return setup_record(
		&plan->setup, "layers", item,
		item && describe_text(item, "layer", kind) &&
			(!table || (describe_text(item, "table_name", table->table_name) &&
				    describe_number(item, "line", place->node->line_number) &&
				    describe_number(item, "start_bytes", place->offset_bytes))) &&
			describe_number(item, "size_bytes", size_bytes),
		error);
}

/* Their targets cannot describe them any more: the keys are gone, and the metadata is in use. */
static int record_lines(struct plan *plan, struct error *error)
{
	struct node_list list;
	int status = graph_walk(&plan->setup.graph, plan->bases[0], NULL, &list, error);

	for (size_t i = 0; status == 0 && i < list.count; i++) {
		const struct node *table = list.nodes[i];

		for (unsigned j = 0;
		     status == 0 && table->kind == NODE_TABLE && j < table->line.input_count; j++) {
			const struct line_input *place = &table->line.inputs[j];
			const struct line *line = &place->node->line;

			status = record_part(plan, line->target->name, line->size_bytes, table,
					     place, error);
		}
	}
	free(list.nodes);
	return status;
}

int plan_describe_in_use(struct plan *plan, const struct device *valve, struct json_object *headers,
			 struct error *error)
{
	const struct layer *container = plan->containers[0].layer;
	const struct node *base = plan->bases[0];
	struct json_object *head;

	if (!headers)
		return error_no_memory(error);
	for (unsigned i = 0; i < plan->stack.count; i++) {
		struct layer *layer = &plan->stack.layers[i];

		if (layer->format->describe_in_use &&
		    layer->format->describe_in_use(layer, json_object_array_get_idx(headers, i),
						   error) < 0)
			return -1;
	}
	head = json_object_new_object();
	if (setup_record(&plan->setup, NULL, head,
			 head && describe_text(head, "image", node_name(base)) &&
				 describe_number(
					 head, "image_bytes",
					 (container ? container->input : base)->line.size_bytes) &&
				 describe_number(head, "size_bytes", valve->size_bytes) &&
				 describe_flag(head, "read_only", valve_lower(valve)->read_only),
			 error) < 0 ||
	    setup_record_list(&plan->setup, "layers", error) < 0 ||
	    (container && record_part(plan, container->format->name, base->line.size_bytes, NULL,
				      NULL, error) < 0) ||
	    record_lines(plan, error) < 0)
		return -1;
	return plan_record_items(plan, "layers", headers, error);
}
