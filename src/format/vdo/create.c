/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A new vdo layer: its sizes, from the options. The layer's state is a struct new_vdo. */
#include "format/vdo/vdo.h"

#include <inttypes.h>
#include <string.h>

#include "target/vdo/index/shape.h"
#include "target/vdo/layout.h"
#include "util/size.h"

/* vdoformat's default, which larger volumes keep until they would have too many slabs. */
#define USUAL_SLAB_BITS 19
/* What is left after the last whole slab is wasted. */
#define SLABS_WANTED 16
#define DEFAULT_INDEX_MEMORY (-256)

struct new_vdo {
	struct vdo_layout layout; /* A size that is still 0 gets its default. */
	struct vdo_disk disk;
};

static int parse_index_memory(const char *text, int32_t *memory, struct error *error)
{
	static const char *const quarters[] = {"0.25", "0.5", "0.75"};
	uint64_t gib;

	for (int32_t i = 0; i < (int32_t)ARRAY_LENGTH(quarters); i++) {
		if (strcmp(text, quarters[i]) == 0) {
			*memory = -256 * (i + 1);
			return 0;
		}
	}
	if (size_parse_number(text, &gib, error) < 0 || gib < 1 || gib > UDS_MEMORY_GIB_MAX)
		return error_set(error, ERROR_USAGE,
				 "--uds-memory-size: '%s' is not 0.25, 0.5, 0.75 or a whole number "
				 "from 1 to %d",
				 text, UDS_MEMORY_GIB_MAX);
	*memory = (int32_t)gib;
	return 0;
}

int vdo_size_to_blocks(const char *option, uint64_t bytes, uint64_t blocks_max, uint64_t *blocks,
		       struct error *error)
{
	*blocks = bytes / VDO_BLOCK_BYTES;
	if (bytes % VDO_BLOCK_BYTES)
		return error_set(error, ERROR_USAGE,
				 "%s must be whole VDO blocks: a multiple of %" PRIu64 " bytes",
				 option, VDO_BLOCK_BYTES);
	if (*blocks > blocks_max)
		return error_set(error, ERROR_USAGE,
				 "%s is too large; VDO's maximum is %" PRIu64 "T", option,
				 blocks_max * VDO_BLOCK_BYTES / GIB / KIB);
	return 0;
}

static int read_options(const struct layer *layer, struct vdo_layout *layout, struct error *error)
{
	const char *memory = layer_option(layer, "uds-memory-size").text;
	struct option_value slab_bits = layer_option(layer, "slab-bits");
	struct uds_shape shape;

	layout->journal_blocks = VDO_DEFAULT_JOURNAL_BLOCKS;
	layout->index_memory = DEFAULT_INDEX_MEMORY;
	if (memory && parse_index_memory(memory, &layout->index_memory, error) < 0)
		return -1;
	uds_shape_of_memory(layout->index_memory, false, &shape);
	layout->index_blocks = shape.blocks;
	if (slab_bits.text)
		layout->slab_blocks = UINT64_C(1) << slab_bits.number;
	return vdo_size_to_blocks("--physical-size", layer_option(layer, "physical-size").number,
				  VDO_PHYSICAL_BLOCKS_MAX, &layout->physical_blocks, error);
}

static struct new_vdo *creation_of(struct layer *layer, struct error *error)
{
	struct new_vdo *creation = layer->state;

	if (creation)
		return creation;
	creation = layer->state = layer_allocate(layer, sizeof(*creation), error);
	return creation && read_options(layer, &creation->layout, error) == 0 ? creation : NULL;
}

static void default_slabs(struct vdo_layout *layout, uint64_t room_blocks)
{
	unsigned bits = VDO_SLAB_BITS_MIN;

	while (bits < USUAL_SLAB_BITS && room_blocks >> (bits + 1) >= SLABS_WANTED)
		bits++;
	while (bits < VDO_SLAB_BITS_MAX && room_blocks >> bits > VDO_SLABS_MAX)
		bits++;
	if (!layout->slab_blocks)
		layout->slab_blocks = UINT64_C(1) << bits;
}

