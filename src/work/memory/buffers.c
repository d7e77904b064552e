/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "work/memory/buffers.h"

#include <malloc.h>
#include <sanitizer/asan_interface.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "work/loop.h"
#include "work/memory/per_worker.h"
#include "work/scheduler.h"

#define SIZE_CLASSES 64
#define PAGE_BYTES 4096U
/* From here up, buffers bypass malloc, which would keep their pages once they are freed. */
#define MAPPED_MIN_BYTES (64 * KIB)
#define TRIM_INTERVAL_NS NS_PER_S

struct idle_buffer {
	struct idle_buffer *next;
};

/* Owner: its worker. */
struct buffers_part {
	alignas(CACHE_LINE_BYTES) struct idle_buffer *idle[SIZE_CLASSES]; /* Warmest first. */
	uint64_t recent_classes; /* A bit for each class that was put since the last trim. */
	struct work_timer trim;
	struct work_buffers *buffers;
};

struct work_buffers {
	struct lamina_scheduler *scheduler;
	struct lamina_counter *total_bytes;
	int64_t ceiling_bytes;
	atomic_bool prefers_huge_pages; /* Relaxed: any buffer will do. */
	struct buffers_part parts[];
};

static void *map(size_t bytes)
{
	void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return pages == MAP_FAILED ? NULL : pages;
}

static void *allocate(struct work_buffers *buffers, size_t size)
{
	void *buffer = size < MAPPED_MIN_BYTES ? aligned_alloc(min_u64(size, PAGE_BYTES), size)
					       : map(size);

	if (buffer)
		lamina_counter_add(buffers->total_bytes, (int64_t)size);
	return buffer;
}

static void deallocate(struct work_buffers *buffers, void *buffer, size_t size)
{
	if (size < MAPPED_MIN_BYTES)
		free(buffer);
	else
		munmap(buffer, size);
	lamina_counter_add(buffers->total_bytes, -(int64_t)size);
}

static void *pop_idle(struct buffers_part *part, size_t size)
{
	struct idle_buffer **idle = &part->idle[__builtin_ctzll(size)];
	struct idle_buffer *buffer = *idle;

	if (buffer) {
		ASAN_UNPOISON_MEMORY_REGION(buffer, size);
		*idle = buffer->next;
	}
	return buffer;
}

static void release_classes(struct buffers_part *part, uint64_t classes)
{
	for (; classes; classes &= classes - 1) {
		size_t size = (size_t)1 << __builtin_ctzll(classes);

		for (void *buffer; (buffer = pop_idle(part, size));)
			deallocate(part->buffers, buffer, size);
	}
}

static void start_trim(struct buffers_part *part)
{
	work_timer_start(&part->trim, work_now_ns(part->buffers->scheduler) + TRIM_INTERVAL_NS);
}

static void trim(struct work_timer *timer)
{
	struct buffers_part *part = CONTAINER_OF(timer, struct buffers_part, trim);

	release_classes(part, ~part->recent_classes);
	if (part->recent_classes)
		start_trim(part);
	else
		malloc_trim(0);
	part->recent_classes = 0;
}

static void push_idle(struct buffers_part *part, void *buffer, size_t size)
{
	struct idle_buffer **idle = &part->idle[__builtin_ctzll(size)];

	((struct idle_buffer *)buffer)->next = *idle;
	*idle = buffer;
	ASAN_POISON_MEMORY_REGION(buffer, size);

	if (!part->recent_classes && !work_timer_running(&part->trim))
		start_trim(part);
	part->recent_classes |= size;
}

struct work_buffers *work_buffers_create(struct lamina_scheduler *scheduler, uint64_t ceiling_bytes)
{
	unsigned workers = lamina_scheduler_workers(scheduler);
	struct work_buffers *buffers =
		per_worker_calloc(scheduler, sizeof(*buffers), sizeof(buffers->parts[0]));

