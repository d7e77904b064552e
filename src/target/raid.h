/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * dm-raid. A line has two inputs for each leg: its metadata device, and then its data device. Both
 * have a NULL node if the leg is missing, and the first also if there is no metadata. Their offsets
 * and lengths stay 0. The target reads the legs' superblocks, and decides by itself which legs to
 * believe, whether enough are left, and whether writing is safe.
 */
#pragma once

#include "target/array/shape.h"
#include "target/target.h"

/* Why a whole mirror is read-only. */
#define RAID_IS_DIRTY                                                                              \
	"it is dirty, so its members may differ; 'lamina check --repair' or Linux resyncs it"

enum raid_sync {
	RAID_SYNC_AS_RECORDED,
	RAID_SYNC,   /* Nothing is known to be in sync. */
	RAID_NOSYNC, /* A new array needs no first sync. */
};

/* What a format found in metadata that is not dm-raid's. No table says it. */
struct raid_assembly {
	uint64_t synced_bytes;	/* Where a resync would start. UINT64_MAX if clean. */
	const char *unwritable; /* Why it has no holders. */
	const struct intent_holder
		*holders; /* One for each leg, or NULL if it is not to be written. */
};

struct raid_parameters {
	struct array_shape shape; /* See raid_set_type. Its members are the legs. */

	/* The rest are optional. */
	uint64_t region_bytes;
	enum raid_sync sync;
	bool rebuilds[ARRAY_MEMBERS_MAX]; /* By leg: its contents mean nothing yet. */
	bool is_write_mostly[ARRAY_MEMBERS_MAX];
	/* As in the kernel: 0 overrides the superblocks, and any other value leaves it to them. */
	bool has_data_offset;
	uint64_t data_offset_bytes;
	/* If set, the metadata inputs are only what its holders name, and are printed as absent. */
	struct raid_assembly *assembly;
};

extern const struct target raid_target;

/*
 * Sets the level and the layout from a table's name for them, such as raid5_ls. Copies count only
 * for raid10. False if there is no such type. LVM's raid5 is raid5_ls, its raid6 is raid6_zr, and
 * its raid0_meta is raid0.
 */
bool raid_set_type(struct array_shape *shape, const char *type, unsigned copies);

/* The reverse. NULL for the layouts that only md has. */
const char *raid_type(const struct array_shape *shape);

static inline struct line_input *raid_metadata(const struct line *line, unsigned leg)
{
	return &line->inputs[2 * (size_t)leg];
}

static inline struct line_input *raid_data(const struct line *line, unsigned leg)
{
	return raid_metadata(line, leg) + 1;
}
