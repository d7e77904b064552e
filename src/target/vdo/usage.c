/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/usage.h"

#include "target/vdo/slab_reader.h"

struct vdo_balance vdo_balance_of(const struct vdo_super *super, const struct vdo_usage *usage)
{
	return (struct vdo_balance){
		.overhead_blocks =
			vdo_recorded_blocks(super) - vdo_data_blocks(super) + usage->map_pages,
		.free_blocks = vdo_data_blocks(super) - usage->map_pages - usage->data_blocks,
		.saved_blocks =
			usage->logical_blocks - min_u64(usage->data_blocks, usage->logical_blocks),
	};
}

static int sum_stored_counts(const struct vdo_disk *disk, const struct vdo_replay *replay,
			     struct vdo_usage *usage, struct error *error)
{
	struct vdo_slab_reader *reader = vdo_slab_reader_create(disk, replay, error);
	uint64_t used_blocks = 0;
	int status = reader ? 0 : -1;

	for (uint32_t slab = 0; slab < disk->super.slab_count && !status; slab++) {
		struct vdo_stored_slab stored;

		status = vdo_slab_read(reader, slab, &stored, error);
		if (!status && stored.counts)
			used_blocks += vdo_counts_used(stored.counts, disk->super.slab.data_blocks);
	}
	vdo_slab_reader_destroy(reader);
	if (status)
		return -1;
	if (replay->map_pages > used_blocks ||
	    replay->logical_blocks_used > disk->super.logical_blocks)
		return error_set(error, ERROR_DAMAGED, "the recorded use of blocks is impossible");
	*usage = (struct vdo_usage){
		.logical_blocks = replay->logical_blocks_used,
		.data_blocks = used_blocks - replay->map_pages,
		.map_pages = replay->map_pages,
	};
	return 0;
}

static int measure(const struct vdo_disk *disk, const struct vdo_replay *replay,
		   struct vdo_usage *usage, struct error *error)
{
	if (replay->damage.kind) {
		*error = replay->damage;
		return -1;
	}
	if (vdo_recovery_of(disk->super.state) != VDO_RECOVERY_REBUILD) {
		if (!sum_stored_counts(disk, replay, usage, error))
			return 0;
		if (error->kind != ERROR_DAMAGED)
			return -1;
		engine_warn(disk->device->engine,
			    "%s: %s; counting from the map instead (`lamina check` says more)",
			    disk->device->name, error->message);
	}
	return vdo_recount(disk, replay, NULL, NULL, usage, error);
}

int vdo_measure_usage(const struct vdo_disk *disk, struct vdo_usage *usage, struct error *error)
{
	struct vdo_replay replay;
	int status = vdo_replay_load(&replay, disk, true, error);

	if (!status)
		status = measure(disk, &replay, usage, error);
	vdo_replay_release(&replay);
	return status;
}
