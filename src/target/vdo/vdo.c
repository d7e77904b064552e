/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/vdo.h"

#include <inttypes.h>
#include <stdlib.h>

#include "stats/figures.h"
#include "target/vdo/internal.h"
#include "target/vdo/usage.h"

static void vdo_submit(struct device *device, struct request *request)
{
	const struct vdo *vdo = CONTAINER_OF(device, struct vdo, device);

	if (request->op == REQUEST_READ)
		vdo_read(request);
	else if (request->op == REQUEST_EXTENT)
		vdo_find_extent(request);
	else if (vdo->writer)
		vdo_writer_submit(vdo->writer, request);
	else /* A flush, with nothing to write. */
		request_complete(request, 0);
}

static int vdo_close(struct device *device, struct error *error)
{
	struct vdo *vdo = CONTAINER_OF(device, struct vdo, device);
	int status = vdo_writer_close(vdo->writer, error);

	metadata_close(vdo->map.pages);
	vdo_replay_release(&vdo->replay);
	free(vdo);
	return status;
}

static void vdo_report(struct device *device, struct figures *figures)
{
	const struct vdo *vdo = CONTAINER_OF(device, struct vdo, device);
	const struct vdo_usage usage = vdo->writer ? vdo_writer_usage(vdo->writer) : vdo->usage;
	const struct vdo_balance balance = vdo_balance_of(&vdo->disk.super, &usage);

	if (!vdo->writer && !vdo->has_usage)
		return;
	figures_set(figures, FIGURE_PHYSICAL_BYTES,
		    vdo_recorded_blocks(&vdo->disk.super) * VDO_BLOCK_BYTES);
	figures_set(figures, FIGURE_LOGICAL_USED_BYTES, usage.logical_blocks * VDO_BLOCK_BYTES);
	figures_set(figures, FIGURE_DATA_USED_BYTES, usage.data_blocks * VDO_BLOCK_BYTES);
	figures_set(figures, FIGURE_OVERHEAD_BYTES, balance.overhead_blocks * VDO_BLOCK_BYTES);
	figures_set(figures, FIGURE_FREE_BYTES, balance.free_blocks * VDO_BLOCK_BYTES);
	figures_set(figures, FIGURE_SAVED_BYTES, balance.saved_blocks * VDO_BLOCK_BYTES);
}

/* A volume that cannot be measured may still be read. */
static void measure_once(struct vdo *vdo)
{
	struct error error;

	vdo->has_usage = vdo_measure_usage(&vdo->disk, &vdo->usage, &error) == 0;
	if (!vdo->has_usage)
		engine_warn(vdo->disk.device->engine,
			    "the statistics will not show VDO's space: %s", error.message);
}

static const struct device_ops vdo_ops = {
	.kind = "vdo",
	.discards_to_zeros = true,
	.submit = vdo_submit,
	.close = vdo_close,
	.report = vdo_report,
};

/* Passes on damage that is in error, if the options accept it. */
static int tolerate(const struct vdo_layer_options *options, struct error *error)
{
	if (!options->damaged)
		return error_prefix(error, "only `lamina read --salvage` can open this volume");
	options->damaged(options->context, error->message);
	return 0;
}

/* No read fails where a page was overwritten or is used twice: it gives zeros, or other data. */
static int look_for_silent_damage(const struct vdo *vdo, const struct vdo_layer_options *options,
				  struct error *error)
{
	struct vdo_usage usage;
	uint64_t lost_blocks;

