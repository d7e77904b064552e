/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What an atomic operation costs when there is no seed. A line has one writer or many readers.
 * Fetching it is a miss, and writers take turns: that is what makes a shared lock slow.
 */
#include <string.h>

#include "work/sim/threads.h"

#define LOAD_NS 1
#define STORE_NS 5
#define MISS_NS 60

/* No line is ever pushed out: which one went would depend on addresses, and differ between runs. */
#define LINE_BITS 15
#define MOST_LINES (1U << LINE_BITS)

struct cache_line {
	uintptr_t number;
	uint64_t free_at_ns;
	unsigned holder_count;
	uint64_t holders[SIM_MOST_THREADS / 64];
};

static struct cache_line lines[MOST_LINES];

void sim_reset_caches(void)
{
	if (!sim_options.seed)
		memset(lines, 0, sizeof(lines));
}

static struct cache_line *find_line(uintptr_t number)
{
	uint64_t first = (uint64_t)number * UINT64_C(0x9e3779b97f4a7c15) >> (64 - LINE_BITS);

	for (uint64_t i = 0; i < MOST_LINES; i++) {
		struct cache_line *line = &lines[(first + i) % MOST_LINES];

		if (!line->number)
			line->number = number;
		if (line->number == number)
			return line;
	}
	sim_fail("too many cache lines");
}

static uint64_t access_cost_ns(uintptr_t number, bool writes)
{
	struct cache_line *line = find_line(number);
	uint64_t *word = &line->holders[sim_current->index / 64];
	uint64_t bit = UINT64_C(1) << sim_current->index % 64;
	uint64_t now_ns = sim_current->clock_ns;

	if ((*word & bit) && (!writes || line->holder_count == 1))
		return writes ? STORE_NS : LOAD_NS;

	uint64_t done_ns = max_u64(now_ns, line->free_at_ns) + MISS_NS;
	if (writes)
		*line = (struct cache_line){.number = number, .free_at_ns = done_ns};
	*word |= bit;
	line->holder_count++;
	return done_ns - now_ns;
}

void sim_access(const volatile void *address, bool writes)
{
	/* Which words share a line differs between builds, so it must not sway a seed's replay. */
	sim_step(sim_options.seed ? 0
				  : access_cost_ns((uintptr_t)address / CACHE_LINE_BYTES, writes));
}
