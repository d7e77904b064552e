/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The public requests. Each is checked here, since devices only assert. */
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "library/intake.h"
#include "library/internal.h"

static const struct kind {
	const char *verb;
	unsigned flags; /* The public ones that it takes. */
	bool modifies;
	bool has_data;
} kinds[] = {
	[REQUEST_READ] = {"read", 0, .has_data = true},
	[REQUEST_WRITE] = {"write", LAMINA_DURABLE, .modifies = true, .has_data = true},
	[REQUEST_FLUSH] = {"flush", 0, .modifies = false},
	[REQUEST_DISCARD] = {"discard", LAMINA_DURABLE, .modifies = true},
	[REQUEST_ZERO] = {"zero", LAMINA_DURABLE | LAMINA_KEEP_SPACE, .modifies = true},
	[REQUEST_EXTENT] = {"examine", 0, .modifies = false},
};

struct waiter {
	sem_t finished;
	bool has_failed;
	struct error failure;
};

static int check(const struct device *device, const struct order *order, unsigned flags,
		 struct error *failure)
{
	const struct kind *kind = &kinds[order->op];

	if (flags & ~kind->flags)
		return library_refuse(failure, EINVAL, ERROR_USAGE,
				      "a %s does not take the flags %#x", kind->verb,
				      flags & ~kind->flags);
	if (!order->done)
		return library_refuse(failure, EINVAL, ERROR_USAGE,
				      "a %s that does not wait needs a function to call",
				      kind->verb);
	if (kind->has_data && order->length_bytes && !order->data)
		return library_refuse(failure, EINVAL, ERROR_USAGE, "a %s needs a buffer",
				      kind->verb);
	if (kind->modifies && device->read_only)
		return library_refuse(failure, EROFS, ERROR_DENIED, "cannot %s %s: it is read-only",
				      kind->verb, device->name);
	if (!device_contains(device, order->offset_bytes, order->length_bytes))
		return library_refuse(failure, EINVAL, ERROR_USAGE,
				      "cannot %s %" PRIu64 " bytes at offset %" PRIu64
				      " of %s, which has only %" PRIu64 " bytes",
				      kind->verb, order->length_bytes, order->offset_bytes,
				      device->name, device->size_bytes);
	return 0;
}

static int start(struct lamina_volume *volume, struct order order, unsigned flags,
		 struct lamina_error **error)
{
	struct error failure;

	if (flags & LAMINA_DURABLE)
		order.flags |= REQUEST_FUA;
	if (flags & LAMINA_KEEP_SPACE)
		order.flags |= REQUEST_NO_HOLE;
	if (check(volume->served.device, &order, flags, &failure) < 0 ||
	    intake_submit(volume->intake, &order, &failure) < 0)
		return library_fail(&failure, error);
	return 0;
}

static int start_with(struct lamina_volume *volume, struct order order, unsigned flags,
		      lamina_done_function *done, void *context, struct lamina_error **error)
{
	order.flags = REQUEST_MOVABLE;
	order.done = done;
	order.context = context;
	return start(volume, order, flags, error);
}

static void wake(void *context, const struct lamina_error *error)
{
	struct waiter *waiter = context;

	waiter->has_failed = error;
	if (error)
		waiter->failure = error->cause;
	sem_post(&waiter->finished);
}

static int start_and_wait(struct lamina_volume *volume, struct order order, unsigned flags,
			  struct lamina_error **error)
{
	struct waiter waiter;
	int status, cancellation;

