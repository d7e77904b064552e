/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The name of a block: its MurmurHash3. Anyone can make two blocks with the same name. */
#pragma once

#include "target/vdo/format/mapping.h"

#define VDO_NAME_BYTES 16

struct vdo_name {
	uint8_t bytes[VDO_NAME_BYTES];
};

/* MurmurHash3 x64 128, of a multiple of 16 bytes. */
struct vdo_name vdo_murmur(const void *data, size_t length_bytes, uint32_t seed);

/* Each block is VDO_BLOCK_BYTES long, at any address. Many at once are quicker. */
void vdo_name_blocks(const void *const *blocks, size_t count, struct vdo_name *names);

static inline bool vdo_name_equal(const struct vdo_name *a, const struct vdo_name *b)
{
	return memcmp(a->bytes, b->bytes, VDO_NAME_BYTES) == 0;
}
