/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/sparse/map.h"

#include <inttypes.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "util/bytes.h"

#define SPARSE_MAGIC 0xed26ff3aU
#define FILE_HEADER_BYTES 28
#define CHUNK_HEADER_BYTES 12
#define WORD_BYTES 4
/* Small chunks come in crowds, so their headers are read together. */
#define WINDOW_BYTES (16 * KIB)

enum {
	CHUNK_RAW = 0xcac1,
	CHUNK_FILL,
	CHUNK_SKIP,
	CHUNK_CRC
};

struct sparse_reader {
	struct sparse_map *map;
	struct device *file;
	uint64_t at_bytes;   /* In the file. */
	uint64_t done_bytes; /* Of the disk. */
	uint32_t chunk_header_bytes;
	uint64_t window_start_bytes, window_end_bytes;
	uint8_t window[WINDOW_BYTES];
};

static int is_sparse(struct device *file, struct error *error)
{
	uint8_t magic[WORD_BYTES];

	if (file->size_bytes < sizeof(magic))
		return 0;
	return device_read(file, 0, magic, sizeof(magic), error) < 0
		       ? -1
		       : get_le32(magic) == SPARSE_MAGIC;
}

static int refuse_short(const struct sparse_reader *reader, struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "the sparse image %s is cut short",
			 reader->file->name);
}

static int refuse_damage(const struct sparse_reader *reader, const char *cause, struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "the sparse image %s is damaged at byte %" PRIu64 ": %s",
			 reader->file->name, reader->at_bytes, cause);
}

/* The result lasts until the next call. */
static const uint8_t *peek(struct sparse_reader *reader, uint64_t offset_bytes, size_t length_bytes,
			   struct error *error)
{
	if (!device_contains(reader->file, offset_bytes, length_bytes)) {
		refuse_short(reader, error);
		return NULL;
	}
	if (offset_bytes < reader->window_start_bytes ||
	    offset_bytes + length_bytes > reader->window_end_bytes) {
		reader->window_start_bytes = offset_bytes;
		reader->window_end_bytes =
			min_u64(offset_bytes + WINDOW_BYTES, reader->file->size_bytes);
		if (device_read(reader->file, offset_bytes, reader->window,
				reader->window_end_bytes - offset_bytes, error) < 0)
			return NULL;
	}
	return reader->window + (offset_bytes - reader->window_start_bytes);
}

static int add_run(struct sparse_map *map, struct sparse_run run, struct error *error)
{
	if (run.start_bytes == run.end_bytes)
		return 0;
	if (map->run_count == map->room) {
		const size_t room = 2 * map->room + 16;
		struct sparse_run *runs = realloc(map->runs, room * sizeof(*runs));

		if (!runs)
			return error_no_memory(error);
		map->runs = runs;
		map->room = room;
	}
	map->runs[map->run_count++] = run;
	return 0;
}

/* The whole blocks that are there count, even if the file ends before the others. */
static int take_raw(struct sparse_reader *reader, struct sparse_run run, uint64_t body_bytes,
		    struct error *error)
{
	const uint64_t there_bytes = reader->file->size_bytes - body_bytes;
	const bool is_short = there_bytes < run.end_bytes - run.start_bytes;

	run.file = reader->file;
	run.file_offset_bytes = body_bytes;
	if (is_short)
		reader->done_bytes = run.end_bytes =
			run.start_bytes + there_bytes - there_bytes % reader->map->block_bytes;
	if (add_run(reader->map, run, error) < 0)
		return -1;
	return is_short ? refuse_short(reader, error) : 0;
}

static int take_fill(struct sparse_reader *reader, struct sparse_run run, uint64_t body_bytes,
		     struct error *error)
{
	const uint8_t *pattern = peek(reader, body_bytes, WORD_BYTES, error);

	if (!pattern)
		return -1;
	memcpy(run.pattern, pattern, WORD_BYTES);
	return add_run(reader->map, run, error);
}

/* libsparse's writer and its reader disagree on what a CRC covers, so no tool heeds one. */
static int take_chunk(struct sparse_reader *reader, struct error *error)
{
	const uint8_t *header = peek(reader, reader->at_bytes, CHUNK_HEADER_BYTES, error);
	const uint64_t body_bytes = reader->at_bytes + reader->chunk_header_bytes;
	uint64_t disk_bytes, stored_bytes;
	struct sparse_run run = {.start_bytes = reader->done_bytes};
	unsigned type;

	if (!header)
		return -1;
	type = get_le16(header);
	disk_bytes =
		type == CHUNK_CRC ? 0 : (uint64_t)get_le32(header + 4) * reader->map->block_bytes;
	stored_bytes = type == CHUNK_RAW ? disk_bytes : type == CHUNK_SKIP ? 0 : WORD_BYTES;
	if (type < CHUNK_RAW || type > CHUNK_CRC)
		return refuse_damage(reader, "a chunk is of no known type", error);
	if (disk_bytes > reader->map->size_bytes - reader->done_bytes)
		return refuse_damage(reader, "a chunk reaches past the end of the disk", error);
	/* The field wraps for a raw chunk of 4 GiB, which older tools write. */
	if (get_le32(header + 8) != (uint32_t)(reader->chunk_header_bytes + stored_bytes))
		return refuse_damage(reader, "a chunk's length does not fit its blocks", error);
	if (body_bytes > reader->file->size_bytes)
		return refuse_short(reader, error);
	run.end_bytes = run.start_bytes + disk_bytes;
	if ((type == CHUNK_RAW && take_raw(reader, run, body_bytes, error) < 0) ||
	    (type == CHUNK_FILL && take_fill(reader, run, body_bytes, error) < 0))
		return -1;
	reader->done_bytes = run.end_bytes;
	reader->at_bytes = body_bytes + stored_bytes;
	return 0;
}

