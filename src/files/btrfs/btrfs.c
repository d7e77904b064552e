/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The superblock. */
#include "files/btrfs/btrfs.h"

#include <inttypes.h>
#include <stdlib.h>

#include "util/bytes.h"

#define SUPER_BYTES 4096
#define SUPER_OFFSET_BYTES (64 * KIB)
#define SECOND_SUPER_OFFSET_BYTES (64 * MIB)
#define SUPER_CHUNKS_MAX_BYTES 2048

enum {
	SUPER_UUID = 32,
	SUPER_OFFSET = 48,
	SUPER_FLAGS = 56,
	SUPER_MAGIC = 64,
	SUPER_GENERATION = 72,
	SUPER_ROOT_TREE = 80,
	SUPER_CHUNK_TREE = 88,
	SUPER_LOG_TREE = 96,
	SUPER_DEVICES = 136,
	SUPER_SECTOR_BYTES = 144,
	SUPER_NODE_BYTES = 148,
	SUPER_CHUNKS_BYTES = 160,
	SUPER_CHUNK_GENERATION = 164,
	SUPER_INCOMPATIBLE = 188,
	SUPER_CHECKSUM_TYPE = 196,
	SUPER_ROOT_LEVEL = 198,
	SUPER_CHUNK_LEVEL = 199,
	SUPER_METADATA_UUID = 571,
	SUPER_CHUNKS = 811,
};

#define FLAGS_METADATA_DUMP (UINT64_C(3) << 33)
/* Of the UUID, to a block group tree, or of the kind of checksum. */
#define FLAGS_CHANGING (UINT64_C(0x3b) << 35)

#define FEATURE_METADATA_UUID 0x400
/*
 * All below zoned, and simple quotas. Those of RAID stay set after the other devices have gone, so
 * it is the chunks that are judged.
 */
#define FEATURES_KNOWN UINT64_C(0x10fff)

static const char *const feature_names[] = {
	[12] = "zoned",
	[13] = "extent-tree-v2",
	[14] = "raid-stripe-tree",
	[17] = "remap-tree",
};

static int read_superblock(struct btrfs *btrfs, uint64_t offset_bytes, uint8_t *super,
			   struct error *error)
{
	if (file_system_read(&btrfs->fs, offset_bytes, super, SUPER_BYTES, error))
		return -1;
	if (memcmp(super + SUPER_MAGIC, "_BHRfS_M", 8) != 0 ||
	    get_le64(super + SUPER_OFFSET) != offset_bytes)
		return btrfs_damaged(error, "there is no superblock");
	if (btrfs_choose_checksum(btrfs, get_le16(super + SUPER_CHECKSUM_TYPE), error))
		return -1;
	if (!btrfs_checksum_holds(btrfs, super + BTRFS_CHECKSUM_MAX_BYTES,
				  SUPER_BYTES - BTRFS_CHECKSUM_MAX_BYTES, super))
		return btrfs_damaged(error, "the superblock fails its checksum");
	return 0;
}

/* An fsync updates only the first superblock, so the second may not know of a log tree. */
static int choose_superblock(struct btrfs *btrfs, uint8_t *super, struct error *error)
{
	struct error ignored;

	if (!read_superblock(btrfs, SUPER_OFFSET_BYTES, super, error))
		return 0;
	if (error->kind == ERROR_MEMORY ||
	    read_superblock(btrfs, SECOND_SUPER_OFFSET_BYTES, super, &ignored))
		return -1;
	if (!btrfs->fs.options.salvage)
		return error_prefix(error,
				    "only --salvage uses the second superblock, which may be "
				    "old, and the first cannot be used");
	return file_system_stale(&btrfs->fs, "its first btrfs superblock is damaged", error);
}

static int check_features(struct btrfs *btrfs, const uint8_t *super, struct error *error)
{
	uint64_t flags = get_le64(super + SUPER_FLAGS), devices = get_le64(super + SUPER_DEVICES);

	if (devices != 1)
		return file_system_refuse(error, "btrfs on several devices (%" PRIu64 ")", devices);
	if (flags & FLAGS_METADATA_DUMP)
		return file_system_refuse(error, "a dump by btrfs-image, which has no data");
	if (flags & FLAGS_CHANGING)
		return file_system_refuse(error, "btrfs that btrfstune has not finished changing");
	return file_system_refuse_features(&btrfs->fs,
					   get_le64(super + SUPER_INCOMPATIBLE) & ~FEATURES_KNOWN,
					   feature_names, ARRAY_LENGTH(feature_names), error);
}

static int decode_geometry(struct btrfs *btrfs, const uint8_t *super, struct error *error)
{
	bool has_own_uuid = get_le64(super + SUPER_INCOMPATIBLE) & FEATURE_METADATA_UUID;

	btrfs->sector_bytes = get_le32(super + SUPER_SECTOR_BYTES);
	btrfs->node_bytes = get_le32(super + SUPER_NODE_BYTES);
	if (!is_power_of_2(btrfs->sector_bytes) || !is_power_of_2(btrfs->node_bytes) ||
	    btrfs->sector_bytes < BTRFS_SECTOR_MIN_BYTES ||
	    btrfs->node_bytes > BTRFS_NODE_MAX_BYTES || btrfs->node_bytes < btrfs->sector_bytes ||
	    get_le32(super + SUPER_CHUNKS_BYTES) > SUPER_CHUNKS_MAX_BYTES)
		return btrfs_damaged(error, "the superblock's sizes are impossible");
	memcpy(btrfs->uuid, super + (has_own_uuid ? SUPER_METADATA_UUID : SUPER_UUID),
	       BTRFS_UUID_BYTES);
	return 0;
}

static int open_btrfs(struct file_system *fs, struct error *error)
{
	struct btrfs *btrfs = CONTAINER_OF(fs, struct btrfs, fs);
	struct btrfs_pointer chunk_tree;
	uint8_t super[SUPER_BYTES];

	if (choose_superblock(btrfs, super, error) || check_features(btrfs, super, error) ||
	    decode_geometry(btrfs, super, error))
		return -1;
	/* There is a log tree only from an fsync to the next commit. */
	if (get_le64(super + SUPER_LOG_TREE) &&
	    file_system_stale(fs, "its btrfs log tree holds changes", error))
		return -1;
	btrfs->root_tree =
		(struct btrfs_pointer){get_le64(super + SUPER_ROOT_TREE),
				       get_le64(super + SUPER_GENERATION), super[SUPER_ROOT_LEVEL]};
	chunk_tree = (struct btrfs_pointer){get_le64(super + SUPER_CHUNK_TREE),
					    get_le64(super + SUPER_CHUNK_GENERATION),
					    super[SUPER_CHUNK_LEVEL]};
	fs->root.number = BTRFS_FIRST_OBJECT;
	return btrfs_load_chunks(btrfs, super + SUPER_CHUNKS, get_le32(super + SUPER_CHUNKS_BYTES),
				 chunk_tree, error);
}

static void close_btrfs(struct file_system *fs)
{
	struct btrfs *btrfs = CONTAINER_OF(fs, struct btrfs, fs);

	for (size_t i = 0; i < BTRFS_NODES_KEPT; i++)
		free(btrfs->nodes[i].bytes);
	buffer_release(&btrfs->chunks);
}

const struct file_system_type btrfs_file_system = {
	.names = {"btrfs"},
	.bytes = sizeof(struct btrfs),
	.open = open_btrfs,
	.close = close_btrfs,
	.load = btrfs_load,
	.list = btrfs_list,
	.find = btrfs_find,
	.map = btrfs_map,
	.list_xattrs = btrfs_list_xattrs,
};
