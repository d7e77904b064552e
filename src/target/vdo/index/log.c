/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/index/log.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "block/failure.h"
#include "work/os.h"

#define BUFFERS 4

/* Padded to keep writers apart. NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct uds_log {
	struct uds_region *region;
	uint32_t chapter_records;
	struct uds_record *records; /* Record n of all time is at n % (BUFFERS chapters). */
	pthread_t thread;
	sem_t wake;

	/* Owner: the thread. */
	uint64_t written, covered, sealed; /* The chapters below each have come that far. */
	bool flushing, failed;
	struct request *flush; /* In flight while flushing, for the chapters below covered. */

	atomic_bool flushed, stopping;
	/* Records below it have room. The thread releases a buffer by raising it. */
	_Atomic uint64_t limit;
	alignas(CACHE_LINE_BYTES) _Atomic uint64_t next_record;
	/* An appender releases its record by adding to this. */
	_Atomic uint32_t filled[BUFFERS];
};

static struct uds_record *buffer_of(const struct uds_log *log, uint64_t chapter)
{
	return log->records + chapter % BUFFERS * log->chapter_records;
}

static void fail(struct uds_log *log, const struct error *error)
{
	if (!log->failed)
		engine_warn(log->region->device->engine,
			    "%s; later runs cannot deduplicate against what is written from now on",
			    error->message);
	log->failed = true;
}

static void write_chapter(struct uds_log *log)
{
	struct error error;

	if (!log->failed && uds_region_write_chapter(log->region, log->written,
						     buffer_of(log, log->written), &error))
		fail(log, &error);
	atomic_store(&log->filled[log->written++ % BUFFERS], 0);
	atomic_fetch_add(&log->limit, log->chapter_records);
}

static void flush_done(struct request *request)
{
	struct uds_log *log = request->owner;

	atomic_store(&log->flushed, true);
	sem_post(&log->wake);
}

static void submit_flush(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);
	const struct uds_log *log = request->owner;

	device_submit(log->region->device, request);
}

/* It also covers the clients' data, and can last for many chapters. So nothing waits for it. */
static void start_flush(struct uds_log *log)
{
	log->flushing = true;
	log->covered = log->written;
	*log->flush = (struct request){
		.op = REQUEST_FLUSH, .done = flush_done, .owner = log, .task.run = submit_flush};
	work_post(log->region->device->engine->scheduler, 0, &log->flush->task);
}

static void seal_chapters(struct uds_log *log)
{
	uint32_t places = log->region->identity.shape.chapters;
	struct error error;

	log->flushing = false;
	if (log->flush->status) {
		request_error(log->flush, log->region->device, &error);
		fail(log, &error);
	}
	for (; !log->failed && log->sealed < log->covered; log->sealed++) {
		bool overwritten = log->written - log->sealed > places;

		if (!overwritten && uds_region_seal_chapter(log->region, log->sealed, &error))
			fail(log, &error);
	}
}

static void *run_log(void *argument)
{
	struct uds_log *log = argument;

	for (;;) {
		bool stopping = atomic_load(&log->stopping);

		if (atomic_exchange(&log->flushed, false))
			seal_chapters(log);
		else if (!log->flushing && !log->failed && log->sealed < log->written)
			start_flush(log);
		else if (atomic_load(&log->filled[log->written % BUFFERS]) == log->chapter_records)
			write_chapter(log);
		else if (stopping && !log->flushing)
			return NULL;
		else
			TEMP_FAILURE_RETRY(sem_wait(&log->wake));
	}
}

static int start_thread(struct uds_log *log, struct error *error)
{
	log->records = malloc(BUFFERS * sizeof(*log->records) * log->chapter_records);
	log->flush = malloc(log->region->device->request_bytes);
	if (!log->records || !log->flush)
		return error_no_memory(error);
	if (work_os_thread_start(&log->thread, "lamina-index", run_log, log))
		return error_set_errno(error, ENOMEM, "cannot start the index's thread");
	return 0;
}

struct uds_log *uds_log_start(struct uds_region *region, uint32_t chapter_records,
			      uint64_t open_chapter, struct error *error)
{
	struct uds_log *log = aligned_alloc(alignof(struct uds_log), sizeof(*log));

	if (!log) {
		error_no_memory(error);
		return NULL;
	}
	*log = (struct uds_log){
		.region = region,
		.chapter_records = chapter_records,
		.written = open_chapter,
		.sealed = open_chapter,
		.limit = region ? (open_chapter + BUFFERS) * chapter_records : UINT64_MAX,
		.next_record = open_chapter * chapter_records,
	};
	sem_init(&log->wake, 0, 0);
	if (region && start_thread(log, error)) {
		uds_log_destroy(log);
		return NULL;
	}
	return log;
}

uint64_t uds_log_open_chapter(const struct uds_log *log)
{
	return atomic_load_explicit(&log->next_record, memory_order_relaxed) / log->chapter_records;
}

uint64_t uds_log_append(struct uds_log *log, const struct uds_record *record)
{
	uint64_t number = atomic_load_explicit(&log->next_record, memory_order_relaxed);
	uint64_t chapter;

	do {
		chapter = number / log->chapter_records;
		if (number >= atomic_load(&log->limit))
			return chapter - 1;
	} while (!atomic_compare_exchange_weak(&log->next_record, &number, number + 1));
	if (!log->region)
		return chapter;
	buffer_of(log, chapter)[number % log->chapter_records] = *record;
	if (atomic_fetch_add(&log->filled[chapter % BUFFERS], 1) + 1 == log->chapter_records)
		sem_post(&log->wake);
	return chapter;
}

bool uds_log_stop(struct uds_log *log)
{
	if (!log->region)
		return false;
	atomic_store(&log->stopping, true);
	sem_post(&log->wake);
	work_os_thread_join(log->thread);
	/* The worker may still be inside flush_done. */
	engine_await_workers(log->region->device->engine);
	return !log->failed;
}

const struct uds_record *uds_log_records(const struct uds_log *log, uint32_t *count)
{
	*count = (uint32_t)(atomic_load(&log->next_record) % log->chapter_records);
	return buffer_of(log, uds_log_open_chapter(log));
}

void uds_log_destroy(struct uds_log *log)
{
	if (!log)
		return;
	sem_destroy(&log->wake);
	free(log->flush);
	free(log->records);
	free(log);
}
