/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-thin's two targets: a pool, and a volume in it. See docs/reference/thin.md. */
#pragma once

#include "target/target.h"

#define THIN_BLOCK_MIN_BYTES (64 * KIB) /* A block is also a multiple of this. */
#define THIN_BLOCK_MAX_BYTES GIB
#define THIN_DEVICE_ID_MAX ((1U << 24) - 1)

/*
 * The inputs of thin-pool. Their offsets are 0. The line is as long as the data, and needs that
 * much of it; the length of the metadata can stay 0. All volumes of a pool must share its node.
 */
enum {
	THIN_POOL_METADATA,
	THIN_POOL_DATA,
	THIN_POOL_INPUTS
};

struct thin_pool_parameters {
	uint64_t block_bytes;	   /* LVM's chunk size. */
	uint64_t low_water_blocks; /* Only printed. */
	bool skip_block_zeroing;
	bool ignore_discard;
	bool no_discard_passdown;
	bool read_only;
	bool error_if_no_space; /* Only printed: a write never waits for the pool to grow. */

	/* Optional, and in no table. If the metadata has another id, the pool is read-only. */
	bool has_transaction_id;
	uint64_t transaction_id;

	struct thin_pool *open_pool; /* The target's own. */
};

/*
 * The inputs of thin. Their offsets and lengths are 0. The pool is a thin-pool line, or a table of
 * just that. Without an external origin, which may have any size, there is only one input.
 */
enum {
	THIN_POOL,
	THIN_ORIGIN
};

struct thin_parameters {
	uint32_t device_id;
};

extern const struct target thin_pool_target, thin_target;
