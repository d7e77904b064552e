/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/lvm/group.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "format/lvm/segment.h"
#include "target/fields.h"

#define NAME_MAX_BYTES 128
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._+-"

/* For structures that start with their names. */
static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

struct lvm_pv *lvm_find_pv(const struct lvm_group *group, const char *name)
{
	return name ? bsearch(&name, group->pvs, group->pv_count, sizeof(*group->pvs),
			      compare_names)
		    : NULL;
}

struct lvm_volume *lvm_find_volume(const struct lvm_group *group, const char *name)
{
	return name ? bsearch(&name, group->volumes, group->volume_count, sizeof(*group->volumes),
			      compare_names)
		    : NULL;
}

static int check_name(const char *name, struct error *error)
{
	const size_t length = strspn(name, NAME_CHARACTERS);

	if (!length || length > NAME_MAX_BYTES || name[length])
		return error_set(error, ERROR_DAMAGED, "LVM does not allow the name '%.200s'",
				 name);
	return 0;
}

static int decode_uuid(const struct lvm_item *section, struct lvm_uuid *uuid, struct error *error)
{
	const char *text = lvm_words(section, "id");

	if (!text || !lvm_uuid_parse(text, strlen(text), uuid))
		return error_set(error, ERROR_DAMAGED, "id is missing, or is not a UUID");
	return 0;
}

static int decode_pv(const struct lvm_group *group, const struct lvm_item *item, struct lvm_pv *pv,
		     struct error *error)
{
	pv->name = item->key;
	pv->last_device = lvm_words(item, "device");
	pv->was_missing = lvm_has_flag(item, "MISSING");
	if (decode_uuid(item, &pv->uuid, error) < 0 ||
	    lvm_amount(item, "pe_start", 0, SECTOR_BYTES, &pv->start_bytes, error) < 0 ||
	    lvm_amount(item, "pe_count", 0, group->extent_bytes, &pv->size_bytes, error) < 0)
		return error_prefix(error, "the physical volume %.200s", pv->name);
	return 0;
}

static int decode_pvs(struct lvm_group *group, struct arena *arena, struct error *error)
{
	const struct lvm_item *section = lvm_find(group->item, "physical_volumes", LVM_SECTION);
	const uint32_t count = section ? lvm_count_sections(section) : 0;

	if (!count)
		return error_set(error, ERROR_DAMAGED, "the group has no physical volumes");
	if (count > LVM_PVS_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the group has more than %d physical volumes", LVM_PVS_MAX);
	group->pvs = arena_allocate(arena, count, sizeof(*group->pvs), error);
	if (!group->pvs)
		return -1;
	LVM_FOR_EACH(item, section) {
		if (item->kind == LVM_SECTION &&
		    decode_pv(group, item, &group->pvs[group->pv_count++], error) < 0)
			return -1;
	}
	qsort(group->pvs, count, sizeof(*group->pvs), compare_names);
	for (uint32_t i = 1; i < count; i++) {
		if (compare_names(&group->pvs[i - 1], &group->pvs[i]) == 0)
			return error_set(error, ERROR_DAMAGED,
					 "two physical volumes are called %.200s",
					 group->pvs[i].name);
	}
	return 0;
}

static const struct lvm_item *volumes_of(const struct lvm_group *group)
{
	static const struct lvm_item none = {.key = "", .span = 1, .kind = LVM_SECTION};
	const struct lvm_item *section = lvm_find(group->item, "logical_volumes", LVM_SECTION);

	return section ? section : &none;
}

static int decode_group(struct lvm_group *group, const struct lvm_item *root, struct arena *arena,
			struct error *error)
{
	if (lvm_number_or(root, "version", 1) != 1)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the text has version %" PRIu64 ", not 1",
				 lvm_number_or(root, "version", 1));
	LVM_FOR_EACH(item, root) {
		if (!group->item && item->kind == LVM_SECTION)
			group->item = item;
	}
	if (!group->item)
		return error_set(error, ERROR_DAMAGED, "the text describes no group");
	group->name = group->item->key;
	if (check_name(group->name, error) < 0 ||
	    decode_uuid(group->item, &group->uuid, error) < 0 ||
	    lvm_number(group->item, "seqno", 0, UINT32_MAX, &group->sequence, error) < 0 ||
	    lvm_amount(group->item, "extent_size", 1, SECTOR_BYTES, &group->extent_bytes, error) <
		    0)
		return -1;
	if (lvm_count_sections(volumes_of(group)) > LVM_VOLUMES_MAX)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the group has more than %d logical volumes", LVM_VOLUMES_MAX);
	return decode_pvs(group, arena, error);
}

