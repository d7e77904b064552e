/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/format/header.h"

#include <inttypes.h>
#include <zlib.h>

#include "target/vdo/format/slab.h"

#define GEOMETRY_ID 5
#define GEOMETRY_4_BYTES 93
#define GEOMETRY_5_BYTES 101
#define SUPER_CHECKED_BYTES 434
#define VOLUME_VERSION 67
#define COMPONENT_VERSION 41
#define PARTITIONS_OFFSET 145
#define PARTITION_BYTES 25

/* What starts each part of a header. The minor version is always 0. */
struct tag {
	uint32_t id, version;
	uint64_t bytes;
};

static const struct super_part {
	const char *name;
	size_t offset;
	struct tag tag;
} super_parts[] = {
	{"super block", 0, {0, 12, 418}},      {"layout", 108, {1, 3, 117}},
	{"recovery journal", 245, {2, 7, 24}}, {"slab depot", 289, {3, 2, 73}},
	{"block map", 382, {4, 2, 32}},
};

const char *vdo_state_name(enum vdo_state state)
{
	static const char *const names[VDO_STATE_COUNT] = {
		[VDO_DIRTY] = "dirty",
		[VDO_NEW] = "new",
		[VDO_CLEAN] = "clean",
		[VDO_READ_ONLY] = "read-only",
		[VDO_FORCE_REBUILD] = "force-rebuild",
		[VDO_RECOVERING] = "recovering",
		[VDO_REPLAYING] = "replaying",
		[VDO_REBUILD_FOR_UPGRADE] = "rebuild-for-upgrade",
	};

	return names[state];
}

/* CRC-32, but with a register that starts at 0. */
static uint32_t checksum(const uint8_t *bytes, size_t length)
{
	return (uint32_t)crc32_z(UINT32_MAX, bytes, length);
}

static bool checksum_follows(const uint8_t *bytes, size_t length)
{
	return get_le32(bytes + length) == checksum(bytes, length);
}

static uint8_t *put_tag(uint8_t *to, struct tag tag)
{
	return put_le64(put_le32(put_le32(put_le32(to, tag.id), tag.version), 0), tag.bytes);
}

static int check_tag(const uint8_t *from, struct tag tag, const char *name, struct error *error)
{
	if (get_le32(from) == tag.id && (get_le32(from + 4) != tag.version || get_le32(from + 8)))
		return error_set(error, ERROR_UNSUPPORTED, "VDO %s version %u.%u is not supported",
				 name, get_le32(from + 4), get_le32(from + 8));
	if (get_le32(from) != tag.id || get_le64(from + 12) != tag.bytes)
		return error_set(error, ERROR_DAMAGED, "the header of the VDO %s is damaged", name);
	return 0;
}

static struct tag geometry_tag(uint32_t version)
{
	return version == 4 ? (struct tag){GEOMETRY_ID, 4, GEOMETRY_4_BYTES}
			    : (struct tag){GEOMETRY_ID, 5, GEOMETRY_5_BYTES};
}

int vdo_geometry_decode(const uint8_t *block, struct vdo_geometry *geometry, struct error *error)
{
	struct tag tag = geometry_tag(get_le32(block + 12));
	const uint8_t *regions = block + (tag.version == 4 ? 56 : 64);

	if (memcmp(block, VDO_MAGIC, VDO_MAGIC_BYTES) != 0)
		return error_set(error, ERROR_UNSUPPORTED, "there is no VDO signature");
	if (check_tag(block + VDO_MAGIC_BYTES, tag, "geometry block", error))
		return -1;
	if (!checksum_follows(block, tag.bytes - sizeof(uint32_t)))
		return error_set(error, ERROR_DAMAGED,
				 "the VDO geometry block is damaged: its checksum is wrong");
	*geometry = (struct vdo_geometry){
		.version = tag.version,
		.release = get_le32(block + 28),
		.nonce = get_le64(block + 32),
		.bias_blocks = tag.version == 4 ? 0 : get_le64(block + 56),
		.index_pbn = get_le64(regions + 4),
		.super_pbn = get_le64(regions + 16),
		.index_memory = (int32_t)get_le32(regions + 24),
		.index_sparse = regions[32],
	};
	memcpy(geometry->uuid, block + 40, sizeof(geometry->uuid));
	if (geometry->super_pbn <= geometry->bias_blocks ||
	    geometry->super_pbn < geometry->index_pbn ||
	    geometry->super_pbn >= VDO_PHYSICAL_BLOCKS_MAX)
		return error_set(error, ERROR_DAMAGED,
				 "the VDO geometry block is damaged: the super block cannot be at "
				 "block %" PRIu64,
				 geometry->super_pbn);
	return 0;
}

