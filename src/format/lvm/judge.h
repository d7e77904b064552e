/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Which volumes of a group can be read and written, going by the metadata and the disks at hand. */
#pragma once

#include "format/lvm/group.h"

/* Once the group has its disks and its volumes. Gives each volume its fault, and so on. */
int lvm_judge_group(struct lvm_group *group, struct arena *arena, struct error *error);

/* An error if users cannot open the volume. The message need not name it. */
int lvm_check_openable(const struct lvm_volume *volume, struct error *error);

/* For one that fails that: whether it only lacks extents, and not all of them. */
bool lvm_can_be_salvaged(const struct lvm_volume *volume);

/* Whether a mirror has that leg, or an array that member, to use. */
bool lvm_has_member(const struct lvm_segment *segment, uint32_t index);

static inline uint32_t lvm_member_count(const struct lvm_segment *segment)
{
	return segment->type == LVM_RAID ? segment->use_count / 2 : segment->use_count - 1;
}
