/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/lvm/segment.h"

#include <inttypes.h>
#include <string.h>

#include "target/array/shape.h"
#include "target/fields.h"
#include "target/mirror.h"
#include "target/thin/thin.h"

struct decoder {
	const struct lvm_group *group;
	const struct lvm_item *item;
	struct lvm_segment *segment;
	struct arena *arena;
	struct error *error;
};

int lvm_amount(const struct lvm_item *section, const char *key, uint64_t least, uint64_t unit_bytes,
	       uint64_t *bytes, struct error *error)
{
	uint64_t units;

	if (lvm_number(section, key, least, LVM_MAX_BYTES / unit_bytes, &units, error) < 0)
		return -1;
	*bytes = units * unit_bytes;
	return 0;
}

static int make_uses(const struct decoder *decoder, uint64_t count)
{
	struct lvm_segment *segment = decoder->segment;

	segment->use_count = (uint32_t)count;
	segment->uses =
		arena_allocate(decoder->arena, count, sizeof(*segment->uses), decoder->error);
	return segment->uses ? 0 : -1;
}

static int use_volume(const struct decoder *decoder, const char *name, struct lvm_use *use)
{
	use->volume = lvm_find_volume(decoder->group, name);
	if (!use->volume)
		return error_set(decoder->error, ERROR_DAMAGED,
				 "a segment uses '%.200s', which is not in the group", name);
	return 0;
}

static int use_key(const struct decoder *decoder, const char *key, uint32_t index)
{
	const char *name = lvm_words(decoder->item, key);

	if (!name)
		return error_set(decoder->error, ERROR_DAMAGED, "%s is missing", key);
	return use_volume(decoder, name, &decoder->segment->uses[index]);
}

static int use_optional_key(const struct decoder *decoder, const char *key, uint32_t index)
{
	return lvm_words(decoder->item, key) ? use_key(decoder, key, index) : 0;
}

static int use_keys(const struct decoder *decoder, const char *first, const char *second)
{
	if (make_uses(decoder, second ? 2 : 1) < 0 || use_key(decoder, first, 0) < 0)
		return -1;
	return second ? use_key(decoder, second, 1) : 0;
}

/* The first of a list of that many values. */
static const struct lvm_item *find_values(const struct decoder *decoder, const char *key,
					  uint64_t count)
{
	const struct lvm_item *list = lvm_find(decoder->item, key, LVM_LIST);

	if (list && list->span - 1 == count)
		return list + 1;
	error_format(decoder->error, ERROR_DAMAGED, "%s is not a list of %" PRIu64 " values", key,
		     count);
	return NULL;
}

/* Each pair is the name of a physical or logical volume, and an extent there. */
static int use_pairs(const struct decoder *decoder, const struct lvm_item *pair, uint64_t count,
		     uint64_t length_bytes)
{
	const struct lvm_group *group = decoder->group;

	for (struct lvm_use *use = decoder->segment->uses; count--; use++, pair += 2) {
		if (pair[0].kind != LVM_WORDS || pair[1].kind != LVM_NUMBER ||
		    pair[1].number > LVM_MAX_BYTES / group->extent_bytes)
			return error_set(decoder->error, ERROR_DAMAGED,
					 "a segment's place is not a name and an extent");
		use->offset_bytes = pair[1].number * group->extent_bytes;
		use->length_bytes = length_bytes;
		use->pv = lvm_find_pv(group, pair[0].words);
		if (!use->pv && use_volume(decoder, pair[0].words, use) < 0)
			return -1;
	}
	return 0;
}

static int take_chunk(const struct decoder *decoder, const char *key)
{
	uint64_t sectors;

	if (lvm_number(decoder->item, key, 1, INT32_MAX, &sectors, decoder->error) < 0)
		return -1;
	decoder->segment->chunk_bytes = sectors * SECTOR_BYTES;
	return 0;
}

static int decode_striped(const struct decoder *decoder)
{
	const struct lvm_segment *segment = decoder->segment;
	const struct lvm_item *pairs;
	uint64_t count;

	if (lvm_number(decoder->item, "stripe_count", 1, LVM_PVS_MAX, &count, decoder->error) < 0 ||
	    (count > 1 && take_chunk(decoder, "stripe_size") < 0))
		return -1;
	if (count > 1 && (segment->size_bytes % (count * segment->chunk_bytes) ||
			  segment->size_bytes / decoder->group->extent_bytes % count))
		return error_set(decoder->error, ERROR_DAMAGED,
				 "a segment does not divide evenly among its %" PRIu64 " stripes",
				 count);
	pairs = find_values(decoder, "stripes", 2 * count);
	if (!pairs || make_uses(decoder, count) < 0)
		return -1;
	return use_pairs(decoder, pairs, count, segment->size_bytes / count);
}

/*
 * pvmove copies a segment anew from its first side each time it is activated, until it has
 * recorded that all is moved. So one side holds the data, and the other counts for nothing.
 */
