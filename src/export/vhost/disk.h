/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A device as a virtio-blk disk: what it offers the guest, and what the guest's requests mean. */
#pragma once

#include <linux/virtio_blk.h>

#include "block/device.h"
#include "export/request_limits.h"
#include "export/vhost/chain.h"

/* A read's or write's data. */
#define VHOST_DATA_MAX_BYTES (32 * MIB)

uint64_t vhost_disk_features(const struct device *device);
struct virtio_blk_config vhost_disk_config(const struct device *device, uint32_t sector_bytes,
					   bool writes_back);

enum {
	VHOST_DISK_SUBMIT = -1,
};

/*
 * The memory is entered. Returns the status to answer with at once, or else VHOST_DISK_SUBMIT,
 * having set the request's operation, flags and range. Its data follows the header in the chain.
 */
int vhost_disk_decode(const struct device *device, const struct vhost_chain *chain,
		      struct request *request);
