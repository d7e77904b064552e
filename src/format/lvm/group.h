/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A volume group, as one text describes it, and what has been found out about its volumes. */
#pragma once

#include "format/lvm/label.h"
#include "format/lvm/text.h"
#include "util/arena.h"

#define LVM_VOLUMES_MAX 65536
#define LVM_PVS_MAX 4096
/* Of volumes that are made of volumes. lvm2 reaches about 8. */
#define LVM_DEPTH_MAX 16
/* No size or offset is larger, so that a few of them add up without overflow. */
#define LVM_MAX_BYTES (UINT64_C(1) << 60)

#define LVM_ABSENT_NAMED 4

/* Why something cannot be read. Empty when zeroed. */
struct lvm_fault {
	enum error_kind kind;
	const char *text; /* NULL if all that is wrong is that physical volumes are absent. */
	const struct lvm_pv *absent[LVM_ABSENT_NAMED]; /* The first few, then NULLs. */
};

struct lvm_pv {
	const char *name; /* What the text calls it, such as pv0. First, for sorting. */
	struct lvm_uuid uuid;
	const char *last_device; /* Or NULL. */
	uint64_t start_bytes;	 /* Of its extents. */
	uint64_t size_bytes;
	bool was_missing; /* LVM has changed the group without it. */

	/* Set when the disks are matched with the groups. */
	const struct lvm_disk *disk; /* Or NULL. */
	const char *absence;	     /* Why there is none, or why that lacks extents. */
	const char *doubt;	     /* Why it is unclear which disk this is, or whose. */
};

/* What a segment is made of. With neither a physical nor a logical volume, it is left out. */
struct lvm_use {
	struct lvm_pv *pv;
	struct lvm_volume *volume;
	uint64_t offset_bytes; /* On a physical volume, from its first extent. */
	uint64_t length_bytes; /* 0: all of the volume. */
	bool is_shared;	       /* Other segments may use the same. */
};

/* Each with its uses, in order. */
enum lvm_type {
	LVM_STRIPED, /* The stripes. Also what pvmove is moving: the side that has the data. */
	LVM_ZERO,
	LVM_ERROR,
	LVM_MIRROR,	/* The legs, then the log. */
	LVM_RAID,	/* Metadata and data, for each member. */
	LVM_SNAPSHOT,	/* Origin, exception store. */
	LVM_THIN_POOL,	/* Metadata, data. */
	LVM_THIN,	/* Pool, external origin. */
	LVM_CACHE_POOL, /* Metadata, data. */
	LVM_CACHE,	/* Origin, cache pool or cache volume. */
	LVM_WRITECACHE, /* Origin, cache volume. */
	LVM_VDO_POOL,	/* Data. */
	LVM_VDO,	/* Pool. */
	LVM_INTEGRITY,	/* Origin, and any metadata that is apart from it. */
};

struct lvm_segment {
	const struct lvm_item *item;
	enum lvm_type type;
	char type_name[16]; /* Without the flags that can follow it. */
	uint64_t start_bytes, size_bytes;
	uint64_t chunk_bytes; /* Of stripes, snapshots and thin pools; a write cache's block. */
	uint32_t device_id;   /* Of a thin volume. */
	/* A pool's item can be long, so its many volumes do not search it for these. */
	uint64_t transaction_id; /* Of a thin pool. */
	uint64_t header_bytes;	 /* Of a VDO pool. */
	uint32_t copies;	 /* Of raid10. */
	uint32_t parities;	 /* Of raid4, raid5 and raid6. */
	/* Of a mirror or an array, once it is judged. */
	bool doubts_returners; /* Nothing would show that a member which was away is stale. */
	bool takes_remains;    /* It has too few whole members, so only a rescue opens it. */
	uint32_t use_count;
	struct lvm_use *uses;
};

struct lvm_volume {
	const char *name; /* First, for sorting. */
	const struct lvm_item *item;
	struct lvm_group *group;
	uint64_t size_bytes;
	struct lvm_segment *segments; /* In order. None if they cannot be decoded. */
	uint32_t segment_count;
	bool is_visible, is_marked_writable;

	/*
	 * LVM keeps a classic snapshot as two volumes. The one that users name holds the
	 * exceptions. A second, which only ties that to the origin, has the snapshot segment.
	 */
	struct lvm_volume *tie; /* Of the first. */
	bool is_tie;
	bool has_snapshots; /* Classic ones. */
	bool is_external_origin;
	struct lvm_volume *merging;	/* The tie or thin snapshot that is to replace this one. */
	struct lvm_volume *merges_into; /* Of a snapshot. */
	bool has_messages;    /* A thin pool, with changes that may not have reached it. */
	bool awaits_creation; /* One such change is to create this volume. */

	/* These are of the segments, whatever snapshots make of them. */
	struct lvm_fault fault;
	const char *unwritable;
	bool is_blamed;	  /* The fault is in its own metadata. */
	unsigned height;  /* 1 if it uses no other volume. */
	bool is_part;	  /* Of another volume. */
	bool has_remains; /* Some of it is there. */
	bool was_away;	  /* Some of it is on a physical volume that was missing. */

	struct node *node, *top; /* Of the segments, and for users. Made on first use. */
};

struct lvm_group {
	const char *name;
	struct lvm_uuid uuid;
	uint64_t sequence;
	const struct lvm_item *item;
	uint64_t extent_bytes;
	struct lvm_pv *pvs; /* Both are sorted by name. */
	struct lvm_volume *volumes;
	uint32_t pv_count, volume_count;

	/* Set when the disks are matched with the groups. */
	const char *conflict; /* Why none of its volumes opens. */
	const char *unwritable;
	bool shares_name;
	bool is_compared; /* With the text in use, which has the same sequence number. */
	struct node **members;
	unsigned member_count;
	bool lacks_members;

	bool is_checked;
};

/*
 * Decodes all but the logical volumes, of which one that is damaged does not spoil a text. The
 * group points into the text.
 */
struct lvm_group *lvm_group_decode(const struct lvm_text *text, struct arena *arena,
				   struct error *error);

/* A volume that cannot be decoded gets a fault. */
int lvm_group_decode_volumes(struct lvm_group *group, struct arena *arena, struct error *error);

/* The name may be NULL. Each gives NULL if there is none. */
struct lvm_pv *lvm_find_pv(const struct lvm_group *group, const char *name);
struct lvm_volume *lvm_find_volume(const struct lvm_group *group, const char *name);

/* Makes the error that volume's fault, unless it has one. Fails only if memory runs out. */
int lvm_blame(struct lvm_volume *volume, struct arena *arena, struct error *error);

/* Whether it consists of one segment, of that type. */
static inline bool lvm_is(const struct lvm_volume *volume, enum lvm_type type)
{
	return volume->segment_count == 1 && volume->segments->type == type;
}

static inline bool lvm_is_pool(const struct lvm_volume *volume)
{
	return lvm_is(volume, LVM_THIN_POOL) || lvm_is(volume, LVM_CACHE_POOL) ||
	       lvm_is(volume, LVM_VDO_POOL);
}
