/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/md/nodes.h"

#include "format/md/cycle.h"
#include "target/blank.h"
#include "target/raid.h"
#include "target/striped.h"

static bool append(struct node *table, struct node *line)
{
	if (line)
		node_append(table, line);
	return line;
}

struct node *md_add_linear(struct graph *graph, const struct md_array *array, struct error *error)
{
	struct node *table = graph_add_table(graph, array->shape.members, error);

	for (unsigned i = 0; table && i < array->shape.members; i++) {
		const struct md_member *member = array->places[i];

		if (!append(table, graph_add_linear(graph, member->node,
						    member->superblock.data_offset_bytes,
						    md_striped_bytes(array, member), error)))
			return NULL;
	}
	return table;
}

struct node *md_add_striped(struct graph *graph, const struct md_array *array, unsigned stripes,
			    uint64_t stripe_bytes, struct error *error)
{
	struct node *node =
		graph_add_line(graph, &striped_target, stripes * stripe_bytes, stripes, error);

	if (node)
		((struct striped_parameters *)node->line.parameters)->chunk_bytes =
			array->shape.chunk_bytes;
	return node;
}

/*
 * A zone is striped over the members that reach beyond the zone before. The original layout picks a
 * chunk's member by its number in the array, and the alternate one by its number in the zone.
 */
struct node *md_add_raid0(struct graph *graph, const struct md_array *array,
			  enum md_raid0_layout layout, struct error *error)
{
	struct node *table = graph_add_table(graph, array->shape.members, error);

	if (array->shape.layout == MD_RAID0_ORIGINAL || array->shape.layout == MD_RAID0_ALTERNATE)
		layout = (enum md_raid0_layout)array->shape.layout;
	for (uint64_t start_bytes = 0; table;) {
		const struct md_member *members[ARRAY_MEMBERS_MAX];
		uint64_t end_bytes = UINT64_MAX, turn;
		unsigned count = 0;
		struct node *zone;

		for (unsigned i = 0; i < array->shape.members; i++) {
			const uint64_t member_bytes = md_striped_bytes(array, array->places[i]);

			if (member_bytes > start_bytes) {
				members[count++] = array->places[i];
				end_bytes = min_u64(end_bytes, member_bytes);
			}
		}
		if (!count)
			break;
		turn = table->line.size_bytes / array->shape.chunk_bytes % count;
		if (turn && layout == MD_RAID0_UNSTATED) {
			error_format(
				error, ERROR_UNSUPPORTED,
				"its members differ in size, and it does not record its layout; "
				"give --raid0-layout original if it was written by Linux before "
				"3.14, or else --raid0-layout alternate");
			return NULL;
		}
		zone = md_add_striped(graph, array, count, end_bytes - start_bytes, error);
		if (!append(table, zone))
			return NULL;
		for (unsigned i = 0; i < count; i++) {
			const struct md_member *member =
				members[layout == MD_RAID0_ORIGINAL ? (i + turn) % count : i];

			zone->line.inputs[i] = (struct line_input){
				member->node, member->superblock.data_offset_bytes + start_bytes,
				end_bytes - start_bytes, .device = NULL};
		}
		start_bytes = end_bytes;
	}
	return table;
}

/* A member's data. Its bad blocks fail, since they may read well and still be out of date. */
static struct node *add_leg(struct graph *graph, const struct md_member *member,
			    uint64_t size_bytes, struct error *error)
{
	const uint64_t start_bytes = member->superblock.data_offset_bytes;
	const uint64_t end_bytes = start_bytes + size_bytes;
	struct node *table = graph_add_table(graph, 2 * member->bad_range_count + 1, error);

	for (unsigned i = 0; table && i <= member->bad_range_count; i++) {
		struct md_range bad = {end_bytes, end_bytes};
		const uint64_t at_bytes = start_bytes + table->line.size_bytes;

		if (i < member->bad_range_count)
			bad = member->bad_ranges[i];
		bad.start_bytes = max_u64(at_bytes, min_u64(bad.start_bytes, end_bytes));
		bad.end_bytes = min_u64(bad.end_bytes, end_bytes);
		if (bad.start_bytes > at_bytes &&
		    !append(table, graph_add_linear(graph, member->node, at_bytes,
						    bad.start_bytes - at_bytes, error)))
			return NULL;
		if (bad.end_bytes > bad.start_bytes &&
		    !append(table, graph_add_line(graph, &error_target,
						  bad.end_bytes - bad.start_bytes, 0, error)))
			return NULL;
	}
	if (table) {
		table->name = node_name(member->node);
		table->table_name = "member";
	}
	return table;
}

struct node *md_add_raid_line(struct graph *graph, const struct md_array *array,
			      const struct array_shape *shape, uint64_t size_bytes,
			      struct error *error)
{
	struct node *node =
		graph_add_line(graph, &raid_target, size_bytes, 2 * shape->members, error);
	struct raid_parameters *raid = node ? node->line.parameters : NULL;

