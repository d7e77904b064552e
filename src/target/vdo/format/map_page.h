/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Pages of the block map. The map is VDO_TREES trees of equal height, and consecutive leaves belong
 * to consecutive trees: leaf n is number n / VDO_TREES of tree n % VDO_TREES.
 */
#pragma once

#include "target/vdo/format/header.h"

#define VDO_PAGE_SLOTS 812U
#define VDO_PAGE_HEADER_BYTES 36
#define VDO_ROOT_HEIGHT 4U /* A leaf's is 0. */

enum vdo_page_kind {
	VDO_PAGE_WRITTEN,
	VDO_PAGE_BLANK,	    /* Never written. It counts as empty, whatever its bytes. */
	VDO_PAGE_MISPLACED, /* It names another PBN as its own: damage. */
};

enum vdo_page_kind vdo_page_classify(const uint8_t *page, uint64_t nonce, uint64_t pbn);

/* Makes a written page with no mappings. */
void vdo_page_format(uint8_t *page, uint64_t nonce, uint64_t pbn);

static inline struct vdo_mapping vdo_page_get(const uint8_t *page, unsigned slot)
{
	return vdo_mapping_decode(page + VDO_PAGE_HEADER_BYTES + slot * VDO_MAPPING_BYTES);
}

static inline void vdo_page_set(uint8_t *page, unsigned slot, struct vdo_mapping mapping)
{
	vdo_mapping_encode(mapping, page + VDO_PAGE_HEADER_BYTES + slot * VDO_MAPPING_BYTES);
}

/* How many leaves of its tree a page of that height covers. */
static inline uint64_t vdo_page_leaves(unsigned height)
{
	uint64_t leaves = 1;

	while (height--)
		leaves *= VDO_PAGE_SLOTS;
	return leaves;
}

/* The slot that leads towards a leaf, in its ancestor of a height above 0. */
static inline unsigned vdo_page_slot(uint64_t leaf, unsigned height)
{
	return (unsigned)(leaf / VDO_TREES / vdo_page_leaves(height - 1) % VDO_PAGE_SLOTS);
}

/* The first leaf below a leaf's ancestor of that height. */
static inline uint64_t vdo_page_first_leaf(uint64_t leaf, unsigned height)
{
	return leaf - leaf / VDO_TREES % vdo_page_leaves(height) * VDO_TREES;
}
