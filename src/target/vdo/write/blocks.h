/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Sets of the blocks of one piece, as bits. */
#pragma once

#include "target/vdo/fetch.h"

#define VDO_PIECE_BLOCKS VDO_FETCH_BLOCKS

_Static_assert(VDO_PIECE_BLOCKS <= 32, "a set of blocks is 32 bits");

static inline uint32_t vdo_block_bit(unsigned block)
{
	return UINT32_C(1) << block;
}

/* Removes the lowest from a set that is not empty. */
static inline unsigned vdo_take_block(uint32_t *set)
{
	unsigned block = (unsigned)__builtin_ctz(*set);

	*set &= *set - 1;
	return block;
}

static inline unsigned vdo_count_blocks(uint32_t set)
{
	return (unsigned)__builtin_popcount(set);
}