static int decode_mirror(const struct decoder *decoder)
{
	struct lvm_segment *segment = decoder->segment;
	const struct lvm_item *moved = lvm_find(decoder->item, "extents_moved", LVM_NUMBER), *pairs;
	uint64_t count;

	if (lvm_number(decoder->item, "mirror_count", 1, MIRROR_LEGS_MAX, &count, decoder->error) <
	    0)
		return -1;
	pairs = find_values(decoder, "mirrors", 2 * count);
	if (!pairs)
		return -1;
	if (moved || count == 1) {
		if (count > 1 &&
		    moved->number == segment->size_bytes / decoder->group->extent_bytes)
			pairs += 2;
		segment->type = LVM_STRIPED;
		return make_uses(decoder, 1) < 0
			       ? -1
			       : use_pairs(decoder, pairs, 1, segment->size_bytes);
	}
	if (make_uses(decoder, count + 1) < 0 ||
	    use_pairs(decoder, pairs, count, segment->size_bytes) < 0)
		return -1;
	return use_optional_key(decoder, "mirror_log", (uint32_t)count);
}

/* Some of the extents can be room that is kept for reshaping. */
static int shape_raid(const struct decoder *decoder, uint64_t count)
{
	struct lvm_segment *segment = decoder->segment;
	const uint64_t spare = lvm_number_or(decoder->item, "reshape_count", 0);
	const char level = segment->type_name[strlen("raid")];
	const uint64_t extent_bytes = decoder->group->extent_bytes;

	segment->parities = level == '6' ? 2 : level == '4' || level == '5';
	if (field_starts_with(segment->type_name, "raid10"))
		segment->copies = (uint32_t)max_u64(
			2, min_u64(lvm_number_or(decoder->item, "data_copies", 0), UINT32_MAX));
	if (count <= segment->parities || count < segment->copies)
		return error_set(decoder->error, ERROR_DAMAGED, "%s has only %" PRIu64 " members",
				 segment->type_name, count);
	if (spare > (segment->size_bytes / extent_bytes - 1) / (count - segment->parities))
		return error_set(decoder->error, ERROR_DAMAGED, "reshape_count leaves no extents");
	segment->size_bytes -= spare * (count - segment->parities) * extent_bytes;
	return strcmp(segment->type_name, "raid1") == 0 ? 0 : take_chunk(decoder, "stripe_size");
}

static int decode_raid(const struct decoder *decoder)
{
	const bool has_metadata = strcmp(decoder->segment->type_name, "raid0") != 0;
	const char *count_key = lvm_find(decoder->item, "stripe_count", LVM_NUMBER)
					? "stripe_count"
					: "device_count";
	const struct lvm_item *name;
	uint64_t count;

	if (lvm_number(decoder->item, count_key, 1, ARRAY_MEMBERS_MAX, &count, decoder->error) <
		    0 ||
	    shape_raid(decoder, count) < 0)
		return -1;
	name = has_metadata ? find_values(decoder, "raids", 2 * count)
			    : find_values(decoder, "raid0_lvs", count);
	if (!name || make_uses(decoder, 2 * count) < 0)
		return -1;
	for (uint64_t i = !has_metadata; i < 2 * count; i += has_metadata ? 1 : 2, name++) {
		if (use_volume(decoder, name->kind == LVM_WORDS ? name->words : "",
			       &decoder->segment->uses[i]) < 0)
			return -1;
	}
	return 0;
}

static int decode_snapshot(const struct decoder *decoder)
{
	const bool merges = lvm_words(decoder->item, "merging_store");

	if (use_keys(decoder, "origin", merges ? "merging_store" : "cow_store") < 0)
		return -1;
	decoder->segment->uses[0].is_shared = true;
	decoder->segment->uses[0].length_bytes = merges ? 0 : decoder->segment->size_bytes;
	return take_chunk(decoder, "chunk_size");
}

static int decode_thin_pool(const struct decoder *decoder)
{
	if (use_keys(decoder, "metadata", "pool") < 0)
		return -1;
	decoder->segment->transaction_id = lvm_number_or(decoder->item, "transaction_id", 0);
	return take_chunk(decoder, "chunk_size");
}

static int decode_thin(const struct decoder *decoder)
{
	struct lvm_segment *segment = decoder->segment;
	uint64_t id;

	if (lvm_number(decoder->item, "device_id", 0, THIN_DEVICE_ID_MAX, &id, decoder->error) <
		    0 ||
	    make_uses(decoder, 2) < 0 || use_key(decoder, "thin_pool", 0) < 0)
		return -1;
	segment->device_id = (uint32_t)id;
	segment->uses[1].is_shared = true;
	return use_optional_key(decoder, "external_origin", 1);
}

static int decode_cache_pool(const struct decoder *decoder)
{
	return use_keys(decoder, "metadata", "data");
}

static int decode_cache(const struct decoder *decoder)
{
	return use_keys(decoder, "origin", "cache_pool");
}

static int decode_writecache(const struct decoder *decoder)
{
	decoder->segment->chunk_bytes = lvm_number_or(decoder->item, "writecache_block_size", 0);
	if (!decoder->segment->chunk_bytes)
		decoder->segment->chunk_bytes = 4 * KIB;
	return use_keys(decoder, "origin", "writecache");
}

