/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * LUKS2's authenticated encryption: a segment that names an integrity is a dm-integrity volume,
 * which keeps the tags of a crypt line.
 */
#pragma once

#include "format/integrity/volume.h"
#include "format/keyed.h"
#include "format/luks/header.h"

/* Whether Lamina has that cipher with that integrity. Gives the size of a tag, or -1. */
int luks_integrity_check(const struct luks_segment *segment, struct error *error);

/* Reads the superblock, and sets the segment's size if the header does not fix it. */
int luks_integrity_load(struct luks_segment *segment, const struct luks_header *header,
			struct device *device, struct integrity_layout *layout,
			struct error *error);

/* The two lines, with the layer's key. The layout is NULL unless the volume is being made. */
struct node *luks_integrity_add_lines(struct layer *layer, const struct luks_header *header,
				      const struct luks_segment *segment,
				      const struct integrity_layout *new_layout,
				      struct error *error);

/* Applies --integrity to a new segment whose cipher and key size are chosen. */
int luks_integrity_choose(const struct layer *layer, struct luks_segment *segment,
			  struct error *error);

/* For a new segment. As integrity_measure, and as integrity_plan with the room up to that end. */
int luks_integrity_measure(const struct luks_segment *segment, struct integrity_layout *layout,
			   struct demand *demand, struct error *error);
int luks_integrity_plan(struct luks_segment *segment, struct integrity_layout *layout,
			uint64_t end_bytes, struct error *error);