void vdo_geometry_encode(const struct vdo_geometry *geometry, uint8_t *block)
{
	uint8_t *to;

	memset(block, 0, VDO_BLOCK_BYTES);
	to = put_tag(mempcpy(block, VDO_MAGIC, VDO_MAGIC_BYTES), geometry_tag(geometry->version));
	to = put_le64(put_le32(to, geometry->release), geometry->nonce);
	to = mempcpy(to, geometry->uuid, sizeof(geometry->uuid));
	if (geometry->version != 4)
		to = put_le64(to, geometry->bias_blocks);
	to = put_le64(put_le32(to, 0), geometry->index_pbn);
	to = put_le64(put_le32(to, 1), geometry->super_pbn);
	to = put_le32(put_le32(to, (uint32_t)geometry->index_memory), 0);
	*to++ = geometry->index_sparse;
	put_le32(to, checksum(block, (size_t)(to - block)));
}

static int impossible(struct error *error, const char *what, uint64_t value)
{
	return error_set(error, ERROR_DAMAGED,
			 "the VDO super block is damaged: its %s cannot be %" PRIu64, what, value);
}

static int check_versions(const uint8_t *block, struct error *error)
{
	if (check_tag(block, super_parts[0].tag, super_parts[0].name, error))
		return -1;
	if (!checksum_follows(block, SUPER_CHECKED_BYTES))
		return error_set(error, ERROR_DAMAGED,
				 "the VDO super block is damaged: its checksum is wrong");
	if (get_le64(block + 24) != VOLUME_VERSION)
		return error_set(error, ERROR_UNSUPPORTED,
				 "VDO volume version %u.%u is not supported; only 67.0 is",
				 get_le32(block + 24), get_le32(block + 28));
	if (get_le64(block + 32) != COMPONENT_VERSION)
		return error_set(error, ERROR_UNSUPPORTED,
				 "VDO component version %u.%u is not supported; only 41.0 is",
				 get_le32(block + 32), get_le32(block + 36));
	for (size_t i = 1; i < ARRAY_LENGTH(super_parts); i++)
		if (check_tag(block + super_parts[i].offset, super_parts[i].tag,
			      super_parts[i].name, error))
			return -1;
	if (get_le32(block + 40) >= VDO_STATE_COUNT)
		return error_set(error, ERROR_UNSUPPORTED, "VDO state %u is not known",
				 get_le32(block + 40));
	return 0;
}

static int check_sizes(const struct vdo_super *super, struct error *error)
{
	if (!super->logical_blocks || super->logical_blocks > VDO_LOGICAL_BLOCKS_MAX)
		return impossible(error, "logical block count", super->logical_blocks);
	if (super->physical_blocks > VDO_PHYSICAL_BLOCKS_MAX)
		return impossible(error, "physical block count", super->physical_blocks);
	if (!is_power_of_2(super->journal_blocks) || super->journal_blocks > VDO_JOURNAL_BLOCKS_MAX)
		return impossible(error, "recovery journal size", super->journal_blocks);
	if (super->zones > VDO_ZONES_MAX)
		return impossible(error, "zone count", super->zones);
	return 0;
}

/* They are listed in any order, but lie in the order of their ids, and fill the volume. */
static int decode_partitions(const uint8_t *block, const struct vdo_geometry *geometry,
			     struct vdo_super *super, struct error *error)
{
	uint64_t next_pbn = geometry->super_pbn + 1;

