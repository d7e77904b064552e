/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A device's partition table, by Linux's rules. */
#pragma once

#include "format/probe/libblkid.h"

/* As many as Linux can have. A table may list thousands. */
#define PARTITIONS_EXAMINED_MAX 256

/*
 * Finding none is no error, but a GPT that cannot be read is. A GPT shows its sector size, and an
 * MBR is taken to have the one given. Release the table even after a failure.
 */
int partition_table_read(struct device *device, uint32_t sector_bytes,
			 struct partition_table *table, struct error *error);
void partition_table_release(struct partition_table *table);

static inline bool partition_table_is_gpt(const struct partition_table *table)
{
	return table->scheme && strcmp(table->scheme, "gpt") == 0;
}

/* Whether it can be opened. */
int partition_check(const struct partition *partition, const struct device *device,
		    struct error *error);
