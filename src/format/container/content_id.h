/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A VMDK's content ID must change before its data does, so that a child can tell that its parent
 * was written. QEMU changes only the descriptor that it was given, which is a copy in memory.
 */
#pragma once

#include "format/container/header.h"

/*
 * The disk, with a new ID made durable in the real descriptor's file before the first change. It
 * takes the adapted disk over, even if this fails, and is as good as adapted. NULL passes through.
 */
struct device *content_id_guard(struct device *disk, struct device *descriptor,
				const struct container *container, struct error *error);
