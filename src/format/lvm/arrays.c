/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The lines of mirrors and arrays. Their targets decide which of the members to believe. */
#include <string.h>

#include "format/lvm/judge.h"
#include "format/lvm/nodes.h"
#include "format/lvm/segment.h"
#include "target/mirror.h"
#include "target/raid.h"

static int take_region(const struct lvm_segment *segment, uint64_t *region_bytes,
		       struct error *error)
{
	if (lvm_amount(segment->item, "region_size", 1, SECTOR_BYTES, region_bytes, error) < 0)
		return -1;
	if (!is_power_of_2(*region_bytes))
		return error_set(error, ERROR_DAMAGED, "region_size is not a power of two");
	return 0;
}

struct node *lvm_mirror_line(struct graph *graph, struct lvm_volume *volume,
			     const struct lvm_segment *segment, struct error *error)
{
	const uint32_t legs = lvm_member_count(segment);
	const bool has_log = segment->uses[legs].volume;
	struct node *node =
		graph_add_line(graph, &mirror_target, segment->size_bytes, legs + has_log, error);
	struct mirror_parameters *mirror;

	if (!node)
		return NULL;
	for (uint32_t i = 0; i < legs + has_log; i++) {
		if (lvm_has_member(segment, i) &&
		    lvm_set_input(graph, &node->line.inputs[i], &segment->uses[i], error) < 0)
			return NULL;
	}
	mirror = node->line.parameters;
	mirror->has_disk_log = has_log;
	mirror->handles_errors = true;
	return take_region(segment, &mirror->region_bytes, error) < 0 ? NULL : node;
}

/* Where LVM has a name that dm-raid lacks. */
static const char *kernel_type(const char *type)
{
	static const char *const names[][2] = {
		{"raid0_meta", "raid0"}, {"raid5", "raid5_ls"}, {"raid6", "raid6_zr"}};

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		if (strcmp(type, names[i][0]) == 0)
			return names[i][1];
	}
	return type;
}

static int set_leg(struct graph *graph, struct line *line, const struct lvm_segment *segment,
		   uint32_t leg, struct error *error)
{
	struct raid_parameters *raid = line->parameters;
	const struct lvm_use *pair = &segment->uses[2 * (size_t)leg];

	if (!lvm_has_member(segment, leg))
		return 0;
	raid->rebuilds[leg] = lvm_has_flag(pair[1].volume->item, "REBUILD");
	raid->is_write_mostly[leg] = strcmp(segment->type_name, "raid1") == 0 &&
				     lvm_has_flag(pair[1].volume->item, "WRITEMOSTLY");
	if (lvm_set_input(graph, raid_metadata(line, leg), &pair[0], error) < 0)
		return -1;
	return lvm_set_input(graph, raid_data(line, leg), &pair[1], error);
}

struct node *lvm_raid_line(struct graph *graph, struct lvm_volume *volume,
			   const struct lvm_segment *segment, struct error *error)
{
	const bool is_raid0 = strncmp(segment->type_name, "raid0", strlen("raid0")) == 0;
	struct node *node =
		graph_add_line(graph, &raid_target, segment->size_bytes, segment->use_count, error);
	struct raid_parameters *raid;

	if (!node)
		return NULL;
	raid = node->line.parameters;
	raid->shape.members = lvm_member_count(segment);
	raid->shape.chunk_bytes = segment->chunk_bytes;
	if (!raid_set_type(&raid->shape, kernel_type(segment->type_name), segment->copies)) {
		error_format(error, ERROR_UNSUPPORTED, "the segment type '%s' is not supported",
			     segment->type_name);
		return NULL;
	}
	raid->has_data_offset = lvm_find(segment->item, "data_offset", LVM_NUMBER);
	if ((!is_raid0 && take_region(segment, &raid->region_bytes, error) < 0) ||
	    (raid->has_data_offset && lvm_amount(segment->item, "data_offset", 0, SECTOR_BYTES,
						 &raid->data_offset_bytes, error) < 0))
		return NULL;
	for (uint32_t leg = 0; leg < lvm_member_count(segment); leg++) {
		if (set_leg(graph, &node->line, segment, leg, error) < 0)
			return NULL;
	}
	return node;
}
