/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/engine.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "block/metadata.h"
#include "block/meter.h"
#include "work/counts.h"
#include "work/memory/per_worker.h"
#include "work/memory/pool.h"

struct call {
	struct work_task task;
	void (*function)(void *argument);
	void *argument;
	sem_t finished;
};

struct shared_pool {
	struct shared_pool *next;
	struct work_pool *pool;
	uint32_t height;
	size_t largest_bytes;
};

struct shared_queue {
	struct shared_queue *next;
	struct lamina_queue *queue;
	uint32_t height;
};

/* An engine that has no parent, and all that descend from it. */
struct engine_family {
	struct engine model; /* What each member starts as a copy of. */
	atomic_uint members;

	pthread_mutex_t lock; /* Guards what follows. */
	struct shared_pool *pools;
	struct shared_queue *queues;
	struct work_counts *counts;
	uint64_t counted_since_ns;
};

static int check_options(const struct engine_options *options, struct error *error)
{
	if (options->threads > ENGINE_THREADS_MAX)
		return error_set(error, ERROR_USAGE, "%u threads are too many; the limit is %u",
				 options->threads, ENGINE_THREADS_MAX);
	if (options->memory_bytes && options->memory_bytes < ENGINE_MEMORY_MIN_BYTES)
		return error_set(error, ERROR_USAGE,
				 "a memory limit of %" PRIu64
				 " bytes is too small; the least is %" PRIu64 "M",
				 options->memory_bytes, ENGINE_MEMORY_MIN_BYTES / MIB);
	return 0;
}

