/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/vhost/disk.h"

#include <endian.h>
#include <linux/virtio_ring.h>

/* With its header and status, a request then fits QEMU's default ring with no indirect table. */
#define SEGMENTS_MAX 126
/* The guest is told no limit on a request but the product of these two. */
#define SEGMENT_MAX_BYTES (VHOST_DATA_MAX_BYTES / 128)

#define HEADER_BYTES sizeof(struct virtio_blk_outhdr)

uint64_t vhost_disk_features(const struct device *device)
{
	uint64_t features = VHOST_BIT(VIRTIO_F_VERSION_1) | VHOST_BIT(VIRTIO_RING_F_INDIRECT_DESC) |
			    VHOST_BIT(VIRTIO_RING_F_EVENT_IDX) | VHOST_BIT(VIRTIO_BLK_F_SIZE_MAX) |
			    VHOST_BIT(VIRTIO_BLK_F_SEG_MAX) | VHOST_BIT(VIRTIO_BLK_F_BLK_SIZE) |
			    VHOST_BIT(VIRTIO_BLK_F_TOPOLOGY) | VHOST_BIT(VIRTIO_BLK_F_MQ) |
			    VHOST_BIT(VIRTIO_BLK_F_FLUSH) | VHOST_BIT(VIRTIO_BLK_F_CONFIG_WCE);

	if (device->read_only)
		return features | VHOST_BIT(VIRTIO_BLK_F_RO);
	return features | VHOST_BIT(VIRTIO_BLK_F_WRITE_ZEROES) |
	       (device->discards ? VHOST_BIT(VIRTIO_BLK_F_DISCARD) : 0);
}

struct virtio_blk_config vhost_disk_config(const struct device *device, uint32_t sector_bytes,
					   bool writes_back)
{
	/* The topology counts logical blocks, and all else units of 512 bytes. */
	uint32_t physical_bytes = (uint32_t)max_u64(sector_bytes, device->natural_block_bytes);
	uint16_t block_sectors = (uint16_t)(physical_bytes / sector_bytes);

	return (struct virtio_blk_config){
		.capacity = htole64(device_size(device) / VHOST_SECTOR_BYTES),
		.size_max = htole32(SEGMENT_MAX_BYTES),
		.seg_max = htole32(SEGMENTS_MAX),
		.blk_size = htole32(sector_bytes),
		.physical_block_exp = (uint8_t)__builtin_ctz(block_sectors),
		.min_io_size = htole16(block_sectors),
		.wce = writes_back,
		.num_queues = htole16(VHOST_QUEUES_MAX),
		.max_discard_sectors = htole32(EXPORT_DISCARD_MAX_BYTES / VHOST_SECTOR_BYTES),
		.max_discard_seg = htole32(1),
		.discard_sector_alignment = htole32(physical_bytes / VHOST_SECTOR_BYTES),
		.max_write_zeroes_sectors = htole32(EXPORT_ZERO_MAX_BYTES / VHOST_SECTOR_BYTES),
		.max_write_zeroes_seg = htole32(1),
		.write_zeroes_may_unmap = device->discards,
	};
}

static int set_range(const struct device *device, struct request *request, uint64_t sector,
		     uint64_t length_bytes, uint64_t limit_bytes)
{
	if (sector > device_size(device) / VHOST_SECTOR_BYTES || length_bytes > limit_bytes ||
	    length_bytes % VHOST_SECTOR_BYTES ||
	    !device_contains(device, sector * VHOST_SECTOR_BYTES, length_bytes) ||
	    (device->read_only && request_modifies(request)))
		return VIRTIO_BLK_S_IOERR;
	request->offset_bytes = sector * VHOST_SECTOR_BYTES;
	request->length_bytes = length_bytes;
	return length_bytes ? VHOST_DISK_SUBMIT : VIRTIO_BLK_S_OK;
}

static int decode_clearing(const struct device *device, const struct vhost_chain *chain,
			   struct request *request)
{
	struct virtio_blk_discard_write_zeroes range;
	bool zeroes = request->op == REQUEST_ZERO;
	uint32_t known_flags = zeroes ? VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP : 0;

	if (chain->readable_bytes != HEADER_BYTES + sizeof(range) || chain->writable_bytes != 1)
		return VIRTIO_BLK_S_IOERR;
	vhost_segments_read(chain->segments, HEADER_BYTES, &range, sizeof(range));
	if (le32toh(range.flags) & ~known_flags)
		return VIRTIO_BLK_S_UNSUPP;
	if (zeroes && !range.flags)
		request->flags = REQUEST_NO_HOLE;
	return set_range(device, request, le64toh(range.sector),
			 le32toh(range.num_sectors) * VHOST_SECTOR_BYTES,
			 zeroes ? EXPORT_ZERO_MAX_BYTES : EXPORT_DISCARD_MAX_BYTES);
}

/* The disk has no serial number. */
static int identify(const struct vhost_chain *chain)
{
	static const char none[VIRTIO_BLK_ID_BYTES];

	if (chain->writable_bytes - 1 > sizeof(none))
		return VIRTIO_BLK_S_IOERR;
	vhost_segments_write(chain->segments, chain->readable_bytes, none,
			     chain->writable_bytes - 1);
	return VIRTIO_BLK_S_OK;
}

int vhost_disk_decode(const struct device *device, const struct vhost_chain *chain,
		      struct request *request)
{
	struct virtio_blk_outhdr header;
	uint64_t out_bytes = chain->readable_bytes - HEADER_BYTES;
	uint64_t in_bytes = chain->writable_bytes - 1;

	if (chain->is_faulty || chain->readable_bytes < HEADER_BYTES)
		return VIRTIO_BLK_S_IOERR;
	vhost_segments_read(chain->segments, 0, &header, sizeof(header));
	request->flags = 0;
	switch (le32toh(header.type)) {
	case VIRTIO_BLK_T_IN:
		request->op = REQUEST_READ;
		return out_bytes ? VIRTIO_BLK_S_IOERR
				 : set_range(device, request, le64toh(header.sector), in_bytes,
					     VHOST_DATA_MAX_BYTES);
	case VIRTIO_BLK_T_OUT:
		request->op = REQUEST_WRITE;
		return in_bytes ? VIRTIO_BLK_S_IOERR
				: set_range(device, request, le64toh(header.sector), out_bytes,
					    VHOST_DATA_MAX_BYTES);
	case VIRTIO_BLK_T_FLUSH:
		request->op = REQUEST_FLUSH;
		request->offset_bytes = request->length_bytes = 0;
		return in_bytes ? VIRTIO_BLK_S_IOERR : VHOST_DISK_SUBMIT;
	case VIRTIO_BLK_T_DISCARD:
		request->op = REQUEST_DISCARD;
		return decode_clearing(device, chain, request);
	case VIRTIO_BLK_T_WRITE_ZEROES:
		request->op = REQUEST_ZERO;
		return decode_clearing(device, chain, request);
	case VIRTIO_BLK_T_GET_ID:
		return identify(chain);
	default:
		return VIRTIO_BLK_S_UNSUPP;
	}
}
