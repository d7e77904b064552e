/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Folders. One is listed block by block, with no regard to its tree, since the library's own
 * listing cannot go on past a damaged block.
 */
#include "files/ntfs/ntfs.h"

#include <errno.h>
#include <inttypes.h>

#include "util/bytes.h"

#define INDEX_NAME_UNITS 4
#define ROOT_HEADER_BYTES 16
#define BLOCK_HEADER_BYTES 24
#define NODE_HEADER_BYTES 16
#define BLOCK_MAX_BYTES (64 * KIB)
/* After this many, it is the folder's size that is wrong. */
#define DAMAGED_BLOCKS_MAX 256

#define ENTRY_HEADER_BYTES 16
#define ENTRY_IS_LAST 0x02
#define ENTRY_NAME_AT 82

struct ntfs_lister {
	struct ntfs *ntfs;
	struct name_sink *sink;
	unsigned damaged;
	struct error damage; /* The first. */
};

/* Returns 0, so that the listing goes on. */
static int note_damage(struct ntfs_lister *lister)
{
	if (!lister->damaged++)
		ntfs_fail(lister->ntfs, "part of its index of names", &lister->damage);
	return 0;
}

/* Short names, and NTFS's own files, are left out. */
static int pass_node(struct ntfs_lister *lister, const uint8_t *node, size_t bytes,
		     struct error *error)
{
	const size_t end = get_le32(node + 4);
	char name[FILE_NAME_MAX_BYTES + 2];

	for (size_t at = get_le32(node); end <= bytes && at + ENTRY_HEADER_BYTES <= end;) {
		const uint8_t *entry = node + at;
		const size_t entry_bytes = get_le16(entry + 8);
		int name_bytes, status;

		if (entry[12] & ENTRY_IS_LAST)
			return 0;
		if (entry_bytes < ENTRY_NAME_AT || entry_bytes > end - at ||
		    entry_bytes - ENTRY_NAME_AT < (size_t)2 * entry[80])
			break;
		at += entry_bytes;
		if (entry[81] == FILE_NAME_DOS || MREF(get_le64(entry)) < FILE_first_user)
			continue;
		name_bytes = ntfs_to_text(lister->ntfs, entry + ENTRY_NAME_AT, entry[80], name,
					  sizeof(name));
		status = lister->sink->take(lister->sink, name,
					    name_bytes < 0 ? 0 : (size_t)name_bytes,
					    (struct inode_id){.number = get_le64(entry)}, error);
		if (status)
			return status;
	}
	return note_damage(lister);
}

static int pass_used_blocks(struct ntfs_lister *lister, ntfs_attr *blocks, const uint8_t *bitmap,
			    uint64_t count, uint32_t block_bytes, struct error *error)
{
	struct ntfs *ntfs = lister->ntfs;
	const uint64_t reads = ntfs->reads_left;
	uint8_t *block;
	int status = 0;

	ntfs->scratch.bytes = 0;
	block = buffer_extend(&ntfs->scratch, block_bytes, error);
	if (!block)
		return -1;
	for (uint64_t i = 0; i < count && !status && lister->damaged < DAMAGED_BLOCKS_MAX; i++) {
		if (!(bitmap[i / 8] >> i % 8 & 1))
			continue;
		ntfs->reads_left = reads;
		if (ntfs->lib->ntfs_attr_mst_pread(blocks, (s64)(i * block_bytes), 1, block_bytes,
						   block) != 1 ||
		    memcmp(block, "INDX", 4) != 0)
			note_damage(lister);
		else
			status = pass_node(lister, block + BLOCK_HEADER_BYTES,
					   block_bytes - BLOCK_HEADER_BYTES, error);
	}
	return status;
}

static int pass_blocks(struct ntfs_lister *lister, ntfs_inode *folder, uint32_t block_bytes,
		       struct error *error)
{
	const struct libntfs *lib = lister->ntfs->lib;
	ntfs_attr *blocks = lib->ntfs_attr_open(folder, AT_INDEX_ALLOCATION, *lib->NTFS_INDEX_I30,
						INDEX_NAME_UNITS);
	s64 bitmap_bytes = 0;
	uint8_t *bitmap = lib->ntfs_attr_readall(folder, AT_BITMAP, *lib->NTFS_INDEX_I30,
						 INDEX_NAME_UNITS, &bitmap_bytes);
	int status;

	if (blocks && bitmap && !(blocks->data_flags & ATTR_COMPRESSION_MASK) &&
	    is_power_of_2(block_bytes) && block_bytes >= NTFS_BLOCK_SIZE &&
	    block_bytes <= BLOCK_MAX_BYTES)
		status = pass_used_blocks(lister, blocks, bitmap, 8 * (uint64_t)bitmap_bytes,
					  block_bytes, error);
	else
		status = note_damage(lister);
	free(bitmap);
	if (blocks)
		lib->ntfs_attr_close(blocks);
	return status;
}

int ntfs_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	      struct error *error)
{
	struct ntfs *ntfs = ntfs_of(fs);
	const struct ntfs_file *file = ntfs_get_file(ntfs, folder->id, error);
	struct ntfs_lister lister = {.ntfs = ntfs, .sink = sink};
	s64 bytes = 0;
	uint8_t *root;
	int status = 0;

	if (!file)
		return -1;
	root = ntfs->lib->ntfs_attr_readall(file->inode, AT_INDEX_ROOT, *ntfs->lib->NTFS_INDEX_I30,
					    INDEX_NAME_UNITS, &bytes);
	if (!root || bytes < ROOT_HEADER_BYTES + NODE_HEADER_BYTES) {
		note_damage(&lister);
	} else {
		status = pass_node(&lister, root + ROOT_HEADER_BYTES,
				   (size_t)bytes - ROOT_HEADER_BYTES, error);
		if (!status && root[ROOT_HEADER_BYTES + 12] & LARGE_INDEX)
			status = pass_blocks(&lister, file->inode, get_le32(root + 8), error);
	}
	free(root);
	if (status)
		return status;
	if (lister.damaged) {
		*error = lister.damage;
		return -1;
	}
	if (folder->own[0] & NTFS_IS_INCOMPLETE)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"it is a reparse point, so more of its files may be elsewhere, such "
			"as in the cloud");
	return 0;
}

/* Exactly, or else as Windows would. Returns 1, 0, or -1 if the index is damaged. */
static int look_up(struct ntfs *ntfs, ntfs_inode *folder, const char *name, struct inode_id *id)
{
	ntfschar *units = NULL;
	const int count = ntfs->lib->ntfs_mbstoucs(name, &units);
	int status = 0;

	for (int pass = 0; pass < 2 && !status && count > 0 && count <= NTFS_MAX_NAME_LEN; pass++) {
		if (pass)
			ntfs->volume->state &= ~(1UL << NV_CaseSensitive);
		*id = (struct inode_id){ntfs->lib->ntfs_inode_lookup_by_name(folder, units, count),
					0};
		if (id->number != UINT64_MAX)
			status = MREF(id->number) >= FILE_first_user;
		else if (errno != ENOENT)
			status = -1;
		NVolSetCaseSensitive(ntfs->volume);
	}
	free(units);
	return status;
}

int ntfs_find(struct file_system *fs, const struct inode *folder, const char *name,
	      struct inode_id *id, struct error *error)
{
	const struct ntfs_file *file = ntfs_get_file(ntfs_of(fs), folder->id, error);
	int status;

	if (!file)
		return -1;
	status = look_up(ntfs_of(fs), file->inode, name, id);
	return status < 0 ? file_system_find_by_listing(fs, folder, name, id, error) : status;
}
