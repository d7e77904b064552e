/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Checking a volume as it is after recovery. Every call blocks, and none changes the disk. */
#pragma once

#include "target/vdo/findings.h"

/* Damage goes to the reporter. A failure means that the check could not be done. */
int vdo_check(const struct vdo_disk *disk, vdo_reporter *report, void *context,
	      struct error *error);

/* Its two halves. Every page, mapping and fragment: */
int vdo_check_map(const struct vdo_disk *disk, const struct vdo_replay *replay,
		  struct vdo_findings *findings, struct error *error);

/* A recount of the map, against the slabs, the summary and the recorded totals: */
int vdo_check_counts(const struct vdo_disk *disk, const struct vdo_replay *replay,
		     struct vdo_findings *findings, struct error *error);
