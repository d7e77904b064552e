/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A file that someone cuts short while it is open. A write past the new end would make it long
 * again, with a hole in place of the lost data, and nothing in the file would show the loss. So the
 * store remembers how much is intact, and fails every request beyond that for as long as it is
 * open.
 *
 * Each change costs one look at the length, afterwards. A cut that a write has covered over is seen
 * then, but not where it was, so nothing counts as intact any more.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "store/file/internal.h"

/* It never asks a network file system's server, so it never waits. */
static uint64_t length_of(const struct file_store *store)
{
	struct statx status;

	if (store->is_block_device || store->grows ||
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

void file_check_length(struct file_store *store)
{
	uint64_t length_bytes = length_of(store);

	if (length_bytes < store->device.size_bytes)
		note_cut(store, length_bytes);
}

static int check_range(const struct request *request)
{
	return request_end(request) > atomic_load(&file_store_of(request)->intact_bytes) ? -EIO : 0;
}

int file_check_before(struct request *request)
{
	struct file_store *store = file_store_of(request);

	/* This write would give the file its whole length back. */
	if (request->op == REQUEST_WRITE && request_end(request) == store->device.size_bytes)
		file_check_length(store);
	return request->op == REQUEST_EXTENT ? 0 : check_range(request);
}

int file_check_after(struct request *request)
{
	struct file_store *store = file_store_of(request);
	uint64_t length_bytes =
		request_modifies(request) ? length_of(store) : store->device.size_bytes;

	if (length_bytes < atomic_load(&store->intact_bytes))
		note_cut(store, request->op == REQUEST_WRITE && length_bytes == request_end(request)
					? 0
					: length_bytes);
	return check_range(request);
}
