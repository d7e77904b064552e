/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a layer can say of itself, beyond the requests that pass through it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum figure {
	FIGURE_CACHE_BYTES,
	FIGURE_CACHE_HITS,
	FIGURE_CACHE_MISSES,
	FIGURE_REPAIRED_BLOCKS,
	FIGURE_FAILED_BLOCKS,
	FIGURE_PHYSICAL_BYTES,
	FIGURE_LOGICAL_USED_BYTES,
	FIGURE_DATA_USED_BYTES,
	FIGURE_OVERHEAD_BYTES,
	FIGURE_FREE_BYTES,
	FIGURE_SAVED_BYTES,
	FIGURE_COUNT
};

struct figures {
	bool present[FIGURE_COUNT];
	uint64_t values[FIGURE_COUNT];
};

static inline void figures_set(struct figures *figures, enum figure figure, uint64_t value)
{
	figures->present[figure] = true;
	figures->values[figure] = value;
}
