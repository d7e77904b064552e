/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What dm-raid's superblocks say of a line's legs. */
#pragma once

#include "target/array/array.h"
#include "target/raid.h"

struct legs {
	struct array_spec spec; /* Its members are the legs that are believed. */
	const char **faults;	/* By leg. NULL, or what completes "it ...". */
	uint64_t synced_bytes;	/* Where a resync would start. */
	bool is_dirty, is_degraded;
	bool is_covered;   /* The legs that are believed hold all of the data. */
	bool needs_resync; /* It is a whole mirror, and only being dirty keeps it from writes. */
};

/* The line's inputs are open. What the result points to is in the arena. */
int raid_read_legs(const struct line *line, struct arena *arena, struct legs *legs,
		   struct error *error);
