/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The cache holds a superblock, an entry for each block, and then the blocks. An entry counts once
 * the superblock's sequence number has passed its own, so a clean stop and a crash look the same.
 */
#include "target/writecache.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "block/blocking.h"
#include "block/remap.h"
#include "target/fields.h"
#include "util/bytes.h"
#include "util/describe.h"

#define MAGIC 0x23489321
/* The largest page that Linux has. */
#define BLOCK_MAX_BYTES (64 * KIB)
#define ENTRIES_AT_ONCE (64 * KIB)

/* Numbers are little-endian. */
struct superblock {
	uint8_t magic[4], version[4], block_bytes[4], padding[4];
	uint8_t blocks[8], sequence[8];
	uint8_t more_padding[32];
};

struct writecache_entry {
	uint8_t origin_sector[8];
	uint8_t sequence[8]; /* All ones if the block is free. */
};

static int check_block_size(uint64_t block_bytes, enum error_kind kind, struct error *error)
{
	if (!is_power_of_2(block_bytes) || block_bytes < SECTOR_BYTES ||
	    block_bytes > BLOCK_MAX_BYTES)
		return error_set(error, kind,
				 "the block size '%" PRIu64
				 "' is not a power of two from 512 to 65536",
				 block_bytes);
	return 0;
}

/* All but start_sector only tune the writing back. */
static int take_option(struct fields *fields, struct writecache_parameters *writecache)
{
	static const char *const flags[] = {"fua", "nofua", "cleaner", "metadata_only", NULL};
	static const char *const numbers[] = {
		"high_watermark",  "low_watermark", "writeback_jobs",  "autocommit_blocks",
		"autocommit_time", "max_age",	    "pause_writeback", NULL};
	const char *word = field_word(fields, "option");
	uint64_t number;

	if (strcasecmp(word, "start_sector") == 0)
		return field_bytes(fields, "start sector", SECTOR_BYTES, &writecache->start_bytes);
	if (field_is_among(word, numbers))
		return field_number(fields, "option's value", 0, UINT32_MAX, &number);
	return field_is_among(word, flags) ? 0 : field_refuse_option(fields, word, "");
}

/* p|s ORIGIN CACHE BLOCK_BYTES COUNT OPTION... */
static int writecache_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct writecache_parameters *writecache = line->parameters;
	const char *mode = field_word(fields, "mode");

	if (!mode)
		return -1;
	writecache->is_memory = strcasecmp(mode, "p") == 0;
	if (!writecache->is_memory && strcasecmp(mode, "s") != 0)
		return error_set(fields->error, ERROR_USAGE, "the mode %s is neither p nor s",
				 field_quote(mode).text);
	if (fields_make_inputs(fields, WRITECACHE_INPUTS) < 0 ||
	    field_device(fields, "origin", &line->inputs[WRITECACHE_ORIGIN]) < 0 ||
	    field_device(fields, "cache", &line->inputs[WRITECACHE_CACHE]) < 0 ||
	    field_number(fields, "block size", 0, UINT32_MAX, &writecache->block_bytes) < 0 ||
	    check_block_size(writecache->block_bytes, ERROR_USAGE, fields->error) < 0 ||
	    field_option_count(fields) < 0)
		return -1;
	line->inputs[WRITECACHE_ORIGIN].length_bytes = line->size_bytes;
	line->sector_bytes = (uint32_t)writecache->block_bytes;
	while (fields->left) {
		if (take_option(fields, writecache) < 0)
			return -1;
	}
	return 0;
}

static void writecache_print(const struct line *line, struct printer *printer)
{
	const struct writecache_parameters *writecache = line->parameters;

	print_words(printer, writecache->is_memory ? "p" : "s");
	print_device(printer, &line->inputs[WRITECACHE_ORIGIN]);
	print_device(printer, &line->inputs[WRITECACHE_CACHE]);
	print_bytes(printer, 1, writecache->block_bytes);
	print_words(printer, writecache->start_bytes ? "2 start_sector" : "0");
	if (writecache->start_bytes)
		print_bytes(printer, SECTOR_BYTES, writecache->start_bytes);
}

struct layout {
	uint64_t blocks, sequence;
	uint64_t blocks_offset_bytes;
};

/* One that starts with zeros has never been used, and has no blocks. */
static int read_layout(struct device *cache, const struct writecache_parameters *writecache,
		       struct layout *layout, struct error *error)
{
	struct superblock superblock;
	uint64_t room_bytes;