/* What it offers is not the extents that it takes. */
static int decode_vdo_pool(const struct decoder *decoder)
{
	if (use_keys(decoder, "data", NULL) < 0 ||
	    lvm_amount(decoder->item, "header_size", 0, SECTOR_BYTES,
		       &decoder->segment->header_bytes, decoder->error) < 0)
		return -1;
	return lvm_amount(decoder->item, "virtual_extents", 1, decoder->group->extent_bytes,
			  &decoder->segment->size_bytes, decoder->error);
}

static int decode_vdo(const struct decoder *decoder)
{
	if (use_keys(decoder, "vdo_pool", NULL) < 0)
		return -1;
	decoder->segment->uses->length_bytes = decoder->segment->size_bytes;
	return lvm_amount(decoder->item, "vdo_offset", 0, decoder->group->extent_bytes,
			  &decoder->segment->uses->offset_bytes, decoder->error);
}

static int decode_integrity(const struct decoder *decoder)
{
	return use_keys(decoder, "origin",
			lvm_words(decoder->item, "meta_dev") ? "meta_dev" : NULL);
}

static const struct kind {
	const char *const *names;
	enum lvm_type type;
	int (*decode)(const struct decoder *decoder);
} kinds[] = {
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
	{NAMES("striped", "linear"), LVM_STRIPED, decode_striped},
	{NAMES("zero"), LVM_ZERO, NULL},
	{NAMES("error"), LVM_ERROR, NULL},
	{NAMES("mirror"), LVM_MIRROR, decode_mirror},
	{NAMES("raid0", "raid0_meta", "raid1", "raid10", "raid10_near", "raid4", "raid5", "raid5_n",
	       "raid5_la", "raid5_ls", "raid5_ra", "raid5_rs", "raid6", "raid6_nc", "raid6_nr",
	       "raid6_zr", "raid6_n_6", "raid6_la_6", "raid6_ls_6", "raid6_ra_6", "raid6_rs_6"),
	 LVM_RAID, decode_raid},
	{NAMES("snapshot"), LVM_SNAPSHOT, decode_snapshot},
	{NAMES("thin-pool"), LVM_THIN_POOL, decode_thin_pool},
	{NAMES("thin"), LVM_THIN, decode_thin},
	{NAMES("cache-pool"), LVM_CACHE_POOL, decode_cache_pool},
	{NAMES("cache"), LVM_CACHE, decode_cache},
	{NAMES("writecache"), LVM_WRITECACHE, decode_writecache},
	{NAMES("vdo-pool"), LVM_VDO_POOL, decode_vdo_pool},
	{NAMES("vdo"), LVM_VDO, decode_vdo},
	{NAMES("integrity"), LVM_INTEGRITY, decode_integrity},
};

/* Copies the text up to a plus sign, if it fits, and gives the rest. */
static const char *take_word(const char *text, char *word, size_t room)
{
	const size_t length = strcspn(text, "+");

	*(char *)mempcpy(word, text, length < room ? length : 0) = '\0';
	return text + length;
}

/* LVM appends flags to a type, each after a plus sign, so that older versions refuse it. */
static const struct kind *find_kind(const char *type, struct lvm_segment *segment)
{
	const char *const *flags =
		NAMES("METADATA_FORMAT", "CROP_METADATA", "CACHE_USES_CACHEVOL", "RESHAPE",
		      "RESHAPE_DATA_OFFSET", "RESHAPE_DELTA_DISKS_PLUS",
		      "RESHAPE_DELTA_DISKS_MINUS", "REMOVE_AFTER_RESHAPE");
	char flag[32];

	for (type = take_word(type, segment->type_name, sizeof(segment->type_name)); *type;) {
		type = take_word(type + 1, flag, sizeof(flag));
		if (!field_is_among(flag, flags))
			return NULL;
	}
	for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
		for (const char *const *name = kinds[i].names; *name; name++) {
			if (strcmp(*name, segment->type_name) == 0)
				return &kinds[i];
		}
	}
	return NULL;
}

int lvm_segment_decode(const struct lvm_group *group, const struct lvm_item *item,
		       struct lvm_segment *segment, struct arena *arena, struct error *error)
{
	const char *type = lvm_words(item, "type");
	const struct kind *kind = type ? find_kind(type, segment) : NULL;

	segment->item = item;
	if (lvm_amount(item, "start_extent", 0, group->extent_bytes, &segment->start_bytes, error) <
		    0 ||
	    lvm_amount(item, "extent_count", 1, group->extent_bytes, &segment->size_bytes, error) <
		    0)
		return -1;
	if (!type)
		return error_set(error, ERROR_DAMAGED, "a segment has no type");
	if (!kind)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the segment type '%.200s' is not supported", type);
	segment->type = kind->type;
	return kind->decode ? kind->decode(&(struct decoder){group, item, segment, arena, error})
			    : 0;
}
