/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The new data of one piece, compressed and packed into physical blocks: parcels. This needs no
 * shared state. A parcel that is too empty to be worth a block is loose, and its fragments are for
 * the packer.
 */
#pragma once

#include "target/vdo/write/blocks.h"

struct vdo_parcel {
	const uint8_t *bytes;
	uint64_t pbn;	 /* For the owner to set. */
	uint32_t blocks; /* The logical blocks that it stores. */
	uint16_t free_bytes;
	uint8_t fragments; /* 0 if it is a whole block. */
};

struct vdo_parcels {
	uint32_t kept, loose; /* Sets of parcels. */
	struct vdo_parcel parcels[VDO_PIECE_BLOCKS];
	uint8_t states[VDO_PIECE_BLOCKS]; /* Of each block's mapping into its parcel. */
};

/*
 * Stores those blocks of data. For each, twins has the set of blocks that are known to equal it,
 * itself included, and they share one copy. The buffer is as long as the data.
 */
void vdo_parcels_pack(struct vdo_parcels *parcels, const uint8_t *data, uint32_t blocks,
		      const uint32_t *twins, bool compresses, uint8_t *buffer);
