/* SPDX-License-Identifier: GPL-2.0-or-later */
#pragma once

#include "target/vdo/recount.h"

/* A volume's space as users are told of it, in blocks. */
struct vdo_balance {
	uint64_t overhead_blocks, free_blocks, saved_blocks;
};

struct vdo_balance vdo_balance_of(const struct vdo_super *super, const struct vdo_usage *usage);

/*
 * Not on a worker. The figures that the kernel reports once it has recovered the volume. Where the
 * stored counts are void or damaged, they come from the map, as after a rebuild.
 */
int vdo_measure_usage(const struct vdo_disk *disk, struct vdo_usage *usage, struct error *error);
