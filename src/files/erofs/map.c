/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Passing extents on, and mapping files that are not compressed. */
#include "files/erofs/erofs.h"

#include <stdlib.h>

#include "util/bytes.h"

#define CHUNK_BITS_MASK 0x1f
#define CHUNK_WIDE_ENTRIES 0x20
#define CHUNK_48_BIT 0x40
#define KNOWN_CHUNK_FORMATS 0x7f

/*
 * A small part of a large cluster is a fragment or a short read, and the next one is likely to be
 * in the same cluster. So that is unpacked once, here. All else is left to the workers.
 */
#define SHARED_CLUSTER_MIN_BYTES (64 * KIB)
#define SHARED_CLUSTER_MIN_PARTS 4

static int pass_pending(struct erofs_mapping *mapping, struct error *error)
{
	const struct file_extent pending = mapping->pending;

	mapping->pending.length_bytes = 0;
	return pending.length_bytes ? mapping->sink->take(mapping->sink, &pending, error) : 0;
}

static void unpack_if_shared(struct erofs *erofs, struct file_extent *extent)
{
	struct error ignored; /* Whoever takes the extent tries again, and says why. */
	const uint8_t *decoded;

	if (extent->decoded_bytes < SHARED_CLUSTER_MIN_BYTES ||
	    extent->length_bytes > extent->decoded_bytes / SHARED_CLUSTER_MIN_PARTS)
		return;
	decoded = erofs_decode_here(erofs, extent, &ignored);
	if (decoded) {
		extent->kind = FILE_EXTENT_INLINE;
		extent->bytes = decoded + extent->skip_bytes;
	}
}

int erofs_pass(struct erofs_mapping *mapping, struct file_extent extent, struct error *error)
{
	const uint64_t start = max_u64(extent.offset_bytes, mapping->start_bytes);
	const uint64_t end = min_u64(extent.offset_bytes + extent.length_bytes, mapping->end_bytes);
	const uint64_t cut_bytes = start - extent.offset_bytes;
	struct file_extent *pending = &mapping->pending;
	int status;

	if (start >= end)
		return 0;
	extent.offset_bytes = start + mapping->shift_bytes;
	extent.length_bytes = end - start;
	if (extent.kind == FILE_EXTENT_CODED)
		extent.skip_bytes = (uint32_t)cut_bytes;
	else if (extent.kind == FILE_EXTENT_INLINE)
		extent.bytes = (const uint8_t *)extent.bytes + cut_bytes;
	else if (__builtin_add_overflow(extent.device_offset_bytes, cut_bytes,
					&extent.device_offset_bytes))
		extent.kind = FILE_EXTENT_LOST;

	if (extent.kind == FILE_EXTENT_PLAIN && pending->length_bytes &&
	    extent.offset_bytes == pending->offset_bytes + pending->length_bytes &&
	    extent.device_offset_bytes == pending->device_offset_bytes + pending->length_bytes) {
		pending->length_bytes += extent.length_bytes;
		return 0;
	}
	status = pass_pending(mapping, error);
	if (status)
		return status;
	if (extent.kind == FILE_EXTENT_PLAIN) {
		*pending = extent;
		return 0;
	}
	if (extent.kind == FILE_EXTENT_CODED && !mapping->sink->layout_only)
		unpack_if_shared(mapping->erofs, &extent);
	return mapping->sink->take(mapping->sink, &extent, error);
}

int erofs_pass_tail(struct erofs_mapping *mapping, struct file_extent extent, struct error *error)
{
	const uint32_t block_bytes = mapping->erofs->block_bytes;
	const uint64_t at = extent.device_offset_bytes;
	const uint64_t bytes =
		extent.kind == FILE_EXTENT_CODED ? extent.stored_bytes : extent.length_bytes;
	uint8_t *copy;
	int status;

	if (extent.kind != FILE_EXTENT_LOST && at % block_bytes + bytes > block_bytes)
		extent.kind = FILE_EXTENT_LOST;
	if (!(at & EROFS_IN_METABOX) || extent.kind == FILE_EXTENT_LOST)
		return erofs_pass(mapping, extent, error);
	extent.bytes = copy = malloc(bytes);
	if (!copy)
		return error_no_memory(error);
	if (extent.kind == FILE_EXTENT_PLAIN)
		extent.kind = FILE_EXTENT_INLINE;
	status = erofs_read_metadata(mapping->erofs, at, copy, bytes, error);
	if (!status)
		status = erofs_pass(mapping, extent, error);
	free(copy);
	return status;
}

