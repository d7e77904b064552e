/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The lines of VDO pools and their volumes. */
#include "format/lvm/nodes.h"
#include "target/linear.h"
#include "target/vdo/line.h"

/*
 * The sizes are those that the pool records, as lvm2 takes the logical one. Versions of lvm2 differ
 * in the room that they leave after the volume, and the data may have grown before the pool has.
 */
struct node *lvm_vdo_pool_line(struct graph *graph, struct lvm_volume *volume,
			       const struct lvm_segment *segment, struct error *error)
{
	const struct lvm_item *item = segment->item;
	struct node *node = lvm_add_line(graph, &vdo_target, segment, 1, error);
	struct device *data = node ? graph_open(graph, node->line.inputs->node, error) : NULL;
	struct vdo_parameters *vdo;
	struct vdo_disk disk;

	if (!data || vdo_disk_load(&disk, data, error) < 0)
		return NULL;
	vdo_line_settle(&node->line, &disk.super);
	vdo = node->line.parameters;
	vdo->deduplication = lvm_number_or(item, "use_deduplication", 0);
	vdo->compression = lvm_number_or(item, "use_compression", 0);
	if (lvm_number_or(item, "minimum_io_size", 0) == SECTOR_BYTES)
		vdo->sector_bytes = SECTOR_BYTES;
	return node;
}

/* LVM leaves the start of the pool empty, so that nothing takes the pool for what it holds. */
struct node *lvm_vdo_line(struct graph *graph, struct lvm_volume *volume,
			  const struct lvm_segment *segment, struct error *error)
{
	struct node *node = lvm_add_line(graph, &linear_target, segment, 1, error);

	if (node)
		node->line.inputs->offset_bytes += segment->uses->volume->segments->header_bytes;
	return node;
}
