/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A volume as it was at one instant, while its clients go on writing: for a backup. The view can be
 * read once, in whole pieces. If old contents cannot be kept, the view fails, and no client does.
 */
#pragma once

#include "block/device.h"

struct instant {
	struct device *guard; /* For the clients, in the origin's place. It fits a valve. */
	struct device *view;  /* Read-only. */
};

/*
 * Not on a worker. The scratch is a device of scratch_target over the origin, with no changes yet.
 * Both are adapted, and outlive the result. From now on the origin changes only through the guard.
 */
struct instant *instant_create(struct device *origin, struct device *scratch, struct error *error);

/* Not on a worker, with no request in flight. NULL is fine. */
void instant_destroy(struct instant *instant);

/* Any thread. That many more bytes may be kept. At first, none may. */
void instant_allow(struct instant *instant, uint64_t bytes);

/* Any thread. Why the view has failed, as a negative errno, or 0. -ENOSPC if room ran out. */
int instant_failure(const struct instant *instant);
