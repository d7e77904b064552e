/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/cache/cache.h"

#include <stdlib.h>
#include <strings.h>

#include "target/cache/mappings.h"
#include "target/fields.h"
#include "util/describe.h"

#define POLICY_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_-"

static const char *const modes[] = {
	[CACHE_WRITEBACK] = "writeback",
	[CACHE_WRITETHROUGH] = "writethrough",
	[CACHE_PASSTHROUGH] = "passthrough",
};

struct cache {
	const struct line *line;
	uint64_t block_bytes;
	struct cache_mappings mappings;
	struct device *lowers[2];
};

static int parse_feature(struct fields *fields, struct cache_parameters *cache)
{
	const char *word = field_word(fields, "feature");

	if (!word)
		return -1;
	for (size_t mode = 0; mode < ARRAY_LENGTH(modes); mode++) {
		if (strcasecmp(word, modes[mode]) == 0) {
			cache->mode = (enum cache_mode)mode;
			return 0;
		}
	}
	if (strcasecmp(word, "metadata2") == 0)
		cache->metadata2 = true;
	else if (strcasecmp(word, "no_discard_passdown") == 0)
		cache->no_discard_passdown = true;
	else
		return field_refuse_option(fields, word, "");
	return 0;
}

/* It is printed as it is. */
static const char *take_policy_word(struct fields *fields, const char *name)
{
	const char *word = field_name(fields, name);

	if (!word || (!word[strspn(word, POLICY_CHARACTERS)] && !field_is_like_key(word)))
		return word;
	error_format(fields->error, ERROR_USAGE, "the %s %s is neither a name nor a number", name,
		     field_quote(word).text);
	return NULL;
}

static int parse_policy(struct fields *fields, struct cache_parameters *cache)
{
	const char **words;

	cache->policy = take_policy_word(fields, "policy");
	if (!cache->policy || field_option_count(fields) < 0)
		return -1;
	words = arena_allocate(fields->arena, fields->left + 1, sizeof(*words), fields->error);
	cache->policy_words = words;
	while (words && fields->left) {
		words[cache->policy_word_count] = take_policy_word(fields, "policy's argument");
		if (!words[cache->policy_word_count++])
			return -1;
	}
	return words ? 0 : -1;
}

/* METADATA CACHE ORIGIN BLOCK_SECTORS COUNT FEATURE... POLICY COUNT ARGUMENT... */
static int cache_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct cache_parameters *cache = line->parameters;
	uint64_t features;

	if (fields_make_inputs(fields, CACHE_INPUTS) < 0 ||
	    field_device(fields, "metadata device", &line->inputs[CACHE_METADATA]) < 0 ||
	    field_device(fields, "cache device", &line->inputs[CACHE_DATA]) < 0 ||
	    field_device(fields, "origin", &line->inputs[CACHE_ORIGIN]) < 0 ||
	    field_block_size(fields, CACHE_BLOCK_MIN_BYTES, CACHE_BLOCK_MAX_BYTES,
			     &cache->block_bytes) < 0 ||
	    field_number(fields, "count of features", 0, 3, &features) < 0)
		return -1;
	line->inputs[CACHE_ORIGIN].length_bytes = line->size_bytes;
	while (features--) {
		if (parse_feature(fields, cache) < 0)
			return -1;
	}
	return parse_policy(fields, cache);
}

static void cache_print(const struct line *line, struct printer *printer)
{
	const struct cache_parameters *cache = line->parameters;

	for (unsigned i = 0; i < CACHE_INPUTS; i++)
		print_device(printer, &line->inputs[i]);
	print_bytes(printer, SECTOR_BYTES, cache->block_bytes);
	print_words(printer, "%d %s%s%s %s %u", 1 + cache->metadata2 + cache->no_discard_passdown,
		    cache->metadata2 ? "metadata2 " : "", modes[cache->mode],
		    cache->no_discard_passdown ? " no_discard_passdown" : "",
		    cache->policy ? cache->policy : "default", cache->policy_word_count);
	for (unsigned i = 0; i < cache->policy_word_count; i++)
		print_words(printer, "%s", cache->policy_words[i]);
}

/* The first mapping from that block on. NULL if there is none. */
static const struct cache_mapping *find_mapping(const struct cache_mappings *mappings,
						uint64_t block)
{
	size_t low = 0, high = mappings->count;

	while (low < high) {
		const size_t middle = (low + high) / 2;

		if (mappings->all[middle].origin_block < block)
			low = middle + 1;
		else
			high = middle;
	}
	return low < mappings->count ? &mappings->all[low] : NULL;
}

