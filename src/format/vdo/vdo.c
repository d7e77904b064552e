/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/vdo/vdo.h"

#include <string.h>

#include "target/vdo/layout.h"
#include "target/vdo/usage.h"
#include "util/hex.h"

/* clang-format off */
static const struct option_spec options[] = {
	{"physical-size", "SIZE", OPTION_IS_SIZE, ACTION_CREATE | ACTION_RESIZE,
	 "the space that the volume may occupy, its index included", .minimum = 1},
	{"slab-bits", "N", OPTION_IS_NUMBER, FOR_CREATING,
	 "a slab has 2^N blocks (default: to suit the size)",
	 .minimum = VDO_SLAB_BITS_MIN, VDO_SLAB_BITS_MAX},
	{"uds-memory-size", "GIB", OPTION_IS_TEXT, FOR_CREATING,
	 .help = "the index: 0.25 (default), 0.5, 0.75, 1, 2 and so on"},
	{"deduplication", "on|off", OPTION_IS_SWITCH, FOR_ALL,
	 .help = "store equal blocks once, in this run (default: on)"},
	{"compression", "on|off", OPTION_IS_SWITCH, FOR_ALL,
	 .help = "compress what is written in this run (default: on)"},
	{0},
};
/* clang-format on */

struct node *vdo_add_line(struct layer *layer, const struct vdo_disk *disk, struct error *error)
{
	struct node *node = graph_add_line(layer->graph, &vdo_target, 0, 1, error);
	struct vdo_parameters *vdo = node ? node->line.parameters : NULL;

	if (!node)
		return NULL;
	node->line.inputs->node = layer->input;
	vdo_line_settle(&node->line, &disk->super);
	vdo->deduplication = option_number_or(&layer->options, "deduplication", true);
	vdo->compression = option_number_or(&layer->options, "compression", true);
	node->identity =
		arena_print(&layer->graph->arena, error, "%s",
			    hex_encode(disk->geometry.uuid, sizeof(disk->geometry.uuid)).text);
	return node->identity ? node : NULL;
}

/*
 * dm-vdo offers sectors of 4096 bytes, or of 512 at some cost. Contents that cannot be examined get
 * the smaller, on which all but a partition table for large sectors work.
 */
static struct node *add_line_for_kernel(struct layer *layer, struct vdo_disk *disk,
					struct vdo_usage *usage, struct error *error)
{
	struct contents contents;
	struct device *device;
	struct node *node;

	if (vdo_disk_load(disk, layer->lower, error) < 0 || vdo_disk_check_size(disk, error) < 0 ||
	    vdo_measure_usage(disk, usage, error) < 0)
		return NULL;
	node = vdo_add_line(layer, disk, error);
	if (!node || usage->logical_blocks == 0)
		return node;
	device = graph_open(layer->graph, node, error);
	if (!device || probe_device(device, &contents, error) < 0) {
		contents.sector_bytes = SECTOR_BYTES;
		if (error->kind == ERROR_MEMORY)
			return NULL;
	}
	if (contents.sector_bytes < VDO_BLOCK_BYTES)
		((struct vdo_parameters *)node->line.parameters)->sector_bytes = SECTOR_BYTES;
	return node;
}

static struct node *vdo_open(struct layer *layer, struct error *error)
{
	struct vdo_usage usage;
	struct vdo_disk disk;

	if (layer->node)
		return layer->node;
	if (layer->setup->action == ACTION_TABLE)
		return add_line_for_kernel(layer, &disk, &usage, error);
	return vdo_disk_load(&disk, layer->lower, error) < 0 ? NULL
							     : vdo_add_line(layer, &disk, error);
}

static int vdo_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct node_store *store = layer->input->store;
	/* Anything but a block device needs a loop device or a mapping, yet to be made. */
	const bool is_device = store && S_ISBLK(store->file.st_mode) && store->image[0] == '/' &&
			       !strpbrk(store->image, " \t\n\\");
	struct vdo_usage usage;
	struct vdo_disk disk;

	layer->node = add_line_for_kernel(layer, &disk, &usage, error);
	if (!layer->node || vdo_report(&disk, &usage, object, error) < 0)
		return -1;
	return vdo_line_describe(&layer->node->line, is_device ? store->image : "DEVICE", object,
				 error);
}

static int vdo_describe_in_use(struct layer *layer, struct json_object *object, struct error *error)
{
	return vdo_report_in_use(layer->node->device, object, error);
}

const struct format vdo_format = {
	.name = "vdo",
	.options = options,
	.signatures = (const char *const[]){TYPE_VDO, NULL},
	.signature_title = "VDO signature",
	.open = vdo_open,
	.describe = vdo_describe,
	.describe_in_use = vdo_describe_in_use,
	.maker = &vdo_maker,
	.grower = &vdo_grower,
};
