/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Where a file's blocks are: extent trees, the older indirect blocks, and inline data. */
#include "files/ext4/ext4.h"

#include "util/bytes.h"

#define FILE_BLOCKS_MAX (UINT64_C(1) << 32)
#define TREE_DEPTH_MAX 5
#define ENTRY_BYTES 12 /* Of a tree's header too. */

struct ext4_search {
	struct ext4 *ext4;
	const struct inode *inode;
	struct run_sink *sink;
	struct ext4_run pending; /* It may grow yet. */
	uint64_t blocks_left;	 /* A file cannot use more than there are, which ends all loops. */
};

static int flush_run(struct ext4_search *search, struct error *error)
{
	const struct ext4_run run = search->pending;

	search->pending.count = 0;
	return run.count ? search->sink->take(search->sink, &run, error) : 0;
}

static int spend(struct ext4_search *search, uint64_t blocks, struct error *error)
{
	if (blocks > search->blocks_left)
		return error_set(error, ERROR_DAMAGED,
				 "it has more blocks than the whole file system");
	search->blocks_left -= blocks;
	return 0;
}

static bool is_inside(const struct ext4 *ext4, uint64_t place, uint64_t count)
{
	return place > ext4->handle->super->s_first_data_block && place < ext4->blocks &&
	       count <= ext4->blocks - place;
}

/* The superblock may claim more, as when the image was cut short. */
static uint64_t blocks_present(const struct ext4 *ext4)
{
	return min_u64(ext4->blocks, ext4->fs.device->size_bytes / ext4->block_bytes);
}

static int add_run(struct ext4_search *search, struct ext4_run run, struct error *error)
{
	const struct ext4 *ext4 = search->ext4;
	struct ext4_run *pending = &search->pending;
	const bool may_repeat = S_ISREG(search->inode->mode) &&
				ext2fs_has_feature_shared_blocks(ext4->handle->super);
	int status;

	if (run.start + run.count <= search->sink->start || run.start >= search->sink->end)
		return 0;
	run.count = min_u64(run.count, search->sink->end - run.start);
	if (!is_inside(ext4, run.place, run.count))
		run.place = 0;
	if (run.place && run.place < blocks_present(ext4) && !may_repeat &&
	    spend(search, min_u64(run.count, blocks_present(ext4) - run.place), error))
		return -1;
	if (pending->count && pending->start + pending->count == run.start &&
	    (run.place ? pending->place && pending->place + pending->count == run.place
		       : !pending->place)) {
		pending->count += run.count;
		return 0;
	}
	status = flush_run(search, error);
	*pending = run;
	return status;
}

/* Leaves NULL if the block cannot be read. */
static int read_node(struct ext4_search *search, uint64_t place, uint8_t **node,
		     struct error *error)
{
	struct ext4 *ext4 = search->ext4;

	*node = NULL;
	if (!is_inside(ext4, place, 1) || place >= blocks_present(ext4))
		return 0;
	if (spend(search, 1, error))
		return -1;
	*node = malloc(ext4->block_bytes);
	if (!*node)
		return error_no_memory(error);
	if (!ext4_read(ext4, place * ext4->block_bytes, *node, ext4->block_bytes, error))
		return 0;
	free(*node);
	*node = NULL;
	return error->kind == ERROR_MEMORY ? -1 : 0;
}

static int lose(struct ext4_search *search, uint64_t start, uint64_t end, struct error *error)
{
	return add_run(search, (struct ext4_run){start, end - start, 0}, error);
}

/* A longer length marks space that was never written. */
static uint32_t leaf_length(const uint8_t *entry)
{
	uint32_t length = get_le16(entry + 4);

	return length > EXT_INIT_MAX_LEN ? length - (uint32_t)EXT_INIT_MAX_LEN : length;
}

