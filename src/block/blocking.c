/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/blocking.h"

#include <alloca.h>
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "block/failure.h"

static size_t call_bytes(const struct device *device)
{
	return offsetof(struct blocking_call, request) + device->request_bytes;
}

static struct blocking_call *call_init(struct blocking_call *call, struct device *device)
{
	call->device = device;
	sem_init(&call->finished, 0, 0);
	return call;
}

struct blocking_call *blocking_call_create(struct device *device, struct error *error)
{
	struct blocking_call *call = malloc(call_bytes(device));

	if (!call) {
		error_no_memory(error);
		return NULL;
	}
	return call_init(call, device);
}

void blocking_call_destroy(struct blocking_call *call)
{
	if (call)
		sem_destroy(&call->finished);
	free(call);
}

static void call_done(struct request *request)
{
	sem_post(&CONTAINER_OF(request, struct blocking_call, request)->finished);
}

static void call_submit(struct work_task *task)
{
	struct blocking_call *call = CONTAINER_OF(task, struct blocking_call, request.task);

	device_submit(call->device, &call->request);
}

int blocking_call_start(struct blocking_call *call, enum request_op op, uint64_t offset_bytes,
			void *data, uint64_t length_bytes, struct error *error)
{
	const struct device *device = call->device;

	assert(work_self(device->engine->scheduler) == WORK_NO_WORKER);
	call->request = (struct request){
		.op = op,
		.offset_bytes = offset_bytes,
		.length_bytes = length_bytes,
		.data = data,
		.done = call_done,
		.task.run = call_submit,
	};
	if (!device_contains(device, offset_bytes, length_bytes))
		return error_set(error, ERROR_DAMAGED,
				 "cannot %s %" PRIu64 " bytes at offset %" PRIu64
				 " of %s, which has only %" PRIu64 " bytes",
				 request_verb(op), length_bytes, offset_bytes, device->name,
				 device->size_bytes);
	if (device->read_only && request_modifies(&call->request))
		return error_set(error, ERROR_DENIED, "cannot %s %s: it is read-only",
				 request_verb(op), device->name);

	if (length_bytes || op == REQUEST_FLUSH)
		work_post(device->engine->scheduler, 0, &call->request.task);
	else
		call_done(&call->request);
	return 0;
}

int blocking_call_wait(struct blocking_call *call, struct error *error)
{
	TEMP_FAILURE_RETRY(sem_wait(&call->finished));
	return call->request.status ? request_error(&call->request, call->device, error) : 0;
}

/*
 * For REQUEST_EXTENT, data is where the extent goes. The call is on the stack, so that no flush
 * fails, and no block seems bad, for want of memory. The limit on a volume's depth keeps it small.
 */
static int call_and_wait(struct device *device, enum request_op op, uint64_t offset_bytes,
			 void *data, uint64_t length_bytes, struct error *error)
{
	void *memory = alloca(call_bytes(device));
	struct blocking_call *call = call_init(memory, device);
	int status = blocking_call_start(call, op, offset_bytes, data, length_bytes, error);

	if (!status)
		status = blocking_call_wait(call, error);
	if (!status && op == REQUEST_EXTENT)
		*(struct extent *)data = call->request.extent;
	sem_destroy(&call->finished);
	return status;
}

int device_read(struct device *device, uint64_t offset_bytes, void *data, uint64_t length_bytes,
		struct error *error)
{
	return call_and_wait(device, REQUEST_READ, offset_bytes, data, length_bytes, error);
}

int device_write(struct device *device, uint64_t offset_bytes, const void *data,
		 uint64_t length_bytes, struct error *error)
{
	return call_and_wait(device, REQUEST_WRITE, offset_bytes, (void *)data, length_bytes,
			     error);
}

int device_zero(struct device *device, uint64_t offset_bytes, uint64_t length_bytes,
		struct error *error)
{
	return call_and_wait(device, REQUEST_ZERO, offset_bytes, NULL, length_bytes, error);
}

int device_flush(struct device *device, struct error *error)
{
	return call_and_wait(device, REQUEST_FLUSH, 0, NULL, 0, error);
}

int device_write_durably(struct device *device, uint64_t offset_bytes, const void *data,
			 uint64_t length_bytes, struct error *error)
{
	if (device_write(device, offset_bytes, data, length_bytes, error) < 0)
		return -1;
	return device_flush(device, error);
}

int device_extent(struct device *device, uint64_t offset_bytes, uint64_t length_bytes,
		  struct extent *extent, struct error *error)
{
	return call_and_wait(device, REQUEST_EXTENT, offset_bytes, extent, length_bytes, error);
}
