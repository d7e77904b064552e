/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A closed chapter of the index, as pure functions. The kernel looks names up in it on the disk. */
#pragma once

#include "target/vdo/index/name.h"
#include "target/vdo/index/shape.h"

struct uds_record {
	struct vdo_name name;
	uint8_t advice[UDS_RECORD_BYTES - VDO_NAME_BYTES];
};

struct uds_record uds_record_make(const struct vdo_name *name, struct vdo_mapping mapping);

/* Unchecked, but with PBN 0 if the record holds no mapping at all. */
struct vdo_mapping uds_record_mapping(const struct uds_record *record);

static inline struct uds_record *uds_chapter_records(const struct uds_shape *shape,
						     uint8_t *chapter)
{
	return (struct uds_record *)(chapter + shape->index_pages * UDS_PAGE_BYTES);
}

/*
 * Fills a chapter from a chapter's worth of records, oldest first. Of two with the same name, the
 * older is overwritten with the newer. The scratch has room for two numbers for each record.
 */
void uds_chapter_encode(const struct uds_shape *shape, uint64_t nonce, uint64_t number,
			struct uds_record *records, uint64_t *scratch, uint8_t *chapter);

/* A chapter counts only with the index's nonce in its first sector. */
void uds_chapter_set_nonce(uint8_t *chapter, uint64_t nonce);

/* From the first sector alone. False if that does not bear the nonce. */
bool uds_chapter_number(const uint8_t *chapter, uint64_t nonce, uint64_t *number);

/* Whether the kernel would accept all of its index pages. */
bool uds_chapter_is_sound(const struct uds_shape *shape, uint64_t nonce, uint64_t number,
			  const uint8_t *chapter);

/* Of a sound chapter. */
uint16_t uds_chapter_last_list(const uint8_t *chapter, uint32_t index_page);