static bool create_memory(struct engine *engine)
{
	uint64_t memory_bytes = min_u64(engine->options.memory_bytes, INT64_MAX / 4);
	uint64_t layer_bytes = memory_bytes / 4;
	void *zeros = mmap(NULL, ENGINE_ZEROS_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	engine->zeros = zeros == MAP_FAILED ? NULL : zeros;
	engine->export_bytes = memory_bytes - layer_bytes;
	engine->export_budget = work_budget_create(engine->scheduler, engine->export_bytes);
	engine->layer_budget = work_budget_create(engine->scheduler, layer_bytes);
	/* The ceiling is above the budgets' error bound, so a full load still reuses buffers. */
	engine->buffers = work_buffers_create(engine->scheduler, memory_bytes + memory_bytes / 4);
	engine->metadata_cache = metadata_cache_create(layer_bytes / 2);
	return engine->zeros && engine->export_budget && engine->layer_budget && engine->buffers &&
	       engine->metadata_cache;
}

static void release_buffers(void *buffers)
{
	work_buffers_release(buffers);
}

static void leave_family(struct engine_family *family)
{
	struct engine *model = &family->model;

	if (atomic_fetch_sub(&family->members, 1) > 1)
		return;
	for (unsigned worker = 0; model->buffers && worker < model->options.threads; worker++)
		engine_call(model, worker, release_buffers, model->buffers);
	for (struct shared_queue *shared = family->queues, *next; shared; shared = next) {
		next = shared->next;
		lamina_queue_destroy(shared->queue);
		free(shared);
	}
	lamina_scheduler_destroy(model->scheduler);
	metadata_cache_destroy(model->metadata_cache);
	for (struct shared_pool *shared = family->pools, *next; shared; shared = next) {
		next = shared->next;
		work_pool_destroy(shared->pool);
		free(shared);
	}
	work_buffers_destroy(model->buffers);
	work_budget_destroy(model->layer_budget);
	work_budget_destroy(model->export_budget);
	if (model->zeros)
		munmap(model->zeros, ENGINE_ZEROS_BYTES);
	pthread_mutex_destroy(&family->lock);
	free(family->counts);
	free(family);
}

static struct engine_family *found_family(const struct engine_options *options, struct error *error)
{
	const struct lamina_scheduler_options scheduler_options = {.workers = options->threads};
	struct engine_family *family;
	struct engine *model;
	int status;

	if (check_options(options, error))
		return NULL;
	family = malloc(sizeof(*family));
	if (!family) {
		error_no_memory(error);
		return NULL;
	}
	*family = (struct engine_family){
		.model.family = family, .members = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
	model = &family->model;
	status = lamina_scheduler_create(&scheduler_options, &model->scheduler);
	if (status) {
		error_format_errno(error, errno_of_start(status),
				   "cannot start the worker threads (try fewer, with --threads)");
		free(family);
		return NULL;
	}
	model->options.threads = lamina_scheduler_workers(model->scheduler);
	assert(model->options.threads <= ENGINE_THREADS_MAX);
	model->options.memory_bytes =
		options->memory_bytes ? options->memory_bytes : ENGINE_MEMORY_DEFAULT_BYTES;
	if (create_memory(model))
		return family;
	leave_family(family);
	error_no_memory(error);
	return NULL;
}

static struct engine_family *join_family(struct engine_family *family)
{
	atomic_fetch_add(&family->members, 1);
	return family;
}

struct engine *engine_create(const struct engine_options *options, struct error *error)
{
	struct engine_family *family = options->parent ? join_family(options->parent->family)
						       : found_family(options, error);
	struct engine *engine;

	if (!family)
		return NULL;
	engine = malloc(sizeof(*engine));
	if (engine) {
		*engine = family->model;
		engine->options.metered = options->metered;
		engine->options.warn = options->warn;
		engine->options.warn_context = options->warn_context;
		engine->meters = options->metered ? meters_create(engine) : NULL;
		if (engine->meters || !options->metered)
			return engine;
	}
	free(engine);
	leave_family(family);
	error_no_memory(error);
	return NULL;
}

void engine_destroy(struct engine *engine)
{
	if (!engine)
		return;
	/* A worker may still be in the task that ended this engine's last request. */
	engine_await_workers(engine);
	meters_destroy(engine->meters);
	leave_family(engine->family);
	free(engine);
}

void engine_warn(const struct engine *engine, const char *format, ...)
{
	char message[ERROR_MESSAGE_BYTES];
	va_list arguments;

	if (!engine->options.warn)
		return;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	engine->options.warn(engine->options.warn_context, message);
}

static void run_call(struct work_task *task)
{
	struct call *call = CONTAINER_OF(task, struct call, task);

	call->function(call->argument);
	sem_post(&call->finished);
}

void engine_call(struct engine *engine, unsigned worker, void (*function)(void *), void *argument)
{
	struct call call = {.task.run = run_call, .function = function, .argument = argument};

	sem_init(&call.finished, 0, 0);
	work_post(engine->scheduler, worker, &call.task);
	TEMP_FAILURE_RETRY(sem_wait(&call.finished));
	sem_destroy(&call.finished);
}

static void do_nothing(void *argument)
{
}

void engine_await_workers(struct engine *engine)
{
	for (unsigned worker = 0; worker < engine->options.threads; worker++)
		engine_call(engine, worker, do_nothing, NULL);
}

static void start_counting(void *counts)
{
	work_counts_start(counts);
}

struct work_counts *engine_count_work(struct engine *engine, uint64_t *since_ns)
{
	struct engine_family *family = engine->family;
	struct work_counts *counts;

	pthread_mutex_lock(&family->lock);
	if (!family->counts) {
		family->counts = per_worker_calloc(engine->scheduler, 0, sizeof(*counts));
		for (unsigned i = 0; family->counts && i < engine->options.threads; i++)
			engine_call(engine, i, start_counting, &family->counts[i]);
		family->counted_since_ns = work_now_ns(engine->scheduler);
	}
	counts = family->counts;
	*since_ns = family->counted_since_ns;
	pthread_mutex_unlock(&family->lock);
	return counts;
}

static struct work_pool *find_or_add_pool(struct engine *engine, uint32_t height,
					  size_t largest_bytes)
{
	struct engine_family *family = engine->family;
	struct shared_pool *shared;
	struct work_pool *pool;

	for (shared = family->pools; shared; shared = shared->next) {
		if (shared->height == height && shared->largest_bytes == largest_bytes)
			return shared->pool;
	}
	shared = malloc(sizeof(*shared));
	pool = shared ? work_pool_create(engine->scheduler, engine->layer_budget, engine->buffers,
					 largest_bytes)
		      : NULL;
	if (!pool) {
		free(shared);
		return NULL;
	}
	*shared = (struct shared_pool){family->pools, pool, height, largest_bytes};
	family->pools = shared;
	return pool;
}

struct work_pool *engine_share_pool(struct engine *engine, uint32_t height, size_t largest_bytes,
				    struct error *error)
{
	struct work_pool *pool;

	pthread_mutex_lock(&engine->family->lock);
	pool = find_or_add_pool(engine, height, largest_bytes);
	pthread_mutex_unlock(&engine->family->lock);
	if (!pool)
		error_no_memory(error);
	return pool;
}

static struct lamina_queue *find_or_add_queue(struct engine *engine, uint32_t height)
{
	static const struct lamina_queue_options options = {.flags = LAMINA_QUEUE_BLOCKING};
	struct engine_family *family = engine->family;
	struct shared_queue *shared;
	struct lamina_queue *queue;

	for (shared = family->queues; shared; shared = shared->next) {
		if (shared->height == height)
			return shared->queue;
	}
	shared = malloc(sizeof(*shared));
	if (!shared || lamina_queue_create(engine->scheduler, &options, &queue)) {
		free(shared);
		return NULL;
	}
	*shared = (struct shared_queue){family->queues, queue, height};
	family->queues = shared;
	return queue;
}

struct lamina_queue *engine_share_queue(struct engine *engine, uint32_t height, struct error *error)
{
	struct lamina_queue *queue;

	pthread_mutex_lock(&engine->family->lock);
	queue = find_or_add_queue(engine, height);
	pthread_mutex_unlock(&engine->family->lock);
	if (!queue)
		error_no_memory(error);
	return queue;
}
