/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/lvm/judge.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/lvm/disks.h"
#include "target/fields.h"

#define FOR_EACH_SEGMENT(segment, volume)                                                          \
	for (struct lvm_segment * (segment) = (volume)->segments;                                  \
	     (segment) && (segment) < (volume)->segments + (volume)->segment_count; (segment)++)

static bool overlap(uint64_t start_bytes, uint64_t length_bytes, const struct lvm_span *span)
{
	return start_bytes < span->offset_bytes + span->size_bytes &&
	       span->offset_bytes < start_bytes + length_bytes;
}

static int check_on_pv(const struct lvm_use *use, struct error *error)
{
	const struct lvm_pv *pv = use->pv;
	const uint64_t start_bytes = pv->start_bytes + use->offset_bytes;
	bool covers_metadata = start_bytes < LVM_LABEL_ZONE_BYTES;

	if (use->offset_bytes + use->length_bytes > pv->size_bytes)
		return error_set(error, ERROR_DAMAGED,
				 "a segment lies beyond the last extent of the physical volume %s",
				 pv->uuid.text);
	for (unsigned i = 0; pv->disk && i < pv->disk->label.area_count; i++) {
		const struct lvm_span *area = &pv->disk->label.areas[i];
		const struct lvm_span ring = {
			area->offset_bytes,
			max_u64(area->size_bytes, pv->disk->copies[i].ring.size_bytes)};

		covers_metadata |= overlap(start_bytes, use->length_bytes, &ring);
	}
	if (covers_metadata)
		return error_set(error, ERROR_DAMAGED,
				 "a segment lies over the metadata of the physical volume %s",
				 pv->uuid.text);
	return 0;
}

static bool may_use(const struct lvm_segment *segment, uint32_t index,
		    const struct lvm_volume *used)
{
	if (segment->type == LVM_THIN && index == 0)
		return lvm_is(used, LVM_THIN_POOL);
	if (segment->type == LVM_VDO)
		return lvm_is(used, LVM_VDO_POOL);
	if (segment->type == LVM_CACHE && index == 1 &&
	    !lvm_find(segment->item, "metadata_start", LVM_NUMBER))
		return lvm_is(used, LVM_CACHE_POOL);
	return !lvm_is_pool(used) && !lvm_is(used, LVM_SNAPSHOT);
}

static int check_uses(const struct lvm_volume *volume, struct error *error)
{
	FOR_EACH_SEGMENT(segment, volume) {
		for (uint32_t i = 0; i < segment->use_count; i++) {
			const struct lvm_use *use = &segment->uses[i];
			const struct lvm_volume *used = use->volume;

			if (use->pv && check_on_pv(use, error) < 0)
				return -1;
			if (!used || !used->segment_count)
				continue;
			if (!may_use(segment, i, used))
				return error_set(error, ERROR_DAMAGED,
						 "a %s segment uses %s, which is of the type %s",
						 segment->type_name, used->name,
						 used->segments->type_name);
			if (use->offset_bytes + use->length_bytes > used->size_bytes)
				return error_set(error, ERROR_DAMAGED,
						 "a segment lies beyond the end of %s", used->name);
		}
	}
	return 0;
}

/* A range that a volume must have to itself: of bytes, or of a thin pool's device ids. */
struct claim {
	const char *const
		*name; /* Of the physical or logical volume, which this also identifies. */
	uint64_t start, end;
	struct lvm_volume *owner;
};

/* With no array, only counts them. */
static size_t list_claims(struct lvm_volume *volume, struct claim *claims, size_t count)
{
	FOR_EACH_SEGMENT(segment, volume) {
		for (uint32_t i = 0; i < segment->use_count; i++) {
			const struct lvm_use *use = &segment->uses[i];
			struct claim claim = {NULL, use->offset_bytes,
					      use->length_bytes
						      ? use->offset_bytes + use->length_bytes
						      : UINT64_MAX,
					      volume};

			if (use->is_shared || (!use->pv && !use->volume))
				continue;
			claim.name = use->pv ? &use->pv->name : &use->volume->name;
			if (segment->type == LVM_THIN) {
				claim.start = segment->device_id;
				claim.end = claim.start + 1;
			}
			if (use->volume)
				use->volume->is_part = true;
			if (claims)
				claims[count] = claim;
			count++;
		}
	}
	return count;
}

