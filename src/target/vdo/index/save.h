/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Saves: the open chapter, and what the kernel keeps in memory about the closed ones. Lamina reads
 * back only the first. It writes the rest so that the kernel need not read every chapter to start.
 */
#pragma once

#include "target/vdo/index/region.h"
#include "target/vdo/index/table.h"

struct uds_open_chapter {
	uint64_t number;
	const struct uds_record *records; /* Oldest first. */
	uint32_t count;			  /* Less than a whole chapter's. */
};

/* Looks at both saves. The records are NULL if neither is valid, and else in region->chapter. */
int uds_save_read(struct uds_region *region, struct uds_open_chapter *open, struct error *error);

/*
 * The tables share the volume index's keys evenly, in order. An earlier save stays valid until this
 * one is durable.
 */
int uds_save_write(struct uds_region *region, const struct uds_open_chapter *open,
		   struct name_table *const *tables, unsigned table_count, struct error *error);
