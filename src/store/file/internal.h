/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the parts of the file store share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "store/file.h"
#include "work/loop.h"
#include "work/task_list.h"

/* What decides how reads and writes are done: see transfer.c. */
enum file_medium {
	FILE_MEDIUM_MEMORY, /* tmpfs: never waits. */
	FILE_MEDIUM_CACHED, /* A local disk behind the page cache: seldom waits. */
	FILE_MEDIUM_REMOTE, /* Any other file system: may wait at any time, and for long. */
	FILE_MEDIUM_DIRECT, /* Always waits. */
};

/* One worker's changes that no look at the file's length has followed yet: see length.c. */
struct file_watcher {
	unsigned unchecked;
	_Atomic uint64_t furthest_bytes; /* None of the writes ends beyond it. Read anywhere. */
	struct task_list waiting; /* Requests that have ended. While any has, look is queued. */
	struct work_task look;
};

/* Owner: its worker. */
struct file_worker {
	/* How much longer than copying its recent calls took. */
	alignas(CACHE_LINE_BYTES) uint64_t read_debt_ns;
	uint64_t write_debt_ns;
	struct file_watcher watcher;
};

struct file_flusher {
	pthread_mutex_t mutex;
	struct work_task *waiting; /* Owner: mutex. Requests that the next sync will answer. */
	bool running;		   /* Owner: mutex. Whether task is queued or syncing. */
	struct work_task task;
	atomic_int status;	       /* The first failure, for good. */
	int witness_fd;		       /* See flush.c. -1 if there is none. */
	_Atomic uint64_t copied_bytes; /* Of writes with REQUEST_FLUSH_SOON. */
};

struct file_store {
	struct device device;
	int fd;
	bool is_block_device;
	bool grows;
	enum file_medium medium;
	atomic_bool refuses_nowait;    /* Relaxed: it only saves a system call. */
	struct file_worker *workers;   /* One for each worker. */
	_Atomic uint64_t intact_bytes; /* The size, until the file is found cut short: length.c. */
	struct file_flusher flusher;
	atomic_uint unchecked_workers; /* Those whose watcher has unchecked changes. */
	char name[];
};

/* The store's state for a read or write. */
struct file_transfer {
	uint64_t done_bytes;
	uint64_t elapsed_ns;
	struct work_ring_op ring_op;
};

static inline struct file_store *file_store_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct file_store, device);
}

/* Each of these takes a request on its worker, and sees to its completion. */
void file_transfer(struct request *request);
void file_change_space(struct request *request);
void file_find_extent(struct request *request);

/* Any thread. Completes the request once all that was written before this call is durable. */
void file_flush(struct request *request);

/* Any thread. Data may have been lost, for the cause that this errno gives: no flush succeeds now.
 */
void file_fail_flushes(struct file_store *store, int code);

/* Gives the store a witness_fd, if it can. */
void file_open_witness(struct file_store *store);

/* Any thread. Finds out whether the file has been cut short. */
void file_check_length(struct file_store *store);

/* On its worker. 0 if the request may start, or else its result. */
int file_check_before(struct request *request);

/* Any thread. Ends every read and change that has started. It fails if the file has lost it. */
void file_finish(struct request *request, int status);

/* Any thread. Completes a request, after a flush if it is a change that asked for one. */
void file_answer(struct request *request, int status);