	vdo_replay_warn_of_gap(&vdo->replay, &vdo->disk);
	if (vdo_recount(&vdo->disk, &vdo->replay, NULL, NULL, &usage, error))
		return -1;
	if (usage.is_crossed) {
		error_format(error, ERROR_DAMAGED,
			     "the map of %s uses a block twice, so part of the copy has the wrong "
			     "contents; `lamina check` shows where",
			     vdo->disk.device->name);
		options->damaged(options->context, error->message);
	}
	lost_blocks = vdo_lost_blocks(&vdo->disk, &vdo->replay, &usage);
	if (!lost_blocks)
		return 0;
	error_format(error, ERROR_DAMAGED,
		     "the map of %s has lost %" PRIu64 " of its %" PRIu64
		     " blocks; `lamina check` shows where",
		     vdo->disk.device->name, lost_blocks, vdo->replay.logical_blocks_used);
	return tolerate(options, error);
}

static bool is_writable(const struct vdo *vdo, const struct vdo_layer_options *options)
{
	return !vdo->disk.device->read_only && !options->damaged &&
	       vdo->disk.super.state != VDO_READ_ONLY;
}

static int load(struct vdo *vdo, struct device *lower, const struct vdo_layer_options *options,
		struct error *error)
{
	if (options->geometry ? vdo_disk_load_super(&vdo->disk, lower, options->geometry, error)
			      : vdo_disk_load(&vdo->disk, lower, error))
		return -1;
	if (vdo_disk_check_size(&vdo->disk, error) && tolerate(options, error))
		return -1;
	if (vdo_replay_load(&vdo->replay, &vdo->disk, false, error))
		return -1;
	if (vdo->replay.damage.kind) {
		*error = vdo->replay.damage;
		if (tolerate(options, error))
			return -1;
	}
	if (options->damaged && look_for_silent_damage(vdo, options, error))
		return -1;
	if (vdo->disk.super.state == VDO_READ_ONLY)
		engine_warn(lower->engine,
			    "the kernel made %s read-only after an error; reading it as a forced "
			    "rebuild would leave it (`lamina check --repair` makes it writable)",
			    lower->name);
	vdo->map = (struct vdo_map){
		.disk = &vdo->disk, .replay = &vdo->replay, .salvages = options->damaged != NULL};
	if (vdo_map_open(&vdo->map, is_writable(vdo, options), error))
		return -1;
	vdo->fetch_pool = vdo_fetch_share_pool(&vdo->disk, error);
	return vdo->fetch_pool ? 0 : -1;
}

static int open_writer(struct vdo *vdo, const struct vdo_layer_options *options,
		       struct error *error)
{
	const struct vdo_writer_options writer_options = {
		.disk = &vdo->disk,
		.replay = &vdo->replay,
		.map = &vdo->map,
		.fetch_pool = vdo->fetch_pool,
		.deduplicates = !options->no_deduplication,
		.compresses = !options->no_compression,
	};

	if (!is_writable(vdo, options))
		return 0;
	vdo->writer = vdo_writer_open(&writer_options, error);
	return vdo->writer ? 0 : -1;
}

struct device *vdo_layer_open(struct device *lower, const struct vdo_layer_options *options,
			      struct error *error)
{
	struct vdo *vdo = calloc(1, sizeof(*vdo));

	if (!vdo) {
		error_no_memory(error);
		return NULL;
	}
	if (load(vdo, lower, options, error) || open_writer(vdo, options, error)) {
		vdo_close(&vdo->device, error);
		return NULL;
	}
	if (lower->engine->meters && !vdo->writer)
		measure_once(vdo);
	device_init_on(&vdo->device, &vdo_ops, lower,
		       max_u64(sizeof(union vdo_request_state),
			       vdo->writer ? vdo_writer_state_bytes() : 0));
	vdo->device.size_bytes = vdo->disk.super.logical_blocks * VDO_BLOCK_BYTES;
	vdo->device.block_bytes = VDO_BLOCK_BYTES;
	vdo->device.natural_block_bytes = VDO_BLOCK_BYTES;
	vdo->device.cost_ns_per_kib += VDO_EXPAND_COST_NS * KIB / VDO_BLOCK_BYTES;
	vdo->device.read_only = !vdo->writer;
	vdo->device.discards = vdo->writer != NULL;
	return &vdo->device;
}
