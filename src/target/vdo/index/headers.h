/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The first two blocks of an index, and the first block of each save, as pure functions. */
#pragma once

#include "target/vdo/index/shape.h"

#define UDS_HEADER_BYTES (UDS_RING_BLOCK * VDO_BLOCK_BYTES)
#define UDS_SEED_BYTES 32
/* Far beyond any real chapter's number, and far from overflowing a count of records. */
#define UDS_CHAPTER_LIMIT (UINT64_C(1) << 44)

/* Which index this is, and where. */
struct uds_identity {
	struct uds_shape shape;
	uint64_t first_block; /* Of the device. */
	uint64_t volume_nonce;
	uint64_t nonce; /* Chapters and saves that bear another count as never written. */
};

/* Sets the identity's nonce, from a seed of random bytes. */
void uds_header_encode(struct uds_identity *identity, const uint8_t *seed, uint8_t *blocks);

enum uds_header_kind {
	UDS_HEADER_ABSENT, /* Or damaged, or another volume's. */
	UDS_HEADER_USUAL,
	UDS_HEADER_UNUSUAL, /* This volume's, but not laid out as the kernel would do it today. */
};

/* Sets the identity's nonce, for a usual one. */
enum uds_header_kind uds_header_decode(struct uds_identity *identity, const uint8_t *blocks);

/* Blocks count from the start of the index. */
struct uds_save_header {
	uint64_t time_ms;
	uint64_t open_chapter;
	uint64_t open_chapter_block;
};

/* The parts of a save with one zone, after its header. */
static inline uint64_t uds_page_map_block(const struct uds_shape *shape, unsigned save)
{
	return uds_save_block(shape, save) + 1;
}

static inline uint64_t uds_volume_index_block(const struct uds_shape *shape, unsigned save)
{
	return uds_page_map_block(shape, save) + shape->page_map_blocks;
}

static inline uint64_t uds_open_chapter_block(const struct uds_shape *shape, unsigned save)
{
	return uds_volume_index_block(shape, save) + shape->volume_index_blocks;
}

/* The open chapter's place in the ring is taken, although nothing is written there yet. */
static inline uint64_t uds_oldest_chapter(const struct uds_shape *shape, uint64_t open_chapter)
{
	return open_chapter < shape->chapters ? 0 : open_chapter - shape->chapters + 1;
}

void uds_save_header_encode(const struct uds_identity *identity, unsigned save, uint64_t time_ms,
			    uint64_t open_chapter, uint8_t *block);

/* False unless it is a save of this index. Its open chapter then lies inside the save. */
bool uds_save_header_decode(const struct uds_identity *identity, unsigned save,
			    const uint8_t *block, struct uds_save_header *header);
