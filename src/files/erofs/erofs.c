/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The superblock and the inodes. */
#include "files/erofs/erofs.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "files/unpack.h"
#include "util/bytes.h"
#include "util/crc32c.h"

#define MAGIC 0xe0f5e1e2
#define SUPERBLOCK_AT 1024
#define SUPERBLOCK_BYTES 144
#define BLOCK_MIN_BITS 9
#define BLOCK_MAX_BITS 16

#define COMPATIBLE_CHECKSUM 0x01
#define COMPATIBLE_XATTRS_IN_METABOX 0x08
#define COMPATIBLE_PLAIN_PREFIXES 0x10

#define FEATURE_ALGORITHMS 0x002
#define FEATURE_DEVICE_TABLE 0x008
#define FEATURE_48_BIT 0x080
#define FEATURE_METABOX 0x100
#define KNOWN_FEATURES 0x1ff

#define SLOT_BYTES 32
#define FORMAT_EXTENDED 0x01
#define FORMAT_ONE_LINK 0x10
#define KNOWN_FORMATS 0x1f

static_assert(sizeof(struct erofs_inode) <= sizeof(((struct inode *)NULL)->own), "it must fit");

struct erofs_inode erofs_inode_of(const struct inode *inode)
{
	struct erofs_inode own;

	memcpy(&own, inode->own, sizeof(own));
	return own;
}

/* Returns whether the inode has 16 more bits for its first block. */
static bool decode_compact(const struct erofs *erofs, const uint8_t *disk, struct inode *inode)
{
	const bool has_one_link = get_le16(disk) & FORMAT_ONE_LINK && !S_ISDIR(inode->mode);

	inode->links = has_one_link ? 1 : get_le16(disk + 6);
	inode->size_bytes = get_le32(disk + 8);
	inode->uid = get_le16(disk + 24);
	inode->gid = get_le16(disk + 26);
	inode->modified = erofs->epoch;
	inode->modified.tv_sec = (time_t)((uint64_t)erofs->epoch.tv_sec + get_le32(disk + 12));
	return has_one_link;
}

static void decode_extended(const uint8_t *disk, struct inode *inode)
{
	inode->size_bytes = get_le64(disk + 8);
	inode->uid = get_le32(disk + 24);
	inode->gid = get_le32(disk + 28);
	inode->modified = (struct timespec){(time_t)get_le64(disk + 32), get_le32(disk + 40)};
	inode->links = get_le32(disk + 44);
}

static int load_inode(struct erofs *erofs, struct inode *inode, struct error *error)
{
	const uint64_t slot = inode->id.number & ~EROFS_IN_METABOX;
	const uint64_t at =
		slot * SLOT_BYTES +
		(inode->id.number & EROFS_IN_METABOX ? EROFS_IN_METABOX : erofs->inodes_at);
	uint64_t block_mask = (UINT64_C(1) << 48) - 1;
	struct erofs_inode own = {.xattrs_at = at + SLOT_BYTES};
	uint8_t disk[2 * SLOT_BYTES];
	uint16_t format, xattr_words;

	if (inode->id.tree || slot >> 56)
		return error_set(error, ERROR_DAMAGED, "its number is impossible");
	if (erofs_read_metadata(erofs, at, disk, SLOT_BYTES, error))
		return -1;
	format = get_le16(disk);
	own.layout = format >> 1 & 7;
	if (format & ~KNOWN_FORMATS || own.layout > EROFS_CHUNKED)
		return error_set(error, ERROR_DAMAGED, "it has the unknown format 0x%x", format);
	inode->mode = get_le16(disk + 4);
	if (format & FORMAT_EXTENDED) {
		if (erofs_read_metadata(erofs, own.xattrs_at, disk + SLOT_BYTES, SLOT_BYTES, error))
			return -1;
		own.xattrs_at += SLOT_BYTES;
		decode_extended(disk, inode);
	} else if (!decode_compact(erofs, disk, inode)) {
		block_mask = UINT32_MAX;
	}
	if (inode->size_bytes >> 62)
		return error_set(error, ERROR_DAMAGED, "its size is impossible");
	inode->accessed = inode->changed = inode->modified;
	if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode))
		inode_set_device(inode, get_le32(disk + 16));

	xattr_words = get_le16(disk + 2);
	own.map_at = own.xattrs_at + (xattr_words ? 8 + UINT64_C(4) * xattr_words : 0);
	own.size_bytes = inode->size_bytes;
	own.chunk_format = get_le16(disk + 16);
	own.first_block = (get_le32(disk + 16) | (uint64_t)get_le16(disk + 6) << 32) & block_mask;
	if (own.layout == EROFS_FLAT && own.first_block == block_mask)
		own.first_block = UINT64_MAX;
	memcpy(inode->own, &own, sizeof(own));
	return 0;
}

static int erofs_load(struct file_system *fs, struct inode *inode, struct error *error)
{
	if (load_inode(erofs_of(fs), inode, error))
		return error_prefix(error, "inode %" PRIu64, inode->id.number);
	return 0;
}

int erofs_load_nameless(struct erofs *erofs, uint64_t number, struct erofs_inode *file,
			struct error *error)
{
	struct inode inode = {.id.number = number};

	if (!number || number & EROFS_IN_METABOX)
		return error_set(error, ERROR_DAMAGED,
				 "the superblock names no file for fragments or packed metadata");
	if (erofs_load(&erofs->fs, &inode, error))
		return -1;
	*file = erofs_inode_of(&inode);
	return 0;
}

