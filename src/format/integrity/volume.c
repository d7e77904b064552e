/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/integrity/volume.h"

#include <inttypes.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "block/pass.h"
#include "target/integrity/journal.h"
#include "util/describe.h"
#include "util/random.h"

/* All of these are Linux's. */
#define DEFAULT_INTERLEAVE_SECTORS 32768
#define DEFAULT_BIT_BYTES (16 * MIB)
#define DEFAULT_JOURNAL_MAX_BYTES (64 * MIB)
#define DEFAULT_JOURNAL_SHARE 128

/* Between two reports of progress. */
#define WIPE_STEP_BYTES (64 * MIB)

int integrity_plan(struct integrity_layout *layout, const struct integrity_choices *choices,
		   uint64_t bytes, bool has_room, struct error *error)
{
	const uint64_t journal_bytes =
		choices->journal_bytes
			? choices->journal_bytes
			: min_u64(DEFAULT_JOURNAL_MAX_BYTES, bytes / DEFAULT_JOURNAL_SHARE);

	/* A volume that was measured keeps its journal, so that it still has its size. */
	if (!layout->sections) {
		*layout = (struct integrity_layout){
			.flags = INTEGRITY_FIXED_PADDING |
				 (choices->is_salted ? INTEGRITY_SALTED : 0U) |
				 (choices->has_journal_mac ? INTEGRITY_JOURNAL_MAC : 0U),
			.block_bytes = choices->block_bytes,
			.tag_bytes = choices->tag_bytes,
			.interleave_shift = 63 - (unsigned)__builtin_clzll(
							 choices->interleave_sectors
								 ? choices->interleave_sectors
								 : DEFAULT_INTERLEAVE_SECTORS),
			.bitmap_shift =
				(unsigned)__builtin_ctzll(DEFAULT_BIT_BYTES / choices->block_bytes),
		};
		if (choices->is_salted &&
		    random_fill(layout->salt, sizeof(layout->salt), error) < 0)
			return -1;
		integrity_layout_derive(layout);
		layout->sections = (uint32_t)max_u64(1, journal_bytes / layout->section_bytes);
		integrity_layout_derive(layout);
	}
	layout->size_bytes = layout->tagged_bytes =
		has_room ? integrity_capacity_bytes(layout, bytes)
			 : round_up(bytes, INTEGRITY_SIZE_UNIT_BYTES);
	if (!layout->size_bytes)
		return error_set(
			error, ERROR_USAGE,
			"%" PRIu64 " bytes are too few for dm-integrity's journal and tags", bytes);
	return 0;
}

int integrity_measure(struct integrity_layout *layout, const struct integrity_choices *choices,
		      struct demand *demand, struct error *error)
{
	if (demand->is_exact && demand->size_bytes % INTEGRITY_SIZE_UNIT_BYTES)
		return error_set(error, ERROR_USAGE,
				 "with integrity, --size must be a multiple of 4096 bytes");
	if (integrity_plan(layout, choices, demand->size_bytes, false, error) < 0)
		return -1;
	demand->size_bytes = integrity_extent_bytes(layout);
	return 0;
}

struct node *integrity_add_line(struct layer *layer, const struct integrity_layout *layout,
				uint64_t offset_bytes, struct node *data,
				const struct integrity_parameters *parameters, struct error *error)
{
	struct node *node = graph_add_line(layer->graph, &integrity_target, layout->size_bytes,
					   data ? 2 : 1, error);
	struct integrity_parameters *integrity = node ? node->line.parameters : NULL;

	if (!node)
		return NULL;
	*integrity = *parameters;
	if (layer_has(layer, "integrity-no-journal") && integrity->mode == INTEGRITY_JOURNAL)
		integrity->mode = INTEGRITY_DIRECT;
	integrity->tag_bytes = layout->tag_bytes;
	integrity->fix_padding = layout->flags & INTEGRITY_FIXED_PADDING;
	integrity->fix_hmac = layout->flags & INTEGRITY_SALTED;
	node->line.sector_bytes = layout->block_bytes;
	node->line.inputs[0] = (struct line_input){data, .length_bytes = layout->size_bytes};
	node->line.inputs[data ? 1 : 0] = (struct line_input){
		layer->input, offset_bytes, .length_bytes = integrity_extent_bytes(layout)};
	integrity_line_settle(&node->line);
	return node;
}

int integrity_begin(struct layer *layer, const struct integrity_layout *layout,
		    uint64_t offset_bytes, bool wipes, struct error *error)
{
	struct integrity_journal journal = {layout, layer->lower, .offset_bytes = offset_bytes};
	int status = device_zero(layer->lower, offset_bytes, INTEGRITY_SUPER_BYTES, error);
	struct device *top;
	struct pass pass;

	if (status == 0)
		status = integrity_journal_format(&journal, error);
	free(journal.buffer);
	if (status < 0 || !wipes)
		return status;
	top = graph_open(layer->graph, layer->node, error);
	if (!top)
		return -1;
	pass_init(&pass, &layer->setup->hooks, top->size_bytes);
	for (uint64_t at = 0; at < top->size_bytes; at += WIPE_STEP_BYTES) {
		const uint64_t bytes = min_u64(WIPE_STEP_BYTES, top->size_bytes - at);

		if (device_zero(top, at, bytes, error) < 0 ||
		    copy_report(&pass.options, at + bytes, error) < 0)
			return -1;
	}
	return 0;
}

bool integrity_report(const struct integrity_layout *layout, struct json_object *object)
{
	return describe_number(object, "size_bytes", layout->size_bytes) &&
	       describe_number(object, "sector_bytes", layout->block_bytes) &&
	       describe_number(object, "tag_bytes", layout->tag_bytes) &&
	       describe_number(object, "journal_bytes", layout->journal_bytes) &&
	       describe_number(object, "interleave_sectors",
			       layout->interleave_shift ? UINT64_C(1) << layout->interleave_shift
							: 0) &&
	       describe_number(object, "tagged_bytes", layout->tagged_bytes) &&
	       describe_flag(object, "journal_mac", layout->flags & INTEGRITY_JOURNAL_MAC) &&
	       describe_flag(object, "dirty_bitmap", layout->flags & INTEGRITY_DIRTY_BITMAP);
}
