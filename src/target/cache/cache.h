/* SPDX-License-Identifier: GPL-2.0-or-later */
/* dm-cache, read-only: an origin, with the blocks that are newer in its cache. See
 * docs/reference/thin.md. */
#pragma once

#include "target/target.h"

#define CACHE_BLOCK_MIN_BYTES (32 * KIB) /* A block is also a multiple of this. */
#define CACHE_BLOCK_MAX_BYTES GIB

/* The inputs. Their offsets are 0. The line needs its own length of the origin. */
enum {
	CACHE_METADATA,
	CACHE_DATA,
	CACHE_ORIGIN,
	CACHE_INPUTS
};

enum cache_mode {
	CACHE_WRITEBACK,
	CACHE_WRITETHROUGH,
	CACHE_PASSTHROUGH
};

struct cache_parameters {
	uint64_t block_bytes; /* LVM's chunk size. */
	enum cache_mode mode;

	/* The rest is only printed: the metadata says which format it has, and what is dirty. */
	bool metadata2;
	bool no_discard_passdown;
	const char *policy; /* NULL: default. */
	const char *const *policy_words;
	unsigned policy_word_count;
};

extern const struct target cache_target;
