/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What must outlive a server that is killed: which requests it had taken and not answered, and
 * whether the guest counts on it to write through. The front end keeps this memory for the next
 * server, and the protocol leaves its layout to us. It is no more trusted than the guest's.
 */
#pragma once

#include "export/vhost/memory.h"

/* The most that virtio allows. */
#define VHOST_RING_SIZE_MAX 32768

enum vhost_cache {
	VHOST_CACHE_UNKNOWN, /* An earlier server told the guest, and left no record. */
	VHOST_CACHE_WRITE_BACK,
	VHOST_CACHE_WRITE_THROUGH,
};

/* Stored with release order, so that a kill at any point leaves a state that ring.c expects. */
struct vhost_ring_record {
	_Atomic uint16_t is_open;
	_Atomic uint16_t used_index; /* The marks of the answers before it are cleared. */
	_Atomic uint8_t taken[];     /* A mark for each descriptor that heads a request. */
};

/* Starts zeroed. */
struct vhost_inflight {
	struct vhost_inflight_header *header; /* NULL if the front end keeps none. */
	unsigned queue_count;
	unsigned ring_size;
	bool has_large_rings;
};

/* Returns an empty record's descriptor, and completes the description. */
int vhost_inflight_create(struct vhost_wire_inflight *wire, struct error *error);

/* The rest are for a thread that has entered the memory. */
int vhost_inflight_open(struct vhost_inflight *inflight, struct vhost_memory *memory,
			const struct vhost_wire_inflight *wire, int fd, struct error *error);

/* Ties a new record to a volume. False if it is another volume's. */
bool vhost_inflight_claim(const struct vhost_inflight *inflight, uint64_t volume_mark);

/* NULL if there is no room for that ring. */
struct vhost_ring_record *vhost_inflight_ring(const struct vhost_inflight *inflight, unsigned index,
					      unsigned ring_size);

enum vhost_cache vhost_inflight_cache(const struct vhost_inflight *inflight);
void vhost_inflight_set_cache(const struct vhost_inflight *inflight, enum vhost_cache cache);

/* Whether writes that were answered may be lost once the server that set this has gone. */
bool vhost_inflight_is_exposed(const struct vhost_inflight *inflight);
void vhost_inflight_set_exposed(const struct vhost_inflight *inflight, bool is_exposed);
