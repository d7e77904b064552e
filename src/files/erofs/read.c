/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reading on the caller's thread, with a few unpacked clusters kept for the next read. */
#include "files/erofs/erofs.h"

#include <inttypes.h>
#include <string.h>

#include "files/batch.h"

static bool holds(const struct erofs_cached_cluster *cached, const struct file_extent *extent)
{
	return cached->used_at && cached->extent.decode == extent->decode &&
	       cached->extent.device_offset_bytes == extent->device_offset_bytes &&
	       cached->extent.stored_bytes == extent->stored_bytes &&
	       cached->extent.decoded_bytes == extent->decoded_bytes && !extent->note_bytes;
}

const uint8_t *erofs_decode_here(struct erofs *erofs, const struct file_extent *extent,
				 struct error *error)
{
	struct erofs_cached_cluster *oldest = erofs->cache;
	const uint8_t *stored = extent->bytes;
	uint8_t *decoded;

	for (size_t i = 0; i < EROFS_CACHED_CLUSTERS; i++) {
		struct erofs_cached_cluster *cached = &erofs->cache[i];

		if (holds(cached, extent)) {
			cached->used_at = ++erofs->clock;
			return cached->data.data;
		}
		if (cached->used_at < oldest->used_at)
			oldest = cached;
	}
	oldest->used_at = 0;
	oldest->data.bytes = 0;
	decoded = buffer_extend(&oldest->data, (size_t)extent->decoded_bytes + extent->stored_bytes,
				error);
	if (!decoded)
		return NULL;
	if (!stored) {
		if (file_system_read(&erofs->fs, extent->device_offset_bytes,
				     decoded + extent->decoded_bytes, extent->stored_bytes, error))
			return NULL;
		stored = decoded + extent->decoded_bytes;
	}
	if (extent_decode(&erofs->fs, &erofs->unpacker, extent, stored, decoded, error))
		return NULL;
	oldest->extent = *extent;
	oldest->used_at = extent->note_bytes ? 0 : ++erofs->clock;
	return decoded;
}

struct erofs_reading {
	struct extent_sink sink;
	struct erofs *erofs;
	uint8_t *data;
};

static int read_extent(struct extent_sink *sink, const struct file_extent *extent,
		       struct error *error)
{
	const struct erofs_reading *reading = CONTAINER_OF(sink, struct erofs_reading, sink);
	uint8_t *to = reading->data + (extent->offset_bytes - sink->start_bytes);
	const uint8_t *from = extent->bytes;

	if (extent->kind == FILE_EXTENT_LOST)
		return extent_refuse_lost(extent, error);
	if (extent->kind == FILE_EXTENT_PLAIN)
		return file_system_read(&reading->erofs->fs, extent->device_offset_bytes, to,
					extent->length_bytes, error);
	if (extent->kind == FILE_EXTENT_CODED) {
		from = erofs_decode_here(reading->erofs, extent, error);
		if (!from)
			return -1;
		from += extent->skip_bytes;
	}
	memcpy(to, from, extent->length_bytes);
	return 0;
}

int erofs_read_file(struct erofs *erofs, const struct erofs_inode *file, uint64_t offset_bytes,
		    void *data, size_t length_bytes, struct error *error)
{
	const uint64_t end_bytes = offset_bytes + length_bytes;
	struct erofs_reading reading = {{offset_bytes, end_bytes, false, read_extent}, erofs, data};
	struct erofs_mapping mapping = {.erofs = erofs,
					.file = file,
					.sink = &reading.sink,
					.start_bytes = offset_bytes,
					.end_bytes = end_bytes};

	if (offset_bytes > file->size_bytes || length_bytes > file->size_bytes - offset_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "offset %" PRIu64 " is beyond the end of the packed metadata",
				 offset_bytes);
	memset(data, 0, length_bytes);
	return length_bytes ? erofs_map_range(&mapping, error) : 0;
}

int erofs_read_metadata(struct erofs *erofs, uint64_t at, void *data, size_t length_bytes,
			struct error *error)
{
	if (at & EROFS_IN_METABOX)
		return erofs_read_file(erofs, &erofs->metabox, at & ~EROFS_IN_METABOX, data,
				       length_bytes, error);
	return file_system_read(&erofs->fs, at, data, length_bytes, error);
}
