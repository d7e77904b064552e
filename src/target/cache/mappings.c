/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/cache/mappings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "target/persistent/btree.h"

#define CACHE_MAGIC 06142003
#define VERSION_MAX 2
#define FLAG_CLEAN_STOP 1U
#define FLAG_NEEDS_CHECK 2U
/* A mapping is a block of the origin, and below that its flags. */
#define MAPPING_FLAG_BITS 16
#define MAPPING_VALID 1U
#define MAPPING_DIRTY 2U /* Format 2 has a bit for each block, in another array. */
#define WORD_BITS 64

enum {
	FLAGS = 4,
	VERSION = 40,
	MAPPINGS_ROOT = 192,
	BLOCK_SECTORS = 232,
	CACHE_BLOCKS = 240,
	INCOMPATIBLE_FEATURES = 252,
	DIRTY_ROOT = 284,
};

static int read_superblock(const struct line *line, struct cache_metadata *metadata,
			   struct error *error)
{
	const struct cache_parameters *cache = line->parameters;
	const struct device *device = metadata->blocks->device;
	uint8_t bytes[PD_BLOCK_BYTES];
	const int status = pd_read_superblock(metadata->blocks, PD_CACHE_SUPERBLOCK, CACHE_MAGIC,
					      "cache", bytes);

	if (status)
		return status < 0 ? pd_error(metadata->blocks, error) : 0;
	metadata->version = get_le32(bytes + VERSION);
	metadata->cache_blocks = get_le32(bytes + CACHE_BLOCKS);
	metadata->mappings_root = get_le64(bytes + MAPPINGS_ROOT);
	metadata->dirty_root = get_le64(bytes + DIRTY_ROOT);
	metadata->was_stopped_cleanly = get_le32(bytes + FLAGS) & FLAG_CLEAN_STOP;
	metadata->needs_check = get_le32(bytes + FLAGS) & FLAG_NEEDS_CHECK;
	if (!metadata->version || metadata->version > VERSION_MAX ||
	    get_le32(bytes + INCOMPATIBLE_FEATURES))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the cache's metadata in %s has format %u and the features 0x%x; "
				 "only formats 1 and 2 with none are supported",
				 device->name, metadata->version,
				 get_le32(bytes + INCOMPATIBLE_FEATURES));
	if (get_le32(bytes + BLOCK_SECTORS) != cache->block_bytes / SECTOR_BYTES)
		return error_set(error, ERROR_DAMAGED,
				 "the cache's blocks are given as %" PRIu64
				 " sectors, but its metadata in %s says %u",
				 cache->block_bytes / SECTOR_BYTES, device->name,
				 get_le32(bytes + BLOCK_SECTORS));
	if (metadata->cache_blocks > device->size_bytes / sizeof(uint64_t))
		return error_set(error, ERROR_DAMAGED,
				 "the cache's metadata in %s is too small for its %u blocks",
				 device->name, metadata->cache_blocks);
	if (metadata->cache_blocks > CACHE_BLOCKS_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the cache in %s has %u blocks; the limit is %u", device->name,
				 metadata->cache_blocks, CACHE_BLOCKS_MAX);
	return 0;
}

static int read_arrays(const struct cache_metadata *metadata, struct cache_mappings *mappings)
{
	const uint64_t count = metadata->cache_blocks, words = (count + WORD_BITS - 1) / WORD_BITS;
	const bool has_flags = metadata->was_stopped_cleanly && metadata->version == 1;
	bool has_bits = metadata->was_stopped_cleanly && metadata->version > 1;
	uint8_t values[PD_BLOCK_BYTES], bits[PD_BLOCK_BYTES];

	for (uint32_t block = 0; block < count; block++) {
		const uint64_t word = block / WORD_BITS;
		uint64_t value;
		bool is_dirty;

		if (block % PD_ARRAY_ROOM == 0 &&
		    pd_read_array(metadata->blocks, metadata->mappings_root, count,
				  block / PD_ARRAY_ROOM, values) < 0)
			return -1;
		if (has_bits && block % (PD_ARRAY_ROOM * WORD_BITS) == 0 &&
		    pd_read_array(metadata->blocks, metadata->dirty_root, words,
				  word / PD_ARRAY_ROOM, bits) < 0) {
			if (metadata->blocks->status == -ENOMEM)
				return -1;
			has_bits = false;
		}
		value = pd_array_value(values, block);
		is_dirty = has_bits ? pd_array_value(bits, word) >> block % WORD_BITS & 1
				    : !has_flags || (value & MAPPING_DIRTY);
		if (value & MAPPING_VALID)
			mappings->all[mappings->count++] =
				(struct cache_mapping){value >> MAPPING_FLAG_BITS, block, is_dirty};
	}
	return 0;
}

static int compare_mappings(const void *a, const void *b)
{
	const struct cache_mapping *first = a, *second = b;

	return (first->origin_block > second->origin_block) -
	       (first->origin_block < second->origin_block);
}

static int read_mappings(const struct cache_metadata *metadata, struct cache_mappings *mappings,
			 struct error *error)
{
	mappings->all = malloc((metadata->cache_blocks + 1) * sizeof(*mappings->all));
	if (!mappings->all)
		return error_no_memory(error);
	if (read_arrays(metadata, mappings) < 0) {
		pd_error(metadata->blocks, error);
		return error_prefix(error, "cannot tell which blocks the cache holds");
	}
	qsort(mappings->all, mappings->count, sizeof(*mappings->all), compare_mappings);
	for (size_t i = 1; i < mappings->count; i++) {
		if (compare_mappings(&mappings->all[i - 1], &mappings->all[i]) == 0)
			return error_set(error, ERROR_DAMAGED,
					 "the cache's metadata in %s has block %" PRIu64
					 " of the origin in two places",
					 metadata->blocks->device->name,
					 mappings->all[i].origin_block);
	}
	return 0;
}

int cache_mappings_read(const struct line *line, struct cache_metadata *metadata,
			struct cache_mappings *mappings, struct error *error)
{
	int status = -1;

	*mappings = (struct cache_mappings){0};
	*metadata = (struct cache_metadata){
		.blocks = pd_open(line->inputs[CACHE_METADATA].device, error)};
	if (metadata->blocks && read_superblock(line, metadata, error) == 0)
		status = read_mappings(metadata, mappings, error);
	pd_close(metadata->blocks);
	metadata->blocks = NULL;
	if (status < 0)
		free(mappings->all);
	return status;
}
