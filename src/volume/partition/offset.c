/* SPDX-License-Identifier: GPL-2.0-or-later */
/* offset=SIZE: all of the device below but its start. */
#include "volume/partition/partition.h"

#include <inttypes.h>

#include "target/linear.h"
#include "util/describe.h"
#include "volume/size.h"

static int locate(const struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	const struct device *lower = layer->lower;

	if (layer->number >= lower->size_bytes)
		return error_set(error, ERROR_USAGE,
				 "offset=%s leaves nothing of %s, which has %" PRIu64 " bytes",
				 layer->argument, lower->name, lower->size_bytes);
	*size_bytes = lower->size_bytes - layer->number;
	return 0;
}

static struct device *offset_open(struct layer *layer, struct error *error)
{
	uint64_t size_bytes;

	if (locate(layer, &size_bytes, error) < 0)
		return NULL;
	layer->range_start_bytes = layer->number;
	return linear_open(layer->lower, layer->number, size_bytes, error);
}

static int offset_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	uint64_t size_bytes;

	if (locate(layer, &size_bytes, error) < 0)
		return -1;
	if (!describe_number(object, "offset_bytes", layer->number) ||
	    !describe_number(object, "size_bytes", size_bytes))
		return error_no_memory(error);
	return 0;
}

static int offset_measure(struct layer *layer, uint64_t *size_bytes, bool exact,
			  struct error *error)
{
	*size_bytes += layer->number;
	return 0;
}

static int offset_plan_growth(struct layer *layer, uint64_t *size_bytes, struct error *error)
{
	uint64_t present_bytes;

	if (locate(layer, &present_bytes, error) < 0)
		return -1;
	if (*size_bytes == 0)
		return 0;
	if (*size_bytes < present_bytes)
		return volume_refuse_shrinking("--size", present_bytes, error);
	*size_bytes += layer->number;
	return 0;
}

static const struct layer_ops offset_ops = {
	.open = offset_open,
	.describe = offset_describe,
	.measure = offset_measure,
	.create = offset_open,
	.plan_growth = offset_plan_growth,
};

const struct layer_kind offset_kind = {
	.name = "offset",
	.argument_name = "SIZE",
	.parse_argument = size_parse,
	.is_range = true,
	.ops = &offset_ops,
};
