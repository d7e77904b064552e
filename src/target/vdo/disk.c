/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/disk.h"

#include <errno.h>
#include <inttypes.h>

#include "block/blocking.h"

int vdo_disk_load(struct vdo_disk *disk, struct device *device, struct error *error)
{
	uint8_t block[VDO_BLOCK_BYTES] = {0};
	struct vdo_geometry geometry;

	if (device_read(device, 0, block, min_u64(sizeof(block), device->size_bytes), error))
		return -1;
	if (vdo_geometry_decode(block, &geometry, error))
		return error_prefix(error, "%s", device->name);
	return vdo_disk_load_super(disk, device, &geometry, error);
}

int vdo_disk_load_super(struct vdo_disk *disk, struct device *device,
			const struct vdo_geometry *geometry, struct error *error)
{
	uint8_t block[VDO_BLOCK_BYTES];

	disk->device = device;
	disk->geometry = *geometry;
	if (!vdo_disk_holds(disk, disk->geometry.super_pbn, 1))
		return error_set(error, ERROR_DAMAGED,
				 "%s is truncated: it ends at byte %" PRIu64
				 ", before the VDO super block at byte %" PRIu64,
				 device->name, device->size_bytes,
				 vdo_disk_offset(disk, disk->geometry.super_pbn));
	if (vdo_disk_read(disk, disk->geometry.super_pbn, 1, block, error))
		return -1;
	if (vdo_super_decode(block, &disk->geometry, &disk->super, error))
		return error_prefix(error, "%s", device->name);
	return 0;
}

int vdo_disk_check_size(const struct vdo_disk *disk, struct error *error)
{
	uint64_t needed_bytes = vdo_disk_offset(disk, disk->super.physical_blocks);

	if (disk->device->size_bytes >= needed_bytes)
		return 0;
	return error_set(error, ERROR_DAMAGED,
			 "%s is truncated: it has %" PRIu64 " of the VDO volume's %" PRIu64
			 " bytes",
			 disk->device->name, disk->device->size_bytes, needed_bytes);
}

int vdo_disk_read(const struct vdo_disk *disk, uint64_t pbn, uint64_t blocks, void *data,
		  struct error *error)
{
	return device_read(disk->device, vdo_disk_offset(disk, pbn), data, blocks * VDO_BLOCK_BYTES,
			   error);
}

void vdo_disk_submit_read(const struct vdo_disk *disk, uint64_t pbn, uint64_t blocks, void *data,
			  struct request *request)
{
	request->op = REQUEST_READ;
	request->flags = 0;
	request->offset_bytes = vdo_disk_offset(disk, pbn);
	request->length_bytes = blocks * VDO_BLOCK_BYTES;
	request->data = data;
	if (vdo_disk_holds(disk, pbn, blocks)) {
		device_submit(disk->device, request);
		return;
	}
	request->device = disk->device;
	request->stopwatch = NULL;
	request->worker = work_self(disk->device->engine->scheduler);
	request_complete(request, -EBADMSG);
}
