/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The sizes and places of all that a UDS index holds. They follow from its "memory" setting.
 *
 * Its region is a header block, a configuration block, the ring of chapters, two saves and a spare
 * block. A chapter is index pages, which say where each name is, and then pages of records.
 */
#pragma once

#include "target/vdo/format/mapping.h"

#define UDS_PAGE_BYTES (32 * KIB)
#define UDS_PAGE_BLOCKS (UDS_PAGE_BYTES / VDO_BLOCK_BYTES)
#define UDS_RECORD_BYTES UINT64_C(32)
#define UDS_PAGE_RECORDS 1024U
#define UDS_SAVES 2U
#define UDS_MEMORY_GIB_MAX 1024
/* Of a key in a list of the volume index, which is the main part of a save. */
#define UDS_VOLUME_KEY_BITS 20
#define UDS_SPARSE_SAMPLE_RATE 32U

/* How the distance between two keys of a list is written: a Golomb code. */
struct uds_code {
	uint32_t step, small;
	unsigned bits;
};

struct uds_shape {
	uint32_t record_pages, index_pages; /* Of a chapter. */
	uint32_t chapters, sparse_chapters;

	/* What follows from those. */
	uint32_t chapter_records;
	uint64_t volume_lists;
	struct uds_code volume_code;
	uint64_t ring_blocks;
	uint64_t page_map_blocks, volume_index_blocks, open_chapter_blocks, save_blocks;
	uint64_t blocks;
};

/* The setting is GiB, or MiB negated. False if no index is made with it today. */
bool uds_shape_of_memory(int32_t memory, bool sparse, struct uds_shape *shape);

struct uds_shape uds_shape_make(uint32_t record_pages, uint32_t index_pages, uint32_t chapters,
				bool sparse);

struct uds_code uds_code_for(uint64_t mean_distance);

static inline unsigned uds_bit_length(uint64_t value)
{
	return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

static inline uint64_t uds_chapter_bytes(const struct uds_shape *shape)
{
	return (shape->index_pages + shape->record_pages) * UDS_PAGE_BYTES;
}

/* These count blocks from the start of the region. */
#define UDS_RING_BLOCK 2

static inline uint64_t uds_chapter_block(const struct uds_shape *shape, uint64_t chapter)
{
	return UDS_RING_BLOCK + UDS_PAGE_BLOCKS +
	       chapter % shape->chapters * (uds_chapter_bytes(shape) / VDO_BLOCK_BYTES);
}

static inline uint64_t uds_save_block(const struct uds_shape *shape, unsigned save)
{
	return UDS_RING_BLOCK + shape->ring_blocks + save * shape->save_blocks;
}
