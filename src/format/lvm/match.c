/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Picks each group's newest text, and finds the disk that each of its physical volumes is. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "format/lvm/disks.h"
#include "format/lvm/judge.h"

static bool same_uuid(const struct lvm_uuid *a, const struct lvm_uuid *b)
{
	return strcmp(a->text, b->text) == 0;
}

/* Of two copies that are equally new, LVM believes the first. */
static struct lvm_group *newest_on(const struct lvm_disk *disk)
{
	struct lvm_group *first = disk->copies[0].group, *second = disk->copies[1].group;

	return !first || (second && same_uuid(&first->uuid, &second->uuid) &&
			  second->sequence > first->sequence)
		       ? second
		       : first;
}

static struct lvm_group **place_of(struct lvm_disks *disks, const struct lvm_group *group)
{
	struct lvm_group **place = disks->groups;

	while (*place && !same_uuid(&(*place)->uuid, &group->uuid))
		place++;
	return place;
}

static int compare_groups(const void *a, const void *b)
{
	const struct lvm_group *first = *(struct lvm_group *const *)a;
	const struct lvm_group *second = *(struct lvm_group *const *)b;
	const int order = strcmp(first->name, second->name);

	return order ? order : strcmp(first->uuid.text, second->uuid.text);
}

static const char *holder_of(const struct lvm_disks *disks, const struct lvm_group *group)
{
	const struct lvm_disk *disk = disks->disks;

	while (newest_on(disk) != group)
		disk++;
	return disk->name;
}

static int pick_groups(struct lvm_disks *disks, struct arena *arena, struct error *error)
{
	struct lvm_disk *const end = disks->disks + disks->disk_count;

	disks->groups =
		arena_allocate(arena, disks->disk_count + 1, sizeof(struct lvm_group *), error);
	if (!disks->groups)
		return -1;
	for (const struct lvm_disk *disk = disks->disks; disk < end; disk++) {
		struct lvm_group *group = newest_on(disk);
		struct lvm_group **place = group ? place_of(disks, group) : NULL;

		disks->group_count += place && !*place;
		if (place && (!*place || group->sequence > (*place)->sequence))
			*place = group;
	}
	qsort(disks->groups, disks->group_count, sizeof(struct lvm_group *), compare_groups);
	for (unsigned i = 1; i < disks->group_count; i++) {
		if (strcmp(disks->groups[i - 1]->name, disks->groups[i]->name) == 0)
			disks->groups[i - 1]->shares_name = disks->groups[i]->shares_name = true;
	}
	for (struct lvm_disk *disk = disks->disks; disk < end; disk++) {
		struct lvm_group *own = newest_on(disk);
		struct lvm_group *group = own ? *place_of(disks, own) : NULL;

		disk->owner = group;
		if (!group || own == group || group->conflict || own->sequence < group->sequence ||
		    own->is_compared)
			continue;
		own->is_compared = true;
		if (lvm_items_equal(own->item, group->item))
			continue;
		group->conflict = arena_print(
			arena, error,
			"%s and %s have different metadata for the group %s, both of sequence "
			"number %" PRIu64 "; leave out the disk that is not to be believed",
			holder_of(disks, group), disk->name, group->name, group->sequence);
		if (!group->conflict)
			return -1;
	}
	return 0;
}

struct matcher {
	struct lvm_disk **sorted; /* By UUID. */
	unsigned count;
	struct arena *arena;
	struct error *error;
};

static int compare_disks(const void *a, const void *b)
{
	const struct lvm_disk *first = *(struct lvm_disk *const *)a;
	const struct lvm_disk *second = *(struct lvm_disk *const *)b;
	const int order = strcmp(first->label.uuid.text, second->label.uuid.text);

	return order ? order : (first > second) - (first < second);
}

