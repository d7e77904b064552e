/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/check.h"

#include "volume/check.h"
#include "volume/vdo/vdo.h"

static void report(void *context, const struct vdo_finding *found)
{
	struct check *check = context;
	static const char *const parts[] = {
		[VDO_PART_IMAGE] = "image",   [VDO_PART_JOURNAL] = "journal",
		[VDO_PART_MAP] = "map",	      [VDO_PART_DATA] = "data",
		[VDO_PART_COUNTS] = "counts", [VDO_PART_SUMMARY] = "summary",
	};
	const struct finding finding = {
		.part = parts[found->part],
		.message = found->message,
		.offset_bytes = found->first_lbn * VDO_BLOCK_BYTES,
		.length_bytes = found->blocks * VDO_BLOCK_BYTES,
		/* Where counts and map disagree, nothing tells which of them is wrong. */
		.repairable = found->part == VDO_PART_SUMMARY,
	};

	check->repair_helps = (check->repair_helps || !check->findings) &&
			      (found->part == VDO_PART_COUNTS || found->part == VDO_PART_SUMMARY);
	check_report(check, &finding);
}

int vdo_check_layer(struct layer *layer, struct check *check, struct error *error)
{
	struct vdo_disk disk;

	if (vdo_disk_load(&disk, layer->lower, error) < 0)
		return -1;
	return vdo_check(&disk, report, check, error);
}
