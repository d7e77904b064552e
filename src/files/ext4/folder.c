/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Folders: blocks of entries, and the hash tree that large ones have on top of those. */
#include "files/ext4/ext4.h"

#include <inttypes.h>

#include "util/bytes.h"

#define ENTRY_HEADER_BYTES 8
/* An inline folder starts with its parent's number. */
#define INLINE_START_BYTES 4
#define INDEX_ROOT_INFO_BYTES 24
#define INDEX_ROOT_START_BYTES 32
#define INDEX_NODE_START_BYTES 8
#define INDEX_LEVELS_MAX 3
#define INDEX_BLOCK_MASK 0x0fffffff

struct scan {
	struct run_sink runs;
	struct ext4 *ext4;
	const struct inode *folder;
	struct name_sink *sink; /* NULL: only keep the block. */
	uint8_t *block;
	bool has_block;
	struct error damage; /* The first, if its kind is not 0. */
};

/* 0 if the entry does not fit. */
static size_t entry_length(const struct ext4 *ext4, const uint8_t *entry, size_t left_bytes)
{
	size_t bytes;

	if (left_bytes < ENTRY_HEADER_BYTES)
		return 0;
	bytes = get_le16(entry + 4);
	if (ext4->block_bytes == EXT4_BLOCK_MAX_BYTES && (!bytes || bytes == UINT16_MAX))
		bytes = EXT4_BLOCK_MAX_BYTES;
	return bytes % 4 || bytes > left_bytes || bytes < ENTRY_HEADER_BYTES + (size_t)entry[6]
		       ? 0
		       : bytes;
}

static bool entries_fit(const struct ext4 *ext4, const uint8_t *entries, size_t bytes)
{
	for (size_t at = 0, length; at < bytes; at += length) {
		length = entry_length(ext4, entries + at, bytes - at);
		if (!length)
			return false;
	}
	return true;
}

static int pass_entries(const struct ext4 *ext4, const uint8_t *entries, size_t bytes,
			struct name_sink *sink, struct error *error)
{
	int status = 0;

	for (size_t at = 0; !status && at < bytes;
	     at += entry_length(ext4, entries + at, bytes - at))
		if (get_le32(entries + at))
			status = sink->take(sink, (const char *)entries + at + ENTRY_HEADER_BYTES,
					    entries[at + 6],
					    (struct inode_id){get_le32(entries + at), 0}, error);
	return status;
}

static int read_block(struct scan *scan, uint64_t number, uint64_t place, struct error *error)
{
	struct ext4 *ext4 = scan->ext4;

	if (!place)
		return error_set(error, ERROR_DAMAGED,
				 "the place of the folder's block %" PRIu64 " is unknown", number);
	if (ext4_read(ext4, place * ext4->block_bytes, scan->block, ext4->block_bytes, error))
		return -1;
	if (!entries_fit(ext4, scan->block, ext4->block_bytes) ||
	    (!ext4->fs.options.skip_checksums &&
	     !ext4->lib->ext2fs_dir_block_csum_verify(
		     ext4->handle, (ext2_ino_t)scan->folder->id.number, (void *)scan->block)))
		return error_set(error, ERROR_DAMAGED, "the folder's block %" PRIu64 " is damaged",
				 number);
	scan->has_block = true;
	return 0;
}

static int scan_run(struct run_sink *runs, const struct ext4_run *run, struct error *error)
{
	struct scan *scan = CONTAINER_OF(runs, struct scan, runs);
	const struct ext4 *ext4 = scan->ext4;
	int status = 0;

	for (uint64_t i = runs->start - min_u64(runs->start, run->start); !status && i < run->count;
	     i++) {
		const uint64_t place = run->place ? run->place + i : 0;

		if (!read_block(scan, run->start + i, place, error)) {
			if (scan->sink)
				status = pass_entries(ext4, scan->block, ext4->block_bytes,
						      scan->sink, error);
			continue;
		}
		if (!scan->damage.kind)
			scan->damage = *error;
		if (!place || place >= ext4->fs.device->size_bytes / ext4->block_bytes)
			break;
	}
	return status;
}

static int scan_blocks(struct scan *scan, uint64_t start, uint64_t end, struct name_sink *sink,
		       struct error *error)
{
	int status;

	scan->runs = (struct run_sink){start, end, scan_run};
	scan->sink = sink;
	scan->has_block = false;
	scan->damage.kind = ERROR_NONE;
	status = ext4_find_runs(scan->ext4, scan->folder, &scan->runs, error);
	if (status || !scan->damage.kind)
		return status;
	*error = scan->damage;
	return -1;
}

static int start_scan(struct scan *scan, struct ext4 *ext4, const struct inode *folder,
		      struct error *error)
{
	scan->ext4 = ext4;
	scan->folder = folder;
	/* The library may look a little beyond the end. */
	scan->block = calloc(1, ext4->block_bytes + 2 * ENTRY_HEADER_BYTES);
	return scan->block ? 0 : error_no_memory(error);
}