	if (library_check_may_wait(&waiter.failure) < 0)
		return library_fail(&waiter.failure, error);
	order.done = wake;
	order.context = &waiter;
	sem_init(&waiter.finished, 0, 0);
	/* The worker would write to the stack of a thread that is gone. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	status = start(volume, order, flags, error);
	if (status == 0) {
		TEMP_FAILURE_RETRY(sem_wait(&waiter.finished));
		if (waiter.has_failed)
			status = library_fail(&waiter.failure, error);
	}
	pthread_setcancelstate(cancellation, NULL);
	sem_destroy(&waiter.finished);
	return status;
}

static struct order order_of(enum request_op op, const void *data, uint64_t length_bytes,
			     uint64_t offset_bytes)
{
	return (struct order){.op = op,
			      .data = (void *)data,
			      .length_bytes = length_bytes,
			      .offset_bytes = offset_bytes};
}

int lamina_volume_read(struct lamina_volume *volume, void *buffer, size_t length_bytes,
		       uint64_t offset_bytes, unsigned flags, struct lamina_error **error)
{
	return start_and_wait(volume, order_of(REQUEST_READ, buffer, length_bytes, offset_bytes),
			      flags, error);
}

int lamina_volume_write(struct lamina_volume *volume, const void *buffer, size_t length_bytes,
			uint64_t offset_bytes, unsigned flags, struct lamina_error **error)
{
	return start_and_wait(volume, order_of(REQUEST_WRITE, buffer, length_bytes, offset_bytes),
			      flags, error);
}

int lamina_volume_zero(struct lamina_volume *volume, uint64_t length_bytes, uint64_t offset_bytes,
		       unsigned flags, struct lamina_error **error)
{
	return start_and_wait(volume, order_of(REQUEST_ZERO, NULL, length_bytes, offset_bytes),
			      flags, error);
}

int lamina_volume_discard(struct lamina_volume *volume, uint64_t length_bytes,
			  uint64_t offset_bytes, unsigned flags, struct lamina_error **error)
{
	return start_and_wait(volume, order_of(REQUEST_DISCARD, NULL, length_bytes, offset_bytes),
			      flags, error);
}

int lamina_volume_flush(struct lamina_volume *volume, unsigned flags, struct lamina_error **error)
{
	return start_and_wait(volume, order_of(REQUEST_FLUSH, NULL, 0, 0), flags, error);
}

int lamina_volume_extent(struct lamina_volume *volume, uint64_t length_bytes, uint64_t offset_bytes,
			 uint64_t *extent_bytes, unsigned *extent_flags,
			 struct lamina_error **error)
{
	struct extent extent = {0};
	struct error failure;
	int status;

	if (length_bytes == 0) {
		error_format(&failure, ERROR_USAGE, "an empty range has no extent");
		return library_fail(&failure, error);
	}
	status = start_and_wait(
		volume, order_of(REQUEST_EXTENT, &extent, length_bytes, offset_bytes), 0, error);
	*extent_bytes = extent.length_bytes;
	*extent_flags =
		(extent.hole ? LAMINA_EXTENT_HOLE : 0U) | (extent.zero ? LAMINA_EXTENT_ZERO : 0U);
	return status;
}

int lamina_volume_start_read(struct lamina_volume *volume, void *buffer, size_t length_bytes,
			     uint64_t offset_bytes, unsigned flags, lamina_done_function *done,
			     void *context, struct lamina_error **error)
{
	return start_with(volume, order_of(REQUEST_READ, buffer, length_bytes, offset_bytes), flags,
			  done, context, error);
}

int lamina_volume_start_write(struct lamina_volume *volume, const void *buffer, size_t length_bytes,
			      uint64_t offset_bytes, unsigned flags, lamina_done_function *done,
			      void *context, struct lamina_error **error)
{
	return start_with(volume, order_of(REQUEST_WRITE, buffer, length_bytes, offset_bytes),
			  flags, done, context, error);
}

int lamina_volume_start_zero(struct lamina_volume *volume, uint64_t length_bytes,
			     uint64_t offset_bytes, unsigned flags, lamina_done_function *done,
			     void *context, struct lamina_error **error)
{
	return start_with(volume, order_of(REQUEST_ZERO, NULL, length_bytes, offset_bytes), flags,
			  done, context, error);
}

int lamina_volume_start_discard(struct lamina_volume *volume, uint64_t length_bytes,
				uint64_t offset_bytes, unsigned flags, lamina_done_function *done,
				void *context, struct lamina_error **error)
{
	return start_with(volume, order_of(REQUEST_DISCARD, NULL, length_bytes, offset_bytes),
			  flags, done, context, error);
}

int lamina_volume_start_flush(struct lamina_volume *volume, unsigned flags,
			      lamina_done_function *done, void *context,
			      struct lamina_error **error)
{
	return start_with(volume, order_of(REQUEST_FLUSH, NULL, 0, 0), flags, done, context, error);
}
