/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What `info` and `check` say of the disks and their groups. */
#pragma once

#include "format/lvm/disks.h"
#include "target/check.h"

/* The volume's size as users get it. */
uint64_t lvm_size_bytes(const struct lvm_volume *volume);

/* False if memory ran out. */
bool lvm_describe_volume(const struct lvm_volume *volume, struct json_object *object);
bool lvm_describe_groups(const struct lvm_disks *disks, struct json_object *object);

/* The disks are open. With a volume, other groups are left out. Nothing is reported twice. */
int lvm_check_disks(struct lvm_disks *disks, const struct lvm_volume *volume, struct check *check,
		    struct error *error);
