/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Partitions as nodes, for whatever needs several of one disk. All of it lasts as the graph does.
 */
#pragma once

#include "format/partition/table.h"
#include "format/setup.h"

struct partition_disk {
	struct node *node;
	struct partition_table table; /* Its scheme is NULL if there is none. */
	bool sector_is_in_doubt;
	struct verity_pairs *pairs; /* Verity's, once it has looked. */
};

/* Where a node that is a partition lies. */
struct partition_site {
	struct partition_disk *disk;
	const struct partition *entry;
};

/* Finding no table is no error. With a sector size of 0, that of the node is used. */
struct partition_disk *partition_disk_read(struct graph *graph, struct node *node,
					   uint32_t sector_bytes, struct error *error);

/* A node for the partition of that number. It is not open yet. */
struct node *partition_add_node(struct setup *setup, struct partition_disk *disk, uint64_t number,
				struct error *error);

/* The partition that the node is, or lies wholly in; or NULL. */
const struct partition_site *partition_site_below(const struct node *node);

/* Another partition that shares bytes with it, or NULL. */
const struct partition *partition_find_overlap(const struct partition_site *site);
