/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * dm-raid has no name for most of md's layouts of RAID 6, and without metadata devices it forgets
 * the layout of a RAID 10. But each layout repeats in a cycle. A column is the chunks that have one
 * place in all cycles. Unstriped lines cut the columns out of the members, simpler arrays protect
 * them, and a striped line joins them. Linear lines have the last cycle, if it is not whole.
 */
#include "format/md/cycle.h"

#include "format/md/nodes.h"
#include "target/raid.h"
#include "target/unstriped.h"

struct cycle {
	struct graph *graph;
	const struct md_array *array;
	struct node *const *legs;
	struct node *rows; /* RAID 6: the array of the column that was added last. */
};

/* That many chunks of the input, from an offset on, each a stride of chunks after the last. */
static struct node *add_every(const struct cycle *cycle, struct node *input, uint64_t offset_bytes,
			      unsigned stride, uint64_t chunks, struct error *error)
{
	const uint64_t chunk_bytes = cycle->array->shape.chunk_bytes;
	struct node *node =
		graph_add_line(cycle->graph, &unstriped_target, chunks * chunk_bytes, 1, error);

	if (node) {
		*(struct unstriped_parameters *)node->line.parameters =
			(struct unstriped_parameters){stride, 0, chunk_bytes};
		*node->line.inputs =
			(struct line_input){.node = input, .offset_bytes = offset_bytes};
	}
	return node;
}

static struct node *add_array(const struct cycle *cycle, const struct array_shape *shape,
			      const struct spot *spots, unsigned stride, uint64_t chunks,
			      struct error *error)
{
	const uint64_t leg_bytes = chunks * cycle->array->shape.chunk_bytes;
	struct node *node = md_add_raid_line(cycle->graph, cycle->array, shape,
					     shape_size_bytes(shape, leg_bytes), error);
	struct raid_parameters *raid = node ? node->line.parameters : NULL;

	if (!raid)
		return NULL;
	raid->assembly->unwritable = "it is only for printing";
	raid->assembly->synced_bytes = cycle->array->is_dirty ? 0 : UINT64_MAX;
	for (unsigned i = 0; i < shape->members; i++) {
		struct node *leg = cycle->legs[spots[i].member];
		struct line_input *input = raid_data(&node->line, i);

		if (!leg)
			continue;
		input->node = add_every(cycle, leg, spots[i].offset_bytes, stride, chunks, error);
		if (!input->node)
			return NULL;
	}
	return node;
}

/* It is a RAID 1 of its copies. */
static struct node *add_raid10_column(struct cycle *cycle, unsigned column, uint64_t chunks,
				      struct error *error)
{
	const struct array_shape *shape = &cycle->array->shape;
	const struct array_shape mirror = {.level = 1, .members = shape_copies(shape)};
	const uint64_t member_bytes = shape_member_bytes(shape, cycle->array->size_bytes);
	struct spot spots[ARRAY_MEMBERS_MAX];

	for (unsigned copy = 0; copy < mirror.members; copy++)
		spots[copy] = shape_locate(shape, member_bytes, column * shape->chunk_bytes, copy);
	return add_array(cycle, &mirror, spots,
			 shape->layout & LAYOUT_OFFSET ? mirror.members : shape_near_copies(shape),
			 chunks, error);
}

/* The rows that have their parity on the same members are a RAID 6 whose parity stays put. */
static struct node *add_raid6_column(struct cycle *cycle, unsigned column, uint64_t chunks,
				     struct error *error)
{
	const struct array_shape *shape = &cycle->array->shape;
	const unsigned width = shape->members - 2, index = column % width;
	const uint64_t offset_bytes = column / width * shape->chunk_bytes;
	const struct row row = shape_row(shape, column / width);

	if (!index) {
		const struct array_shape plain = {6, LAYOUT_PARITY_LAST, shape->members,
						  shape->chunk_bytes};
		struct spot spots[ARRAY_MEMBERS_MAX] = {0};

		for (unsigned i = 0; i < width; i++)
			spots[row_exponent(&row, row_member(&row, i))] =
				(struct spot){row_member(&row, i), offset_bytes};
		spots[width] = (struct spot){row.p, offset_bytes};
		spots[width + 1] = (struct spot){row.q, offset_bytes};
		cycle->rows = add_array(cycle, &plain, spots, shape->members, chunks, error);
	}
	if (!cycle->rows)
		return NULL;
	return add_every(cycle, cycle->rows,
			 row_exponent(&row, row_member(&row, index)) * shape->chunk_bytes, width,
			 chunks, error);
}

struct node *md_add_cycle(struct graph *graph, const struct md_array *array,
			  struct node *const *legs, struct error *error)
{
	const struct array_shape *shape = &array->shape;
	const unsigned columns = shape->members * (shape->level == 6 ? shape->members - 2 : 1);
	const uint64_t chunks = array->size_bytes / shape->chunk_bytes, cycles = chunks / columns;
	const uint64_t stripe_bytes = cycles * shape->chunk_bytes;
	struct node *table = graph_add_table(graph, columns + 1, error);
	struct node *striped =
		table ? md_add_striped(graph, array, columns, stripe_bytes, error) : NULL;
	struct cycle cycle = {graph, array, legs, NULL};

	if (!striped)
		return NULL;
	if (cycles)
		node_append(table, striped);
	for (unsigned column = 0; column < min_u64(columns, chunks); column++) {
		const bool has_more = column < chunks % columns;
		struct node *node = (shape->level == 6 ? add_raid6_column : add_raid10_column)(
			&cycle, column, cycles + has_more, error);
		struct node *last = node && has_more ? graph_add_linear(graph, node, stripe_bytes,
									shape->chunk_bytes, error)
						     : node;

		if (!last)
			return NULL;
		if (has_more)
			node_append(table, last);
		striped->line.inputs[column] =
			(struct line_input){.node = node, .length_bytes = stripe_bytes};
	}
	return table;
}
