/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/losses.h"

#include <errno.h>
#include <stdlib.h>

#include "util/macros.h"

#define CAPACITY_MIN 64

static int compare_offsets(const void *left, const void *right)
{
	const struct lost_range *a = left, *b = right;

	return (a->offset_bytes > b->offset_bytes) - (a->offset_bytes < b->offset_bytes);
}

void losses_merge(struct losses *losses)
{
	struct lost_range *last = losses->ranges;

	if (!losses->count)
		return;
	qsort(losses->ranges, losses->count, sizeof(*last), compare_offsets);
	for (size_t i = 1; i < losses->count; i++) {
		struct lost_range next = losses->ranges[i];
		uint64_t gap_bytes = next.offset_bytes - last->offset_bytes;

		if (gap_bytes <= last->length_bytes)
			last->length_bytes =
				max_u64(last->length_bytes, gap_bytes + next.length_bytes);
		else
			*++last = next;
	}
	losses->count = (size_t)(last - losses->ranges) + 1;
}

/* Merging comes first, so that memory follows the separate ranges and not the failed blocks. */
static bool make_room(struct losses *losses)
{
	struct lost_range *ranges;
	size_t capacity;

	losses_merge(losses);
	capacity = 2 * losses->count + CAPACITY_MIN;
	ranges = reallocarray(losses->ranges, capacity, sizeof(*ranges));
	if (!ranges)
		return false;
	losses->ranges = ranges;
	losses->capacity = capacity;
	return true;
}

int losses_note(struct losses *losses, uint64_t offset_bytes, uint64_t length_bytes)
{
	int status = -ENOMEM;

	pthread_mutex_lock(&losses->lock);
	if (losses->count < losses->capacity || make_room(losses)) {
		losses->ranges[losses->count++] = (struct lost_range){offset_bytes, length_bytes};
		status = 0;
	}
	pthread_mutex_unlock(&losses->lock);
	return status;
}

bool losses_overlap(const struct losses *losses, uint64_t offset_bytes, uint64_t length_bytes)
{
	size_t low = 0, high = losses->count;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;
		const struct lost_range *range = &losses->ranges[middle];

		if (range->offset_bytes + range->length_bytes <= offset_bytes)
			low = middle + 1;
		else if (range->offset_bytes >= offset_bytes + length_bytes)
			high = middle;
		else
			return true;
	}
	return false;
}

void losses_release(struct losses *losses)
{
	pthread_mutex_destroy(&losses->lock);
	free(losses->ranges);
}
