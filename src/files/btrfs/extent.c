/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Where a file's data is, and which checksums it must have. */
#include "files/btrfs/btrfs.h"
#include "util/bytes.h"

enum {
	EXTENT_DECODED_BYTES = 8,
	EXTENT_COMPRESSION = 16,
	EXTENT_ENCRYPTION = 17,
	EXTENT_OTHER_ENCODING = 18,
	EXTENT_TYPE = 20,
	EXTENT_INLINE_DATA = 21,
	EXTENT_ADDRESS = 21,
	EXTENT_STORED_BYTES = 29,
	EXTENT_SKIP_BYTES = 37,
	EXTENT_LENGTH = 45,
	EXTENT_BYTES = 53,
};

enum {
	TYPE_INLINE,
	TYPE_REGULAR,
	TYPE_PREALLOCATED
};

#define CHECKSUM_TREE 7
#define CHECKSUM_OBJECT (-UINT64_C(10))

/* A file's part of some stored data, which other files and snapshots may share. */
struct reference {
	uint64_t offset_bytes, length_bytes; /* In the file. */
	uint64_t address, stored_bytes, decoded_bytes, skip_bytes;
	uint8_t compression;
};

struct mapping {
	struct btrfs *btrfs;
	const struct inode *file;
	struct extent_sink *sink;
	uint64_t done_bytes; /* The sink has been told of all that is before this. */
};

static int pass(struct mapping *mapping, const struct file_extent *extent, struct error *error)
{
	mapping->done_bytes = extent->offset_bytes + extent->length_bytes;
	return mapping->sink->take(mapping->sink, extent, error);
}

/* After a failure, whose cause is in the error: all up to end_bytes is lost. */
static int lose(struct mapping *mapping, uint64_t end_bytes, struct error *error)
{
	struct file_extent extent = {FILE_EXTENT_LOST, .offset_bytes = mapping->done_bytes};

	if (error->kind == ERROR_MEMORY || error->kind == ERROR_UNSUPPORTED)
		return -1;
	end_bytes = min_u64(end_bytes, mapping->sink->end_bytes);
	if (end_bytes <= extent.offset_bytes)
		return 0;
	extent.length_bytes = end_bytes - extent.offset_bytes;
	return pass(mapping, &extent, error);
}

/* An item has the checksums of a run of sectors, and its key has the first one's address. */
static int read_sums(struct btrfs *btrfs, uint64_t address, uint64_t length_bytes, uint8_t *sums,
		     struct error *error)
{
	uint64_t end = address + length_bytes;
	size_t sum_bytes = btrfs->checksum->bytes;
	struct btrfs_pointer tree;
	struct btrfs_cursor item;
	int status;

	if (btrfs_find_tree(btrfs, CHECKSUM_TREE, &tree, error))
		return -1;
	item = btrfs_items(tree, CHECKSUM_OBJECT, BTRFS_CHECKSUMS, address, end - 1);
	for (status = btrfs_first(btrfs, &item, error); status > 0 && item.offset <= address;
	     status = btrfs_next(btrfs, &item, error)) {
		uint64_t first = (address - item.offset) / btrfs->sector_bytes;
		uint64_t count = item.size_bytes / sum_bytes;

		if (first >= count)
			break;
		count = min_u64(count - first, (end - address) / btrfs->sector_bytes);
		sums = mempcpy(sums, item.bytes + first * sum_bytes, count * sum_bytes);
		address += count * btrfs->sector_bytes;
		if (address == end)
			return 0;
	}
	return status < 0 ? -1 : btrfs_damaged(error, "its data has no checksum");
}

/* Passes an extent whose place and note are still to be filled in. */
static int pass_coded(struct mapping *mapping, struct file_extent *extent, uint64_t address,
		      uint8_t compression, struct error *error)
{
	struct btrfs *btrfs = mapping->btrfs;
	uint64_t end_bytes = extent->offset_bytes + extent->length_bytes, offsets_bytes[2];
	bool has_sums = btrfs_has_checksums(mapping->file);
	struct btrfs_note note;

	if (btrfs_locate(btrfs, address, extent->stored_bytes, offsets_bytes, error))
		return lose(mapping, end_bytes, error);
	if (has_sums && read_sums(btrfs, address, extent->stored_bytes, note.sums, error)) {
		if (!btrfs->fs.options.salvage || error->kind == ERROR_MEMORY)
			return lose(mapping, end_bytes, error);
		if (!btrfs->has_warned_of_checksums)
			file_system_stale(&btrfs->fs, "some of its btrfs checksums are lost",
					  error);
		btrfs->has_warned_of_checksums = true;
		has_sums = false;
	}
	note.compression = compression;
	extent->device_offset_bytes = offsets_bytes[0];
	extent->mirror_offset_bytes = offsets_bytes[1];
	extent->decode = btrfs_decode;
	extent->note = &note;
	extent->note_bytes = offsetof(struct btrfs_note, sums);
	if (has_sums)
		extent->note_bytes += extent->stored_bytes / btrfs->sector_bytes *
				      (uint32_t)btrfs->checksum->bytes;
	return pass(mapping, extent, error);
}

