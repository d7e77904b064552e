/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The deduplication index: where a block of a given name was last stored.
 *
 * It gives advice, no more. The block may have been freed or reused since, may now be a page of the
 * map, and may never have had that name: check its count and compare its bytes before sharing it.
 *
 * Names are dealt out to shards. A shard has no lock, so its calls must come from one thread at a
 * time, such as an ordered queue provides. They never block and never fail.
 */
#pragma once

#include "target/vdo/disk.h"
#include "target/vdo/index/name.h"

#define VDO_INDEX_SHARDS 16U

struct uds_shape;
struct vdo_index;

/*
 * Not on a worker. Loads the volume's index, or makes an empty one. It keeps a copy of the disk,
 * and writes only to the index's own region. It fails only for lack of memory: after any other
 * trouble it warns, and names last until it is closed.
 */
struct vdo_index *vdo_index_open(const struct vdo_disk *disk, struct error *error);

/* The same, for a region that is known to have this shape, whatever the geometry says. */
struct vdo_index *vdo_index_open_shaped(const struct vdo_disk *disk, const struct uds_shape *shape,
					struct error *error);

/* Not on a worker, and with no shard in use. Saves the names, or warns. NULL is fine. */
void vdo_index_close(struct vdo_index *index);

/* Any thread. Below VDO_INDEX_SHARDS, and evenly spread. */
unsigned vdo_index_shard(const struct vdo_index *index, const struct vdo_name *name);

/* The rest are for the owner of the name's shard. */

/* Call it for each name of a batch before the first lookup, so that the cache misses overlap. */
void vdo_index_prefetch(const struct vdo_index *index, const struct vdo_name *name);

/* A mapping to some data block of the volume, whole or a fragment. Otherwise its PBN is 0. */
struct vdo_mapping vdo_index_lookup(const struct vdo_index *index, const struct vdo_name *name);

/* Call it for a block that was stored, and for one that was shared: that keeps its name young. */
void vdo_index_record(struct vdo_index *index, const struct vdo_name *name,
		      struct vdo_mapping mapping);
