/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a server did between two samples. */
#pragma once

#include "stats/sample.h"

/*
 * A sample in which each total is only its rise since before, and uptime_ns, which is above 0,
 * is the time between. It has the workers and meters of after, in their order. If before is NULL,
 * or is of another server, the interval is from the start. NULL if out of memory.
 */
struct sample *interval_between(const struct sample *before, const struct sample *after);

/* How many of them there were each second. */
double interval_rate(const struct sample *interval, uint64_t count);

/* How much of the interval that time is, from 0 to 1. */
double interval_share(const struct sample *interval, uint64_t duration_ns);
