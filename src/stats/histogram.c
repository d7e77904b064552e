/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "stats/histogram.h"

#include "util/macros.h"

#define UNIT_NS 16
#define STEP_BITS 3
#define STEPS (1U << STEP_BITS)

unsigned histogram_bucket(uint64_t duration_ns)
{
	uint64_t units = duration_ns / UNIT_NS;
	unsigned shift = 63 - STEP_BITS - (unsigned)__builtin_clzll(units | STEPS);

	return (unsigned)min_u64((uint64_t)shift * STEPS + (units >> shift), HISTOGRAM_BUCKETS - 1);
}

uint64_t histogram_floor_ns(unsigned bucket)
{
	if (bucket < STEPS)
		return (uint64_t)bucket * UNIT_NS;
	return ((uint64_t)(STEPS + bucket % STEPS) << (bucket / STEPS - 1)) * UNIT_NS;
}

uint64_t histogram_count(const struct histogram *histogram)
{
	uint64_t count = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		count += histogram->counts[i];
	return count;
}

uint64_t histogram_quantile_ns(const struct histogram *histogram, double share)
{
	double wanted = share * (double)histogram_count(histogram);
	uint64_t seen = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		seen += histogram->counts[i];
		if (seen && (double)seen >= wanted)
			return i ? (histogram_floor_ns(i) + histogram_floor_ns(i + 1)) / 2 : 0;
	}
	return 0;
}
