/* SPDX-License-Identifier: GPL-2.0-or-later */
/* New VDO volumes of a few MiB, far smaller than vdoformat makes, which the kernel still opens. */
#pragma once

#include "block/cut_store.h"
#include "target/vdo/layout.h"

/*
 * Slabs of 1024 blocks, 799 of them for data; a journal of 64 blocks; and no index on the disk. The
 * kernel's table needs an era length of 16 for it.
 */
struct vdo_layout small_layout(uint64_t logical_blocks, uint64_t slabs);

/* A store of just that size, full of garbage, then formatted. Its time is above 0. */
struct cut_store *formatted_store(struct engine *engine, const struct vdo_layout *layout);