	if (block[PARTITIONS_OFFSET - 1] != VDO_PARTITION_COUNT)
		return impossible(error, "partition count", block[PARTITIONS_OFFSET - 1]);
	for (size_t i = 0; i < VDO_PARTITION_COUNT; i++) {
		const uint8_t *from = block + PARTITIONS_OFFSET + i * PARTITION_BYTES;

		if (from[0] >= VDO_PARTITION_COUNT)
			return impossible(error, "partition id", from[0]);
		super->partitions[from[0]] =
			(struct vdo_partition){get_le64(from + 1), get_le64(from + 17)};
	}
	for (size_t id = 0; id < VDO_PARTITION_COUNT; id++) {
		const struct vdo_partition *partition = &super->partitions[id];

		if (partition->pbn != next_pbn)
			return impossible(error, "partition start", partition->pbn);
		if (partition->blocks > super->physical_blocks)
			return impossible(error, "partition size", partition->blocks);
		next_pbn += partition->blocks;
	}
	if (next_pbn == super->physical_blocks + geometry->bias_blocks) {
		super->omitted_blocks = geometry->bias_blocks;
		super->physical_blocks = next_pbn;
	}
	if (next_pbn != super->physical_blocks || next_pbn > VDO_PHYSICAL_BLOCKS_MAX)
		return impossible(error, "physical block count", super->physical_blocks);
	if (super->partitions[VDO_PARTITION_JOURNAL].blocks < super->journal_blocks)
		return impossible(error, "recovery journal size", super->journal_blocks);
	if (super->partitions[VDO_PARTITION_SUMMARY].blocks < VDO_SUMMARY_BLOCKS)
		return impossible(error, "summary size",
				  super->partitions[VDO_PARTITION_SUMMARY].blocks);
	return 0;
}

static bool partition_holds(const struct vdo_partition *partition, uint64_t pbn, uint64_t blocks)
{
	return pbn >= partition->pbn && blocks <= partition->blocks &&
	       pbn - partition->pbn <= partition->blocks - blocks;
}

static int decode_slabs(const uint8_t *block, struct vdo_super *super, struct error *error)
{
	const struct vdo_slab_shape *slab = &super->slab;
	uint64_t blocks = get_le64(block + 373) - super->slabs_pbn;

	if (!is_power_of_2(slab->blocks) || slab->blocks > VDO_SLAB_BLOCKS_MAX ||
	    slab->blocks != get_le64(block + 76))
		return impossible(error, "slab size", slab->blocks);
	if (!slab->journal_blocks || slab->journal_blocks >= slab->blocks ||
	    slab->journal_blocks != get_le64(block + 92))
		return impossible(error, "slab journal size", slab->journal_blocks);
	if (slab->count_blocks >= slab->blocks - slab->journal_blocks)
		return impossible(error, "number of count blocks", slab->count_blocks);
	if (!slab->data_blocks || slab->data_blocks > slab->count_blocks * VDO_COUNTS_PER_BLOCK ||
	    slab->data_blocks > slab->blocks - slab->journal_blocks - slab->count_blocks)
		return impossible(error, "number of data blocks in a slab", slab->data_blocks);
	if (!blocks || blocks % slab->blocks || blocks / slab->blocks > VDO_SLABS_MAX ||
	    !partition_holds(&super->partitions[VDO_PARTITION_SLABS], super->slabs_pbn, blocks))
		return impossible(error, "end of the slabs", get_le64(block + 373));
	super->slab_count = (uint32_t)(blocks / slab->blocks);
	return 0;
}

static int check_roots(const uint8_t *block, const struct vdo_super *super, struct error *error)
{
	if (get_le64(block + 402) != 1 || get_le64(block + 410) ||
	    get_le64(block + 426) != VDO_TREES)
		return error_set(error, ERROR_UNSUPPORTED,
				 "a VDO block map of %" PRIu64 " trees and %" PRIu64
				 " flat pages is not supported",
				 get_le64(block + 426), get_le64(block + 410));
	if (!partition_holds(&super->partitions[VDO_PARTITION_ROOTS], super->roots_pbn, VDO_TREES))
		return impossible(error, "first root", super->roots_pbn);
	return 0;
}

