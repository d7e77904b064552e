/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Recovery, in memory: the changes in the recovery journal that the kernel would apply on loading
 * the volume. They are laid over each page of the map, and each slab's counts, as those are read.
 */
#pragma once

#include "target/vdo/disk.h"
#include "target/vdo/format/journal.h"
#include "target/vdo/format/map_page.h"
#include "target/vdo/format/slab.h"

enum vdo_recovery {
	VDO_RECOVERY_NONE,
	VDO_RECOVERY_REPLAY,  /* Up to the first gap in the journal, into the map and the counts. */
	VDO_RECOVERY_REBUILD, /* Past gaps, into the map alone. The stored counts are void. */
};

enum vdo_recovery vdo_recovery_of(enum vdo_state state);

struct vdo_map_change {
	uint64_t page_pbn : 36;
	uint64_t order : 28;
	uint16_t slot;
	uint8_t mapping[VDO_MAPPING_BYTES];
};

struct vdo_slab_change {
	uint64_t recovery_point;
	uint16_t slab;
	uint8_t change; /* enum vdo_count_change */
	uint32_t block; /* Within the slab. */
};

/* Constant once loaded. Its memory follows the entries that the journal really holds. */
struct vdo_replay {
	struct vdo_map_change *map_changes; /* By page, then oldest first. */
	size_t map_change_count, map_capacity;
	struct vdo_slab_change *slab_changes; /* By slab, then oldest first. */
	size_t slab_change_count, slab_capacity;

	uint64_t highest_sequence;		 /* Of any block, usable or not. */
	uint64_t blocks_past_gap;		 /* Left out, up to that one. */
	uint64_t logical_blocks_used, map_pages; /* Afterwards. Void in a rebuild. */

	/* If its kind is set, the journal is damaged, and only what came before is replayed. */
	struct error damage;
};

/* Not on a worker. Reads nothing where the state needs no recovery. Release it even on failure. */
int vdo_replay_load(struct vdo_replay *replay, const struct vdo_disk *disk, bool with_slabs,
		    struct error *error);
void vdo_replay_release(struct vdo_replay *replay);

/* A journal block that was overwritten cannot be told from one that a power cut lost. */
void vdo_replay_warn_of_gap(const struct vdo_replay *replay, const struct vdo_disk *disk);

/* For a replay of entries that are in memory: add them to an empty one in order, and then sort. */
int vdo_replay_add(struct vdo_replay *replay, const struct vdo_super *super, uint64_t sequence,
		   unsigned index, const struct vdo_journal_entry *entry, struct error *error);
void vdo_replay_sort(struct vdo_replay *replay);

/*
 * Any thread. Turns a page as it was read into the page as it is after recovery, and says which
 * kind that is. A blank page gets a header and no mappings.
 */
enum vdo_page_kind vdo_replay_page(const struct vdo_replay *replay, uint64_t nonce, uint64_t pbn,
				   uint8_t *page);

/* The changes to one slab, oldest first. */
const struct vdo_slab_change *vdo_replay_slab(const struct vdo_replay *replay, uint32_t slab,
					      size_t *count);
