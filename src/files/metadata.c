/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/metadata.h"

#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"

/* Neighbours are usually wanted next, and reading this much costs about as much as the wait. */
#define CHUNK_BYTES (32 * KIB)
#define CACHE_MAX_BYTES (32 * MIB)
#define WAYS 4

struct chunk {
	uint64_t number;
	uint64_t used_at; /* 0: it is empty. */
	bool unreadable;  /* In some part, so only what is asked for is read. */
	uint8_t *bytes;
};

struct file_metadata_cache {
	uint64_t clock;
	size_t sets;
	struct chunk chunks[];
};

struct file_metadata_cache *metadata_create(const struct engine *engine, struct error *error)
{
	size_t sets = min_u64(CACHE_MAX_BYTES, engine->export_bytes / 4) / CHUNK_BYTES / WAYS;
	struct file_metadata_cache *metadata =
		calloc(1, sizeof(*metadata) + sets * WAYS * sizeof(struct chunk));

	if (!metadata) {
		error_no_memory(error);
		return NULL;
	}
	metadata->sets = sets;
	return metadata;
}

void metadata_destroy(struct file_metadata_cache *metadata)
{
	for (size_t i = 0; metadata && i < metadata->sets * WAYS; i++)
		free(metadata->chunks[i].bytes);
	free(metadata);
}

/* NULL if it cannot be had whole. */
static const uint8_t *get_chunk(struct file_metadata_cache *metadata, struct device *device,
				uint64_t number)
{
	/* Hashed, since file systems put their metadata at regular distances. */
	size_t set = (number * UINT64_C(0x9e3779b97f4a7c15) >> 32) % metadata->sets;
	struct chunk *ways = &metadata->chunks[set * WAYS], *chunk = ways;
	uint64_t offset_bytes = number * CHUNK_BYTES;
	struct error ignored;

	for (struct chunk *way = ways; way < ways + WAYS; way++) {
		if (way->used_at && way->number == number) {
			way->used_at = ++metadata->clock;
			return way->unreadable ? NULL : way->bytes;
		}
		if (way->used_at < chunk->used_at)
			chunk = way;
	}
	if (!chunk->bytes)
		chunk->bytes = aligned_alloc(4096, CHUNK_BYTES);
	if (!chunk->bytes)
		return NULL;
	chunk->number = number;
	chunk->used_at = ++metadata->clock;
	chunk->unreadable =
		device_read(device, offset_bytes, chunk->bytes,
			    min_u64(CHUNK_BYTES, device->size_bytes - offset_bytes), &ignored);
	return chunk->unreadable ? NULL : chunk->bytes;
}

int metadata_read(struct file_metadata_cache *metadata, struct device *device,
		  uint64_t offset_bytes, void *data, size_t length_bytes, struct error *error)
{
	uint8_t *to = data;

	if (length_bytes > 2 * CHUNK_BYTES || !device_contains(device, offset_bytes, length_bytes))
		return device_read(device, offset_bytes, data, length_bytes, error);
	while (length_bytes) {
		const uint8_t *chunk = get_chunk(metadata, device, offset_bytes / CHUNK_BYTES);
		size_t skip_bytes = offset_bytes % CHUNK_BYTES;
		size_t part_bytes = min_u64(length_bytes, CHUNK_BYTES - skip_bytes);

		if (chunk)
			memcpy(to, chunk + skip_bytes, part_bytes);
		else if (device_read(device, offset_bytes, to, part_bytes, error))
			return -1;
		to += part_bytes;
		offset_bytes += part_bytes;
		length_bytes -= part_bytes;
	}
	return 0;
}
