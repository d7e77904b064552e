/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Where a RAID array keeps each byte, its copies and its parity. Levels and layouts are md's. */
#pragma once

#include "util/error.h"

/* dm-raid's limit. RAID 6's field has room for only a few more. */
#define ARRAY_MEMBERS_MAX 253
#define ARRAY_CHUNK_MIN_BYTES (4 * KIB)
#define ARRAY_CHUNK_MAX_BYTES (1024 * GIB)
#define ARRAY_NO_MEMBER (~0U)

/* Of levels 5 and 6. */
enum parity_layout {
	LAYOUT_LEFT_ASYMMETRIC,
	LAYOUT_RIGHT_ASYMMETRIC,
	LAYOUT_LEFT_SYMMETRIC,
	LAYOUT_RIGHT_SYMMETRIC,
	LAYOUT_PARITY_FIRST,
	LAYOUT_PARITY_LAST,
	/* Level 6, with Q summed as in DDF. */
	LAYOUT_ZERO_RESTART = 8,
	LAYOUT_N_RESTART,
	LAYOUT_N_CONTINUE,
	/* Level 6. Added to one of the first five: that layout of level 5, and then Q. */
	LAYOUT_Q_LAST = 16,
};

/* Of level 10: the count of near copies, plus that of far copies times 256, plus these. */
#define LAYOUT_FAR_SHIFT 8
#define LAYOUT_OFFSET (1U << 16)
#define LAYOUT_OLD_FAR_SETS (1U << 17)
#define LAYOUT_FAR_SETS (1U << 18)

struct array_shape {
	unsigned level; /* 0, 1, 5, 6 or 10. Level 4 is a layout of level 5. */
	unsigned layout;
	unsigned members;
	uint64_t chunk_bytes; /* Level 1 has none. */
};

/* The other calls need a shape that has passed. */
int shape_check(const struct array_shape *shape, enum error_kind kind, struct error *error);

static inline unsigned shape_parities(const struct array_shape *shape)
{
	return shape->level == 5 || shape->level == 6 ? shape->level - 4 : 0;
}

static inline unsigned shape_near_copies(const struct array_shape *shape)
{
	return shape->level == 10 ? shape->layout & 0xff : 1;
}

static inline unsigned shape_far_copies(const struct array_shape *shape)
{
	return shape->level == 10 ? shape->layout >> LAYOUT_FAR_SHIFT & 0xff : 1;
}

static inline unsigned shape_copies(const struct array_shape *shape)
{
	return shape->level == 1 ? shape->members
				 : shape_near_copies(shape) * shape_far_copies(shape);
}

/* What each member must hold for an array of that size. */
uint64_t shape_member_bytes(const struct array_shape *shape, uint64_t size_bytes);

/* The reverse, rounded down as md does it. 0 if that is more than any device can hold. */
uint64_t shape_size_bytes(const struct array_shape *shape, uint64_t member_bytes);

struct spot {
	unsigned member;
	uint64_t offset_bytes;
};

/* One of the copies of a byte. A resync goes from the first to the others. */
struct spot shape_locate(const struct array_shape *shape, uint64_t member_bytes,
			 uint64_t offset_bytes, unsigned copy);

/* Whether every byte can be had from the members that are present. */
bool shape_is_covered(const struct array_shape *shape, const bool *is_present);

/* With parity: the chunks that lie at one offset of all members. */
struct row {
	unsigned p, q; /* Members. Level 5 has ARRAY_NO_MEMBER for q. */
	/* Private. */
	unsigned members;
	unsigned first, cycle; /* If cycle is not 0, data goes round that many, from the first. */
	bool is_ddf;
};

struct row shape_row(const struct array_shape *shape, uint64_t number);

/* The member that has a row's data chunk of that index. */
unsigned row_member(const struct row *row, unsigned index);

/* Q is the sum of each member's data times 2 to this power. */
unsigned row_exponent(const struct row *row, unsigned member);