static int pass_compressed(struct mapping *mapping, const struct reference *data,
			   struct error *error)
{
	struct file_extent extent = {
		FILE_EXTENT_CODED,
		.offset_bytes = data->offset_bytes,
		.length_bytes = data->length_bytes,
		.stored_bytes = (uint32_t)data->stored_bytes,
		.decoded_bytes = (uint32_t)data->decoded_bytes,
		.skip_bytes = (uint32_t)data->skip_bytes,
	};

	if (btrfs_prepare_compression(data->compression, error))
		return -1;
	return pass_coded(mapping, &extent, data->address, data->compression, error);
}

/* Only the sectors that are wanted, in pieces. */
static int pass_uncompressed(struct mapping *mapping, const struct reference *data,
			     struct error *error)
{
	const struct btrfs *btrfs = mapping->btrfs;
	uint64_t start = round_down(mapping->done_bytes, btrfs->sector_bytes);
	uint64_t end = min_u64(data->offset_bytes + data->length_bytes,
			       round_up(mapping->sink->end_bytes, btrfs->sector_bytes));
	uint64_t address = data->address + data->skip_bytes + (start - data->offset_bytes);
	struct file_extent extent = {FILE_EXTENT_PLAIN, start, .length_bytes = end - start};
	uint64_t offsets_bytes[2], step_bytes = BTRFS_PIECE_BYTES;
	int status = 0;

	if (btrfs_locate(btrfs, address, end - start, offsets_bytes, error))
		return lose(mapping, end, error);
	extent.device_offset_bytes = offsets_bytes[0];
	if (!btrfs_has_checksums(mapping->file) && !offsets_bytes[1])
		return pass(mapping, &extent, error);
	/* A piece is good or bad as a whole, so each sector that can be saved is one. */
	if (offsets_bytes[1] || btrfs->fs.options.salvage)
		step_bytes = btrfs->sector_bytes;
	for (uint64_t at = start; !status && at < end; at += step_bytes) {
		uint32_t piece_bytes = (uint32_t)min_u64(end - at, step_bytes);

		if (offsets_bytes[0] + (at - start) >= btrfs->fs.device->size_bytes) {
			error_format(error, ERROR_DAMAGED, "its data lies beyond the volume's end");
			return lose(mapping, end, error);
		}
		extent = (struct file_extent){FILE_EXTENT_CODED, at, piece_bytes,
					      .stored_bytes = piece_bytes};
		status = pass_coded(mapping, &extent, address + (at - start), BTRFS_UNCOMPRESSED,
				    error);
	}
	return status;
}

static bool is_sound(const struct btrfs *btrfs, const struct reference *data)
{
	uint64_t all = data->offset_bytes | data->length_bytes | data->address |
		       data->stored_bytes | data->skip_bytes;
	uint64_t whole_bytes = data->compression ? data->decoded_bytes : data->stored_bytes;

	if (all % btrfs->sector_bytes || data->skip_bytes > whole_bytes ||
	    data->length_bytes > whole_bytes - data->skip_bytes)
		return false;
	return !data->compression ||
	       (data->stored_bytes && data->stored_bytes <= BTRFS_PIECE_BYTES &&
		data->decoded_bytes <= BTRFS_PIECE_BYTES);
}

static int pass_reference(struct mapping *mapping, const struct btrfs_cursor *item,
			  struct error *error)
{
	const struct reference data = {
		.offset_bytes = item->offset,
		.length_bytes = get_le64(item->bytes + EXTENT_LENGTH),
		.address = get_le64(item->bytes + EXTENT_ADDRESS),
		.stored_bytes = get_le64(item->bytes + EXTENT_STORED_BYTES),
		.decoded_bytes = get_le64(item->bytes + EXTENT_DECODED_BYTES),
		.skip_bytes = get_le64(item->bytes + EXTENT_SKIP_BYTES),
		.compression = item->bytes[EXTENT_COMPRESSION],
	};
	struct file_extent extent = {FILE_EXTENT_HOLE, data.offset_bytes,
				     .length_bytes = data.length_bytes};

