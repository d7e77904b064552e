/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/check.h"

static int check_recovered(const struct vdo_disk *disk, const struct vdo_replay *replay,
			   const struct hooks *hooks, struct vdo_findings *findings,
			   struct error *error)
{
	struct vdo_data_check *data;
	int status;

	/* Which blocks the rest of the journal would have changed cannot be known. */
	if (replay->damage.kind)
		vdo_found(findings, VDO_PART_JOURNAL, 0, 0, "%s", replay->damage.message);
	vdo_replay_warn_of_gap(replay, disk);
	if (vdo_check_map(disk, replay, findings, error))
		return -1;
	data = vdo_data_check_create(disk, hooks, error);
	if (!data)
		return -1;
	status = vdo_check_counts(disk, replay, data, findings, error);
	if (!status)
		status = vdo_data_check_report(data, replay, findings, error);
	vdo_data_check_destroy(data);
	return status;
}

int vdo_check(const struct vdo_disk *disk, const struct hooks *hooks, vdo_reporter *report,
	      void *context, struct error *error)
{
	struct vdo_findings findings = {
		.report = report,
		.context = context,
		.logical_blocks = disk->super.logical_blocks,
	};
	struct vdo_replay replay;
	int status;

	if (vdo_disk_check_size(disk, error))
		vdo_found(&findings, VDO_PART_IMAGE, 0, 0, "%s", error->message);
	if (disk->super.state == VDO_READ_ONLY)
		engine_warn(disk->device->engine,
			    "the kernel made %s read-only after an error, and keeps it so until a "
			    "rebuild is forced; checking what that would leave",
			    disk->device->name);
	status = vdo_replay_load(&replay, disk, true, error);
	if (!status)
		status = check_recovered(disk, &replay, hooks, &findings, error);
	vdo_findings_flush(&findings);
	vdo_replay_release(&replay);
	return status;
}
