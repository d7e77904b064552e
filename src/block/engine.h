/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What a volume's devices and exports share: the scheduler, memory, and a way to warn. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

#define ENGINE_THREADS_MAX 1024
#define ENGINE_MEMORY_MIN_BYTES (4 * MIB)
#define ENGINE_MEMORY_DEFAULT_BYTES (256 * MIB)
#define ENGINE_ZEROS_BYTES (512 * KIB)

struct engine_options {
	/*
	 * Optional. The new engine uses this one's workers and memory, and has only its own warn
	 * and meters. threads and memory_bytes are then ignored.
	 */
	struct engine *parent;
	unsigned threads;      /* 0: one for each permitted CPU. */
	uint64_t memory_bytes; /* 0: the default. */
	bool metered;	       /* Keep statistics: see block/meter.h. */
	/* Optional. Called from any thread. The message may quote untrusted bytes. */
	void (*warn)(void *context, const char *message);
	void *warn_context;
};

/*
 * Constant once created.
 *
 * The memory limit has two shares, so that exports, which fill theirs under load and then stop
 * taking requests, leave the layers what they need to finish those requests at full speed.
 */
struct engine {
	struct lamina_scheduler *scheduler;
	struct engine_options options; /* With the defaults filled in. */
	struct work_buffers *buffers;
	struct work_budget *export_budget;
	struct work_budget *layer_budget;
	struct metadata_cache
		*metadata_cache;	 /* See block/metadata.h. Part of the layers' share. */
	struct meters *meters;		 /* NULL unless it is metered. */
	uint64_t export_bytes;		 /* The size of the exports' share. */
	_Atomic uint64_t quiet_until_ns; /* An exception: see request_warn. Relaxed. */
	void *zeros;			 /* ENGINE_ZEROS_BYTES of them, read-only. */
	struct engine_family *family;	 /* Private. It owns what a parent shares. */
};

/* Any thread but a worker, while the parent exists. */
struct engine *engine_create(const struct engine_options *options, struct error *error);

/*
 * Any thread but a worker, after the engine's devices are closed. Parents and children may go in
 * any order: what they share goes with the last. NULL is fine.
 */
void engine_destroy(struct engine *engine);

/* Any thread. Something that the user should know, and that stops nothing. */
void engine_warn(const struct engine *engine, const char *format, ...) PRINTF_LIKE(2, 3);

/* Not on a worker. Runs function on that worker, and waits for it. */
void engine_call(struct engine *engine, unsigned worker, void (*function)(void *), void *argument);

/* Not on a worker. Returns once every worker has left the task that it is in now. */
void engine_await_workers(struct engine *engine);

/* Not on a worker. What each worker has done since the first call here. NULL if out of memory. */
struct work_counts *engine_count_work(struct engine *engine, uint64_t *since_ns);

/*
 * The next two are not for a worker. Devices side by side share what they return, which the engine
 * keeps. height keeps stacked devices apart, so that none waits for what one above it has taken: it
 * is above the request_bytes of every device below, and at most the device's own.
 */

/* A pool (work/memory/pool.h) in the layers' share of the memory. */
struct work_pool *engine_share_pool(struct engine *engine, uint32_t height, size_t largest_bytes,
				    struct error *error);

/*
 * A queue for work that waits for the devices below, with up to 64 threads, started on demand. No
 * item may wait for another. work_offload is not for such work: its threads carry out that I/O.
 */
struct lamina_queue *engine_share_queue(struct engine *engine, uint32_t height,
					struct error *error);