static int compare_claims(const void *a, const void *b)
{
	const struct claim *first = a, *second = b;

	if (first->name != second->name)
		return (uintptr_t)first->name < (uintptr_t)second->name ? -1 : 1;
	return (first->start > second->start) - (first->start < second->start);
}

static int blame_overlap(const struct claim *claim, const struct claim *other, struct arena *arena,
			 struct error *error)
{
	error_format(error, ERROR_DAMAGED, "a segment overlaps one of %s, on %.200s",
		     other->owner->name, *claim->name);
	return lvm_blame(claim->owner, arena, error);
}

static int find_overlaps(struct lvm_group *group, struct arena *arena, struct error *error)
{
	struct claim *claims;
	size_t count = 0;
	int status = 0;

	for (uint32_t i = 0; i < group->volume_count; i++) {
		if (!group->volumes[i].fault.text)
			count = list_claims(&group->volumes[i], NULL, count);
	}
	claims = calloc(count + 1, sizeof(*claims));
	if (!claims)
		return error_no_memory(error);
	count = 0;
	for (uint32_t i = 0; i < group->volume_count; i++) {
		if (!group->volumes[i].fault.text)
			count = list_claims(&group->volumes[i], claims, count);
	}
	qsort(claims, count, sizeof(*claims), compare_claims);
	for (size_t i = 1, furthest = 0; status == 0 && i < count; i++) {
		const struct claim *claim = &claims[i], *other = &claims[furthest];

		if (claim->name == other->name && claim->start < other->end &&
		    (blame_overlap(claim, other, arena, error) < 0 ||
		     blame_overlap(other, claim, arena, error) < 0))
			status = -1;
		if (claim->name != other->name || claim->end > other->end)
			furthest = i;
	}
	free(claims);
	return status;
}

static struct lvm_fault fault_of(const struct lvm_use *use)
{
	const struct lvm_pv *pv = use->pv;

	if (!pv)
		return use->volume ? use->volume->fault : (struct lvm_fault){0};
	if (pv->doubt)
		return (struct lvm_fault){.kind = ERROR_USAGE, .text = pv->doubt};
	if (!pv->disk)
		return (struct lvm_fault){.kind = ERROR_UNSUPPORTED, .absent = {pv}};
	if (pv->start_bytes + use->offset_bytes + use->length_bytes > pv->disk->size_bytes)
		return (struct lvm_fault){.kind = ERROR_DAMAGED, .absent = {pv}};
	return (struct lvm_fault){0};
}

static void add_fault(struct lvm_fault *sum, struct lvm_fault fault)
{
	if (!sum->text && (fault.text || !sum->kind)) {
		sum->kind = fault.kind;
		sum->text = fault.text;
	}
	for (size_t i = 0; i < LVM_ABSENT_NAMED && fault.absent[i]; i++) {
		size_t at = 0;

		while (at < LVM_ABSENT_NAMED && sum->absent[at] &&
		       sum->absent[at] != fault.absent[i])
			at++;
		if (at < LVM_ABSENT_NAMED)
			sum->absent[at] = fault.absent[i];
	}
}

/* Whether what a segment uses can be read. One that is left out can. */
static bool use_is_sound(const struct lvm_use *use)
{
	return !fault_of(use).kind;
}

static bool was_away(const struct lvm_use *use)
{
	return use->pv ? use->pv->was_missing : use->volume && use->volume->was_away;
}

static bool has_remains(const struct lvm_use *use)
{
	const struct lvm_pv *pv = use->pv;

	if (!pv)
		return use->volume && use->volume->has_remains;
	return pv->disk && pv->start_bytes + use->offset_bytes < pv->disk->size_bytes;
}

static bool is_raid0(const struct lvm_segment *segment)
{
	return field_starts_with(segment->type_name, "raid0");
}

static bool will_do(const struct lvm_segment *segment, const struct lvm_use *use)
{
	if (segment->doubts_returners && was_away(use))
		return false;
	return use_is_sound(use) ||
	       (segment->takes_remains && (has_remains(use) || is_raid0(segment)));
}

