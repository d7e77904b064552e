/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The RBD store's device. The time limit is librados's own, so even a request that times out is
 * answered by the library, which is then done with its buffer.
 */
#include <errno.h>
#include <stdlib.h>

#include "store/rbd.h"
#include "store/rbd/cluster.h"
#include "store/rbd/lock.h"
#include "util/library.h"

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(rbd_aio_create_completion) EACH(rbd_aio_discard) EACH(rbd_aio_get_return_value) \
	EACH(rbd_aio_read) EACH(rbd_aio_release) EACH(rbd_aio_write) EACH(rbd_aio_write_zeroes) \
	EACH(rbd_close) EACH(rbd_flush) EACH(rbd_get_size) EACH(rbd_open) EACH(rbd_open_read_only)
/* clang-format on */
LIBRARY_DEFINE(lib, "librbd.so.1", FUNCTIONS);

struct rbd_store {
	struct remote_store remote;
	struct rbd_cluster cluster;
	rbd_image_t image;
};

static struct rbd_store *store_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct rbd_store, remote.device);
}

/* On one of the library's threads. EROFS is a lock that another client has broken and kept. */
static void command_finished(rbd_completion_t completion, void *argument)
{
	const struct remote_command *command = remote_command_of(argument);
	ssize_t result = lib.rbd_aio_get_return_value(completion);

	lib.rbd_aio_release(completion);
	if (result == -EROFS)
		result = -ESHUTDOWN;
	else if (result >= 0 && command->op == REQUEST_READ &&
		 (uint64_t)result != command->length_bytes)
		result = -EIO;
	remote_answer(argument, result < 0 ? (int)result : 0);
}

/*
 * On a helper thread. An image's own settings can turn the cache back on, so the flush is real.
 * librbd silently cuts short a write across the end, so an image that has shrunk has lost writes.
 */
static void run_flush(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);
	const struct rbd_store *store = store_of(request);
	uint64_t size_bytes;
	int result = lib.rbd_flush(store->image);

	if (result >= 0)
		result = lib.rbd_get_size(store->image, &size_bytes);
	if (result >= 0 && size_bytes < store->remote.device.size_bytes)
		result = -ENOSPC;
	remote_answer(request, result < 0 ? result : 0);
}

static int issue(rbd_image_t image, const struct remote_command *command,
		 rbd_completion_t completion)
{
	uint64_t offset = command->offset_bytes, length = command->length_bytes;

	switch (command->op) {
	case REQUEST_READ:
		return lib.rbd_aio_read(image, offset, length, command->data, completion);
	case REQUEST_WRITE:
		return lib.rbd_aio_write(image, offset, length, command->data, completion);
	case REQUEST_ZERO: /* Not a discard, which skips small ranges and reports success. */
		return lib.rbd_aio_write_zeroes(image, offset, length, completion, 0, 0);
	default:
		return lib.rbd_aio_discard(image, offset, length, completion);
	}
}

static void start_command(struct request *request)
{
	rbd_completion_t completion;
	int result = lib.rbd_aio_create_completion(request, command_finished, &completion);

	if (result >= 0) {
		result = issue(store_of(request)->image, remote_command_of(request), completion);
		if (result < 0)
			lib.rbd_aio_release(completion);
	}
	if (result < 0)
		remote_answer(request, result);
}

static void send_command(struct request *request)
{
	const struct remote_command *command = remote_command_of(request);

	if (command->op == REQUEST_FLUSH) {
		request->task.run = run_flush;
		work_offload(request->device->engine->scheduler, &request->task);
	} else if (command->op == REQUEST_EXTENT) {
		request->extent = (struct extent){.length_bytes = request->length_bytes};
		remote_answer(request, 0);
	} else if (command->op == REQUEST_ZERO && (request->flags & REQUEST_NO_HOLE)) {
		remote_answer(request, -EOPNOTSUPP);
	} else {
		start_command(request);
	}
}

static int store_close(struct device *device, struct error *error)
{
	struct rbd_store *store = CONTAINER_OF(device, struct rbd_store, remote.device);
	int status = 0;

	engine_await_workers(device->engine);
	if (store->image) {
		int result = lib.rbd_close(store->image);

		if (result < 0 && !device->read_only)
			status = rbd_cluster_error(error, result, "close", device->name);
	}
	rbd_cluster_disconnect(&store->cluster);
	free(store);
	return status;
}

static const struct device_ops store_ops = {
	.kind = "rbd",
	.is_store = true,
	.submit = remote_submit,
	.close = store_close,
};

static int open_image(struct rbd_store *store, const struct remote_options *options,
		      struct error *error)
{
	const struct rbd_cluster *cluster = &store->cluster;
	rbd_image_t image;
	int result;

	if (cluster->snapshot && !options->read_only)
		return error_set(error, ERROR_DENIED,
				 "%s is a snapshot, which cannot be written; to serve it, give "
				 "--read-only",
				 options->label);
	result = (options->read_only ? lib.rbd_open_read_only : lib.rbd_open)(
		cluster->pool, cluster->image, &image, cluster->snapshot);
	if (result < 0)
		return rbd_cluster_error(error, result, "open", options->label);
	store->image = image;
	if (!cluster->snapshot && rbd_store_lock(image, options, error) < 0)
		return -1;
	result = lib.rbd_get_size(image, &store->remote.device.size_bytes);
	return result < 0 ? rbd_cluster_error(error, result, "examine", options->label) : 0;
}

struct device *rbd_store_open(struct engine *engine, const char *name,
			      const struct remote_options *options, struct error *error)
{
	struct rbd_store *store = calloc(1, sizeof(*store));
	struct error ignored;

	if (!store) {
		(void)error_no_memory(error);
		return NULL;
	}
	remote_init(&store->remote, &store_ops, engine, options, sizeof(struct remote_command));
	store->remote.send = send_command;
	store->remote.device.discards = true;
	if (lib_load(error) < 0 ||
	    rbd_cluster_connect(&store->cluster, engine, name, options, error) < 0 ||
	    open_image(store, options, error) < 0) {
		store_close(&store->remote.device, &ignored);
		return NULL;
	}
	return &store->remote.device;
}
