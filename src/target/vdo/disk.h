/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A VDO volume as it lies on a device: its two headers, and its blocks by PBN. */
#pragma once

#include "block/device.h"
#include "target/vdo/format/header.h"

struct vdo_disk {
	struct device *device; /* Adapted. */
	struct vdo_geometry geometry;
	struct vdo_super super;
};

/* Not on a worker. Reads two blocks. The device may be shorter than the volume. */
int vdo_disk_load(struct vdo_disk *disk, struct device *device, struct error *error);

/* The same, where the geometry is known. */
int vdo_disk_load_super(struct vdo_disk *disk, struct device *device,
			const struct vdo_geometry *geometry, struct error *error);

/* An error if the device ends before the volume does. */
int vdo_disk_check_size(const struct vdo_disk *disk, struct error *error);

static inline uint64_t vdo_disk_offset(const struct vdo_disk *disk, uint64_t pbn)
{
	return (pbn - disk->geometry.bias_blocks) * VDO_BLOCK_BYTES;
}

static inline uint64_t vdo_disk_pbn(const struct vdo_disk *disk, uint64_t offset_bytes)
{
	return offset_bytes / VDO_BLOCK_BYTES + disk->geometry.bias_blocks;
}

/* For engine_share_pool and engine_share_queue. */
static inline uint32_t vdo_disk_height(const struct vdo_disk *disk)
{
	return disk->device->request_bytes + 1;
}

static inline bool vdo_disk_holds(const struct vdo_disk *disk, uint64_t pbn, uint64_t blocks)
{
	return device_contains(disk->device, vdo_disk_offset(disk, pbn), blocks * VDO_BLOCK_BYTES);
}

/* Not on a worker. */
int vdo_disk_read(const struct vdo_disk *disk, uint64_t pbn, uint64_t blocks, void *data,
		  struct error *error);

/*
 * Workers only. Submits a read whose done and owner are set. Blocks that the device has lost fail
 * like damaged ones.
 */
void vdo_disk_submit_read(const struct vdo_disk *disk, uint64_t pbn, uint64_t blocks, void *data,
			  struct request *request);