/* An image that is visible and read-only has been split off its array for a while. */
bool lvm_has_member(const struct lvm_segment *segment, uint32_t index)
{
	const struct lvm_use *pair;

	if (segment->type == LVM_MIRROR)
		return will_do(segment, &segment->uses[index]);
	pair = &segment->uses[2 * (size_t)index];
	return will_do(segment, &pair[0]) && will_do(segment, &pair[1]) &&
	       (!pair[1].volume->is_visible || pair[1].volume->is_marked_writable);
}

/*
 * Nothing on a mirror's leg shows that it has missed writes. An array's superblocks do, but only
 * those of the members that went on without it.
 */
static bool must_doubt_returners(const struct lvm_segment *segment)
{
	bool lacks_member = false;

	if (segment->type == LVM_MIRROR || is_raid0(segment))
		return segment->type == LVM_MIRROR;
	for (const struct lvm_use *pair = segment->uses; pair < segment->uses + segment->use_count;
	     pair += 2) {
		if (!was_away(&pair[0]) && !was_away(&pair[1]) &&
		    lvm_has_member(segment, (uint32_t)(pair - segment->uses) / 2))
			return false;
		lacks_member |= !use_is_sound(&pair[0]) || !use_is_sound(&pair[1]);
	}
	return lacks_member;
}

/* Whether enough members are there. Their own metadata may yet show some to be stale. */
static bool has_enough(const struct lvm_segment *segment)
{
	const uint32_t count = lvm_member_count(segment);
	uint32_t present = 0;

	for (uint32_t i = 0; i < count; i++)
		present += lvm_has_member(segment, i);
	if (segment->type == LVM_MIRROR || strcmp(segment->type_name, "raid1") == 0)
		return present;
	if (!segment->copies || present == count)
		return count - present <= segment->parities;
	/* The copies of each chunk are on the next few members. */
	for (uint32_t chunk = 0; chunk < count; chunk++) {
		uint32_t copy = 0;

		while (copy < segment->copies &&
		       !lvm_has_member(segment, (chunk * segment->copies + copy) % count))
			copy++;
		if (copy == segment->copies)
			return false;
	}
	return true;
}

static void judge_segment(struct lvm_volume *volume, struct lvm_segment *segment)
{
	const bool is_redundant = segment->type == LVM_MIRROR || segment->type == LVM_RAID;
	struct lvm_fault fault = {0};

	segment->doubts_returners = is_redundant && must_doubt_returners(segment);
	for (uint32_t i = 0; i < segment->use_count; i++) {
		const struct lvm_use *use = &segment->uses[i];

		add_fault(&fault, fault_of(use));
		volume->was_away |= was_away(use);
		volume->has_remains |= has_remains(use);
		if (use->volume && !use->is_shared && !volume->unwritable &&
		    (segment->type != LVM_RAID || lvm_has_member(segment, i / 2)))
			volume->unwritable = use->volume->unwritable;
	}
	if (is_redundant && !fault.text && has_enough(segment))
		return;
	segment->takes_remains = is_redundant;
	if (is_redundant && !fault.kind)
		fault = (struct lvm_fault){.kind = ERROR_DAMAGED,
					   .text = "too few of its members are up to date"};
	add_fault(&volume->fault, fault);
}

static const char *why_unwritable(const struct lvm_volume *volume)
{
	if (!volume->is_marked_writable)
		return "LVM marks it read-only";
	if (volume->tie)
		return "it is a classic LVM snapshot";
	if (volume->has_snapshots)
		return "it is the origin of a classic LVM snapshot, which a write would spoil";
	if (volume->is_external_origin)
		return "it is the external origin of a thin volume";
	if (lvm_is(volume, LVM_CACHE) || lvm_is(volume, LVM_WRITECACHE))
		return "it has an LVM cache";
	if (volume->has_messages)
		return "LVM has not finished its last change to the thin pool";
	if (volume->was_away)
		return "it is on a physical volume that LVM has marked as missing";
	if (lvm_is(volume, LVM_MIRROR) &&
	    !use_is_sound(&volume->segments->uses[volume->segments->use_count - 1]))
		return "the log of its mirror is missing";
	return volume->group->unwritable;
}

