/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A small folder is in its inode. A larger one is one block, which ends with its index. Any other
 * has blocks of names from the start of its fork, and an index from 32 GiB on.
 */
#include <inttypes.h>

#include "files/xfs/xfs.h"
#include "util/bytes.h"

#define ONLY_BLOCK_MAGIC 0x58444233 /* XDB3 */
#define DATA_BLOCK_MAGIC 0x58444433 /* XDD3 */
#define ONLY_LEAF_MAGIC 0x3df1
#define LEAF_MAGIC 0x3dff
#define HEADER_BYTES 64	   /* Of all four. */
#define TAIL_BYTES 8	   /* Of an only block. It starts with the number of its index's entries. */
#define LEAF_ENTRY_BYTES 8 /* A hash, and the place of its name in units of ALIGNMENT_BYTES. */
#define INDEX_OFFSET_BYTES (32 * GIB)

/* An entry is an inode's number, a length, the name, perhaps a type, and its own offset. */
#define ENTRY_NAME_LENGTH 8
#define ENTRY_NAME 9
#define ENTRY_UNUSED 0xffff
#define ALIGNMENT_BYTES 8

/* A folder that claims gigabytes of noise is not read to its end. */
#define DAMAGED_BLOCKS_MAX 4096

static const struct xfs_header data_header = {"block of names", .checksum_at = 4, .sector_at = 8,
					      .uuid_at = 24, .owner_at = 40};

static int report_damage(const struct xfs_fork *fork, struct error *error)
{
	return xfs_damaged(error, "the names in inode %" PRIu64 " are damaged", fork->owner);
}

/* Two counts and the parent's number; then each entry: length, offset, name, type and number. */
static int list_local(const struct xfs *xfs, const struct xfs_fork *fork, size_t size_bytes,
		      struct name_sink *sink, struct error *error)
{
	size_t number_bytes = fork->bytes[1] ? 8 : 4, at = 2 + number_bytes;

	for (unsigned i = 0; i < fork->bytes[0]; i++) {
		const uint8_t *entry = fork->bytes + at, *number;
		struct inode_id id = {0};
		int status;

		if (at >= size_bytes)
			return report_damage(fork, error);
		at += 3 + entry[0] + xfs->type_bytes + number_bytes;
		if (at > size_bytes)
			return report_damage(fork, error);
		number = fork->bytes + at - number_bytes;
		id.number = number_bytes == 8 ? get_be64(number) : get_be32(number);
		status = sink->take(sink, (const char *)entry + 3, entry[0], id, error);
		if (status)
			return status;
	}
	return 0;
}

/* Into xfs->block. Returns where its entries end, or 0. */
static size_t read_names(struct xfs *xfs, const struct xfs_fork *fork, uint64_t block,
			 struct error *error)
{
	size_t size_bytes = xfs->folder_block_bytes;
	uint64_t index_bytes;

	if (xfs_read_fork(xfs, fork, block, &data_header, xfs->block, size_bytes, error))
		return 0;
	if (get_be32(xfs->block) == DATA_BLOCK_MAGIC)
		return size_bytes;
	index_bytes = TAIL_BYTES +
		      (uint64_t)get_be32(xfs->block + size_bytes - TAIL_BYTES) * LEAF_ENTRY_BYTES;
	if (get_be32(xfs->block) == ONLY_BLOCK_MAGIC && index_bytes < size_bytes - HEADER_BYTES)
		return size_bytes - index_bytes;
	report_damage(fork, error);
	return 0;
}

/* The length of the entry or the gap at that place in xfs->block, or 0 if it is damaged. */
static size_t measure_entry(const struct xfs *xfs, size_t at, size_t end)
{
	const uint8_t *entry = xfs->block + at;
	size_t length_bytes;

	if (at < HEADER_BYTES || at >= end)
		return 0;
	if (get_be16(entry) == ENTRY_UNUSED)
		length_bytes = get_be16(entry + 2);
	else if (at + ENTRY_NAME <= end)
		length_bytes = round_up(ENTRY_NAME + entry[ENTRY_NAME_LENGTH] + xfs->type_bytes + 2,
					ALIGNMENT_BYTES);
	else
		return 0;
	if (!length_bytes || length_bytes % ALIGNMENT_BYTES || at + length_bytes > end ||
	    get_be16(entry + length_bytes - 2) != at)
		return 0;
	return length_bytes;
}

static int pass_entry(const uint8_t *entry, struct name_sink *sink, struct error *error)
{
	if (get_be16(entry) == ENTRY_UNUSED)
		return 0;
	return sink->take(sink, (const char *)entry + ENTRY_NAME, entry[ENTRY_NAME_LENGTH],
			  (struct inode_id){.number = get_be64(entry)}, error);
}

static int list_blocks(struct xfs *xfs, const struct xfs_fork *fork, uint64_t size_bytes,
		       struct name_sink *sink, struct error *error)
{
	uint64_t step = xfs->folder_block_bytes / xfs->block_bytes;
	uint64_t block = 0, end_block = size_bytes / xfs->block_bytes;
	unsigned damaged = 0;
	struct error damage;

