/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Folders. Each block has entries and then their names, and all are in the order of the names. */
#include "files/erofs/erofs.h"

#include <inttypes.h>

#include "util/bytes.h"

#define ENTRY_BYTES 12
#define NAME_MAX_BYTES 255
/* After this many, it is the folder's size that is wrong. */
#define DAMAGED_BLOCKS_MAX 256

static int refuse_block(uint64_t number, struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "block %" PRIu64 " of its names is damaged", number);
}

/* Into the scratch buffer. Returns how many entries it has, all of them sound, or -1. */
static int read_block(struct erofs *erofs, const struct erofs_inode *folder, uint64_t number,
		      size_t *bytes, struct error *error)
{
	const uint64_t offset_bytes = number << erofs->block_bits;
	const uint8_t *block = erofs->scratch.data;
	size_t names_at, start;

	*bytes = min_u64(erofs->block_bytes, folder->size_bytes - offset_bytes);
	if (erofs_read_file(erofs, folder, offset_bytes, erofs->scratch.data, *bytes, error))
		return -1;
	start = names_at = *bytes > ENTRY_BYTES ? get_le16(block + 8) : 0;
	if (!names_at || names_at % ENTRY_BYTES || names_at >= *bytes)
		return refuse_block(number, error);
	for (size_t at = ENTRY_BYTES; at < names_at; at += ENTRY_BYTES) {
		const size_t end = get_le16(block + at + 8);

		if (end <= start || end - start > NAME_MAX_BYTES || end >= *bytes)
			return refuse_block(number, error);
		start = end;
	}
	*bytes = start + strnlen((const char *)block + start, *bytes - start);
	return (int)(names_at / ENTRY_BYTES);
}

static int pass_names(const struct erofs *erofs, int count, size_t bytes, struct name_sink *sink,
		      struct error *error)
{
	const char *block = erofs->scratch.data, *entry = block;
	int status = 0;

	for (; count-- && !status; entry += ENTRY_BYTES) {
		const size_t start = get_le16(entry + 8);
		const size_t end = count ? get_le16(entry + ENTRY_BYTES + 8) : bytes;

		status = sink->take(sink, block + start, end - start,
				    (struct inode_id){.number = get_le64(entry)}, error);
	}
	return status;
}

static uint64_t count_blocks(const struct erofs *erofs, const struct erofs_inode *folder)
{
	return round_up(folder->size_bytes, erofs->block_bytes) >> erofs->block_bits;
}

int erofs_list(struct file_system *fs, const struct inode *folder, struct name_sink *sink,
	       struct error *error)
{
	struct erofs *erofs = erofs_of(fs);
	const struct erofs_inode own = erofs_inode_of(folder);
	unsigned damaged = 0;
	struct error later;

	for (uint64_t i = 0; i < count_blocks(erofs, &own) && damaged < DAMAGED_BLOCKS_MAX; i++) {
		size_t bytes;
		const int count = read_block(erofs, &own, i, &bytes, damaged ? &later : error);
		const int status = count < 0 ? 0 : pass_names(erofs, count, bytes, sink, error);

		if (status)
			return status;
		damaged += count < 0;
	}
	return damaged ? -1 : 0;
}

struct erofs_search {
	struct name_sink sink;
	const char *name;
	size_t name_bytes;
	struct inode_id *id;
	bool saw_smaller, saw_larger;
};

static int compare_name(struct name_sink *sink, const char *name, size_t name_bytes,
			struct inode_id id, struct error *error)
{
	struct erofs_search *search = CONTAINER_OF(sink, struct erofs_search, sink);
	int order = memcmp(name, search->name, min_u64(name_bytes, search->name_bytes));

	if (!order)
		order = (int)name_bytes - (int)search->name_bytes;
	search->saw_smaller |= order < 0;
	search->saw_larger |= order > 0;
	*search->id = id;
	return !order;
}

int erofs_find(struct file_system *fs, const struct inode *folder, const char *name,
	       struct inode_id *id, struct error *error)
{
	struct erofs *erofs = erofs_of(fs);
	const struct erofs_inode own = erofs_inode_of(folder);

	for (uint64_t low = 0, high = count_blocks(erofs, &own); low < high;) {
		struct erofs_search search = {{compare_name}, name, strlen(name), id, false, false};
		const uint64_t middle = low + (high - low) / 2;
		size_t bytes;
		const int count = read_block(erofs, &own, middle, &bytes, error);

		if (count < 0) /* The name may well be in another block. */
			return file_system_find_by_listing(fs, folder, name, id, error);
		if (pass_names(erofs, count, bytes, &search.sink, error))
			return 1;
		if (search.saw_smaller && search.saw_larger)
			break;
		if (search.saw_smaller)
			low = middle + 1;
		else
			high = middle;
	}
	return 0;
}