static int list_inline(struct ext4 *ext4, const struct inode *folder, struct name_sink *sink,
		       struct error *error)
{
	const uint8_t *entries = ext4->inline_data + INLINE_START_BYTES;
	long bytes = ext4_read_inline(ext4, folder, error);

	if (bytes < 0)
		return -1;
	if (!entries_fit(ext4, entries, (size_t)bytes - INLINE_START_BYTES))
		return error_set(error, ERROR_DAMAGED, "the folder's entries are damaged");
	return pass_entries(ext4, entries, (size_t)bytes - INLINE_START_BYTES, sink, error);
}

int ext4_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	      struct error *error)
{
	struct ext4 *ext4 = ext4_of(fs);
	struct scan scan;
	int status;

	if (ext4_own(folder).flags & EXT4_INLINE_DATA_FL)
		return list_inline(ext4, folder, sink, error);
	if (start_scan(&scan, ext4, folder, error))
		return -1;
	status = scan_blocks(&scan, 0,
			     round_up(folder->size_bytes, ext4->block_bytes) / ext4->block_bytes,
			     sink, error);
	if (!status && !scan.has_block)
		status = error_set(error, ERROR_DAMAGED, "the folder has no blocks");
	free(scan.block);
	return status;
}

struct ext4_finder {
	struct name_sink sink;
	const struct ext4 *ext4;
	const struct ext2fs_nls_table *folding; /* NULL unless the folder ignores case. */
	const char *name;
	size_t name_bytes;
	struct inode_id *id;
};

static int match_name(struct name_sink *sink, const char *name, size_t name_bytes,
		      struct inode_id id, struct error *error)
{
	const struct ext4_finder *finder = CONTAINER_OF(sink, struct ext4_finder, sink);

	*finder->id = id;
	if (name_bytes == finder->name_bytes && !memcmp(name, finder->name, name_bytes))
		return 1;
	return finder->folding && !finder->ext4->lib->ext2fs_casefold_cmp(
					  finder->folding, (const uint8_t *)name, name_bytes,
					  (const uint8_t *)finder->name, finder->name_bytes);
}

/* The block that the last entry at or below the hash names, or 0. The first has no hash. */
static uint32_t choose_child(const uint8_t *entries, size_t bytes, uint32_t hash)
{
	size_t count = get_le16(entries + 2), chosen = 0;

	if (count > bytes / 8)
		return 0;
	while (chosen + 1 < count && get_le32(entries + 8 * (chosen + 1)) <= hash)
		chosen++;
	return get_le32(entries + 8 * chosen + 4) & INDEX_BLOCK_MASK;
}

/* Whether the hash tree leads to the name. If it does not, the name may still be there. */
static bool find_by_hash(struct scan *scan, struct ext4_finder *finder, struct error *error)
{
	const struct ext4 *ext4 = scan->ext4;
	struct ext2_super_block *super = ext4->handle->super;
	const uint8_t *info = scan->block + INDEX_ROOT_INFO_BYTES;
	size_t start_bytes = INDEX_ROOT_START_BYTES;
	ext2_dirhash_t hash, minor_hash;
	int version, levels;

	if (scan_blocks(scan, 0, 1, NULL, error) || !scan->has_block)
		return false;
	version = info[4];
	levels = info[6];
	if (version <= EXT2_HASH_TEA && super->s_flags & EXT2_FLAGS_UNSIGNED_HASH)
		version += EXT2_HASH_LEGACY_UNSIGNED;
	if (levels >= INDEX_LEVELS_MAX ||
	    ext4->lib->ext2fs_dirhash2(version, finder->name, (int)finder->name_bytes,
				       finder->folding, finder->folding ? EXT4_CASEFOLD_FL : 0,
				       super->s_hash_seed, &hash, &minor_hash))
		return false;
	for (;; levels--, start_bytes = INDEX_NODE_START_BYTES) {
		uint64_t child = choose_child(scan->block + start_bytes,
					      ext4->block_bytes - start_bytes, hash);

		if (!levels)
			return scan_blocks(scan, child, child + 1, &finder->sink, error) > 0;
		if (scan_blocks(scan, child, child + 1, NULL, error) || !scan->has_block)
			return false;
	}
}

int ext4_find(struct file_system *fs, const struct inode *folder, const char *name,
	      struct inode_id *id, struct error *error)
{
	struct ext4 *ext4 = ext4_of(fs);
	const uint32_t flags = ext4_own(folder).flags;
	struct ext4_finder finder = {
		.sink.take = match_name,
		.ext4 = ext4,
		.folding = flags & EXT4_CASEFOLD_FL ? ext4->handle->encoding : NULL,
		.name = name,
		.name_bytes = strlen(name),
		.id = id,
	};

	if (flags & EXT2_INDEX_FL && !(flags & EXT4_INLINE_DATA_FL)) {
		struct scan scan;
		bool found;

		if (start_scan(&scan, ext4, folder, error))
			return -1;
		found = find_by_hash(&scan, &finder, error);
		free(scan.block);
		if (found)
			return 1;
	}
	return ext4_list(fs, folder, &finder.sink, error);
}
