/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Durations, in eight buckets to each doubling from 128 ns to 275 s, and in 16 ns steps below. */
#pragma once

#include <stdint.h>

#define HISTOGRAM_BUCKETS 256

struct histogram {
	uint64_t sum_ns;
	uint64_t counts[HISTOGRAM_BUCKETS];
};

/* The last bucket also takes all that is longer. */
unsigned histogram_bucket(uint64_t duration_ns);

/* The shortest duration in a bucket. HISTOGRAM_BUCKETS gives the end of the last. */
uint64_t histogram_floor_ns(unsigned bucket);

uint64_t histogram_count(const struct histogram *histogram);

/* What that share of the durations do not exceed, to within a sixteenth. 0 if there are none. */
uint64_t histogram_quantile_ns(const struct histogram *histogram, double share);