	if (!data.length_bytes || data.length_bytes > INT64_MAX)
		return btrfs_damaged(error, "one of its extents has an impossible length");
	if (data.offset_bytes + data.length_bytes <= mapping->sink->start_bytes)
		return 0;
	if (!data.address || item->bytes[EXTENT_TYPE] == TYPE_PREALLOCATED)
		return pass(mapping, &extent, error);
	if (mapping->sink->layout_only) {
		extent.kind = FILE_EXTENT_INLINE;
		return pass(mapping, &extent, error);
	}
	if (!is_sound(mapping->btrfs, &data)) {
		error_format(error, ERROR_DAMAGED, "one of its extents is damaged");
		return lose(mapping, data.offset_bytes + data.length_bytes, error);
	}
	return data.compression ? pass_compressed(mapping, &data, error)
				: pass_uncompressed(mapping, &data, error);
}

static int pass_inline(struct mapping *mapping, const struct btrfs_cursor *item,
		       struct error *error)
{
	const uint8_t compression = item->bytes[EXTENT_COMPRESSION];
	struct file_extent extent = {
		FILE_EXTENT_INLINE,
		.offset_bytes = item->offset,
		.length_bytes = item->size_bytes - EXTENT_INLINE_DATA,
		.bytes = item->bytes + EXTENT_INLINE_DATA,
	};

	if (compression) {
		if (btrfs_prepare_compression(compression, error))
			return -1;
		extent.kind = FILE_EXTENT_CODED;
		extent.stored_bytes = (uint32_t)extent.length_bytes;
		/* The stream may hold the whole sector, and not just the file's part of it. */
		extent.decoded_bytes = mapping->btrfs->sector_bytes;
		extent.length_bytes =
			min_u64(get_le64(item->bytes + EXTENT_DECODED_BYTES), extent.decoded_bytes);
		extent.decode = btrfs_decode;
		extent.note = &compression;
		extent.note_bytes = sizeof(compression);
		if (!extent.stored_bytes)
			return btrfs_damaged(error, "its compressed data is empty");
	}
	if (!extent.length_bytes ||
	    extent.offset_bytes + extent.length_bytes <= mapping->sink->start_bytes)
		return 0;
	return pass(mapping, &extent, error);
}

static int pass_item(struct mapping *mapping, const struct btrfs_cursor *item, struct error *error)
{
	unsigned type = item->size_bytes > EXTENT_TYPE ? item->bytes[EXTENT_TYPE] : UINT8_MAX;

	if (type > TYPE_PREALLOCATED || (type != TYPE_INLINE && item->size_bytes != EXTENT_BYTES))
		return btrfs_damaged(error, "one of its extents is of no known type");
	if (item->bytes[EXTENT_ENCRYPTION] || get_le16(item->bytes + EXTENT_OTHER_ENCODING))
		return error_set(error, ERROR_UNSUPPORTED,
				 "btrfs has encrypted it, or encoded it in an unknown way");
	if (item->offset < mapping->done_bytes && mapping->done_bytes > mapping->sink->start_bytes)
		return btrfs_damaged(error, "its extents overlap");
	mapping->done_bytes = max_u64(mapping->done_bytes, item->offset);
	return type == TYPE_INLINE ? pass_inline(mapping, item, error)
				   : pass_reference(mapping, item, error);
}

int btrfs_map(struct file_system *fs, const struct inode *file, struct extent_sink *sink,
	      struct error *error)
{
	struct btrfs *btrfs = CONTAINER_OF(fs, struct btrfs, fs);
	struct mapping mapping = {btrfs, file, sink, sink->start_bytes};
	struct btrfs_cursor item =
		btrfs_items(btrfs_tree_of(file), file->id.number, BTRFS_FILE_EXTENT,
			    sink->start_bytes, sink->end_bytes - 1);
	int status = btrfs_first(btrfs, &item, error);

	for (; status; status = btrfs_next(btrfs, &item, error)) {
		if (status > 0)
			status = pass_item(&mapping, &item, error);
		else
			status = lose(&mapping, item.has_ended ? UINT64_MAX : item.next.offset,
				      error);
		if (status || mapping.done_bytes >= sink->end_bytes)
			break;
	}
	return status;
}
