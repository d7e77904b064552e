/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Meters: devices that count the requests that pass through them, and time some. They exist only
 * in an engine that was created as metered, where device_adapt puts one on each store and layer.
 */
#pragma once

#include <assert.h>

#include "block/device.h"
#include "stats/sample.h"

static_assert(SAMPLE_OPS == REQUEST_EXTENT + 1, "a sample has every kind of request");

/* For engine_create, and for engine_destroy once the workers have stopped. NULL is fine. */
struct meters *meters_create(struct engine *engine);
void meters_destroy(struct meters *meters);

/* For device_adapt. The result owns lower, which is core with its adapters. */
struct device *meter_open(struct device *lower, struct device *core, struct error *error);

/*
 * What one client sends to lower, which it does not own. The name outlives it. A request that the
 * export has held is taken to have arrived when that began.
 */
struct device *meter_open_client(struct device *lower, const char *name, struct error *error);

/*
 * Not on a worker. It takes no lock that a request does. Against the sample before, which is
 * optional, no time goes backward. NULL if out of memory.
 */
struct sample *meters_sample(const struct engine *engine, const struct sample *before);
