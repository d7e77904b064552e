/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-writecache, read-only: an origin, with the blocks that have not been written back to it. */
#pragma once

#include "target/target.h"

/* The inputs. Their offsets are 0. The line needs its own length of the origin. */
enum {
	WRITECACHE_ORIGIN,
	WRITECACHE_CACHE,
	WRITECACHE_INPUTS
};

struct writecache_parameters {
	uint64_t block_bytes;
	uint64_t start_bytes; /* Of the superblock, in the cache. */
	bool is_memory;	      /* Only printed: persistent memory is laid out as a disk is. */
};

extern const struct target writecache_target;
