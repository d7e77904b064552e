/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-cache's metadata: an array that says which block of the origin each cache block holds. */
#pragma once

#include "target/cache/cache.h"
#include "target/persistent/metadata.h"

/* LVM stops at a million, unless it is told otherwise. */
#define CACHE_BLOCKS_MAX (1U << 26)

struct cache_metadata {
	struct pd_metadata *blocks; /* Only while it is being read. */
	uint32_t version;	    /* 0 if the cache has never been used. */
	uint32_t cache_blocks;
	uint64_t mappings_root, dirty_root;
	bool was_stopped_cleanly, needs_check;
};

struct cache_mapping {
	uint64_t origin_block;
	uint32_t cache_block;
	bool is_dirty;
};

struct cache_mappings {
	struct cache_mapping
		*all; /* In the order of the origin. The caller frees it, after a success. */
	size_t count;
};

/* For a cache line. After an unclean stop, or damage to the dirty bits, every mapping is dirty. */
int cache_mappings_read(const struct line *line, struct cache_metadata *metadata,
			struct cache_mappings *mappings, struct error *error);
