/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume.h"

#include "format/md/md.h"
#include "metadata.h"
#include "target/mirror.h"
#include "target/raid.h"

static struct node *add_md(struct graph *graph, struct node **members, unsigned member_count,
			   struct error *error)
{
	static struct setup setup = {.action = ACTION_OPEN};
	struct layer layer = {.format = &md_format,
			      .setup = &setup,
			      .graph = graph,
			      .inputs = members,
			      .input_count = member_count};

	return md_format.open(&layer, error);
}

struct node *add_array(struct graph *graph, enum array_kind kind, const struct array_shape *shape,
		       uint64_t size_bytes, uint64_t region_bytes, struct node **members,
		       unsigned member_count, struct error *error)
{
	const uint64_t member_bytes = shape_member_bytes(shape, size_bytes);
	struct node *node;

	if (kind == KIND_MD)
		return add_md(graph, members, member_count, error);
	node = graph_add_line(graph, kind == KIND_RAID ? &raid_target : &mirror_target, size_bytes,
			      kind == KIND_RAID ? 2 * shape->members : shape->members + 1, error);
	if (node && kind == KIND_MIRROR) {
		*(struct mirror_parameters *)node->line.parameters = (struct mirror_parameters){
			.has_disk_log = true, .region_bytes = region_bytes};
		for (unsigned i = 0; i < shape->members; i++)
			node->line.inputs[i] = (struct line_input){members[i], DATA_AT,
								   .length_bytes = size_bytes};
		node->line.inputs[shape->members].node = members[shape->members];
	}
	for (unsigned i = 0; node && kind == KIND_RAID && i < shape->members; i++) {
		((struct raid_parameters *)node->line.parameters)->shape = *shape;
		raid_metadata(&node->line, i)->node =
			graph_add_linear(graph, members[i], 0, DATA_AT, error);
		raid_data(&node->line, i)->node =
			graph_add_linear(graph, members[i], DATA_AT, member_bytes, error);
	}
	return node;
}