struct lvm_group *lvm_group_decode(const struct lvm_text *text, struct arena *arena,
				   struct error *error)
{
	struct lvm_group *group = arena_allocate(arena, 1, sizeof(*group), error);

	return group && decode_group(group, text->root, arena, error) == 0 ? group : NULL;
}

int lvm_blame(struct lvm_volume *volume, struct arena *arena, struct error *error)
{
	if (error->kind == ERROR_MEMORY)
		return -1;
	if (volume->fault.text)
		return 0;
	volume->is_blamed = true;
	volume->fault.kind = error->kind;
	volume->fault.text = arena_print(arena, error, "in the metadata of %s/%.200s, %s",
					 volume->group->name, volume->name, error->message);
	return volume->fault.text ? 0 : -1;
}

/* Unlike `flags`, `status` holds what a reader has to understand. */
static int check_status(const struct lvm_volume *volume, struct error *error)
{
	static const char *const known[] = {
		"READ",	  "WRITE",     "WRITE_LOCKED", "VISIBLE",     "FIXED_MINOR", "PVMOVE",
		"LOCKED", "NOTSYNCED", "REBUILD",      "WRITEMOSTLY", "CACHE_VOL",   NULL};
	const struct lvm_item *status = lvm_find(volume->item, "status", LVM_LIST);

	if (!status)
		return error_set(error, ERROR_DAMAGED, "status is missing");
	LVM_FOR_EACH(item, status) {
		if (item->kind == LVM_WORDS && !field_is_among(item->words, known))
			return error_set(error, ERROR_UNSUPPORTED,
					 "the status '%.200s' is not supported", item->words);
	}
	return 0;
}

static int compare_starts(const void *a, const void *b)
{
	const struct lvm_segment *first = a, *second = b;

	return (first->start_bytes > second->start_bytes) -
	       (first->start_bytes < second->start_bytes);
}

/* The size is set wherever it can be told, even of a volume whose type is unknown. */
static int decode_segments(struct lvm_volume *volume, struct arena *arena, struct error *error)
{
	const uint32_t count = lvm_count_sections(volume->item);
	struct lvm_segment *segments;
	uint64_t end_bytes = 0;
	uint32_t done = 0;

	if (!count || lvm_number_or(volume->item, "segment_count", 0) != count)
		return error_set(error, ERROR_DAMAGED,
				 "segment_count is %" PRIu64 ", and there are %" PRIu32 " segments",
				 lvm_number_or(volume->item, "segment_count", 0), count);
	segments = arena_allocate(arena, count, sizeof(*segments), error);
	if (!segments)
		return -1;
	LVM_FOR_EACH(item, volume->item) {
		struct lvm_segment *segment = &segments[done];
		int status;

		if (item->kind != LVM_SECTION)
			continue;
		status = lvm_segment_decode(volume->group, item, segment, arena, error);
		volume->size_bytes =
			max_u64(volume->size_bytes, segment->start_bytes + segment->size_bytes);
		if (status < 0)
			return -1;
		if (count > 1 && segment->type > LVM_MIRROR && segment->type != LVM_VDO)
			return error_set(error, ERROR_DAMAGED, "a %s segment is not the only one",
					 segment->type_name);
		done++;
	}
	qsort(segments, count, sizeof(*segments), compare_starts);
	for (uint32_t i = 0; i < count; i++) {
		if (segments[i].start_bytes != end_bytes)
			return error_set(error, ERROR_DAMAGED,
					 "the segments overlap or leave a gap, at extent %" PRIu64,
					 end_bytes / volume->group->extent_bytes);
		end_bytes += segments[i].size_bytes;
	}
	volume->segments = segments;
	volume->segment_count = count;
	return 0;
}

