/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/vhost/inflight.h"

#include <errno.h>
#include <stdalign.h>
#include <sys/mman.h>
#include <unistd.h>

/* Another layout needs another number: servers are upgraded under running guests. */
#define MAGIC UINT64_C(0x0131616e696d616c)

/* The most that QEMU lets a guest choose, whatever size it has told the server. */
#define LARGE_RING_SIZE 1024

/*
 * The rings' records follow. If the description leaves room, a second set of LARGE_RING_SIZE comes
 * after them, for rings that outgrow the first: SeaBIOS makes one of 256 where QEMU says 128.
 */
struct vhost_inflight_header {
	alignas(CACHE_LINE_BYTES) uint64_t magic;
	uint8_t cache;
	uint8_t is_exposed;
	uint64_t volume_mark; /* 0 until a server claims it. */
};

static uint64_t records_bytes(unsigned count, unsigned ring_size)
{
	return count * round_up(sizeof(struct vhost_ring_record) + ring_size, CACHE_LINE_BYTES);
}

static uint64_t ring_offset_bytes(unsigned index, unsigned ring_size)
{
	return sizeof(struct vhost_inflight_header) + records_bytes(index, ring_size);
}

static uint64_t large_ring_offset_bytes(unsigned index, unsigned queue_count, unsigned ring_size)
{
	return ring_offset_bytes(queue_count, ring_size) + records_bytes(index, LARGE_RING_SIZE);
}

static uint64_t bytes_of_both_sets(const struct vhost_wire_inflight *wire)
{
	return large_ring_offset_bytes(wire->queue_count, wire->queue_count, wire->ring_size);
}

static int check_shape(const struct vhost_wire_inflight *wire, struct error *error)
{
	if (wire->queue_count <= VHOST_QUEUES_MAX && wire->ring_size <= VHOST_RING_SIZE_MAX)
		return 0;
	return error_set(error, ERROR_USAGE,
			 "it wants %u queues of size %u; the limits are %d and %d",
			 wire->queue_count, wire->ring_size, VHOST_QUEUES_MAX, VHOST_RING_SIZE_MAX);
}

int vhost_inflight_create(struct vhost_wire_inflight *wire, struct error *error)
{
	const uint64_t magic = MAGIC;
	int fd;

	if (check_shape(wire, error) < 0)
		return -1;
	wire->offset_bytes = 0;
	wire->size_bytes = bytes_of_both_sets(wire);
	fd = memfd_create("lamina-inflight", MFD_CLOEXEC);
	if (fd >= 0 && !ftruncate(fd, (off_t)wire->size_bytes) &&
	    pwrite(fd, &magic, sizeof(magic), 0) == sizeof(magic))
		return fd;
	error_format_errno(error, errno, "cannot make a record of requests in flight");
	if (fd >= 0)
		close(fd);
	return -1;
}

int vhost_inflight_open(struct vhost_inflight *inflight, struct vhost_memory *memory,
			const struct vhost_wire_inflight *wire, int fd, struct error *error)
{
	const bool has_large_rings = wire->size_bytes >= bytes_of_both_sets(wire);
	const uint64_t size_bytes = has_large_rings
					    ? bytes_of_both_sets(wire)
					    : ring_offset_bytes(wire->queue_count, wire->ring_size);
	struct vhost_inflight_header *header;

	*inflight = (struct vhost_inflight){0};
	vhost_mapping_close(&memory->inflight);
	if (check_shape(wire, error) < 0 ||
	    vhost_mapping_open(&memory->inflight, fd, 0, size_bytes, error) < 0)
		return -1;
	header = memory->inflight.pages;
	if (wire->offset_bytes || header->magic != MAGIC)
		return error_set(error, ERROR_UNSUPPORTED,
				 "another kind of server made its record of requests in flight; "
				 "restart the guest");
	*inflight = (struct vhost_inflight){header, wire->queue_count, wire->ring_size,
					    has_large_rings};
	return 0;
}

bool vhost_inflight_claim(const struct vhost_inflight *inflight, uint64_t volume_mark)
{
	if (!inflight->header->volume_mark)
		inflight->header->volume_mark = volume_mark;
	return inflight->header->volume_mark == volume_mark;
}

struct vhost_ring_record *vhost_inflight_ring(const struct vhost_inflight *inflight, unsigned index,
					      unsigned ring_size)
{
	char *start = (char *)inflight->header;

	if (index >= inflight->queue_count)
		return NULL;
	if (ring_size <= inflight->ring_size)
		return (void *)(start + ring_offset_bytes(index, inflight->ring_size));
	if (!inflight->has_large_rings || ring_size > LARGE_RING_SIZE)
		return NULL;
	return (void *)(start +
			large_ring_offset_bytes(index, inflight->queue_count, inflight->ring_size));
}

enum vhost_cache vhost_inflight_cache(const struct vhost_inflight *inflight)
{
	uint8_t cache = inflight->header->cache;

	return cache <= VHOST_CACHE_WRITE_THROUGH ? (enum vhost_cache)cache : VHOST_CACHE_UNKNOWN;
}

void vhost_inflight_set_cache(const struct vhost_inflight *inflight, enum vhost_cache cache)
{
	if (inflight->header)
		inflight->header->cache = (uint8_t)cache;
}

bool vhost_inflight_is_exposed(const struct vhost_inflight *inflight)
{
	return inflight->header->is_exposed;
}

void vhost_inflight_set_exposed(const struct vhost_inflight *inflight, bool is_exposed)
{
	if (inflight->header)
		inflight->header->is_exposed = is_exposed;
}