	if (!device_contains(cache, writecache->start_bytes, writecache->block_bytes))
		return error_set(error, ERROR_DAMAGED, "%s is too small for a write cache",
				 cache->name);
	room_bytes = cache->size_bytes - writecache->start_bytes;
	if (device_read(cache, writecache->start_bytes, &superblock, sizeof(superblock), error) < 0)
		return -1;
	if (!get_le32(superblock.magic) && !get_le32(superblock.version))
		return 0;
	if (get_le32(superblock.magic) != MAGIC)
		return error_set(error, ERROR_DAMAGED, "%s has no write cache's superblock",
				 cache->name);
	if (get_le32(superblock.version) != 1)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the write cache in %s has version %" PRIu32 ", not 1",
				 cache->name, get_le32(superblock.version));
	if (get_le32(superblock.block_bytes) != writecache->block_bytes)
		return error_set(
			error, ERROR_DAMAGED,
			"the write cache in %s has blocks of %" PRIu32 " bytes, not %" PRIu64,
			cache->name, get_le32(superblock.block_bytes), writecache->block_bytes);
	layout->blocks = get_le64(superblock.blocks);
	layout->sequence = get_le64(superblock.sequence);
	layout->blocks_offset_bytes =
		round_up(sizeof(superblock) + layout->blocks * sizeof(struct writecache_entry),
			 writecache->block_bytes);
	if (layout->blocks > room_bytes / writecache->block_bytes ||
	    layout->blocks_offset_bytes + layout->blocks * writecache->block_bytes > room_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "%s is too small for the %" PRIu64 " blocks of its write cache",
				 cache->name, layout->blocks);
	layout->blocks_offset_bytes += writecache->start_bytes;
	return 0;
}

static int read_entries(struct device *cache, const struct writecache_parameters *writecache,
			const struct layout *layout, struct remap *remap, struct error *error)
{
	const uint64_t block_sectors = writecache->block_bytes / SECTOR_BYTES;
	const uint64_t start_bytes = writecache->start_bytes + sizeof(struct superblock);
	struct writecache_entry *entries = malloc(ENTRIES_AT_ONCE * sizeof(*entries));
	int status = entries ? 0 : error_no_memory(error);

	for (uint64_t i = 0; status == 0 && i < layout->blocks; i++) {
		const struct writecache_entry *entry = &entries[i % ENTRIES_AT_ONCE];
		uint64_t sector, sequence;

		if (entry == entries)
			status = device_read(cache, start_bytes + i * sizeof(*entry), entries,
					     min_u64(layout->blocks - i, ENTRIES_AT_ONCE) *
						     sizeof(*entry),
					     error);
		if (status < 0)
			break;
		sector = get_le64(entry->origin_sector);
		sequence = get_le64(entry->sequence);
		if (sequence >= layout->sequence)
			continue;
		status = sector % block_sectors
				 ? error_set(error, ERROR_DAMAGED,
					     "%s has an entry for sector %" PRIu64
					     ", where no block starts",
					     cache->name, sector)
				 : remap_add(remap, sector / block_sectors, i,
					     (uint32_t)min_u64(layout->sequence - sequence,
							       UINT32_MAX),
					     error);
	}
	free(entries);
	return status;
}

static struct device *writecache_open(const struct line *line, const struct target_context *context,
				      struct error *error)
{
	const struct writecache_parameters *writecache = line->parameters;
	struct device *cache = line->inputs[WRITECACHE_CACHE].device;
	struct layout layout = {0};
	struct remap *remap;

	if (check_block_size(writecache->block_bytes, ERROR_DAMAGED, error) < 0 ||
	    read_layout(cache, writecache, &layout, error) < 0)
		return NULL;
	remap = remap_create(
		&(struct remap_options){.kind = "writecache",
					.size_bytes = line->size_bytes,
					.origin = line->inputs[WRITECACHE_ORIGIN].device,
					.store = cache,
					.store_offset_bytes = layout.blocks_offset_bytes,
					.block_bytes = writecache->block_bytes,
					.has_versions = true},
		error);
	if (remap && read_entries(cache, writecache, &layout, remap, error) == 0)
		return remap_open(remap, error);
	remap_destroy(remap);
	return NULL;
}

static int writecache_describe(const struct line *line, struct json_object *object,
			       struct error *error)
{
	const struct writecache_parameters *writecache = line->parameters;

	if (!describe_number(object, "block_bytes", writecache->block_bytes))
		return error_no_memory(error);
	return 0;
}

const struct target writecache_target = {
	.name = "writecache",
	.parameter_bytes = sizeof(struct writecache_parameters),
	.read_only = true,
	.parse = writecache_parse,
	.print = writecache_print,
	.open = writecache_open,
	.describe = writecache_describe,
};
