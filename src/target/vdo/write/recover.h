/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Making a volume fit to write to, however it was left, and by whom. Never on a worker. */
#pragma once

#include "target/vdo/write/checkpoint.h"
#include "target/vdo/write/space.h"

/*
 * Leaves the volume dirty, with nothing to replay and every slab clean, and its counts in space.
 * The checkpointer and the space are new, and the former's super block is the one to go by
 * afterwards. A volume whose map is damaged is refused before anything is written.
 */
int vdo_take_over(struct vdo_checkpointer *checkpointer, struct vdo_space *space,
		  const struct vdo_replay *replay, struct error *error);

/* Rebuilds the counts and the summary from the map, and leaves the volume clean. */
int vdo_repair(struct device *device, struct error *error);