	if (!end_block || size_bytes > min_u64(INDEX_OFFSET_BYTES, xfs->fs.device->size_bytes))
		return xfs_damaged(error, "the folder has a size of %" PRIu64 " bytes", size_bytes);
	while (block < end_block && damaged < DAMAGED_BLOCKS_MAX) {
		struct xfs_extent extent;
		int status = xfs_next_extent(xfs, fork, block, &extent, &damage);
		size_t at = HEADER_BYTES, end, length_bytes;

		if (status < 0) {
			damaged++;
			block = round_up(min_u64(extent.end, end_block), step);
			continue;
		}
		/* Blocks whose names have all gone leave holes, but the first one stays. */
		if (block)
			block = status ? round_down(extent.start, step) : end_block;
		if (block >= end_block)
			break;
		end = read_names(xfs, fork, block, &damage);
		for (; (length_bytes = measure_entry(xfs, at, end)); at += length_bytes) {
			status = pass_entry(xfs->block + at, sink, error);
			if (status)
				return status;
		}
		if (at < end)
			report_damage(fork, &damage);
		damaged += at != end;
		block += step;
	}
	if (!damaged)
		return 0;
	*error = damage;
	return -1;
}

static int list_fork(struct xfs *xfs, const struct inode *folder, const struct xfs_fork *fork,
		     struct name_sink *sink, struct error *error)
{
	if (fork->format == XFS_FORK_LOCAL)
		return list_local(xfs, fork, folder->size_bytes, sink, error);
	return list_blocks(xfs, fork, folder->size_bytes, sink, error);
}

int xfs_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	     struct error *error)
{
	struct xfs *xfs = CONTAINER_OF(fs, struct xfs, fs);
	struct xfs_fork fork;

	if (xfs_data_fork(xfs, folder, &fork, error))
		return -1;
	return list_fork(xfs, folder, &fork, sink, error);
}

struct xfs_search {
	struct name_sink sink;
	const char *name;
	size_t name_bytes;
	bool ignores_case;
	struct inode_id *id;
};

static int fold(const struct xfs_search *search, char letter)
{
	return search->ignores_case && letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static int compare_name(struct name_sink *sink, const char *name, size_t name_bytes,
			struct inode_id id, struct error *error)
{
	struct xfs_search *search = CONTAINER_OF(sink, struct xfs_search, sink);

	if (name_bytes != search->name_bytes)
		return 0;
	for (size_t i = 0; i < name_bytes; i++)
		if (fold(search, name[i]) != fold(search, search->name[i]))
			return 0;
	*search->id = id;
	return 1;
}

static int compare_place(struct xfs *xfs, const struct xfs_fork *fork, uint64_t place_bytes,
			 struct xfs_search *search, struct error *error)
{
	size_t at = place_bytes % xfs->folder_block_bytes;
	size_t end = read_names(xfs, fork, (place_bytes - at) / xfs->block_bytes, error);

	if (!measure_entry(xfs, at, end))
		return report_damage(fork, error);
	return pass_entry(xfs->block + at, &search->sink, error);
}

static int search_index(struct xfs *xfs, const struct xfs_fork *fork, struct xfs_search *search,
			struct error *error)
{
	struct xfs_index index = {fork, xfs->folder_block_bytes,
				  .block = INDEX_OFFSET_BYTES / xfs->block_bytes};
	uint32_t hash = xfs_hash_name(search->name, search->name_bytes);
	int status;

	if (xfs_index_descend(xfs, &index, hash, error))
		return -1;
	do {
		if ((index.magic != LEAF_MAGIC && index.magic != ONLY_LEAF_MAGIC) ||
		    HEADER_BYTES + index.count * LEAF_ENTRY_BYTES > index.block_bytes)
			return report_damage(fork, error);
		for (size_t i = 0; i < index.count; i++) {
			const uint8_t *entry = xfs->leaf + HEADER_BYTES + i * LEAF_ENTRY_BYTES;
			uint64_t place_bytes = (uint64_t)get_be32(entry + 4) * ALIGNMENT_BYTES;

			if (get_be32(entry) > hash)
				return 0;
			if (get_be32(entry) < hash || !place_bytes) /* 0: the name has gone. */
				continue;
			status = compare_place(xfs, fork, place_bytes, search, error);
			if (status)
				return status;
		}
		status = xfs_index_advance(xfs, &index, error);
	} while (status > 0);
	return status;
}

int xfs_find(struct file_system *fs, const struct inode *folder, const char *name,
	     struct inode_id *id, struct error *error)
{
	struct xfs *xfs = CONTAINER_OF(fs, struct xfs, fs);
	struct xfs_search search = {{compare_name}, name, strlen(name), xfs->ignores_case, id};
	struct xfs_fork fork;

	if (xfs_data_fork(xfs, folder, &fork, error))
		return -1;
	if (folder->size_bytes > xfs->folder_block_bytes && !xfs->ignores_case) {
		int status = search_index(xfs, &fork, &search, error);

		if (status >= 0)
			return status;
	}
	/* The names can be read without their index, so damage to that costs nothing. */
	return list_fork(xfs, folder, &fork, &search.sink, error);
}
