/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Memory for the metadata cache's blocks. A struct metadata_block and the address of its bytes stay
 * valid until the stock is emptied, so a reader with no lock may look at one that has since been
 * reused. The pages of unused blocks go back to the system, so one size can take another's room.
 */
#pragma once

#include <pthread.h>

#include "block/metadata.h"

/* From METADATA_BLOCK_MIN_BYTES to METADATA_BLOCK_MAX_BYTES. */
#define METADATA_SIZES 11

struct metadata_stock {
	pthread_mutex_t lock; /* Guards the rest, and the unused blocks. */
	struct metadata_chunk *chunks;
	struct metadata_block *unused[METADATA_SIZES];
};

/* Any thread. NULL if out of memory. */
struct metadata_block *metadata_stock_take(struct metadata_stock *stock, uint32_t block_bytes);
void metadata_stock_give(struct metadata_stock *stock, struct metadata_block *block,
			 uint32_t block_bytes);

/* Frees every block, whether it was given back or not. */
void metadata_stock_empty(struct metadata_stock *stock);
