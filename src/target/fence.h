/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * For formats: all of one input, with a range that must not change. A request that would change it
 * fails with -EPERM. After a write has, so does every change: a file system would go on to record
 * a file whose data was never written. Linux has no such target, so it is only for a volume that is
 * not printed.
 */
#pragma once

#include "target/target.h"

struct fence_parameters {
	uint64_t start_bytes, end_bytes;
	const char *what; /* Is there, for a warning. */
};

extern const struct target fence_target;