/* Its entries must rise, and lie in the blocks that its parent gives it. */
static bool node_is_sound(const uint8_t *node, size_t bytes, unsigned depth, uint64_t start,
			  uint64_t end)
{
	const unsigned count = get_le16(node + 2), room = get_le16(node + 4);

	if (get_le16(node) != EXT3_EXT_MAGIC || get_le16(node + 6) != depth || count > room ||
	    room >= bytes / ENTRY_BYTES || (depth && !count))
		return false;
	for (size_t i = 1; i <= count; i++) {
		const uint8_t *entry = node + i * ENTRY_BYTES;
		uint32_t length = depth ? 1 : leaf_length(entry);

		if (get_le32(entry) < start || !length)
			return false;
		start = (uint64_t)get_le32(entry) + length;
	}
	return start <= end;
}

static int search_node(struct ext4_search *search, const uint8_t *node, uint64_t start,
		       uint64_t end, struct error *error);

static int search_child(struct ext4_search *search, uint64_t place, unsigned depth, uint64_t start,
			uint64_t end, struct error *error)
{
	const struct ext4 *ext4 = search->ext4;
	uint8_t *node;
	int status;

	if (end <= search->sink->start)
		return 0;
	if (read_node(search, place, &node, error))
		return -1;
	if (node && node_is_sound(node, ext4->block_bytes, depth, start, end) &&
	    (ext4->fs.options.skip_checksums ||
	     ext4->lib->ext2fs_extent_block_csum_verify(
		     ext4->handle, (ext2_ino_t)search->inode->id.number, (void *)node)))
		status = search_node(search, node, start, end, error);
	else
		status = lose(search, start, end, error);
	free(node);
	return status;
}

static int search_node(struct ext4_search *search, const uint8_t *node, uint64_t start,
		       uint64_t end, struct error *error)
{
	const unsigned count = get_le16(node + 2), depth = get_le16(node + 6);
	int status = 0;

	for (size_t i = 1; !status && i <= count; i++) {
		const uint8_t *entry = node + i * ENTRY_BYTES;
		const uint64_t first = get_le32(entry);

		if (first >= search->sink->end)
			break;
		if (depth)
			status = search_child(
				search, get_le32(entry + 4) | (uint64_t)get_le16(entry + 8) << 32,
				depth - 1, i == 1 ? start : first,
				i < count ? get_le32(entry + ENTRY_BYTES) : end, error);
		else if (get_le16(entry + 4) <= EXT_INIT_MAX_LEN)
			status = add_run(
				search,
				(struct ext4_run){first, leaf_length(entry),
						  get_le32(entry + 8) |
							  (uint64_t)get_le16(entry + 6) << 32},
				error);
	}
	return status;
}

static int search_tree(struct ext4_search *search, const uint8_t *root, struct error *error)
{
	const unsigned depth = get_le16(root + 6);

	if (depth > TREE_DEPTH_MAX ||
	    !node_is_sound(root, EXT4_MIN_INLINE_DATA_SIZE, depth, 0, FILE_BLOCKS_MAX))
		return error_set(error, ERROR_DAMAGED, "its extent tree is damaged");
	return search_node(search, root, 0, FILE_BLOCKS_MAX, error);
}

/* One pointer, which leads to that many blocks of the file. */
static int search_pointer(struct ext4_search *search, uint32_t place, uint64_t start, uint64_t span,
			  struct error *error)
{
	const uint32_t pointers = search->ext4->block_bytes / 4;
	uint8_t *node;
	int status = 0;

	if (!place || start >= search->sink->end || start + span <= search->sink->start)
		return 0;
	if (span == 1)
		return add_run(search, (struct ext4_run){start, 1, place}, error);
	if (read_node(search, place, &node, error))
		return -1;
	if (!node)
		return lose(search, start, start + span, error);
	span /= pointers;
	for (size_t i = 0; !status && i < pointers; i++)
		status = search_pointer(search, get_le32(node + 4 * i), start + i * span, span,
					error);
	free(node);
	return status;
}

