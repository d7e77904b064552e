/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A file that someone cuts short while it is open. A write past the new end would make it long
 * again, with a hole in place of the lost data, and nothing in the file would show the loss. So the
 * store remembers how much is intact, and fails every request beyond that for as long as it is
 * open.
 *
 * A change is unchecked from its start until a look at the length that follows its end, and is not
 * answered before. One look serves all that a worker has finished in one batch. A read that ends
 * while any change is unchecked may have met such a hole, so it waits for a look too.
 *
 * A cut that a write has covered over is seen, but not where it was, so nothing counts as intact
 * any more.
 */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "store/file/internal.h"

static bool can_be_cut(const struct file_store *store)
{
	return !store->is_block_device && !store->grows;
}

static struct file_watcher *watcher_of(const struct request *request)
{
	return &file_store_of(request)->workers[request->worker].watcher;
}

/* It never asks a network file system's server, so it never waits. */
static uint64_t length_of(const struct file_store *store)
{
	struct statx status;

	if (!can_be_cut(store) ||
	    statx(store->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &status) ||
	    !(status.stx_mask & STATX_SIZE))
		return store->device.size_bytes;
	return status.stx_size;
}

static void note_cut(struct file_store *store, uint64_t intact_bytes)
{
	uint64_t known_bytes = atomic_load(&store->intact_bytes);

	do {
		if (known_bytes <= intact_bytes)
			return;
	} while (!atomic_compare_exchange_weak(&store->intact_bytes, &known_bytes, intact_bytes));
	if (known_bytes == store->device.size_bytes)
		engine_warn(store->device.engine,
			    "%s was cut short while in use; what it may have lost can no longer be "
			    "read or written",
			    store->name);
}

/* A worker forgets its writes only after it has noted what they did. */
static bool may_be_end_of_write(struct file_store *store, uint64_t length_bytes)
{
	for (unsigned i = 0; i < lamina_scheduler_workers(store->device.engine->scheduler); i++) {
		if (atomic_load(&store->workers[i].watcher.furthest_bytes) >= length_bytes)
			return true;
	}
	return false;
}

void file_check_length(struct file_store *store)
{
	uint64_t length_bytes = length_of(store);

	if (length_bytes < atomic_load(&store->intact_bytes))
		note_cut(store, may_be_end_of_write(store, length_bytes) ? 0 : length_bytes);
}

static int check_range(const struct request *request)
{
	return request_end(request) > atomic_load(&file_store_of(request)->intact_bytes) ? -EIO : 0;
}

static void begin_change(const struct request *request)
{
	struct file_store *store = file_store_of(request);
	struct file_watcher *watcher = watcher_of(request);

	assert(work_self(store->device.engine->scheduler) == request->worker);
	if (watcher->unchecked++ == 0)
		atomic_fetch_add(&store->unchecked_workers, 1);
	if (request->op == REQUEST_WRITE &&
	    request_end(request) > atomic_load(&watcher->furthest_bytes))
		atomic_store(&watcher->furthest_bytes, request_end(request));
}

int file_check_before(struct request *request)
{
	struct file_store *store = file_store_of(request);
	int status;

	/* This write would give the file its length back. */
	if (request->op == REQUEST_WRITE &&
	    request_end(request) == atomic_load(&store->intact_bytes))
		file_check_length(store);
	status = request->op == REQUEST_EXTENT ? 0 : check_range(request);
	if (!status && request_modifies(request) && can_be_cut(store))
		begin_change(request);
	return status;
}

static void look(struct work_task *task)
{
	struct file_watcher *watcher = CONTAINER_OF(task, struct file_watcher, look);
	struct file_store *store =
		file_store_of(CONTAINER_OF(watcher->waiting.first, struct request, task));

	file_check_length(store);
	while ((task = task_list_pop(&watcher->waiting))) {
		struct request *request = CONTAINER_OF(task, struct request, task);

		if (request_modifies(request) && --watcher->unchecked == 0) {
			atomic_store(&watcher->furthest_bytes, 0);
			atomic_fetch_sub(&store->unchecked_workers, 1);
		}
		file_answer(request, request->status ? request->status : check_range(request));
	}
}

static void await_look(struct work_task *task)
{
	struct file_watcher *watcher = watcher_of(CONTAINER_OF(task, struct request, task));

	if (!watcher->waiting.first) {
		watcher->look.run = look;
		work_defer(&watcher->look);
	}
	task_list_append(&watcher->waiting, task);
}

void file_finish(struct request *request, int status)
{
	struct file_store *store = file_store_of(request);
	struct lamina_scheduler *scheduler = store->device.engine->scheduler;

	/* Not 0 while a change of this request's own is unchecked. */
	if (!atomic_load(&store->unchecked_workers)) {
		file_answer(request, status ? status : check_range(request));
		return;
	}
	request->status = status;
	request->task.run = await_look;
	if (work_self(scheduler) == request->worker)
		await_look(&request->task);
	else
		work_post(scheduler, request->worker, &request->task);
}