static int take_header(struct sparse_reader *reader, uint32_t *chunk_count, struct error *error)
{
	const uint8_t *header = peek(reader, reader->at_bytes, FILE_HEADER_BYTES, error);
	struct sparse_map *map = reader->map;
	uint64_t size_bytes;
	uint32_t block_bytes;

	if (!header)
		return -1;
	if (get_le16(header + 4) != 1)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s is a sparse image of version %u, and only 1 is supported",
				 reader->file->name, get_le16(header + 4));
	reader->chunk_header_bytes = get_le16(header + 10);
	block_bytes = get_le32(header + 12);
	size_bytes = (uint64_t)get_le32(header + 16) * block_bytes;
	*chunk_count = get_le32(header + 20);
	if (get_le16(header + 8) < FILE_HEADER_BYTES ||
	    reader->chunk_header_bytes < CHUNK_HEADER_BYTES)
		return refuse_damage(reader, "its headers are too short", error);
	if (!size_bytes || size_bytes > INT64_MAX || block_bytes % WORD_BYTES)
		return refuse_damage(reader, "no disk has such blocks, or so many", error);
	if (map->size_bytes && (map->size_bytes != size_bytes || map->block_bytes != block_bytes))
		return refuse_damage(reader, "it is a piece of an image of another size", error);
	/* An image with no chunks counts too, or a file could be a crowd of those. */
	map->chunk_count += max_u64(*chunk_count, 1);
	if (map->chunk_count > SPARSE_CHUNKS_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the sparse image %s has too many chunks; the limit is %u",
				 reader->file->name, SPARSE_CHUNKS_MAX);
	map->size_bytes = size_bytes;
	map->block_bytes = block_bytes;
	reader->at_bytes += get_le16(header + 8);
	reader->done_bytes = 0;
	return 0;
}

/* Gives 1 if another follows, as where pieces were joined with cat. Anything else is padding. */
static int take_piece(struct sparse_reader *reader, struct error *error)
{
	const uint8_t *next;
	uint32_t chunk_count;

	if (take_header(reader, &chunk_count, error) < 0)
		return -1;
	while (chunk_count-- > 0) {
		if (take_chunk(reader, error) < 0)
			return -1;
	}
	if (reader->done_bytes != reader->map->size_bytes)
		return refuse_damage(reader, "its chunks end before the disk does", error);
	if (!device_contains(reader->file, reader->at_bytes, WORD_BYTES))
		return 0;
	next = peek(reader, reader->at_bytes, WORD_BYTES, error);
	return next ? get_le32(next) == SPARSE_MAGIC : -1;
}

int sparse_map_add(struct sparse_map *map, struct device *file, struct error *error)
{
	struct sparse_reader reader = {.map = map, .file = file};
	int status = is_sparse(file, error);

	if (status == 0)
		return error_set(error, ERROR_UNSUPPORTED, "%s is not an Android sparse image",
				 file->name);
	while (status > 0)
		status = take_piece(&reader, error);
	if (status < 0 && error->kind == ERROR_DAMAGED)
		add_run(map,
			(struct sparse_run){reader.done_bytes, map->size_bytes, .is_lost = true},
			error);
	return status;
}

static int compare_runs(const void *a, const void *b)
{
	const struct sparse_run *first = a, *second = b;

	if (first->start_bytes == second->start_bytes)
		return second->is_lost - first->is_lost;
	return first->start_bytes < second->start_bytes ? -1 : 1;
}

int sparse_map_finish(struct sparse_map *map, const char *name, struct error *error)
{
	if (map->run_count)
		qsort(map->runs, map->run_count, sizeof(*map->runs), compare_runs);
	for (size_t i = 1; i < map->run_count; i++) {
		struct sparse_run *before = &map->runs[i - 1];
		const uint64_t start_bytes = map->runs[i].start_bytes;

		/* What one piece has lost ends where the next piece begins. */
		if (before->is_lost)
			before->end_bytes = start_bytes;
		if (before->end_bytes > start_bytes)
			return error_set(
				error, ERROR_DAMAGED,
				"two pieces of the sparse image %s both hold byte %" PRIu64, name,
				start_bytes);
	}
	return 0;
}
