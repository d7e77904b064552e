/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Compressed blocks: up to 14 fragments, each a raw LZ4 block that expands to one logical block. */
#pragma once

#include "target/vdo/format/mapping.h"

#define VDO_FRAGMENTS_MAX 14U
#define VDO_FRAGMENT_SPACE_BYTES 4060U

/* The stored bytes of a fragment. NULL if the block has no such fragment. */
const uint8_t *vdo_fragment_find(const uint8_t *block, unsigned slot, size_t *length_bytes);

/* Fills VDO_BLOCK_BYTES of data, or returns false and leaves them undefined. */
bool vdo_fragment_expand(const uint8_t *block, unsigned slot, void *data);

/* Makes a compressed block with no fragments. */
void vdo_fragments_format(uint8_t *block);

/* Appends bytes that are compressed already. Returns their slot, or -1 if they do not fit. */
int vdo_fragment_append(uint8_t *block, const void *fragment, size_t length_bytes);
