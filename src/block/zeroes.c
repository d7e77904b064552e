/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Makes ZERO work everywhere. The whole blocks in the range are offered to the device as they are;
 * the partial blocks at its ends, or all of it if the device declines, are written.
 * The same goes for the ends of a DISCARD, on a device that promises zeros after one.
 */
#include <errno.h>
#include <stdlib.h>

#include "block/adapters.h"

struct zeroes {
	struct device device;
	struct device *lower;
	uint64_t block_bytes;
	bool discards_to_zeros;
};

static struct zeroes *zeroes_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct zeroes, device);
}

static void write_zeros(struct request *request, uint64_t start_bytes, uint64_t end_bytes,
			void (*done)(struct request *lower))
{
	struct request *lower = request_clone(request, done);

	lower->op = REQUEST_WRITE;
	lower->flags &= REQUEST_FUA;
	lower->offset_bytes = start_bytes;
	lower->length_bytes = end_bytes - start_bytes;
	lower->data = request->device->engine->zeros;
	if (lower->length_bytes) {
		device_submit_timed(zeroes_of(request)->lower, lower, request->stopwatch);
	} else {
		lower->status = 0;
		done(lower);
	}
}

static void write_all(struct request *request)
{
	if (request->flags & REQUEST_FAST)
		request_complete(request, -EOPNOTSUPP);
	else
		write_zeros(request, request->offset_bytes, request_end(request), request_pass_up);
}

static void head_written(struct request *lower)
{
	struct request *request = lower->owner;

	if (lower->status)
		request_complete(request, lower->status);
	else
		write_zeros(request,
			    round_down(request_end(request), zeroes_of(request)->block_bytes),
			    request_end(request), request_pass_up);
}

static void blocks_zeroed(struct request *lower)
{
	struct request *request = lower->owner;

	if (lower->status == -EOPNOTSUPP)
		write_all(request);
	else if (lower->status)
		request_complete(request, lower->status);
	else
		write_zeros(request, request->offset_bytes, lower->offset_bytes, head_written);
}

static void zeroes_submit(struct device *device, struct request *request)
{
	const struct zeroes *zeroes = CONTAINER_OF(device, struct zeroes, device);
	uint64_t start_bytes = round_up(request->offset_bytes, zeroes->block_bytes);
	uint64_t end_bytes = round_down(request_end(request), zeroes->block_bytes);

	if (request->op != REQUEST_ZERO &&
	    !(request->op == REQUEST_DISCARD && zeroes->discards_to_zeros)) {
		device_forward(zeroes->lower, request);
	} else if (start_bytes >= end_bytes) {
		write_all(request);
	} else {
		struct request *lower = request_clone(request, blocks_zeroed);

		lower->offset_bytes = start_bytes;
		lower->length_bytes = end_bytes - start_bytes;
		device_submit_timed(zeroes->lower, lower, request->stopwatch);
	}
}

static int zeroes_close(struct device *device, struct error *error)
{
	struct zeroes *zeroes = CONTAINER_OF(device, struct zeroes, device);
	struct device *lower = zeroes->lower;

	free(zeroes);
	return device_close(lower, error);
}

static const struct device_ops zeroes_ops = {.submit = zeroes_submit, .close = zeroes_close};

struct device *zeroes_open(struct device *lower, const struct device *core, struct error *error)
{
	struct zeroes *zeroes = calloc(1, sizeof(*zeroes));

	if (!zeroes) {
		error_no_memory(error);
		return NULL;
	}
	device_init_on(&zeroes->device, &zeroes_ops, lower, 0);
	zeroes->lower = lower;
	zeroes->block_bytes = core->block_bytes;
	zeroes->discards_to_zeros = core->ops->discards_to_zeros;
	return &zeroes->device;
}