/* Room for contents that neither deduplicate nor compress. */
static int default_physical(struct vdo_layout *layout, struct error *error)
{
	uint64_t slabs;

	default_slabs(layout, layout->logical_blocks + layout->logical_blocks / 16);
	/* A block that is overwritten needs its new place before the old one is free. */
	slabs = vdo_layout_slabs_for(layout) + 1;
	layout->physical_blocks = vdo_layout_blocks(layout, slabs);
	if (slabs > VDO_SLABS_MAX || layout->physical_blocks > VDO_PHYSICAL_BLOCKS_MAX)
		return error_set(error, ERROR_USAGE,
				 "%d slabs of %s cannot hold all of %s; give --physical-size",
				 VDO_SLABS_MAX,
				 size_format(layout->slab_blocks * VDO_BLOCK_BYTES).text,
				 size_format(layout->logical_blocks * VDO_BLOCK_BYTES).text);
	return 0;
}

static int fit_slabs(struct vdo_layout *layout, struct error *error)
{
	uint64_t fixed_blocks = vdo_layout_blocks(layout, 0);
	uint64_t bytes = layout->physical_blocks * VDO_BLOCK_BYTES;
	uint64_t least_bytes;

	default_slabs(layout, max_u64(layout->physical_blocks, fixed_blocks) - fixed_blocks);
	least_bytes = vdo_layout_blocks(layout, 1) * VDO_BLOCK_BYTES;
	if (bytes < least_bytes)
		return error_set(
			error, ERROR_USAGE,
			"a physical size of %s is too small for VDO: the minimum is %" PRIu64
			" bytes (%" PRIu64 "M will do), with an index of %s and a slab of %s",
			size_format(bytes).text, least_bytes, round_up(least_bytes, MIB) / MIB,
			size_format(layout->index_blocks * VDO_BLOCK_BYTES).text,
			size_format(layout->slab_blocks * VDO_BLOCK_BYTES).text);
	if (layout->physical_blocks >= vdo_layout_blocks(layout, VDO_SLABS_MAX + 1))
		return error_set(error, ERROR_USAGE,
				 "a physical size of %s needs more than VDO's %d slabs; give a "
				 "larger --slab-bits, or leave it out",
				 size_format(bytes).text, VDO_SLABS_MAX);
	return 0;
}

static int vdo_measure(struct layer *layer, struct demand *demand, struct error *error)
{
	uint64_t *size_bytes = &demand->size_bytes;
	struct new_vdo *creation = creation_of(layer, error);
	struct vdo_layout *layout = creation ? &creation->layout : NULL;

	if (!layout ||
	    vdo_size_to_blocks("--size",
			       demand->is_exact ? *size_bytes
						: round_up(*size_bytes, VDO_BLOCK_BYTES),
			       VDO_LOGICAL_BLOCKS_MAX, &layout->logical_blocks, error) < 0)
		return -1;
	if (!layer_has(layer, "physical-size")) {
		if (demand->lower_is_fixed || !layout->logical_blocks)
			return 0;
		if (default_physical(layout, error) < 0)
			return -1;
	}
	*size_bytes = layout->physical_blocks * VDO_BLOCK_BYTES;
	return fit_slabs(layout, error);
}

static struct node *vdo_create(struct layer *layer, const struct demand *demand,
			       struct error *error)
{
	struct new_vdo *creation = creation_of(layer, error);
	uint64_t room_blocks = layer->input->line.size_bytes / VDO_BLOCK_BYTES;
	struct vdo_layout *layout = creation ? &creation->layout : NULL;
	struct node *node;

	if (!layout)
		return NULL;
	if (!layout->physical_blocks)
		layout->physical_blocks = min_u64(room_blocks, VDO_PHYSICAL_BLOCKS_MAX);
	if (layout->physical_blocks > room_blocks) {
		error_format(error, ERROR_IO,
			     "no space on %s: it holds %" PRIu64
			     " bytes, which is less than --physical-size",
			     node_name(layer->input), layer->input->line.size_bytes);
		return NULL;
	}
	if (fit_slabs(layout, error) < 0)
		return NULL;
	vdo_layout_plan(layout, &creation->disk);
	node = vdo_add_line(layer, &creation->disk, error);
	if (node)
		((struct vdo_parameters *)node->line.parameters)->geometry =
			&creation->disk.geometry;
	return node;
}

static int vdo_begin(struct layer *layer, struct error *error)
{
	struct new_vdo *creation = layer->state;

	creation->disk.device = layer->lower;
	return vdo_layout_write(&creation->disk, error);
}

static int vdo_commit(struct layer *layer, struct error *error)
{
	const struct new_vdo *creation = layer->state;

	return vdo_layout_publish(&creation->disk, error);
}

const struct format_maker vdo_maker = {
	.is_thin = true,
	.measure = vdo_measure,
	.create = vdo_create,
	.begin = vdo_begin,
	.commit = vdo_commit,
};
