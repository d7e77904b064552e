/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What `info` shows of a VDO volume. */
#include <uuid.h>

#include "block/adapt.h"
#include "target/vdo/internal.h"
#include "target/vdo/line.h"
#include "util/describe.h"

static bool describe_shape(const struct vdo_disk *disk, struct json_object *object)
{
	const struct vdo_geometry *geometry = &disk->geometry;
	const struct vdo_super *super = &disk->super;
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(geometry->uuid, uuid);
	return describe_text(object, "uuid", uuid) &&
	       describe_text(object, "state", vdo_state_name(super->state)) &&
	       describe_flag(object, "needs_recovery",
			     vdo_recovery_of(super->state) != VDO_RECOVERY_NONE) &&
	       describe_number(object, "size_bytes", super->logical_blocks * VDO_BLOCK_BYTES) &&
	       describe_number(object, "physical_bytes",
			       vdo_recorded_blocks(super) * VDO_BLOCK_BYTES) &&
	       describe_number(object, "slab_bytes", super->slab.blocks * VDO_BLOCK_BYTES) &&
	       describe_number(object, "slabs", super->slab_count) &&
	       describe_number(object, "index_bytes",
			       (geometry->super_pbn - geometry->index_pbn) * VDO_BLOCK_BYTES) &&
	       describe_flag(object, "sparse_index", geometry->index_sparse) &&
	       describe_number(object, "logical_blocks", super->logical_blocks) &&
	       describe_number(object, "physical_blocks", vdo_recorded_blocks(super));
}

static bool describe_usage(const struct vdo_super *super, const struct vdo_usage *usage,
			   struct json_object *object)
{
	const struct vdo_balance balance = vdo_balance_of(super, usage);

	return describe_number(object, "logical_blocks_used", usage->logical_blocks) &&
	       describe_number(object, "data_blocks_used", usage->data_blocks) &&
	       describe_number(object, "overhead_blocks_used", balance.overhead_blocks) &&
	       describe_number(object, "free_bytes", balance.free_blocks * VDO_BLOCK_BYTES) &&
	       describe_number(object, "saved_bytes", balance.saved_blocks * VDO_BLOCK_BYTES) &&
	       describe_number(object, "saved_percent",
			       100 * balance.saved_blocks / max_u64(usage->logical_blocks, 1));
}

int vdo_report(const struct vdo_disk *disk, const struct vdo_usage *usage,
	       struct json_object *object, struct error *error)
{
	if (!describe_shape(disk, object) || !describe_usage(&disk->super, usage, object))
		return error_no_memory(error);
	return 0;
}

int vdo_report_in_use(struct device *device, struct json_object *object, struct error *error)
{
	const struct vdo *vdo = CONTAINER_OF(device_core(device), struct vdo, device);
	struct vdo_usage usage;

	if (vdo->writer)
		usage = vdo_writer_usage(vdo->writer);
	else if (vdo_measure_usage(&vdo->disk, &usage, error) < 0)
		return -1;
	if (vdo_report(&vdo->disk, &usage, object, error) < 0)
		return -1;
	/* Its header says that it is dirty for as long as it is being written. */
	if (vdo->writer && !describe_flag(object, "needs_recovery", false))
		return error_no_memory(error);
	return 0;
}
