/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A view of a damaged device in which reads do not fail. A read that fails below is repeated block
 * by block, and the blocks that still fail read as zeros and are noted as lost.
 */
#pragma once

#include "block/device.h"
#include "block/losses.h"

/* Read-only, and as good as adapted, which lower is. It does not own lower. */
struct device *salvage_open(struct device *lower, struct error *error);

/* With no request in flight. In order, and no two touching. They last until the next request. */
const struct lost_range *salvage_losses(struct device *device, size_t *count);
