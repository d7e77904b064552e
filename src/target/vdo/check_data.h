/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Finding data that cannot be read. The blocks in use are read in the order of the disk, and once
 * however often they are shared. If any fails, a walk of the map finds the contents that it holds.
 */
#pragma once

#include "target/vdo/findings.h"
#include "util/hooks.h"

struct vdo_data_check;

/* None of these is for a worker. The hooks are told of the progress. */
struct vdo_data_check *vdo_data_check_create(const struct vdo_disk *disk, const struct hooks *hooks,
					     struct error *error);
void vdo_data_check_destroy(struct vdo_data_check *check);

/* Reads the blocks of that slab whose counts are not 0. A block that fails is no error. */
int vdo_data_check_read(struct vdo_data_check *check, uint32_t number, const uint8_t *counts,
			struct error *error);

/* After the last slab. It leaves out pages and compressed blocks, which vdo_check_map reports. */
int vdo_data_check_report(struct vdo_data_check *check, const struct vdo_replay *replay,
			  struct vdo_findings *findings, struct error *error);
