/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Checking thin metadata as it is on the device. What is wrong is a finding, and no error. */
#pragma once

#include "target/check.h"
#include "target/thin/superblock.h"

/*
 * For a thin-pool line: every node and bitmap, and every reference count. A count that is too high
 * only wastes a block, and is the only finding that is marked repairable.
 */
int thin_check_pool(const struct line *line, struct check *check, struct error *error);

/* One volume's tree, with the nodes that it shares, and its count of mapped blocks. */
int thin_check_volume(const struct line *line, const struct line *pool, struct check *check,
		      struct error *error);
