/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The geometry block and the super block: the only two structures with a checksum. */
#pragma once

#include "target/vdo/format/mapping.h"
#include "util/error.h"

#define VDO_MAGIC "dmvdo001"
#define VDO_MAGIC_BYTES 8

#define VDO_TREES 60
#define VDO_SUMMARY_BLOCKS 64
#define VDO_ZONES_MAX 16
#define VDO_SLABS_MAX 8192
#define VDO_SLAB_BLOCKS_MAX (UINT64_C(1) << 23)
#define VDO_PHYSICAL_BLOCKS_MAX (UINT64_C(1) << 36)
#define VDO_LOGICAL_BLOCKS_MAX (UINT64_C(1) << 40)
/* Lamina's own limit: 32 times what vdoformat makes. */
#define VDO_JOURNAL_BLOCKS_MAX (UINT64_C(1) << 20)

struct vdo_geometry {
	uint32_t version; /* 4 or 5. Version 4 has no bias. */
	uint32_t release;
	uint64_t nonce; /* Metadata that bears another counts as never written. */
	uint8_t uuid[16];
	uint64_t bias_blocks; /* A PBN, less this, is a block of the device. */
	uint64_t index_pbn;
	uint64_t super_pbn;
	int32_t index_memory; /* GiB, or MiB negated. */
	bool index_sparse;
};

enum vdo_state {
	VDO_DIRTY,
	VDO_NEW,
	VDO_CLEAN,
	VDO_READ_ONLY,
	VDO_FORCE_REBUILD,
	VDO_RECOVERING,
	VDO_REPLAYING,
	VDO_REBUILD_FOR_UPGRADE,
	VDO_STATE_COUNT
};

enum vdo_partition_id {
	VDO_PARTITION_ROOTS,
	VDO_PARTITION_SLABS,
	VDO_PARTITION_JOURNAL,
	VDO_PARTITION_SUMMARY,
	VDO_PARTITION_COUNT
};

struct vdo_partition {
	uint64_t pbn, blocks;
};

/* A slab is its data blocks, then their counts, then its journal. */
struct vdo_slab_shape {
	uint64_t blocks, data_blocks, count_blocks, journal_blocks;
	uint64_t flush_threshold, block_threshold, scrub_threshold;
};

struct vdo_super {
	uint32_t release;
	enum vdo_state state;
	uint64_t recoveries, rebuilds;
	uint64_t logical_blocks;
	uint64_t physical_blocks; /* The PBN at which the volume ends. */
	/* How much less than that is recorded: the bias, after a conversion for LVM. */
	uint64_t omitted_blocks;
	uint64_t nonce;
	struct vdo_partition partitions[VDO_PARTITION_COUNT]; /* By id. */
	uint64_t journal_blocks;
	uint64_t journal_start; /* The lowest sequence number that may be new. */
	/* These two are out of date while the volume is in use. Roots do not count as pages. */
	uint64_t logical_blocks_used, map_pages;
	struct vdo_slab_shape slab;
	uint64_t slabs_pbn;
	uint32_t slab_count;
	uint8_t zones; /* Of the last writer. 0 stands for 1. */
	uint64_t roots_pbn;
};

/* Blocks are VDO_BLOCK_BYTES long. Encoding fills the whole block. */
int vdo_geometry_decode(const uint8_t *block, struct vdo_geometry *geometry, struct error *error);
void vdo_geometry_encode(const struct vdo_geometry *geometry, uint8_t *block);

/* On success, every region lies inside the volume and apart from the others. */
int vdo_super_decode(const uint8_t *block, const struct vdo_geometry *geometry,
		     struct vdo_super *super, struct error *error);
void vdo_super_encode(const struct vdo_super *super, uint8_t *block);

const char *vdo_state_name(enum vdo_state state);

/* As the super block, the kernel's table and its statistics have it. */
static inline uint64_t vdo_recorded_blocks(const struct vdo_super *super)
{
	return super->physical_blocks - super->omitted_blocks;
}

static inline uint64_t vdo_slab_pbn(const struct vdo_super *super, uint32_t slab)
{
	return super->slabs_pbn + slab * super->slab.blocks;
}

/* Of a data block. */
static inline uint32_t vdo_slab_of(const struct vdo_super *super, uint64_t pbn)
{
	return (uint32_t)((pbn - super->slabs_pbn) >> __builtin_ctzll(super->slab.blocks));
}

static inline uint64_t vdo_data_blocks(const struct vdo_super *super)
{
	return super->slab_count * super->slab.data_blocks;
}

static inline bool vdo_is_data_block(const struct vdo_super *super, uint64_t pbn)
{
	return pbn >= super->slabs_pbn && pbn < vdo_slab_pbn(super, super->slab_count) &&
	       ((pbn - super->slabs_pbn) & (super->slab.blocks - 1)) < super->slab.data_blocks;
}

/* Whether a leaf of the map may hold it. */
static inline bool vdo_is_valid_mapping(const struct vdo_super *super, struct vdo_mapping mapping)
{
	if (!mapping.pbn)
		return !vdo_is_fragment(mapping);
	return mapping.state != VDO_UNMAPPED && vdo_is_data_block(super, mapping.pbn);
}

/* Whether it can lead to a page of the map. */
static inline bool vdo_is_valid_link(const struct vdo_super *super, struct vdo_mapping mapping)
{
	return mapping.state == VDO_WHOLE && vdo_is_data_block(super, mapping.pbn);
}