int vdo_super_decode(const uint8_t *block, const struct vdo_geometry *geometry,
		     struct vdo_super *super, struct error *error)
{
	if (check_versions(block, error))
		return -1;
	*super = (struct vdo_super){
		.release = get_le32(block + 20),
		.state = (enum vdo_state)get_le32(block + 40),
		.recoveries = get_le64(block + 44),
		.rebuilds = get_le64(block + 52),
		.logical_blocks = get_le64(block + 60),
		.physical_blocks = get_le64(block + 68),
		.journal_blocks = get_le64(block + 84),
		.nonce = get_le64(block + 100),
		.journal_start = get_le64(block + 265),
		.logical_blocks_used = get_le64(block + 273),
		.map_pages = get_le64(block + 281),
		.slab.blocks = get_le64(block + 309),
		.slab.data_blocks = get_le64(block + 317),
		.slab.count_blocks = get_le64(block + 325),
		.slab.journal_blocks = get_le64(block + 333),
		.slab.flush_threshold = get_le64(block + 341),
		.slab.block_threshold = get_le64(block + 349),
		.slab.scrub_threshold = get_le64(block + 357),
		.slabs_pbn = get_le64(block + 365),
		.zones = block[381],
		.roots_pbn = get_le64(block + 418),
	};
	if (super->nonce != geometry->nonce)
		return error_set(error, ERROR_DAMAGED,
				 "the VDO super block belongs to another volume than the geometry "
				 "block: their nonces differ");
	if (check_sizes(super, error) || decode_partitions(block, geometry, super, error) ||
	    decode_slabs(block, super, error))
		return -1;
	return check_roots(block, super, error);
}

static void put_numbers(uint8_t *to, const uint64_t *numbers, size_t count)
{
	for (size_t i = 0; i < count; i++)
		to = put_le64(to, numbers[i]);
}

#define PUT_NUMBERS(to, ...)                                                                       \
	put_numbers(to, (const uint64_t[]){__VA_ARGS__},                                           \
		    ARRAY_LENGTH(((const uint64_t[]){__VA_ARGS__})))

void vdo_super_encode(const struct vdo_super *super, uint8_t *block)
{
	const struct vdo_slab_shape *slab = &super->slab;
	uint64_t journal_pbn = super->partitions[VDO_PARTITION_JOURNAL].pbn;

	memset(block, 0, VDO_BLOCK_BYTES);
	for (size_t i = 0; i < ARRAY_LENGTH(super_parts); i++)
		put_tag(block + super_parts[i].offset, super_parts[i].tag);
	put_le32(block + 20, super->release);
	PUT_NUMBERS(block + 24, VOLUME_VERSION, COMPONENT_VERSION);
	put_le32(block + 40, super->state);
	PUT_NUMBERS(block + 44, super->recoveries, super->rebuilds, super->logical_blocks,
		    vdo_recorded_blocks(super), slab->blocks, super->journal_blocks,
		    slab->journal_blocks, super->nonce);

	/* An empty free range, then the partitions in vdoformat's order. */
	PUT_NUMBERS(block + 128, journal_pbn, journal_pbn);
	block[PARTITIONS_OFFSET - 1] = VDO_PARTITION_COUNT;
	for (size_t i = 0; i < VDO_PARTITION_COUNT; i++) {
		uint8_t *to = block + PARTITIONS_OFFSET + i * PARTITION_BYTES;
		uint8_t id = (uint8_t)((i + 1) % VDO_PARTITION_COUNT);

		to[0] = id;
		PUT_NUMBERS(to + 1, super->partitions[id].pbn, 0, super->partitions[id].blocks);
	}
	PUT_NUMBERS(block + 265, super->journal_start, super->logical_blocks_used,
		    super->map_pages);
	PUT_NUMBERS(block + 309, slab->blocks, slab->data_blocks, slab->count_blocks,
		    slab->journal_blocks, slab->flush_threshold, slab->block_threshold,
		    slab->scrub_threshold, super->slabs_pbn,
		    vdo_slab_pbn(super, super->slab_count));
	block[381] = super->zones;
	PUT_NUMBERS(block + 402, 1, 0, super->roots_pbn, VDO_TREES);
	put_le32(block + SUPER_CHECKED_BYTES, checksum(block, SUPER_CHECKED_BYTES));
}
