/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/md/guard.h"

#include "format/md/superblock.h"
#include "format/partition/table.h"

/* 0.90 does not record its own place, so a disk can show the superblock of its last partition. */
static bool is_in_partition(struct device *device, const struct md_superblock *superblock)
{
	struct partition_table table = {0};
	struct error ignored;
	bool is_inside = false;

	if (superblock->version[0] == '0' &&
	    partition_table_read(device, SECTOR_BYTES, &table, &ignored) == 0) {
		for (unsigned i = 0; i < table.count; i++)
			is_inside |= superblock->offset_bytes - table.partitions[i].offset_bytes <
				     table.partitions[i].size_bytes;
	}
	partition_table_release(&table);
	return is_inside;
}

int md_refuse_member(struct device *device, int least_level, struct error *error)
{
	struct md_superblock superblock;

	/* A device whose end is unreadable must still open. */
	if (md_read_superblock(device, &superblock, error) < 0)
		return error->kind == ERROR_MEMORY ? -1 : 0;
	if (!superblock.version || superblock.damage || superblock.level < least_level ||
	    is_in_partition(device, &superblock))
		return 0;
	return error_set(
		error, ERROR_USAGE,
		"%s is a member of an md RAID array, and writing inside it alone would put "
		"the array out of step; give all members and put md in --stack, or give "
		"--read-only or --force",
		device->name);
}