int erofs_pass_fragment(struct erofs_mapping *mapping, uint64_t offset_bytes, uint64_t packed_bytes,
			struct error *error)
{
	const uint64_t start_bytes = max_u64(offset_bytes, mapping->start_bytes);
	struct erofs_inode packed;
	struct erofs_mapping inner = {
		.erofs = mapping->erofs,
		.file = &packed,
		.sink = mapping->sink,
		.start_bytes = packed_bytes + (start_bytes - offset_bytes),
		.end_bytes = packed_bytes + (mapping->end_bytes - offset_bytes),
		.shift_bytes = offset_bytes - packed_bytes,
		.is_fragment = true,
	};
	int status;

	if (start_bytes >= mapping->end_bytes)
		return 0;
	if (mapping->is_fragment)
		return error_set(error, ERROR_DAMAGED, "the file of fragments has one of its own");
	status = pass_pending(mapping, error);
	if (status)
		return status;
	if (erofs_load_nameless(mapping->erofs, mapping->erofs->packed_number, &packed, error))
		return -1;
	if (packed_bytes > packed.size_bytes || inner.end_bytes > packed.size_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "its end lies outside the file of fragments");
	return erofs_map_range(&inner, error);
}

static struct file_extent plain(uint64_t offset_bytes, uint64_t length_bytes, uint64_t at)
{
	return (struct file_extent){.kind = FILE_EXTENT_PLAIN,
				    .offset_bytes = offset_bytes,
				    .length_bytes = length_bytes,
				    .device_offset_bytes = at};
}

static int map_flat(struct erofs_mapping *mapping, struct error *error)
{
	const struct erofs_inode *file = mapping->file;
	const struct erofs *erofs = mapping->erofs;
	const uint64_t body_bytes = file->layout == EROFS_FLAT
					    ? file->size_bytes
					    : round_down(file->size_bytes - 1, erofs->block_bytes);
	int status;

	if (file->first_block == UINT64_MAX)
		return 0;
	status = erofs_pass(mapping, plain(0, body_bytes, file->first_block << erofs->block_bits),
			    error);
	if (status || mapping->end_bytes <= body_bytes)
		return status;
	return erofs_pass_tail(
		mapping, plain(body_bytes, file->size_bytes - body_bytes, file->map_at), error);
}

static int map_chunks(struct erofs_mapping *mapping, struct error *error)
{
	struct erofs *erofs = mapping->erofs;
	const uint32_t format = mapping->file->chunk_format;
	const unsigned bits = erofs->block_bits + (format & CHUNK_BITS_MASK);
	const size_t entry_bytes = format & CHUNK_WIDE_ENTRIES ? 8 : 4;
	const bool has_48_bits = format & CHUNK_WIDE_ENTRIES && format & CHUNK_48_BIT;
	const uint64_t hole = (UINT64_C(1) << (has_48_bits ? 48 : 32)) - 1;
	const uint64_t table_at = round_up(mapping->file->map_at, entry_bytes);
	int status = 0;

	if (format & ~(uint32_t)KNOWN_CHUNK_FORMATS)
		return error_set(error, ERROR_DAMAGED, "its chunks have the unknown format 0x%x",
				 format);
	for (uint64_t i = mapping->start_bytes >> bits; !status && i << bits < mapping->end_bytes;
	     i++) {
		uint8_t entry[8];
		uint64_t block;

		if (erofs_read_metadata(erofs, table_at + i * entry_bytes, entry, entry_bytes,
					error))
			return -1;
		block = get_le32(entry + entry_bytes - 4);
		if (has_48_bits)
			block |= (uint64_t)get_le16(entry) << 32;
		if (block != hole)
			status = erofs_pass(
				mapping,
				plain(i << bits, UINT64_C(1) << bits, block << erofs->block_bits),
				error);
	}
	return status;
}

int erofs_map_range(struct erofs_mapping *mapping, struct error *error)
{
	const enum erofs_layout layout = mapping->file->layout;
	int status;

	if (layout == EROFS_FLAT || layout == EROFS_FLAT_WITH_TAIL)
		status = map_flat(mapping, error);
	else if (layout == EROFS_CHUNKED)
		status = map_chunks(mapping, error);
	else
		status = erofs_map_compressed(mapping, error);
	/* Also after damage, since what came before it is good. */
	return pass_pending(mapping, error) < 0 ? -1 : status;
}
