/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The superblock, and the checks that all metadata shares. */
#include "files/xfs/xfs.h"

#include <inttypes.h>
#include <stdlib.h>

#include "util/bytes.h"
#include "util/crc32c.h"

#define SECTOR_BYTES 512

enum {
	SUPER_BLOCK_BYTES = 4,
	SUPER_BLOCKS = 8,
	SUPER_UUID = 32,
	SUPER_LOG_START = 48,
	SUPER_ROOT = 56,
	SUPER_GROUP_BLOCKS = 84,
	SUPER_GROUP_COUNT = 88,
	SUPER_LOG_BLOCKS = 96,
	SUPER_VERSION = 100,
	SUPER_SECTOR_BYTES = 102,
	SUPER_INODE_BYTES = 104,
	SUPER_GROUP_BLOCK_BITS = 124,
	SUPER_UNFINISHED = 126,
	SUPER_FOLDER_BLOCK_BITS = 192,
	SUPER_INCOMPATIBLE = 216,
	SUPER_CHECKSUM = 224,
	SUPER_METADATA_UUID = 248,
};

#define VERSION_NUMBER_MASK 0xf
#define VERSION_IGNORES_CASE 0x4000

#define FEATURE_FILE_TYPE 0x1
#define FEATURE_METADATA_UUID 0x4
/*
 * Also bigtime and nrext64, which each inode announces, parent, whose attributes are hidden, and
 * sparse inodes, exchange and metadir, which change nothing that is read here.
 */
#define FEATURES_KNOWN 0x1efU

static const char *const feature_names[] = {
	[4] = "needsrepair, which an unfinished xfs_repair leaves",
	[9] = "zoned",
	[10] = "zone_gaps",
};

bool xfs_checksum_holds(const struct xfs *xfs, const uint8_t *bytes, size_t length_bytes,
			size_t checksum_at)
{
	static const uint8_t blank[4];
	size_t rest_at = checksum_at + sizeof(blank);
	uint32_t crc;

	if (xfs->fs.options.skip_checksums)
		return true;
	crc = crc32c(crc32c(UINT32_MAX, bytes, checksum_at), blank, sizeof(blank));
	crc = crc32c(crc, bytes + rest_at, length_bytes - rest_at);
	return ~crc == get_le32(bytes + checksum_at);
}

int xfs_locate(const struct xfs *xfs, uint64_t block, uint64_t count, uint64_t *offset_bytes,
	       struct error *error)
{
	uint64_t group = block >> xfs->group_block_bits;
	uint64_t in_group = block - (group << xfs->group_block_bits);
	uint64_t linear = group * xfs->group_blocks + in_group;

	if (!block || !count || group >= xfs->group_count || in_group + count > xfs->group_blocks ||
	    linear + count > xfs->blocks)
		return xfs_damaged(error, "the file system has no %" PRIu64 " blocks at %" PRIu64,
				   count, block);
	*offset_bytes = linear * xfs->block_bytes;
	return 0;
}

int xfs_verify(const struct xfs *xfs, const struct xfs_header *header, uint64_t owner,
	       uint64_t offset_bytes, const uint8_t *bytes, size_t length_bytes,
	       struct error *error)
{
	if (!xfs_checksum_holds(xfs, bytes, length_bytes, header->checksum_at))
		return xfs_damaged(error, "the %s at byte %" PRIu64 " fails its checksum",
				   header->name, offset_bytes);
	if (get_be64(bytes + header->sector_at) != offset_bytes / SECTOR_BYTES ||
	    get_be64(bytes + header->owner_at) != owner ||
	    memcmp(bytes + header->uuid_at, xfs->uuid, XFS_UUID_BYTES) != 0)
		return xfs_damaged(error, "the %s at byte %" PRIu64 " belongs elsewhere",
				   header->name, offset_bytes);
	return 0;
}

static bool is_size_within(uint64_t bytes, uint64_t least, uint64_t most)
{
	return is_power_of_2(bytes) && bytes >= least && bytes <= most;
}

/* Into xfs->block. Its checksum covers one sector. */
static int read_superblock(struct xfs *xfs, struct error *error)
{
	uint8_t *super = xfs->block;
	unsigned version, sector_bytes;

	if (file_system_read(&xfs->fs, 0, super, SECTOR_BYTES, error))
		return -1;
	if (memcmp(super, "XFSB", 4) != 0)
		return xfs_damaged(error, "there is no superblock");
	version = get_be16(super + SUPER_VERSION) & VERSION_NUMBER_MASK;
	if (version != 5)
		return file_system_refuse(error, "version %u of XFS", version);
	sector_bytes = get_be16(super + SUPER_SECTOR_BYTES);
	if (!is_size_within(sector_bytes, SECTOR_BYTES, 32 * KIB))
		return xfs_damaged(error, "the superblock has sectors of %u bytes", sector_bytes);
	if (file_system_read(&xfs->fs, 0, super, sector_bytes, error))
		return -1;
	if (!xfs_checksum_holds(xfs, super, sector_bytes, SUPER_CHECKSUM))
		return xfs_damaged(error, "the superblock fails its checksum; xfs_repair can "
					  "restore it, in a copy of the volume");
	if (super[SUPER_UNFINISHED])
		return xfs_damaged(error, "mkfs.xfs did not finish making it");
	return 0;
}