	if (!raid)
		return NULL;
	raid->shape = *shape;
	/* The kernel refuses to sync an array with a write hole. */
	raid->sync = array->is_dirty && !md_has_write_hole(array) ? RAID_SYNC : RAID_NOSYNC;
	raid->assembly = arena_allocate(&graph->arena, 1, sizeof(*raid->assembly), error);
	if (!raid->assembly)
		return NULL;
	raid->assembly->synced_bytes = UINT64_MAX;
	if (array->is_dirty)
		raid->assembly->synced_bytes =
			array->newest->synced_bytes < size_bytes ? array->newest->synced_bytes : 0;
	return node;
}

static bool overlap(uint64_t start_bytes, uint64_t length_bytes, uint64_t other_start_bytes,
		    uint64_t other_length_bytes)
{
	return start_bytes < other_start_bytes + other_length_bytes &&
	       other_start_bytes < start_bytes + length_bytes;
}

static bool plan_holder(const struct md_array *array, const struct md_member *member,
			struct intent_holder *holder)
{
	const struct md_superblock *own = &member->superblock;
	struct error ignored;
	uint64_t bitmap_bytes;

	md_plan_header(own, array->newest->events, &holder->headers[holder->header_count++]);
	if (!array->newest->has_bitmap)
		return true;
	if (!own->has_bitmap ||
	    intent_add_md_bitmap(holder, member->node->device, own->bitmap_offset_bytes,
				 array->newest->events, array->size_bytes, &ignored) < 0)
		return false;
	bitmap_bytes = INTENT_HEADER_BYTES + intent_bitmap_bytes(holder, array->size_bytes);
	return !overlap(own->bitmap_offset_bytes, bitmap_bytes, own->data_offset_bytes,
			array->size_bytes) &&
	       !overlap(own->bitmap_offset_bytes, bitmap_bytes, own->offset_bytes, SECTOR_BYTES);
}

static const char *find_bar_to_writing(const struct md_array *array)
{
	if (array->shape.level != 1)
		return "Lamina writes only linear arrays, RAID 0 and RAID 1";
	if (array->missing)
		return "the array is degraded: a member is missing, stale or not yet rebuilt";
	if (array->newest->is_clustered)
		return "the array belongs to a cluster";
	if (array->newest->events > UINT64_MAX - 2)
		return "the array's count of events cannot go any higher";
	for (const struct md_member *member = array->members; member; member = member->next) {
		if (member->standing == MD_REBUILDING || member->superblock.is_replacement)
			return "a member of the array is being replaced";
		if (member->bad_range_count)
			return "a member of the array has bad blocks";
		if (member->superblock.is_big_endian)
			return "the array was made on a big-endian machine";
	}
	return NULL;
}

/* A dirty array gets its holders too, for the sake of a repair. */
static int plan_writing(struct graph *graph, const struct md_array *array, struct node *node,
			struct error *error)
{
	const struct raid_parameters *raid = node->line.parameters;
	struct intent_holder *holders;

	node->unwritable = find_bar_to_writing(array);
	if (node->unwritable)
		return 0;
	holders = arena_allocate(&graph->arena, array->shape.members, sizeof(*holders), error);
	if (!holders)
		return -1;
	for (unsigned i = 0; i < array->shape.members; i++) {
		if (!plan_holder(array, array->places[i], &holders[i])) {
			node->unwritable = "a member's write-intent bitmap is damaged, or of an "
					   "unknown kind";
			return 0;
		}
		raid_metadata(&node->line, i)->node = array->places[i]->node;
		holders[i].input = (unsigned)(raid_metadata(&node->line, i) - node->line.inputs);
	}
	raid->assembly->holders = holders;
	if (array->is_dirty)
		node->unwritable = RAID_IS_DIRTY;
	return 0;
}

struct node *md_add_raid(struct graph *graph, const struct md_array *array, bool for_table,
			 struct error *error)
{
	const struct array_shape *shape = &array->shape;
	const uint64_t member_bytes = shape_member_bytes(shape, array->size_bytes);
	struct node *legs[ARRAY_MEMBERS_MAX] = {0};
	struct raid_parameters *raid;
	bool has_source = false;
	struct node *node;

	for (unsigned i = 0; i < shape->members; i++) {
		if (!array->places[i])
			continue;
		has_source |= !array->places[i]->superblock.is_write_mostly;
		legs[i] = add_leg(graph, array->places[i], member_bytes, error);
		if (!legs[i])
			return NULL;
	}
	if (for_table && (shape->level == 10 || !raid_type(shape)))
		return md_add_cycle(graph, array, legs, error);
	node = md_add_raid_line(graph, array, shape, array->size_bytes, error);
	if (!node)
		return NULL;
	raid = node->line.parameters;
	for (unsigned i = 0; i < shape->members; i++) {
		raid_data(&node->line, i)->node = legs[i];
		raid->is_write_mostly[i] = shape->level == 1 && has_source && legs[i] &&
					   array->places[i]->superblock.is_write_mostly;
	}
	if (plan_writing(graph, array, node, error) < 0)
		return NULL;
	if (!raid->assembly->holders)
		raid->assembly->unwritable = node->unwritable;
	return node;
}
