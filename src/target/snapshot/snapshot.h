/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-snapshot's targets. See docs/reference/lvm.md. */
#pragma once

#include "target/snapshot/changes.h"
#include "target/target.h"

/* The inputs. Their offsets are 0. The line needs its own length of the origin. */
enum {
	SNAPSHOT_ORIGIN,
	SNAPSHOT_STORE,
	SNAPSHOT_INPUTS
};

enum snapshot_store {
	SNAPSHOT_PERSISTENT,
	SNAPSHOT_PERSISTENT_OVERFLOWS, /* The same on the disk. */
	SNAPSHOT_TRANSIENT,	       /* Its map was in the kernel's memory, so it starts empty. */
};

struct snapshot_parameters {
	enum snapshot_store store;
	uint64_t chunk_bytes; /* A persistent store's header overrides it, and then 0 will do. */
};

/* Read-only. They differ only if the snapshot is invalid: the first fails, the second is the
 * origin. */
extern const struct target snapshot_target, snapshot_merge_target;

/* Read-only, with the origin as its one input, and no parameters. */
extern const struct target snapshot_origin_target;

#define SCRATCH_CHUNK_BYTES (4 * KIB)
#define SCRATCH_STORE_BYTES (UINT64_C(1) << 62)

/*
 * A transient snapshot that can be written, for --snapshot. It has no parameters, and no table can
 * name it. Its store is sparse, has SCRATCH_STORE_BYTES, and is used from its start. Its device is
 * whole chunks, so it may be longer than the line.
 */
extern const struct target scratch_target;

/* Any thread. What has become of a chunk of that target's device, which may be adapted. */
struct change_run scratch_find(struct device *device, uint64_t chunk);
