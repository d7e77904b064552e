/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/lvm/report.h"

#include <inttypes.h>

#include "format/lvm/judge.h"
#include "format/lvm/nodes.h"
#include "util/describe.h"

uint64_t lvm_size_bytes(const struct lvm_volume *volume)
{
	return (volume->tie ? volume->tie : volume)->size_bytes;
}

static const char *type_of(const struct lvm_volume *volume)
{
	if (volume->tie)
		return "snapshot";
	if (!volume->segment_count)
		return NULL;
	if (volume->segments->type != LVM_STRIPED)
		return volume->segments->type_name;
	return volume->segments->use_count == 1 ? "linear" : "striped";
}

static bool describe_summary(const struct lvm_volume *volume, struct json_object *object)
{
	struct error error;
	const bool opens = lvm_check_openable(volume, &error) == 0;

	return object && describe_text(object, "name", volume->name) &&
	       describe_text(object, "uuid", lvm_words(volume->item, "id")) &&
	       describe_text(object, "segment_type", type_of(volume)) &&
	       describe_number(object, "size_bytes", lvm_size_bytes(volume)) &&
	       (opens || describe_text(object, "problem", error.message));
}

static bool describe_pv(const struct lvm_pv *pv, struct json_object *object)
{
	return object && describe_text(object, "uuid", pv->uuid.text) &&
	       describe_text(object, "image", pv->disk ? pv->disk->name : NULL) &&
	       describe_number(object, "offset_bytes", pv->start_bytes) &&
	       describe_number(object, "size_bytes", pv->size_bytes) &&
	       (!(pv->doubt || pv->absence) ||
		describe_text(object, "problem", pv->doubt ? pv->doubt : pv->absence));
}

static bool describe_group(const struct lvm_group *group, struct json_object *object)
{
	struct json_object *pvs = NULL;

	if (object && describe_text(object, "group", group->name) &&
	    describe_text(object, "group_uuid", group->uuid.text) &&
	    describe_number(object, "sequence", group->sequence) &&
	    describe_number(object, "extent_bytes", group->extent_bytes))
		pvs = describe_array(object, "physical_volumes");
	for (uint32_t i = 0; pvs && i < group->pv_count; i++) {
		if (!describe_pv(&group->pvs[i], describe_item(pvs)))
			return false;
	}
	return pvs;
}

bool lvm_describe_volume(const struct lvm_volume *volume, struct json_object *object)
{
	return describe_summary(volume, object) &&
	       describe_number(object, "segments", volume->segment_count) &&
	       (!lvm_why_unwritable(volume) ||
		describe_text(object, "unwritable", lvm_why_unwritable(volume))) &&
	       describe_group(volume->group, object);
}

bool lvm_describe_groups(const struct lvm_disks *disks, struct json_object *object)
{
	struct json_object *groups = describe_array(object, "groups");

	for (unsigned i = 0; groups && i < disks->group_count; i++) {
		const struct lvm_group *group = disks->groups[i];
		struct json_object *item = describe_item(groups);
		struct json_object *volumes =
			describe_group(group, item) ? describe_array(item, "volumes") : NULL;

		if (!volumes)
			return false;
		for (uint32_t j = 0; j < group->volume_count; j++) {
			const struct lvm_volume *volume = &group->volumes[j];

			if ((volume->tie || (volume->is_visible && !volume->is_tie)) &&
			    !describe_summary(volume, describe_item(volumes)))
				return false;
		}
	}
	return groups;
}

static int check_copy(const struct lvm_disk *disk, const struct lvm_copy *copy, struct check *check,
		      struct error *error)
{
	const struct lvm_group *group = disk->group ? disk->group : disk->owner;
	struct finding finding = {
		.part = "metadata",
		.message = copy->fault.text ? copy->fault.text : error->message,
		.device = disk->node->device,
		.offset_bytes = copy->offset_bytes,
		.length_bytes = LVM_AREA_HEADER_BYTES,
		.repairable = group && copy->sequence_at_most <= group->sequence,
	};

	if (copy->fault.text) {
		check_report(check, &finding);
		return 0;
	}
	if (!copy->group || !group)
		return 0;
	finding.repairable = true;
	if (lvm_copy_verify(disk->node->device, copy, error) < 0) {
		if (error->kind == ERROR_MEMORY)
			return -1;
		error_format_prefix(error, "the LVM metadata area at offset %" PRIu64 " of %s",
				    copy->offset_bytes, disk->name);
	} else if (copy->group->sequence < group->sequence) {
		error_format(error, ERROR_DAMAGED,
			     "%s has old metadata of the group %s: sequence number %" PRIu64
			     ", not %" PRIu64,
			     disk->name, group->name, copy->group->sequence, group->sequence);
	} else {
		return 0;
	}
	check_report(check, &finding);
	return 0;
}

static int check_disk(struct lvm_disk *disk, bool has_groups, struct check *check,
		      struct error *error)
{
	disk->is_checked = true;
	if (disk->fault.text)
		check_report(check, &(struct finding){.part = "label",
						      .message = disk->fault.text,
						      .repairable = has_groups});
	for (unsigned i = 0; i < disk->label.area_count; i++) {
		if (check_copy(disk, &disk->copies[i], check, error) < 0)
			return -1;
	}
	return 0;
}

/* These count as repairable, since only some volumes need them. Those have findings of their own.
 */
static void check_group(struct lvm_group *group, struct check *check)
{
	struct finding finding = {.part = "member", .repairable = true};

	group->is_checked = true;
	for (uint32_t i = 0; i < group->pv_count; i++) {
		finding.message = group->pvs[i].doubt ? group->pvs[i].doubt : group->pvs[i].absence;
		if (finding.message)
			check_report(check, &finding);
	}
	finding.part = "metadata";
	for (uint32_t i = 0; i < group->volume_count; i++) {
		const struct lvm_volume *volume = &group->volumes[i];

		finding.message = volume->fault.text;
		if (volume->is_blamed && volume->fault.kind == ERROR_DAMAGED)
			check_report(check, &finding);
	}
}

static void check_volume(const struct lvm_volume *volume, struct check *check)
{
	struct error error;

	/* A type that is not supported is no damage. */
	if (lvm_check_openable(volume, &error) == 0 || volume->merges_into ||
	    (volume->fault.text && volume->fault.kind == ERROR_UNSUPPORTED))
		return;
	error_format_prefix(&error, "%s/%s cannot be read", volume->group->name, volume->name);
	check_report(check, &(struct finding){.part = "volume", .message = error.message});
}

int lvm_check_disks(struct lvm_disks *disks, const struct lvm_volume *volume, struct check *check,
		    struct error *error)
{
	for (unsigned i = 0; i < disks->disk_count; i++) {
		struct lvm_disk *disk = &disks->disks[i];

		if (!disk->is_checked &&
		    (!volume || !disk->group || disk->group == volume->group) &&
		    check_disk(disk, disks->group_count, check, error) < 0)
			return -1;
	}
	for (unsigned i = 0; i < disks->group_count; i++) {
		if (!disks->groups[i]->is_checked && (!volume || volume->group == disks->groups[i]))
			check_group(disks->groups[i], check);
	}
	if (volume)
		check_volume(volume, check);
	return 0;
}
