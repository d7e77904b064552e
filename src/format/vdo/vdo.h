/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The parts of the vdo format. */
#pragma once

#include "format/format.h"
#include "target/vdo/line.h"

extern const struct format_maker vdo_maker;
extern const struct format_grower vdo_grower;

/* A line for that volume on the layer's input. */
struct node *vdo_add_line(struct layer *layer, const struct vdo_disk *disk, struct error *error);

/* An error that names the option, unless the size is whole blocks and within the limit. */
int vdo_size_to_blocks(const char *option, uint64_t bytes, uint64_t blocks_max, uint64_t *blocks,
		       struct error *error);
