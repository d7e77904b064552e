/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The half of the vdo layer that changes a volume. docs/design/vdo-writing.md has the design. */
#pragma once

#include "target/vdo/recount.h"
#include "target/vdo/write/hash_zones.h"
#include "target/vdo/write/ledger.h"

/* Padded to keep writers apart. NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct vdo_writer {
	/* Constant. */
	struct vdo_hash_zones *hash_zones; /* NULL without deduplication. */
	bool compresses;
	struct work_pool *pool;
	struct work_pool *fetch_pool;

	alignas(CACHE_LINE_BYTES) struct vdo_ledger ledger;
};

struct vdo_writer_options {
	/* Its super block is brought up to date, and the replay is emptied once it is applied. */
	struct vdo_disk *disk;
	struct vdo_replay *replay;
	const struct vdo_map *map; /* None of its pages is cached yet. */
	struct work_pool *fetch_pool;
	bool deduplicates, compresses;
};

/* Not on a worker. Recovers the volume on the disk if it needs that. */
struct vdo_writer *vdo_writer_open(const struct vdo_writer_options *options, struct error *error);

/* Not on a worker. Leaves the volume clean, unless something has failed. NULL is fine. */
int vdo_writer_close(struct vdo_writer *writer, struct error *error);

/* Not on a worker. Blocks that are on their way back to the free ones count as free. */
struct vdo_usage vdo_writer_usage(struct vdo_writer *writer);

/* How much state a request needs for the call below. */
size_t vdo_writer_state_bytes(void);

/* Takes a write, a discard, a zeroing or a flush. */
void vdo_writer_submit(struct vdo_writer *writer, struct request *request);
