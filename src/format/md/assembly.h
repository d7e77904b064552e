/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sorting members into arrays, and deciding which of them to believe. */
#pragma once

#include "format/md/superblock.h"
#include "graph/graph.h"
#include "target/array/shape.h"

enum md_standing {
	MD_ACTIVE, /* The only one whose data is used. */
	MD_SPARE,
	MD_JOURNAL,
	MD_DUPLICATE,
	/* From here on, something is wrong with it. */
	MD_STALE,
	MD_DIVERGED,
	MD_REBUILDING,
	MD_DAMAGED,
};

struct md_member {
	struct node *node;
	struct md_superblock superblock;
	enum md_standing standing;
	const char *fault; /* Unless it is active, a spare or the journal: completes "it ...". */
	struct md_range *bad_ranges;
	unsigned bad_range_count;
	struct md_member *next; /* Of the same array, in the order given. */
};

struct md_array {
	char uuid[40];	      /* As blkid prints it. */
	const char *argument; /* What names it, and no other array: its name, or else its UUID. */
	struct md_member *members;
	unsigned member_count;
	const struct md_superblock *newest; /* The one that speaks for the array. */

	struct error problem;	  /* Its kind is ERROR_NONE if the array can be opened. */
	bool is_examined;	  /* The rest is known, even if there is a problem. */
	struct array_shape shape; /* Of a linear array, with level 0. */
	struct md_member *places[ARRAY_MEMBERS_MAX]; /* NULL where no member is believed. */
	struct md_member *journal;
	unsigned missing;
	uint64_t size_bytes; /* 0 if that depends on a missing member. */
	bool is_dirty;

	struct md_array *next;
};

/*
 * The inputs are open, and the result is in the arena. It warns of an input that is no member, and
 * fails if none is.
 */
struct md_array *md_assemble(struct graph *graph, struct node *const *inputs, unsigned input_count,
			     struct error *error);

/* Whether that is its UUID, however it is punctuated, or its name, with or without its host's. */
bool md_is_called(const struct md_array *array, const char *name);

/* Of a member of a linear array or a RAID 0. */
uint64_t md_striped_bytes(const struct md_array *array, const struct md_member *member);

/* Whether parity would be needed where it may not match the data. */
static inline bool md_has_write_hole(const struct md_array *array)
{
	return array->is_dirty && array->missing && shape_parities(&array->shape);
}
