/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * One sync runs at a time, and answers every request that was waiting when it began.
 *
 * The kernel reports a failed write-back to one caller only, and marks the lost pages clean. So a
 * second sync, later or alongside, would succeed without them; here the first failure stays.
 *
 * On NFS that caller can be a write, which then fails the flushes too. But a sync beside it could
 * end before the write has said so. Each open file gets its own report, so the file is opened once
 * more, as a witness that only syncs ask.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "store/file/internal.h"

/* A copy starts write-back each time it has written this much, so its flush has little left. */
#define WRITE_BACK_BYTES (8 * MIB)

void file_open_witness(struct file_store *store)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", store->fd);
	store->flusher.witness_fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

void file_fail_flushes(struct file_store *store, int code)
{
	int status = code == ENOSPC || code == EDQUOT || code == EFBIG ? -code : -EIO;

	if (atomic_compare_exchange_strong(&store->flusher.status, &(int){0}, status))
		engine_warn(
			store->device.engine,
			"writing out %s failed, so recent writes may be lost and no later flush "
			"will succeed: %s",
			store->name, strerror(code));
}

static int sync_file(struct file_store *store)
{
	const struct file_flusher *flusher = &store->flusher;

	if (!atomic_load(&flusher->status) &&
	    (fdatasync(store->fd) ||
	     (flusher->witness_fd >= 0 &&
	      sync_file_range(flusher->witness_fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) &&
	      errno != ENOSYS)))
		file_fail_flushes(store, errno);
	file_check_length(store);
	if (atomic_load(&store->intact_bytes) < store->device.size_bytes)
		return -EIO;
	return atomic_load(&flusher->status);
}

static void run_sync(struct work_task *task)
{
	struct file_store *store = CONTAINER_OF(task, struct file_store, flusher.task);
	struct file_flusher *flusher = &store->flusher;
	struct work_task *batch;
	bool more;
	int status;

	pthread_mutex_lock(&flusher->mutex);
	batch = flusher->waiting;
	flusher->waiting = NULL;
	pthread_mutex_unlock(&flusher->mutex);

	status = sync_file(store);

	pthread_mutex_lock(&flusher->mutex);
	more = flusher->running = flusher->waiting != NULL;
	pthread_mutex_unlock(&flusher->mutex);
	if (more)
		work_offload(store->device.engine->scheduler, task);

	/* The store may be closed as soon as the last of these completes. */
	while (batch) {
		struct request *request = CONTAINER_OF(batch, struct request, task);

		batch = batch->next;
		request_complete(request, status);
	}
}

void file_flush(struct request *request)
{
	struct file_store *store = file_store_of(request);
	struct file_flusher *flusher = &store->flusher;
	bool was_running;

	if (store->device.read_only) {
		request_complete(request, 0);
		return;
	}
	pthread_mutex_lock(&flusher->mutex);
	request->task.next = flusher->waiting;
	flusher->waiting = &request->task;
	was_running = flusher->running;
	flusher->running = true;
	pthread_mutex_unlock(&flusher->mutex);

	if (!was_running) {
		flusher->task.run = run_sync;
		work_offload(store->device.engine->scheduler, &flusher->task);
	}
}

static bool is_write_back_due(const struct request *request)
{
	struct file_store *store = file_store_of(request);
	uint64_t before_bytes;

	if (request->op != REQUEST_WRITE || !(request->flags & REQUEST_FLUSH_SOON) ||
	    store->medium == FILE_MEDIUM_MEMORY || store->medium == FILE_MEDIUM_DIRECT)
		return false;
	before_bytes = atomic_fetch_add(&store->flusher.copied_bytes, request->length_bytes);
	return before_bytes % WRITE_BACK_BYTES + request->length_bytes >= WRITE_BACK_BYTES;
}

/* It does not wait for the pages, and so leaves their errors for the flush to find. */
static void start_write_back(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);

	sync_file_range(file_store_of(request)->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	request_complete(request, 0);
}

void file_answer(struct request *request, int status)
{
	if (!status && (request->flags & REQUEST_FUA) && request_modifies(request)) {
		file_flush(request);
	} else if (!status && is_write_back_due(request)) {
		request->task.run = start_write_back;
		work_offload(request->device->engine->scheduler, &request->task);
	} else {
		request_complete(request, status);
	}
}
