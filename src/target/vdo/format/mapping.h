/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What all of dm-vdo's structures share. This folder holds the on-disk formats as pure functions:
 * no I/O and no allocation. A PBN is a physical block number, and an LBN a logical one.
 */
#pragma once

#include <stdbool.h>

#include "util/bytes.h"
#include "util/macros.h"

#define VDO_BLOCK_BYTES UINT64_C(4096)
#define VDO_SECTOR_BYTES UINT64_C(512)
#define VDO_MAPPING_BYTES 5

enum vdo_mapping_state {
	VDO_UNMAPPED = 0,
	VDO_WHOLE = 1,		/* With PBN 0, a block that was written as zeros. */
	VDO_FIRST_FRAGMENT = 2, /* Up to 15. */
};

/* Where a logical block is, or a page of the map. */
struct vdo_mapping {
	uint64_t pbn : 36;
	uint64_t state : 4;
};

#define VDO_PBN_MASK ((UINT64_C(1) << 36) - 1)

static inline struct vdo_mapping vdo_mapping_make(unsigned state, uint64_t pbn)
{
	return (struct vdo_mapping){.pbn = pbn & VDO_PBN_MASK, .state = state & 0xfU};
}

static inline struct vdo_mapping vdo_mapping_decode(const uint8_t *from)
{
	return vdo_mapping_make(from[0], (uint64_t)(from[0] >> 4) << 32 | get_le32(from + 1));
}

static inline void vdo_mapping_encode(struct vdo_mapping mapping, uint8_t *to)
{
	uint64_t pbn = mapping.pbn;

	to[0] = (uint8_t)(pbn >> 32 << 4 | mapping.state);
	put_le32(to + 1, (uint32_t)pbn);
}

static inline bool vdo_is_fragment(struct vdo_mapping mapping)
{
	return mapping.state >= VDO_FIRST_FRAGMENT;
}

static inline bool vdo_mapping_equal(struct vdo_mapping a, struct vdo_mapping b)
{
	return a.pbn == b.pbn && a.state == b.state;
}

/* Never written, or discarded. */
static inline bool vdo_is_absent(struct vdo_mapping mapping)
{
	return mapping.state == VDO_UNMAPPED && !mapping.pbn;
}

/* For sorting and searching uint64_t values. */
static inline int vdo_compare_pbns(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

/* A position in a journal. Points compare as integers. */
static inline uint64_t vdo_point(uint64_t sequence, unsigned index)
{
	return sequence << 16 | index;
}
