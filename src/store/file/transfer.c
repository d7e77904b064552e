/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Reads and writes, each by the quickest method that keeps the worker from waiting.
 *
 * A copy to or from the page cache takes a fraction of a hand-off to any other thread, io_uring's
 * included, so the worker does it itself. For reads the kernel can say beforehand that it would
 * wait (RWF_NOWAIT), and the ring then takes over. For writes, and for reads on overlayfs, it
 * cannot; so those calls are timed, and move to helper threads for as long as they are slow.
 */
#include <errno.h>
#include <liburing.h>
#include <sys/uio.h>
#include <unistd.h>

#include "store/file/internal.h"

/* A call may take this long, plus a nanosecond a byte, and still count as only copying. */
#define PACE_ALLOWANCE_NS (20 * NS_PER_US)
/* More than losing the CPU once, less than one of the kernel's pauses for dirty pages. */
#define PACE_OFFLOAD_DEBT_NS (10 * NS_PER_MS)
#define PACE_DEBT_MAX_NS (100 * NS_PER_MS)

static struct iovec rest_of(struct request *request)
{
	const struct file_transfer *transfer = request_state(request);

	return (struct iovec){(char *)request->data + transfer->done_bytes,
			      request->length_bytes - transfer->done_bytes};
}

/*
 * Behind the cache of a network file system, a write's error may be that of an earlier write-back,
 * whose data is gone and which is reported only this once. So the write must not be tried again.
 */
static bool may_have_lost_data(const struct request *request, int code)
{
	return request->op == REQUEST_WRITE &&
	       file_store_of(request)->medium == FILE_MEDIUM_REMOTE &&
	       (code == ENOSPC || code == EDQUOT || code == EFBIG || code == EIO);
}

/* code is an errno, or 0 for the end of the file. Returns the request's status. */
static int transfer_failed(const struct request *request, int code)
{
	if (!code)
		file_check_length(file_store_of(request));
	else if (may_have_lost_data(request, code))
		file_fail_flushes(file_store_of(request), code);
	return code ? -code : -EIO;
}

/* A write that fills the disk is short, and only the next one says why. */
static int transfer_rest(struct request *request, int read_flags)
{
	struct file_transfer *transfer = request_state(request);
	int fd = file_store_of(request)->fd;

	while (transfer->done_bytes < request->length_bytes) {
		struct iovec rest = rest_of(request);
		off_t offset = (off_t)(request->offset_bytes + transfer->done_bytes);
		ssize_t result;

		if (request->op == REQUEST_WRITE)
			result = pwrite(fd, rest.iov_base, rest.iov_len, offset);
		else if (read_flags)
			result = preadv2(fd, &rest, 1, offset, read_flags);
		else
			result = pread(fd, rest.iov_base, rest.iov_len, offset);

		if (result > 0)
			transfer->done_bytes += (uint64_t)result;
		else if (result == 0 || errno != EINTR)
			return transfer_failed(request, result ? errno : 0);
	}
	return 0;
}

static void run_on_helper(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);

	request_resumes(request);
	file_finish(request, transfer_rest(request, 0));
}

static void offload(struct request *request, void (*run)(struct work_task *task))
{
	request->task.run = run;
	request_waits(request);
	work_offload(request->device->engine->scheduler, &request->task);
}

static void ring_completed(struct work_ring_op *op, int result)
{
	struct file_transfer *transfer = CONTAINER_OF(op, struct file_transfer, ring_op);
	struct request *request = request_of_state(transfer);

	/* Whatever the ring left undone, a plain call finishes or gives the true error for. */
	if (result > 0)
		transfer->done_bytes += (uint64_t)result;
	if (transfer->done_bytes == request->length_bytes)
		file_finish(request, 0);
	else if (may_have_lost_data(request, -result))
		file_finish(request, transfer_failed(request, -result));
	else
		offload(request, run_on_helper);
}

static void transfer_later(struct request *request)
{
	struct file_transfer *transfer = request_state(request);
	struct iovec rest = rest_of(request);
	uint64_t offset_bytes = request->offset_bytes + transfer->done_bytes;
	int fd = file_store_of(request)->fd;
	struct io_uring_sqe *entry;

	transfer->ring_op.completed = ring_completed;
	entry = work_ring_entry(&transfer->ring_op);
	if (!entry)
		offload(request, run_on_helper);
	else if (request->op == REQUEST_READ)
		io_uring_prep_read(entry, fd, rest.iov_base, (unsigned)rest.iov_len, offset_bytes);
	else
		io_uring_prep_write(entry, fd, rest.iov_base, (unsigned)rest.iov_len, offset_bytes);
}

static uint64_t *debt_of(const struct request *request)
{
	struct file_worker *worker = &file_store_of(request)->workers[request->worker];

	return request->op == REQUEST_READ ? &worker->read_debt_ns : &worker->write_debt_ns;
}

static void transfer_timed(struct request *request)
{
	const struct lamina_scheduler *scheduler = request->device->engine->scheduler;
	struct file_transfer *transfer = request_state(request);
	uint64_t start_ns = work_now_ns(scheduler);

	request->status = transfer_rest(request, 0);
	transfer->elapsed_ns = work_now_ns(scheduler) - start_ns;
}

static void finish_timed(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);
	const struct file_transfer *transfer = request_state(request);
	uint64_t *debt_ns = debt_of(request);
	uint64_t owed_ns = *debt_ns + transfer->elapsed_ns;

	owed_ns -= min_u64(owed_ns, PACE_ALLOWANCE_NS + request->length_bytes);
	*debt_ns = min_u64(owed_ns, PACE_DEBT_MAX_NS);
	file_finish(request, request->status);
}

static void run_timed_on_helper(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);

	request_resumes(request);
	transfer_timed(request);
	task->run = finish_timed;
	work_post(request->device->engine->scheduler, request->worker, task);
}

static void transfer_paced(struct request *request)
{
	if (*debt_of(request) > PACE_OFFLOAD_DEBT_NS) {
		offload(request, run_timed_on_helper);
	} else {
		transfer_timed(request);
		finish_timed(&request->task);
	}
}

/* False if the file system cannot tell whether a read would wait. */
static bool read_cached_first(struct file_store *store, struct request *request)
{
	int status;

	if (atomic_load_explicit(&store->refuses_nowait, memory_order_relaxed))
		return false;
	status = transfer_rest(request, RWF_NOWAIT);
	if (status == -EOPNOTSUPP) {
		atomic_store_explicit(&store->refuses_nowait, true, memory_order_relaxed);
		return false;
	}
	if (status)
		transfer_later(request);
	else
		file_finish(request, 0);
	return true;
}

void file_transfer(struct request *request)
{
	struct file_store *store = file_store_of(request);
	struct file_transfer *transfer = request_state(request);

	transfer->done_bytes = 0;
	if (store->medium == FILE_MEDIUM_MEMORY)
		file_finish(request, transfer_rest(request, 0));
	else if (store->medium != FILE_MEDIUM_CACHED)
		transfer_later(request);
	else if (request->op == REQUEST_WRITE || !read_cached_first(store, request))
		transfer_paced(request);
}
