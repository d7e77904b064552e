/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Decoding one segment of a logical volume. */
#pragma once

#include "format/lvm/group.h"

/* A count of units, which must be there, as bytes. */
int lvm_amount(const struct lvm_item *section, const char *key, uint64_t least, uint64_t unit_bytes,
	       uint64_t *bytes, struct error *error);

/* The group's volumes have their names already. The segment starts zeroed. */
int lvm_segment_decode(const struct lvm_group *group, const struct lvm_item *item,
		       struct lvm_segment *segment, struct arena *arena, struct error *error);
