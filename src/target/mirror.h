/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * dm-mirror. A line's inputs are its legs, each with its offset and length, and then the log's
 * device if the log is on a disk. A missing leg or log has a NULL node. The target decides by
 * itself what to believe, and whether writing is safe.
 */
#pragma once

#include "target/target.h"

#define MIRROR_LEGS_MAX 9

enum mirror_sync {
	MIRROR_SYNC_AS_LOGGED, /* With no log on a disk, only the first leg is believed. */
	MIRROR_SYNC,	       /* Only the first leg is believed. */
	MIRROR_NOSYNC,	       /* The legs are the same wherever no log says otherwise. */
};

struct mirror_parameters {
	bool has_disk_log;
	uint64_t region_bytes; /* A power of two. */
	enum mirror_sync sync;
	bool handles_errors, keeps_log; /* Only printed. */
};

extern const struct target mirror_target;
