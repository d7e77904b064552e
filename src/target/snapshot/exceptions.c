/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Chunk 0 is the header. Then come areas: a chunk of entries, and as many chunks of data as that
 * has entries. The first entry that names chunk 0 ends the list.
 */
#include "target/snapshot/exceptions.h"

#include <inttypes.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "target/target.h"
#include "util/bytes.h"

#define MAGIC 0x70416e53
#define CHUNK_MAX_BYTES GIB
/* The entries are spread thinly over the store, so several pieces of them are read at once. */
#define READS_AHEAD 16

/* Numbers are little-endian. */
struct header {
	uint8_t magic[4], is_valid[4], version[4], chunk_sectors[4];
};

struct snapshot_entry {
	uint8_t origin_chunk[8], store_chunk[8];
};

int exceptions_read_header(struct device *store, struct exception_header *header,
			   struct error *error)
{
	struct header fields;

	if (store->size_bytes < SECTOR_BYTES)
		return error_set(error, ERROR_DAMAGED, "%s is too small for a snapshot's store",
				 store->name);
	if (device_read(store, 0, &fields, sizeof(fields), error) < 0)
		return -1;
	*header = (struct exception_header){
		.is_new = !get_le32(fields.magic),
		.is_valid = get_le32(fields.is_valid),
		.chunk_bytes = (uint64_t)get_le32(fields.chunk_sectors) * SECTOR_BYTES,
	};
	if (header->is_new)
		return 0;
	if (get_le32(fields.magic) != MAGIC)
		return error_set(error, ERROR_DAMAGED, "%s has no snapshot's header", store->name);
	if (get_le32(fields.version) != 1)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the snapshot in %s has version %" PRIu32 ", not 1", store->name,
				 get_le32(fields.version));
	if (!is_power_of_2(header->chunk_bytes) || header->chunk_bytes > CHUNK_MAX_BYTES)
		return error_set(error, ERROR_DAMAGED,
				 "the snapshot in %s has chunks of %" PRIu64
				 " bytes, which is not a power of two up to 1 GiB",
				 store->name, header->chunk_bytes);
	return 0;
}

struct snapshot_reader {
	struct device *store;
	uint64_t chunk_bytes, piece_bytes;
	uint64_t area_chunks;
	uint64_t started, finished; /* Pieces. */
	struct blocking_call *calls[READS_AHEAD];
	char *buffers;
};

/* False if it lies beyond the end. */
static bool locate_piece(const struct snapshot_reader *reader, uint64_t piece,
			 uint64_t *offset_bytes)
{
	const uint64_t pieces = reader->chunk_bytes / reader->piece_bytes;
	const uint64_t chunk = 1 + piece / pieces * reader->area_chunks;

	*offset_bytes = chunk * reader->chunk_bytes + piece % pieces * reader->piece_bytes;
	return chunk < reader->store->size_bytes / reader->chunk_bytes;
}

static char *buffer_of(const struct snapshot_reader *reader, uint64_t piece)
{
	return reader->buffers + piece % READS_AHEAD * reader->piece_bytes;
}

/* Reads further ahead as the list turns out to be long. */
static const struct snapshot_entry *next_piece(struct snapshot_reader *reader, struct error *error)
{
	const uint64_t wanted = reader->finished + min_u64(reader->finished + 1, READS_AHEAD);
	uint64_t offset_bytes;

	for (; reader->started < wanted && locate_piece(reader, reader->started, &offset_bytes);
	     reader->started++) {
		struct blocking_call **call = &reader->calls[reader->started % READS_AHEAD];

		if (!*call)
			*call = blocking_call_create(reader->store, error);
		if (!*call || blocking_call_start(*call, REQUEST_READ, offset_bytes,
						  buffer_of(reader, reader->started),
						  reader->piece_bytes, error) < 0)
			return NULL;
	}
	if (reader->finished == reader->started) {
		error_format(error, ERROR_DAMAGED,
			     "%s ends before its snapshot's list of chunks does",
			     reader->store->name);
		return NULL;
	}
	if (blocking_call_wait(reader->calls[reader->finished++ % READS_AHEAD], error) < 0)
		return NULL;
	return (const void *)buffer_of(reader, reader->finished - 1);
}

static int read_entries(struct snapshot_reader *reader, struct remap *remap, struct error *error)
{
	for (const struct snapshot_entry *entries; (entries = next_piece(reader, error));) {
		for (size_t i = 0; i < reader->piece_bytes / sizeof(*entries); i++) {
			const uint64_t store_chunk = get_le64(entries[i].store_chunk);

			if (!store_chunk)
				return 0;
			if (store_chunk % reader->area_chunks == 1)
				return error_set(error, ERROR_DAMAGED,
						 "%s has an entry for a chunk that holds entries",
						 reader->store->name);
			if (remap_add(remap, get_le64(entries[i].origin_chunk), store_chunk, 0,
				      error) < 0)
				return -1;
		}
	}
	return -1;
}

int exceptions_read(struct device *store, uint64_t chunk_bytes, struct remap *remap,
		    struct error *error)
{
	struct snapshot_reader reader = {
		.store = store,
		.chunk_bytes = chunk_bytes,
		.piece_bytes = min_u64(chunk_bytes, DEVICE_PIECE_BYTES),
		.area_chunks = 1 + chunk_bytes / sizeof(struct snapshot_entry),
	};
	struct error ignored;
	int status;

	reader.buffers = malloc(READS_AHEAD * reader.piece_bytes);
	status = reader.buffers ? read_entries(&reader, remap, error) : error_no_memory(error);
	while (reader.finished < reader.started)
		blocking_call_wait(reader.calls[reader.finished++ % READS_AHEAD], &ignored);
	for (size_t i = 0; i < READS_AHEAD && reader.calls[i]; i++)
		blocking_call_destroy(reader.calls[i]);
	free(reader.buffers);
	return status;
}