static int decode_geometry(struct xfs *xfs, const uint8_t *super, struct error *error)
{
	unsigned folder_bits = super[SUPER_FOLDER_BLOCK_BITS];

	xfs->block_bytes = get_be32(super + SUPER_BLOCK_BYTES);
	xfs->inode_bytes = get_be16(super + SUPER_INODE_BYTES);
	xfs->blocks = get_be64(super + SUPER_BLOCKS);
	xfs->group_count = get_be32(super + SUPER_GROUP_COUNT);
	xfs->group_blocks = get_be32(super + SUPER_GROUP_BLOCKS);
	xfs->group_block_bits = super[SUPER_GROUP_BLOCK_BITS];
	if (!is_size_within(xfs->block_bytes, KIB, XFS_BLOCK_MAX_BYTES) ||
	    !is_size_within(xfs->inode_bytes, 512,
			    min_u64(XFS_INODE_MAX_BYTES, xfs->block_bytes)) ||
	    folder_bits > 6 || xfs->block_bytes << folder_bits > XFS_BLOCK_MAX_BYTES ||
	    xfs->group_block_bits > 31 || xfs->group_blocks > 1U << xfs->group_block_bits ||
	    xfs->blocks > INT64_MAX / xfs->block_bytes)
		return xfs_damaged(error, "the superblock's sizes are impossible");
	xfs->folder_block_bytes = xfs->block_bytes << folder_bits;
	xfs->block_inode_bits = (unsigned)__builtin_ctz(xfs->block_bytes / xfs->inode_bytes);
	return 0;
}

static int check_log(struct xfs *xfs, const uint8_t *super, struct error *error)
{
	uint64_t start = get_be64(super + SUPER_LOG_START), offset_bytes;
	uint64_t blocks = get_be32(super + SUPER_LOG_BLOCKS);
	int status;

	if (!start && !xfs->fs.options.salvage)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"its XFS log is on another device, and may hold changes; if it was "
			"unmounted cleanly, --salvage reads all of it");
	if (!start)
		return file_system_stale(&xfs->fs, "its XFS log is on another device", error);
	status = xfs_locate(xfs, start, blocks, &offset_bytes, error);
	if (!status)
		status = xfs_log_holds_changes(&xfs->fs, offset_bytes, blocks * xfs->block_bytes,
					       super + SUPER_UUID, error);
	if (status > 0)
		return file_system_stale(&xfs->fs, "its XFS log holds changes", error);
	if (!status || error->kind == ERROR_MEMORY)
		return status;
	if (xfs->fs.options.salvage)
		return file_system_stale(&xfs->fs, "its XFS log is damaged", error);
	return error_prefix(error, "cannot tell whether its XFS log holds changes, so only "
				   "--salvage reads it");
}

static int open_xfs(struct file_system *fs, struct error *error)
{
	struct xfs *xfs = CONTAINER_OF(fs, struct xfs, fs);
	const uint8_t *super = xfs->block;
	uint32_t features;

	if (read_superblock(xfs, error))
		return -1;
	features = get_be32(super + SUPER_INCOMPATIBLE);
	if (file_system_refuse_features(fs, features & ~FEATURES_KNOWN, feature_names,
					ARRAY_LENGTH(feature_names), error) ||
	    decode_geometry(xfs, super, error))
		return -1;
	xfs->type_bytes = features & FEATURE_FILE_TYPE;
	xfs->ignores_case = get_be16(super + SUPER_VERSION) & VERSION_IGNORES_CASE;
	memcpy(xfs->uuid,
	       super + (features & FEATURE_METADATA_UUID ? SUPER_METADATA_UUID : SUPER_UUID),
	       XFS_UUID_BYTES);
	fs->root.number = get_be64(super + SUPER_ROOT);
	return check_log(xfs, super, error);
}

static void close_xfs(struct file_system *fs)
{
	struct xfs *xfs = CONTAINER_OF(fs, struct xfs, fs);

	for (size_t i = 0; i < XFS_EXTENT_LEVELS_MAX; i++)
		free(xfs->levels[i].bytes);
}

const struct file_system_type xfs_file_system = {
	.names = {"xfs"},
	.bytes = sizeof(struct xfs),
	.open = open_xfs,
	.close = close_xfs,
	.load = xfs_load,
	.list = xfs_list,
	.find = xfs_find,
	.map = xfs_map,
	.read_link = xfs_read_link,
	.list_xattrs = xfs_list_xattrs,
};