static int search_pointers(struct ext4_search *search, const uint8_t *map, struct error *error)
{
	uint64_t start = 0, span = 1;
	int status = 0;

	for (size_t i = 0; !status && i < EXT2_N_BLOCKS; i++, start += span) {
		if (i >= EXT2_NDIR_BLOCKS)
			span *= search->ext4->block_bytes / 4;
		status = search_pointer(search, get_le32(map + 4 * i), start, span, error);
	}
	return status;
}

int ext4_find_runs(struct ext4 *ext4, const struct inode *inode, struct run_sink *sink,
		   struct error *error)
{
	const struct ext4_inode own = ext4_own(inode);
	struct ext4_search search = {ext4, inode, sink, .blocks_left = blocks_present(ext4)};
	int status = own.flags & EXT4_EXTENTS_FL ? search_tree(&search, own.map, error)
						 : search_pointers(&search, own.map, error);

	return status ? status : flush_run(&search, error);
}

long ext4_read_inline(struct ext4 *ext4, const struct inode *inode, struct error *error)
{
	size_t bytes;
	errcode_t code = ext4->lib->ext2fs_inline_data_get(
		ext4->handle, (ext2_ino_t)inode->id.number, NULL, ext4->inline_data, &bytes);

	return code ? ext4_error(ext4, code, error) : (long)bytes;
}

struct extent_maker {
	struct run_sink runs;
	struct ext4 *ext4;
	struct extent_sink *sink;
};

/* With data=journal, some of a run's blocks may be newer in the journal. */
static int take_run(struct run_sink *runs, const struct ext4_run *run, struct error *error)
{
	const struct extent_maker *maker = CONTAINER_OF(runs, struct extent_maker, runs);
	struct ext4 *ext4 = maker->ext4;
	const uint64_t bytes = ext4->block_bytes;
	int status = 0;

	for (uint64_t done = runs->start - min_u64(runs->start, run->start), count;
	     !status && done < run->count; done += count) {
		const uint64_t place = run->place + done;
		const struct replayed_block *replayed =
			run->place ? ext4_next_replayed(ext4, place) : NULL;
		struct file_extent extent = {
			.kind = run->place ? FILE_EXTENT_PLAIN : FILE_EXTENT_LOST,
			.offset_bytes = (run->start + done) * bytes,
			.device_offset_bytes = place * bytes,
		};

		count = min_u64(run->count - done, replayed ? replayed->block - place : UINT64_MAX);
		if (replayed && !count) {
			count = 1;
			extent.device_offset_bytes = replayed->place * bytes;
			if (replayed->is_escaped) {
				extent.kind = FILE_EXTENT_INLINE;
				extent.bytes = ext4->inline_data;
				if (ext4_read(ext4, place * bytes, ext4->inline_data, bytes, error))
					return -1;
			}
		}
		extent.length_bytes = count * bytes;
		status = maker->sink->take(maker->sink, &extent, error);
	}
	return status;
}

int ext4_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	     struct error *error)
{
	struct ext4 *ext4 = ext4_of(fs);
	const struct ext4_inode own = ext4_own(file);
	const uint64_t bytes = ext4->block_bytes;
	struct extent_maker maker = {
		{sink->start_bytes / bytes, round_up(sink->end_bytes, bytes) / bytes, take_run},
		ext4,
		sink};
	struct file_extent extent = {
		.kind = FILE_EXTENT_INLINE, .length_bytes = sizeof(own.map), .bytes = own.map};

	if (own.flags & EXT4_INLINE_DATA_FL) {
		long length_bytes = ext4_read_inline(ext4, file, error);

		if (length_bytes < 0)
			return -1;
		extent.length_bytes = (uint64_t)length_bytes;
		extent.bytes = ext4->inline_data;
	} else if (!own.is_fast_link) {
		return ext4_find_runs(ext4, file, &maker.runs, error);
	}
	return sink->take(sink, &extent, error);
}
