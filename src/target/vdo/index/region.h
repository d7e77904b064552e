/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An index as it lies on a device: its header, and its ring of chapters. Every call blocks. The
 * region belongs to one thread at a time: the opener's, the log's, and then the closer's.
 */
#pragma once

#include "block/device.h"
#include "target/vdo/index/chapter.h"
#include "target/vdo/index/headers.h"

struct uds_region {
	struct device *device;
	struct uds_identity identity;
	bool saved[UDS_SAVES]; /* The kernel might load it. */
	uint64_t latest_time_ms;
	unsigned latest_save;
	bool unsaving; /* A save was invalidated, and that is not yet durable. */

	uint8_t *chapter;  /* Room for one. */
	uint64_t *scratch; /* For encoding it. */
	/* For each place in the ring, the last list on each page but the last. */
	uint8_t *page_map;
};

/* Touches no device. NULL if out of memory. */
struct uds_region *uds_region_create(struct device *device, const struct uds_identity *identity);
void uds_region_destroy(struct uds_region *region);

/* Offsets count from the start of the region, and what they name lies inside it. */
int uds_region_read(const struct uds_region *region, uint64_t offset_bytes, void *data,
		    uint64_t length_bytes, struct error *error);
int uds_region_write(const struct uds_region *region, uint64_t offset_bytes, const void *data,
		     uint64_t length_bytes, struct error *error);
int uds_region_flush(struct uds_region *region, struct error *error);

int uds_region_read_header(struct uds_region *region, enum uds_header_kind *kind,
			   struct error *error);

/* Starts an empty index. Its new nonce disowns all that was there. */
int uds_region_write_header(struct uds_region *region, struct error *error);

/* Does not flush. */
int uds_region_unsave(struct uds_region *region, unsigned save, struct error *error);

/* The chapter after the newest in the ring. It reads a block from each place. */
int uds_region_find_open_chapter(struct uds_region *region, uint64_t *number, struct error *error);

/* Into region->chapter. */
int uds_region_read_chapter(struct uds_region *region, uint64_t number, bool *sound,
			    struct error *error);

/*
 * A chapter is written without its nonce, and sealed with that once a flush has covered it. So one
 * that is torn does not count. The records are changed, and are not region->chapter's own.
 */
int uds_region_write_chapter(struct uds_region *region, uint64_t number, struct uds_record *records,
			     struct error *error);
int uds_region_seal_chapter(struct uds_region *region, uint64_t number, struct error *error);

static inline uint64_t uds_page_map_bytes(const struct uds_shape *shape)
{
	return sizeof(uint16_t) * shape->chapters * (shape->index_pages - 1);
}
