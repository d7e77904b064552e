/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the headers of a volume say, as JSON. */
#include "util/describe.h"
#include "volume/builder.h"
#include "volume/partition/partition.h"
#include "volume/table/assembly.h"

/* The volume's size is that of the last layer described, and null if that is not known. */
static int describe_layers(struct volume *volume, struct json_object *description,
			   struct error *error)
{
	struct json_object *layers = describe_array(description, "layers");

	if (!layers)
		return error_no_memory(error);
	if (volume->assembly && assembly_describe(volume->assembly, layers, error) < 0)
		return -1;
	for (unsigned i = 0; i < volume->stack.count; i++) {
		struct layer *layer = volume_layer(volume, i);
		struct json_object *item = describe_item(layers);
		struct json_object *size;

		if (!item || !describe_text(item, "layer", layer->kind->name))
			return error_no_memory(error);
		if (layer->kind->ops->describe(layer, item, error) < 0)
			return volume_explain(layer, error);
		size = json_object_object_get(item, "size_bytes");
		if (!(size ? describe_value(description, "size_bytes", json_object_get(size))
			   : describe_text(description, "size_bytes", NULL)))
			return error_no_memory(error);
		if (i + 1 < volume->stack.count && volume_open_layer(volume, i, error) < 0)
			return -1;
	}
	return 0;
}

static int describe(struct volume *volume, struct json_object *description, struct error *error)
{
	volume->stack.takes_disk = true;
	if (volume_open_store(volume, true, error) < 0)
		return -1;
	if (!description || !describe_text(description, "image", volume->store->name) ||
	    !describe_number(description, "image_bytes", volume->store->size_bytes) ||
	    !describe_number(description, "size_bytes", volume->store->size_bytes))
		return error_no_memory(error);
	if (describe_layers(volume, description, error) < 0)
		return -1;
	return volume->stack.is_disk ? partition_describe_disk(volume, description, error) : 0;
}

struct json_object *volume_describe(const struct volume_request *request, struct error *error)
{
	struct volume *volume = volume_new(request, error);
	struct json_object *description;

	if (!volume)
		return NULL;
	description = json_object_new_object();
	if (describe(volume, description, error) < 0)
		volume_abandon(volume);
	else if (volume_close(volume, error) == 0)
		return description;
	json_object_put(description);
	return NULL;
}