/* It covers the rest of the superblock's block, or one block if they are small. */
static int verify_checksum(struct erofs *erofs, uint32_t expected, struct error *error)
{
	const size_t bytes =
		erofs->block_bytes - (erofs->block_bytes > SUPERBLOCK_AT ? SUPERBLOCK_AT : 0);
	uint8_t *block = erofs->scratch.data;

	if (file_system_read(&erofs->fs, SUPERBLOCK_AT, block, bytes, error))
		return -1;
	put_le32(block + 4, 0);
	if (crc32c(UINT32_MAX, block, bytes) == expected)
		return 0;
	if (!erofs->fs.options.salvage)
		return error_set(error, ERROR_DAMAGED,
				 "its superblock fails its checksum; read what is there with "
				 "--salvage");
	return file_system_stale(&erofs->fs, "its superblock fails its checksum", error);
}

static int check_features(struct erofs *erofs, const uint8_t *super, struct error *error)
{
	const uint32_t features = get_le32(super + 80);
	struct error ignored; /* It matters only to the files that use the algorithm. */

	if (file_system_refuse_features(&erofs->fs, features & ~(uint32_t)KNOWN_FEATURES, NULL, 0,
					error))
		return -1;
	if (features & FEATURE_DEVICE_TABLE && get_le16(super + 86))
		return file_system_refuse(error, "EROFS with its data on extra devices (blobs)");
	if (super[90])
		return file_system_refuse(error, "EROFS with larger blocks for folders");
	erofs->algorithms = features & FEATURE_ALGORITHMS ? get_le16(super + 84) : 1;
	if (erofs->algorithms >> EROFS_ALGORITHMS)
		return file_system_refuse(error, "the unknown EROFS compression algorithm %d",
					  31 - __builtin_clz(erofs->algorithms));
	/* Now, since a server confines itself once it has started. */
	for (unsigned i = 0; i < EROFS_ALGORITHMS; i++)
		if (erofs->algorithms >> i & 1)
			erofs_prepare_algorithm(i, &ignored);
	return 0;
}

static void decode_superblock(struct erofs *erofs, const uint8_t *super)
{
	const uint32_t compatible = get_le32(super + 8), features = get_le32(super + 80);

	erofs->fs.root.number = features & FEATURE_48_BIT && get_le64(super + 112)
					? get_le64(super + 112)
					: get_le16(super + 14);
	erofs->epoch = (struct timespec){(time_t)get_le64(super + 24), get_le32(super + 32)};
	erofs->inodes_at = (uint64_t)get_le32(super + 40) << erofs->block_bits;
	erofs->shared_xattrs_at = (uint64_t)get_le32(super + 44) << erofs->block_bits;
	if (compatible & COMPATIBLE_XATTRS_IN_METABOX)
		erofs->shared_xattrs_at |= EROFS_IN_METABOX;
	erofs->packed_number = get_le64(super + 96);
	if (features & FEATURE_METABOX)
		erofs->metabox_number = get_le64(super + 128);
	erofs->prefix_count = super[91];
	erofs->prefixes_at = (uint64_t)get_le32(super + 92) * 4;
	erofs->prefixes_are_in_file = !(compatible & COMPATIBLE_PLAIN_PREFIXES) &&
				      (erofs->metabox_number || erofs->packed_number);
}

static int erofs_open(struct file_system *fs, struct error *error)
{
	struct erofs *erofs = erofs_of(fs);
	uint8_t super[SUPERBLOCK_BYTES];

	if (file_system_read(fs, SUPERBLOCK_AT, super, sizeof(super), error))
		return -1;
	if (get_le32(super) != MAGIC)
		return error_set(error, ERROR_DAMAGED, "its superblock is missing");
	erofs->block_bits = super[12];
	if (erofs->block_bits < BLOCK_MIN_BITS || erofs->block_bits > BLOCK_MAX_BITS)
		return error_set(error, ERROR_DAMAGED,
				 "its superblock gives the impossible block size of 2^%u bytes",
				 erofs->block_bits);
	erofs->block_bytes = UINT32_C(1) << erofs->block_bits;
	if (!buffer_extend(&erofs->scratch, (size_t)1 << BLOCK_MAX_BITS, error))
		return -1;
	if (get_le32(super + 8) & COMPATIBLE_CHECKSUM && !fs->options.skip_checksums &&
	    verify_checksum(erofs, get_le32(super + 4), error))
		return -1;
	if (check_features(erofs, super, error))
		return -1;
	decode_superblock(erofs, super);
	if (!erofs->metabox_number)
		return 0;
	return erofs_load_nameless(erofs, erofs->metabox_number, &erofs->metabox, error);
}

static void erofs_close(struct file_system *fs)
{
	struct erofs *erofs = erofs_of(fs);

	for (size_t i = 0; i < EROFS_CACHED_CLUSTERS; i++)
		buffer_release(&erofs->cache[i].data);
	buffer_release(&erofs->scratch);
	unpacker_destroy(erofs->unpacker);
	free(erofs->prefixes);
}

static int erofs_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
		     struct error *error)
{
	const struct erofs_inode own = erofs_inode_of(file);
	struct erofs_mapping mapping = {.erofs = erofs_of(fs),
					.file = &own,
					.sink = sink,
					.start_bytes = sink->start_bytes,
					.end_bytes = sink->end_bytes};

	return erofs_map_range(&mapping, error);
}

const struct file_system_type erofs_file_system = {
	.names = {"erofs"},
	.bytes = sizeof(struct erofs),
	.open = erofs_open,
	.close = erofs_close,
	.load = erofs_load,
	.list = erofs_list,
	.find = erofs_find,
	.map = erofs_map,
	.list_xattrs = erofs_list_xattrs,
};
