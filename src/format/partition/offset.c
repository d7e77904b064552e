/* SPDX-License-Identifier: GPL-2.0-or-later */
/* offset=SIZE: all of the input but its start. */
#include <inttypes.h>

#include "format/format.h"
#include "util/describe.h"
#include "util/size.h"

static struct node *offset_open(struct layer *layer, struct error *error)
{
	const uint64_t size_bytes = layer->input->line.size_bytes;
	struct node *node = NULL;

	if (layer->number >= size_bytes)
		error_format(error, ERROR_USAGE,
			     "offset=%s leaves nothing of %s, which has %" PRIu64 " bytes",
			     layer->argument, node_name(layer->input), size_bytes);
	else
		node = graph_add_linear(layer->graph, layer->input, layer->number,
					size_bytes - layer->number, error);
	/* Its size follows from the image's, which may grow. */
	if (node)
		node->identity = layer->argument;
	return node;
}

static int offset_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct node *node = offset_open(layer, error);

	if (!node)
		return -1;
	if (!describe_number(object, "offset_bytes", layer->number) ||
	    !describe_number(object, "size_bytes", node->line.size_bytes))
		return error_no_memory(error);
	return 0;
}

static int offset_measure(struct layer *layer, struct demand *demand, struct error *error)
{
	demand->size_bytes += layer->number;
	return 0;
}

static struct node *offset_create(struct layer *layer, const struct demand *demand,
				  struct error *error)
{
	return offset_open(layer, error);
}

static int offset_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	const struct node *node = offset_open(layer, error);

	if (!node || *size_bytes == 0)
		return node ? 0 : -1;
	if (*size_bytes < node->line.size_bytes)
		return format_refuse_shrinking("--size", node->line.size_bytes, error);
	*size_bytes += layer->number;
	return 0;
}

const struct format offset_format = {
	.name = "offset",
	.argument_name = "SIZE",
	.parse_argument = size_parse,
	.is_range = true,
	.open = offset_open,
	.describe = offset_describe,
	.maker = &(const struct format_maker){.measure = offset_measure, .create = offset_create},
	.grower = &(const struct format_grower){.plan = offset_plan_growth},
};
