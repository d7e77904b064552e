/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The metadata of Android's super partition. After 4 KiB that are unused come two copies of the
 * geometry, then the tables of each slot, and then a backup of each slot's tables.
 */
#pragma once

#include "block/device.h"
#include "util/arena.h"

#define SUPER_COPIES 2
#define SUPER_TABLES_MAX_BYTES (4 * MIB)
#define SUPER_PARTITIONS_MAX 1024
#define SUPER_DEVICES_MAX 64
/* With room for a slot's suffix, and a NUL. */
#define SUPER_NAME_BYTES 40

struct super_geometry {
	uint32_t slot_bytes, slot_count;
};

struct super_extent {
	uint64_t length_bytes, offset_bytes;
	uint32_t device;
	bool is_zero;
};

struct super_partition {
	char name[SUPER_NAME_BYTES], group[SUPER_NAME_BYTES];
	const struct super_extent *extents; /* Each lies where its device has room for data. */
	uint32_t extent_count;
	uint64_t size_bytes;
	bool is_read_only, is_disabled;
};

struct super_device {
	char name[SUPER_NAME_BYTES];
	uint64_t data_offset_bytes, size_bytes;
};

/* Names that are flagged to take the slot's suffix have it. */
struct super_slot {
	unsigned minor_version;
	bool is_virtual_ab;
	bool owns_devices; /* Each slot has devices of its own, as on a phone that was upgraded. */
	struct super_partition *partitions;
	struct super_device *devices; /* The first holds the metadata. */
	uint32_t partition_count, device_count;
};

/* 1 if either copy of the geometry has its magic, 0 if not, or -1. */
int super_is_present(struct device *device, struct error *error);

/* Copy 0 is the primary. A message gives only the cause, and not what was being read. */
int super_read_geometry(struct device *device, unsigned copy, struct super_geometry *geometry,
			struct error *error);
int super_read_slot(struct device *device, const struct super_geometry *geometry, unsigned number,
		    unsigned copy, struct arena *arena, struct super_slot *slot,
		    struct error *error);

/* NULL if there is none. */
const struct super_partition *super_find(const struct super_slot *slot, const char *name);
