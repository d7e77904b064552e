/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/salvage.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define UNIT_MIN_BYTES 512

struct salvage {
	struct device device;
	struct device *lower;
	uint64_t unit_bytes;
	struct losses losses;
};

static struct salvage *salvage_of(struct device *device)
{
	return CONTAINER_OF(device, struct salvage, device);
}

static void unit_read(struct request *lower);

static void read_unit(struct request *request, uint64_t offset_bytes)
{
	const struct salvage *salvage = salvage_of(request->device);
	struct request *lower = request_clone(request, unit_read);
	uint64_t end_bytes = round_down(offset_bytes, salvage->unit_bytes) + salvage->unit_bytes;

	lower->offset_bytes = offset_bytes;
	lower->length_bytes = min_u64(end_bytes, request_end(request)) - offset_bytes;
	lower->data = (char *)request->data + (offset_bytes - request->offset_bytes);
	device_submit(salvage->lower, lower);
}

static void unit_read(struct request *lower)
{
	struct request *request = lower->owner;
	int status = lower->status;

	if (status && status != -ENOMEM) {
		memset(lower->data, 0, lower->length_bytes);
		status = losses_note(&salvage_of(request->device)->losses, lower->offset_bytes,
				     lower->length_bytes);
	}
	if (status || request_end(lower) == request_end(request))
		request_complete(request, status);
	else
		read_unit(request, request_end(lower));
}

static void whole_read(struct request *lower)
{
	if (lower->status)
		read_unit(lower->owner, lower->offset_bytes);
	else
		request_complete(lower->owner, 0);
}

/* What is known to be damaged becomes a hole, so that a copy need not try each block of it. */
static void extent_found(struct request *lower)
{
	struct request *request = lower->owner;

	if (!lower->status && lower->extent.damaged) {
		lower->status = losses_note(&salvage_of(request->device)->losses,
					    lower->offset_bytes, lower->extent.length_bytes);
		lower->extent = (struct extent){
			.length_bytes = lower->extent.length_bytes, .hole = true, .zero = true};
	} else if (lower->status == -EIO) {
		lower->status = 0;
		lower->extent = (struct extent){.length_bytes = lower->length_bytes};
	}
	request_pass_up(lower);
}

static void salvage_submit(struct device *device, struct request *request)
{
	struct device *lower = salvage_of(device)->lower;

	if (request->op == REQUEST_READ)
		device_submit(lower, request_clone(request, whole_read));
	else if (request->op == REQUEST_EXTENT)
		device_submit(lower, request_clone(request, extent_found));
	else
		device_forward(lower, request);
}

static int salvage_close(struct device *device, struct error *error)
{
	struct salvage *salvage = salvage_of(device);

	losses_release(&salvage->losses);
	free(salvage);
	return 0;
}

static const struct device_ops salvage_ops = {.submit = salvage_submit, .close = salvage_close};

struct device *salvage_open(struct device *lower, struct error *error)
{
	struct salvage *salvage = calloc(1, sizeof(*salvage));

	if (!salvage) {
		error_no_memory(error);
		return NULL;
	}
	device_init_on(&salvage->device, &salvage_ops, lower, 0);
	salvage->device.read_only = true;
	salvage->lower = lower;
	salvage->unit_bytes = max_u64(lower->natural_block_bytes, UNIT_MIN_BYTES);
	salvage->losses = LOSSES_NONE;
	return &salvage->device;
}

const struct lost_range *salvage_losses(struct device *device, size_t *count)
{
	struct salvage *salvage = salvage_of(device);

	losses_merge(&salvage->losses);
	*count = salvage->losses.count;
	return salvage->losses.ranges;
}