	if (!buffers)
		return NULL;
	buffers->scheduler = scheduler;
	buffers->ceiling_bytes = (int64_t)min_u64(ceiling_bytes, INT64_MAX / 2);
	int64_t batch_bytes = buffers->ceiling_bytes / 16 / scheduler->topology.cpu_count + 1;
	if (lamina_counter_create(scheduler, batch_bytes, &buffers->total_bytes)) {
		free(buffers);
		return NULL;
	}
	for (unsigned i = 0; i < workers; i++) {
		buffers->parts[i].buffers = buffers;
		buffers->parts[i].trim.expired = trim;
	}
	return buffers;
}

void work_buffers_release(struct work_buffers *buffers)
{
	struct buffers_part *part = &buffers->parts[work_self(buffers->scheduler)];

	release_classes(part, UINT64_MAX);
	work_timer_stop(&part->trim);
	part->recent_classes = 0;
}

void work_buffers_destroy(struct work_buffers *buffers)
{
	if (buffers)
		lamina_counter_destroy(buffers->total_bytes);
	free(buffers);
}

static bool has_room(const struct work_buffers *buffers, size_t bytes)
{
	return lamina_counter_read(buffers->total_bytes) + (int64_t)bytes <= buffers->ceiling_bytes;
}

void work_buffers_prefer_huge_pages(struct work_buffers *buffers)
{
	atomic_store_explicit(&buffers->prefers_huge_pages, true, memory_order_relaxed);
}

bool work_buffers_prefers_huge_pages(const struct work_buffers *buffers)
{
	return atomic_load_explicit(&buffers->prefers_huge_pages, memory_order_relaxed);
}

static char *map_huge_pages(size_t bytes)
{
	char *mapping = map(bytes + WORK_HUGE_PAGE_BYTES);
	size_t lead_bytes = -(uintptr_t)mapping % WORK_HUGE_PAGE_BYTES;

	if (!mapping)
		return NULL;
	if (lead_bytes)
		munmap(mapping, lead_bytes);
	munmap(mapping + lead_bytes + bytes, WORK_HUGE_PAGE_BYTES - lead_bytes);
	madvise(mapping + lead_bytes, bytes, MADV_HUGEPAGE);
	return mapping + lead_bytes;
}

/*
 * The rest of the huge page becomes idle buffers, and each is later unmapped by itself. They stay
 * in the lower half of the ceiling, so that they never push out buffers that a load needs.
 */
static void *cut_from_huge_pages(struct buffers_part *part, size_t size)
{
	struct work_buffers *buffers = part->buffers;
	size_t bytes = max_u64(size, WORK_HUGE_PAGE_BYTES);
	char *pages;

	if (size < MAPPED_MIN_BYTES || !work_buffers_prefers_huge_pages(buffers) ||
	    !has_room(buffers, bytes + (size_t)buffers->ceiling_bytes / 2))
		return NULL;
	pages = map_huge_pages(bytes);
	if (!pages)
		return NULL;
	lamina_counter_add(buffers->total_bytes, (int64_t)bytes);
	for (size_t at = bytes - size; at > 0; at -= size)
		push_idle(part, pages + at, size);
	return pages;
}

void *work_buffer_get(struct work_buffers *buffers, size_t bytes)
{
	struct buffers_part *part = &buffers->parts[work_self(buffers->scheduler)];
	size_t size = work_buffer_size(bytes);
	void *buffer = pop_idle(part, size);

	if (!buffer)
		buffer = cut_from_huge_pages(part, size);
	if (buffer)
		return buffer;
	if (!has_room(buffers, size))
		release_classes(part, UINT64_MAX);
	return allocate(buffers, size);
}

void work_buffer_put(struct work_buffers *buffers, void *buffer, size_t bytes)
{
	struct buffers_part *part = &buffers->parts[work_self(buffers->scheduler)];
	size_t size = work_buffer_size(bytes);

	if (has_room(buffers, 0))
		push_idle(part, buffer, size);
	else
		deallocate(buffers, buffer, size);
}

void *work_alloc_huge(size_t bytes)
{
	const size_t whole_bytes = round_up(bytes, WORK_HUGE_PAGE_BYTES);
	void *memory = aligned_alloc(WORK_HUGE_PAGE_BYTES, whole_bytes);

	if (memory)
		madvise(memory, whole_bytes, MADV_HUGEPAGE);
	return memory;
}
