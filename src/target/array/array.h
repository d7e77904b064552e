/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The data path of an array with copies or parity, for the raid and mirror targets. It is told
 * which members to believe. A read goes to the first copy, and to the others or to parity only if
 * that is missing or fails. Only whole mirrors are written.
 */
#pragma once

#include "target/array/intent.h"
#include "target/array/shape.h"
#include "target/target.h"

struct array_member {
	struct device *device; /* NULL if it is missing, or is not to be believed. */
	uint64_t offset_bytes;
};

/* All that this points to outlives the device. */
struct array_spec {
	const char *kind;	  /* For the statistics. */
	struct array_shape shape; /* Any level but 0. */
	uint64_t size_bytes;
	struct array_member *members;
	unsigned first; /* Of level 1: the member that a resync would copy to the others. */

	/* Parity, and copies after the first, count only below this offset of the members... */
	uint64_t trusted_bytes;
	/* ...and, if this is not NULL, only in the regions whose bits are set. */
	const uint8_t *trusted_regions;
	uint64_t region_bytes; /* A power of two, and no less than a chunk. */

	const char *unwritable; /* Why it is read-only, or NULL. */
	/* Where writing must be announced. Their inputs are those of the line. */
	const struct intent_holder *holders;
	unsigned holder_count;
};

/* The members that are there and trusted hold all of the data. */
struct device *array_open(const struct array_spec *spec, const struct line *line,
			  struct engine *engine, struct error *error);

/*
 * Reads all members, and reports what cannot be read. Also reports copies and parity that disagree,
 * below that offset of the members and where they are trusted.
 */
int array_compare(const struct array_spec *spec, uint64_t synced_bytes, const struct hooks *hooks,
		  struct check *check, struct error *error);

/* For a whole mirror. Makes the other members the same as the first, and then marks it clean. */
int array_resync(const struct array_spec *spec, const struct line *line, struct error *error);

/* For a range of the members that lies in one region. */
static inline bool array_trusts(const struct array_spec *spec, uint64_t offset_bytes,
				uint64_t length_bytes)
{
	const uint64_t region = spec->trusted_regions ? offset_bytes / spec->region_bytes : 0;

	return offset_bytes + length_bytes <= spec->trusted_bytes &&
	       (!spec->trusted_regions || (spec->trusted_regions[region / 8] >> region % 8 & 1));
}

/* How much of a range lies in the chunk, or else the region, where it starts. */
static inline uint64_t array_run_bytes(const struct array_spec *spec, uint64_t offset_bytes,
				       uint64_t length_bytes)
{
	const uint64_t unit_bytes = spec->trusted_regions && !spec->shape.chunk_bytes
					    ? spec->region_bytes
					    : spec->shape.chunk_bytes;

	return unit_bytes ? min_u64(length_bytes, unit_bytes - (offset_bytes & (unit_bytes - 1)))
			  : length_bytes;
}

/* As shape_locate, but for a mirror the copies start with its first member. */
static inline struct spot array_locate(const struct array_spec *spec, uint64_t member_bytes,
				       uint64_t offset_bytes, unsigned copy)
{
	if (spec->shape.level == 1)
		return (struct spot){copy ? copy - (copy <= spec->first) : spec->first,
				     offset_bytes};
	return shape_locate(&spec->shape, member_bytes, offset_bytes, copy);
}