/* Whether all that it uses has been judged in an earlier round. */
static bool is_ready(const struct lvm_volume *volume, unsigned height)
{
	FOR_EACH_SEGMENT(segment, volume) {
		for (uint32_t i = 0; i < segment->use_count; i++) {
			const struct lvm_volume *used = segment->uses[i].volume;

			if (used && (!used->height || used->height == height))
				return false;
		}
	}
	return true;
}

/* In rounds from the bottom up, so that loops and long chains are simply what is left. */
static void judge_in_order(struct lvm_group *group)
{
	for (unsigned height = 1; height <= LVM_DEPTH_MAX; height++) {
		for (uint32_t i = 0; i < group->volume_count; i++) {
			struct lvm_volume *volume = &group->volumes[i];
			const char *reason;

			if (volume->height || !is_ready(volume, height))
				continue;
			volume->height = height;
			FOR_EACH_SEGMENT(segment, volume)
				judge_segment(volume, segment);
			reason = why_unwritable(volume);
			if (reason)
				volume->unwritable = reason;
		}
	}
}

static int check_merge(const struct lvm_volume *volume, struct error *error)
{
	const struct lvm_volume *merging = volume->merging;

	if (!merging ||
	    (merging->is_tie && (!merging->segment_count || lvm_is(merging, LVM_SNAPSHOT))))
		return 0;
	if (merging == volume || !lvm_is(volume, LVM_THIN) || !lvm_is(merging, LVM_THIN) ||
	    merging->segments->uses->volume != volume->segments->uses->volume)
		return error_set(error, ERROR_DAMAGED,
				 "%.200s is to be merged into it, and is not a snapshot of it",
				 merging->name);
	return 0;
}

static int check_tie(const struct lvm_volume *volume, struct error *error)
{
	if (volume->is_tie && volume->segment_count && !lvm_is(volume, LVM_SNAPSHOT))
		return error_set(error, ERROR_DAMAGED,
				 "a segment has a snapshot's store, and is not a snapshot");
	return 0;
}

int lvm_judge_group(struct lvm_group *group, struct arena *arena, struct error *error)
{
	for (uint32_t i = 0; i < group->volume_count; i++) {
		struct lvm_volume *volume = &group->volumes[i];

		if ((check_uses(volume, error) < 0 || check_tie(volume, error) < 0 ||
		     check_merge(volume, error) < 0) &&
		    lvm_blame(volume, arena, error) < 0)
			return -1;
	}
	if (find_overlaps(group, arena, error) < 0)
		return -1;
	judge_in_order(group);
	for (uint32_t i = 0; i < group->volume_count; i++) {
		if (group->volumes[i].height)
			continue;
		error_format(error, ERROR_DAMAGED,
			     "the volumes that it is made of form a loop, or are nested more than "
			     "%d deep",
			     LVM_DEPTH_MAX);
		if (lvm_blame(&group->volumes[i], arena, error) < 0)
			return -1;
	}
	return 0;
}

static int report(const struct lvm_fault *fault, struct error *error)
{
	if (!fault->kind)
		return 0;
	if (fault->text)
		return error_set(error, fault->kind, "%s", fault->text);
	error_format(error, fault->kind, "%s", fault->absent[0]->absence);
	for (size_t i = 1; i < LVM_ABSENT_NAMED && fault->absent[i]; i++)
		error_append(error, "; %s", fault->absent[i]->absence);
	return -1;
}

/* With those of the snapshots that make up what users see of it. */
static struct lvm_fault whole_fault(const struct lvm_volume *volume)
{
	struct lvm_fault fault = volume->fault;

	if (volume->tie)
		add_fault(&fault, volume->tie->fault);
	if (volume->merging)
		add_fault(&fault, volume->merging->fault);
	return fault;
}

bool lvm_can_be_salvaged(const struct lvm_volume *volume)
{
	return !volume->group->conflict && !volume->merges_into && !whole_fault(volume).text &&
	       volume->has_remains;
}

int lvm_check_openable(const struct lvm_volume *volume, struct error *error)
{
	const struct lvm_fault fault = whole_fault(volume);

	if (volume->group->conflict)
		return error_set(error, ERROR_DAMAGED, "%s", volume->group->conflict);
	if (volume->merges_into)
		return error_set(error, ERROR_UNSUPPORTED,
				 "it is being merged into %s/%.200s, which has its contents",
				 volume->group->name, volume->merges_into->name);
	return report(&fault, error);
}