/* The index of the first disk whose UUID is not lower. */
static unsigned first_from(const struct matcher *matcher, const struct lvm_uuid *uuid)
{
	unsigned low = 0, high = matcher->count;

	while (low < high) {
		const unsigned middle = low + (high - low) / 2;

		if (strcmp(matcher->sorted[middle]->label.uuid.text, uuid->text) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void add_member(struct lvm_group *group, struct lvm_pv *pv, struct lvm_disk *disk)
{
	if (disk->group != group)
		group->members[group->member_count++] = disk->node;
	disk->group = group;
	disk->pv = pv;
	pv->disk = disk;
}

static int claim(const struct matcher *matcher, struct lvm_group *group, struct lvm_pv *pv,
		 struct lvm_disk *disk)
{
	const bool is_clear = !pv->disk && !disk->pv;

	if (!is_clear && !pv->doubt) {
		pv->doubt =
			pv->disk ? arena_print(matcher->arena, matcher->error,
					       "%s and %s are both the physical volume %s; leave "
					       "out one of them",
					       pv->disk->name, disk->name, pv->uuid.text)
				 : arena_print(matcher->arena, matcher->error,
					       "%s is both %s/%.200s and %s/%.200s", disk->name,
					       disk->group->name, disk->pv->name, group->name,
					       pv->name);
		if (!pv->doubt)
			return -1;
	}
	if (disk->pv)
		disk->pv->doubt = pv->doubt;
	add_member(group, pv, disk);
	return 0;
}

static int match_pv(const struct matcher *matcher, struct lvm_group *group, struct lvm_pv *pv)
{
	const struct lvm_disk *foreign = NULL;

	for (unsigned i = first_from(matcher, &pv->uuid);
	     i < matcher->count && same_uuid(&matcher->sorted[i]->label.uuid, &pv->uuid); i++) {
		struct lvm_disk *disk = matcher->sorted[i];

		if (disk->owner && disk->owner != group)
			foreign = disk;
		else if (claim(matcher, group, pv, disk) < 0)
			return -1;
	}
	group->lacks_members |= !pv->disk;
	if (pv->disk && pv->disk->size_bytes >= pv->start_bytes + pv->size_bytes)
		return 0;
	if (pv->disk)
		pv->absence = arena_print(matcher->arena, matcher->error,
					  "%s is cut short: it has %" PRIu64
					  " bytes, and its extents end at %" PRIu64,
					  pv->disk->name, pv->disk->size_bytes,
					  pv->start_bytes + pv->size_bytes);
	else if (foreign)
		pv->absence =
			arena_print(matcher->arena, matcher->error,
				    "the physical volume %s, in %s, now belongs to the group %s",
				    pv->uuid.text, foreign->name, foreign->owner->name);
	else
		pv->absence =
			arena_print(matcher->arena, matcher->error,
				    "the physical volume %s (last seen as %.100s) is missing",
				    pv->uuid.text, pv->last_device ? pv->last_device : pv->name);
	return pv->absence ? 0 : -1;
}

/* An older text may give a volume extents that are now another's. */
static bool may_be_outdated(const struct lvm_group *group)
{
	for (uint32_t i = 0; i < group->pv_count; i++) {
		for (unsigned j = 0; group->pvs[i].disk && j < LVM_AREAS_MAX; j++) {
			const struct lvm_copy *copy = &group->pvs[i].disk->copies[j];

			if (copy->fault.text && copy->sequence_at_most > group->sequence)
				return true;
		}
	}
	return false;
}

static int match_group(const struct matcher *matcher, struct lvm_group *group)
{
	group->members = arena_allocate(matcher->arena, matcher->count, sizeof(struct node *),
					matcher->error);
	if (!group->members)
		return -1;
	for (uint32_t i = 0; i < group->pv_count; i++) {
		if (match_pv(matcher, group, &group->pvs[i]) < 0)
			return -1;
	}
	if (may_be_outdated(group))
		group->unwritable =
			"a damaged copy of the LVM metadata may be newer than the one in use";
	return 0;
}

int lvm_disks_match(struct lvm_disks *disks, struct arena *arena, struct error *error)
{
	struct matcher matcher = {
		arena_allocate(arena, disks->disk_count, sizeof(struct lvm_disk *), error),
		disks->disk_count, arena, error};

	if (!matcher.sorted || pick_groups(disks, arena, error) < 0)
		return -1;
	for (unsigned i = 0; i < disks->disk_count; i++)
		matcher.sorted[i] = &disks->disks[i];
	qsort(matcher.sorted, matcher.count, sizeof(struct lvm_disk *), compare_disks);
	for (unsigned i = 0; i < disks->group_count; i++) {
		if (match_group(&matcher, disks->groups[i]) < 0)
			return -1;
	}
	/* Only now, since a later group can put an earlier one's disk in doubt. */
	for (unsigned i = 0; i < disks->group_count; i++) {
		if (lvm_group_decode_volumes(disks->groups[i], arena, error) < 0 ||
		    lvm_judge_group(disks->groups[i], arena, error) < 0)
			return -1;
	}
	return 0;
}