static struct place locate(const void *context, uint64_t offset_bytes)
{
	const struct cache *cache = context;
	const uint64_t block = offset_bytes / cache->block_bytes;
	const uint64_t within_bytes = offset_bytes % cache->block_bytes;
	const struct cache_mapping *mapping = find_mapping(&cache->mappings, block);
	struct place place = {.device = cache->line->inputs[CACHE_ORIGIN].device,
			      .offset_bytes = offset_bytes,
			      .length_bytes = cache->line->size_bytes - offset_bytes};

	if (mapping && mapping->origin_block > block) {
		place.length_bytes = mapping->origin_block * cache->block_bytes - offset_bytes;
	} else if (mapping) {
		place.device = cache->line->inputs[CACHE_DATA].device;
		place.offset_bytes = mapping->cache_block * cache->block_bytes + within_bytes;
		place.length_bytes = min_u64(place.length_bytes, cache->block_bytes - within_bytes);
		if (!device_contains(place.device, place.offset_bytes, place.length_bytes))
			place = (struct place){.fails = true, .length_bytes = place.length_bytes};
	}
	return place;
}

/*
 * As in the kernel, a cached block is read from the cache, dirty or not. A clean one may be out of
 * date in passthrough mode, and is not needed if the cache device has shrunk.
 */
static void drop_unused(struct cache *cache, bool passes_through)
{
	struct cache_mappings *mappings = &cache->mappings;
	const uint64_t last_block = (cache->line->size_bytes - 1) / cache->block_bytes;
	const uint64_t cache_blocks =
		cache->line->inputs[CACHE_DATA].device->size_bytes / cache->block_bytes;
	size_t kept = 0;

	for (size_t i = 0; i < mappings->count; i++) {
		const struct cache_mapping mapping = mappings->all[i];

		if (mapping.origin_block <= last_block &&
		    (mapping.is_dirty || (!passes_through && mapping.cache_block < cache_blocks)))
			mappings->all[kept++] = mapping;
	}
	mappings->count = kept;
}

static struct device *cache_open(const struct line *line, const struct target_context *context,
				 struct error *error)
{
	const struct cache_parameters *parameters = line->parameters;
	struct cache *cache = arena_allocate(context->arena, 1, sizeof(*cache), error);
	struct fan_out_options options = {
		.kind = "cache",
		.name = line->inputs[CACHE_ORIGIN].device->name,
		.size_bytes = line->size_bytes,
		.locate = locate,
		.context = cache,
		.lower_count = ARRAY_LENGTH(cache->lowers),
	};
	struct cache_metadata metadata;
	struct device *device;

	if (!cache || cache_mappings_read(line, &metadata, &cache->mappings, error) < 0 ||
	    !arena_adopt(context->arena, cache->mappings.all, free, error))
		return NULL;
	cache->line = line;
	cache->block_bytes = parameters->block_bytes;
	cache->lowers[0] = line->inputs[CACHE_DATA].device;
	cache->lowers[1] = line->inputs[CACHE_ORIGIN].device;
	drop_unused(cache, parameters->mode == CACHE_PASSTHROUGH);
	options.lowers = cache->lowers;
	device = fan_out_open(context->engine, &options, error);
	if (device)
		device->read_only = true;
	return device;
}

static int cache_describe(const struct line *line, struct json_object *object, struct error *error)
{
	const struct cache_parameters *cache = line->parameters;
	struct cache_metadata metadata;
	struct cache_mappings mappings;
	uint64_t dirty_blocks = 0;

	if (cache_mappings_read(line, &metadata, &mappings, error) < 0)
		return -1;
	for (size_t i = 0; i < mappings.count; i++)
		dirty_blocks += mappings.all[i].is_dirty;
	free(mappings.all);
	if (!describe_number(object, "block_bytes", cache->block_bytes) ||
	    !describe_text(object, "mode", modes[cache->mode]) ||
	    !describe_number(object, "metadata_format", metadata.version) ||
	    !describe_number(object, "cache_blocks", metadata.cache_blocks) ||
	    !describe_number(object, "cached_blocks", mappings.count) ||
	    !describe_number(object, "dirty_blocks", dirty_blocks) ||
	    !describe_flag(object, "stopped_cleanly", metadata.was_stopped_cleanly) ||
	    !describe_flag(object, "needs_check", metadata.needs_check))
		return error_no_memory(error);
	return 0;
}

const struct target cache_target = {
	.name = "cache",
	.parameter_bytes = sizeof(struct cache_parameters),
	.read_only = true,
	.parse = cache_parse,
	.print = cache_print,
	.open = cache_open,
	.describe = cache_describe,
};
