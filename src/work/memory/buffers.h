/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Buffers in power-of-two sizes, cached by each worker so that a steady load allocates nothing.
 * A size that a worker has not used for a second or two goes back to the system.
 *
 * This sets no limit on buffers in use: that is a budget's job.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lamina/work.h>

#define WORK_BUFFER_MIN_BYTES 512U
#define WORK_HUGE_PAGE_BYTES ((size_t)2 << 20)

/* Nothing is cached while buffers, used and idle, exceed the ceiling. NULL if out of memory. */
struct work_buffers *work_buffers_create(struct lamina_scheduler *scheduler,
					 uint64_t ceiling_bytes);

/* Workers only. Frees this worker's idle buffers. Each must do so before the cache is destroyed. */
void work_buffers_release(struct work_buffers *buffers);

void work_buffers_destroy(struct work_buffers *buffers);

/*
 * Any thread. From now on large buffers are cut from huge pages, while memory is plentiful. A disk
 * takes such a buffer as one segment, and any other as one for each page.
 */
void work_buffers_prefer_huge_pages(struct work_buffers *buffers);

bool work_buffers_prefers_huge_pages(const struct work_buffers *buffers);

/* Any thread. Not cached: whole huge pages, if the system has them. Release it with free(). */
void *work_alloc_huge(size_t bytes);

/* What a buffer for that many bytes occupies. */
static inline size_t work_buffer_size(size_t bytes)
{
	if (bytes <= WORK_BUFFER_MIN_BYTES)
		return WORK_BUFFER_MIN_BYTES;
	return (size_t)2 << (63 - __builtin_clzll(bytes - 1));
}

/* Workers only. Uninitialised, and aligned to its size or 4096. NULL if out of memory. */
void *work_buffer_get(struct work_buffers *buffers, size_t bytes);

/* Any worker. bytes is what was asked for. */
void work_buffer_put(struct work_buffers *buffers, void *buffer, size_t bytes);
