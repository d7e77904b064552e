/* SPDX-License-Identifier: GPL-2.0-or-later */
/* An open pool, and its open volumes. docs/design/thin.md says how the parts work together. */
#pragma once

#include <sys/queue.h>

#include "target/thin/map.h"
#include "target/thin/superblock.h"

/* A volume, as its pool knows it. */
struct thin_member {
	uint32_t id;
	struct thin_map map;
	/* Owner: the pool's lock. */
	uint64_t open_root; /* Of its tree in the open transaction. */
	LIST_ENTRY(thin_member) link;
};

struct thin_pool {
	struct device device; /* It shows the data, as the kernel's does. */
	struct device *data;
	const struct line *line;
	const struct thin_pool_parameters *parameters;
	struct thin_trees trees;
	_Atomic uint64_t used_blocks; /* Only for statistics. */

	/* Never taken on a worker. It is held across I/O, and guards the rest. */
	pthread_mutex_t lock;
	struct pd_metadata *metadata;
	struct thin_superblock super; /* As committed. */
	LIST_HEAD(, thin_member) members;
	struct thin_writer *writer; /* Set once, when the first writable volume is opened. */
	bool is_unsound;	    /* The check before that found damage. */
};

struct device *thin_pool_open(const struct line *line, struct error *error);

/*
 * Not on a worker. Fills a zeroed member, whose id is set. It is writable, and its map has changes,
 * if that is wanted and safe.
 */
int thin_pool_join(struct thin_pool *pool, struct thin_member *member, bool wants_to_write,
		   struct error *error);

/* Commits its changes. The member can be freed even if that fails. */
int thin_pool_leave(struct thin_pool *pool, struct thin_member *member, struct error *error);

/* The device of a thin line. */
struct device *thin_volume_open(const struct line *line, struct thin_pool *pool,
				struct error *error);
