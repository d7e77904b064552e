/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Checking a volume as it is after recovery. Every call blocks, and none changes the disk. */
#pragma once

#include "target/vdo/check_data.h"

/* Damage goes to the reporter. A failure means that the check could not be done. */
int vdo_check(const struct vdo_disk *disk, const struct hooks *hooks, vdo_reporter *report,
	      void *context, struct error *error);

/* Its two halves. Every page, mapping and fragment: */
int vdo_check_map(const struct vdo_disk *disk, const struct vdo_replay *replay,
		  struct vdo_findings *findings, struct error *error);

/*
 * A recount of the map, against the slabs, the summary and the recorded totals. Each slab that is
 * in use also goes to the check of the data, which so needs no recount of its own.
 */
int vdo_check_counts(const struct vdo_disk *disk, const struct vdo_replay *replay,
		     struct vdo_data_check *data, struct vdo_findings *findings,
		     struct error *error);