static struct lvm_volume *named_by(const struct lvm_volume *volume, const struct lvm_item *section,
				   const char *key)
{
	return lvm_find_volume(volume->group, lvm_words(section, key));
}

static void link_snapshot(struct lvm_volume *tie, const struct lvm_item *segment)
{
	struct lvm_volume *origin = named_by(tie, segment, "origin");
	struct lvm_volume *store = named_by(tie, segment, "merging_store");

	tie->is_tie = true;
	if (origin)
		origin->has_snapshots = true;
	if (origin && lvm_words(segment, "merging_store"))
		origin->merging = tie;
	if (store)
		store->merges_into = origin;
	else
		store = named_by(tie, segment, "cow_store");
	if (store)
		store->tie = tie;
}

/*
 * Tells other volumes what a segment means for them. It goes by the text, so that an origin is not
 * taken for a plain volume because the segment of its snapshot is damaged.
 */
static void link_segment(struct lvm_volume *volume, const struct lvm_item *segment)
{
	struct lvm_volume *external = named_by(volume, segment, "external_origin");

	if (lvm_words(segment, "cow_store") || lvm_words(segment, "merging_store"))
		link_snapshot(volume, segment);
	if (external)
		external->is_external_origin = true;
	if (lvm_words(segment, "merge"))
		volume->merges_into = named_by(volume, segment, "merge");
	if (lvm_words(segment, "merge") && volume->merges_into)
		volume->merges_into->merging = volume;
	if (!lvm_is(volume, LVM_THIN_POOL))
		return;
	LVM_FOR_EACH(message, segment) {
		struct lvm_volume *created = named_by(volume, message, "create");

		volume->has_messages |= message->kind == LVM_SECTION;
		if (created)
			created->awaits_creation = true;
	}
}

static int decode_volume(struct lvm_volume *volume, struct arena *arena, struct error *error)
{
	const struct lvm_group *group = volume->group;

	volume->is_visible = lvm_has_flag(volume->item, "VISIBLE");
	/* LVM marks a volume of a group that has an owner with another word. */
	volume->is_marked_writable =
		lvm_has_flag(volume->item, "WRITE") || lvm_has_flag(volume->item, "WRITE_LOCKED");
	if ((volume > group->volumes && compare_names(volume - 1, volume) == 0) ||
	    (volume + 1 < group->volumes + group->volume_count &&
	     compare_names(volume, volume + 1) == 0))
		return error_set(error, ERROR_DAMAGED, "another volume has the same name");
	if (check_name(volume->name, error) < 0 || check_status(volume, error) < 0)
		return -1;
	return decode_segments(volume, arena, error);
}

int lvm_group_decode_volumes(struct lvm_group *group, struct arena *arena, struct error *error)
{
	const struct lvm_item *section = volumes_of(group);

	group->volumes =
		arena_allocate(arena, lvm_count_sections(section), sizeof(*group->volumes), error);
	if (!group->volumes)
		return -1;
	LVM_FOR_EACH(item, section) {
		if (item->kind == LVM_SECTION)
			group->volumes[group->volume_count++] = (struct lvm_volume){
				.name = item->key, .item = item, .group = group};
	}
	qsort(group->volumes, group->volume_count, sizeof(*group->volumes), compare_names);
	for (uint32_t i = 0; i < group->volume_count; i++) {
		struct lvm_volume *volume = &group->volumes[i];

		if (decode_volume(volume, arena, error) < 0 && lvm_blame(volume, arena, error) < 0)
			return -1;
		LVM_FOR_EACH(item, volume->item) {
			if (item->kind == LVM_SECTION)
				link_segment(volume, item);
		}
	}
	return 0;
}
