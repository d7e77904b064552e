/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A request is cut into parts, each for one lower device. A few carriers take one part at a time,
 * all on the submitting worker. Only the first carrier is certain, so nothing waits for memory.
 */
#include "block/fan_out.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "work/memory/buffers.h"

#define CARRIERS_MAX 16

struct fan_out {
	struct device device;
	struct device_ops ops;
	struct fan_out_options options;
	size_t carrier_bytes;
	struct device zeros, failures; /* For the places that have no device. */
};

/* What is left of a request. */
struct cursor {
	uint64_t at_bytes;
	uint64_t span_end_bytes; /* While the stripes of a span take their turns. */
	size_t turn;		 /* Stripes that have had their part. In a flush, holders. */
};

struct fan_out_part {
	struct device *device;
	uint64_t offset_bytes, length_bytes;
	uint64_t skipped_bytes; /* Of the request's data. */
};

struct fan_out_state {
	struct cursor cursor;
	int status; /* The first error. */
	unsigned carriers;
	char *extra_carriers;
	size_t extra_carriers_bytes;
};

static struct fan_out *fan_out_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct fan_out, device);
}

static struct place locate(struct fan_out *fan_out, uint64_t offset_bytes)
{
	struct place place = fan_out->options.locate(fan_out->options.context, offset_bytes);

	if (!place.device) {
		place.device = place.fails ? &fan_out->failures : &fan_out->zeros;
		place.offset_bytes = offset_bytes;
	}
	return place;
}

/* How many of the bytes that start at a place are on the same stripe. */
static uint64_t share_of(const struct place *place, uint64_t bytes)
{
	const uint64_t row_bytes = place->stripes * place->chunk_bytes;

	if (bytes <= place->length_bytes || place->stripes <= 1)
		return min_u64(bytes, place->length_bytes);
	bytes -= place->length_bytes;
	return place->length_bytes + bytes / row_bytes * place->chunk_bytes +
	       max_u64(bytes % row_bytes + place->chunk_bytes, row_bytes) - row_bytes;
}

/* The reverse: how far from a place that byte of its stripe's share is. */
static uint64_t distance_of(const struct place *place, uint64_t share_bytes)
{
	if (share_bytes < place->length_bytes || place->stripes <= 1)
		return share_bytes;
	return share_bytes + ((share_bytes - place->length_bytes) / place->chunk_bytes + 1) *
				     (place->stripes - 1) * place->chunk_bytes;
}

static bool has_data(const struct request *request)
{
	return request->op == REQUEST_READ || request->op == REQUEST_WRITE;
}

static bool is_finished(const struct request *request, const struct cursor *cursor)
{
	if (request->op == REQUEST_FLUSH)
		return cursor->turn == fan_out_of(request)->options.holder_count;
	return cursor->at_bytes == request_end(request);
}

static struct fan_out_part take_part(const struct request *request, struct cursor *cursor)
{
	struct fan_out *fan_out = fan_out_of(request);
	const uint64_t at_bytes = cursor->at_bytes;
	struct place place;
	struct fan_out_part part;

	if (request->op == REQUEST_FLUSH)
		return (struct fan_out_part){.device = fan_out->options.holders[cursor->turn++]};
	place = locate(fan_out, at_bytes);
	if (cursor->turn == 0) {
		bool spans = place.stripes > 1 && !has_data(request);

		cursor->span_end_bytes =
			at_bytes + min_u64(spans ? place.span_bytes : place.length_bytes,
					   request_end(request) - at_bytes);
	}
	part = (struct fan_out_part){place.device, place.offset_bytes,
				     share_of(&place, cursor->span_end_bytes - at_bytes),
				     at_bytes - request->offset_bytes};
	if (place.length_bytes < cursor->span_end_bytes - at_bytes &&
	    ++cursor->turn < place.stripes)
		cursor->at_bytes += place.length_bytes;
	else
		*cursor = (struct cursor){.at_bytes = cursor->span_end_bytes};
	return part;
}

static void submit_part(struct request *request, struct request *carrier, struct fan_out_part part,
			void (*done)(struct request *carrier))
{
	carrier->op = request->op;
	carrier->flags = request->flags & ~(unsigned)REQUEST_MOVABLE;
	carrier->offset_bytes = part.offset_bytes;
	carrier->length_bytes = part.length_bytes;
	carrier->data = has_data(request) ? (char *)request->data + part.skipped_bytes : NULL;
	carrier->done = done;
	carrier->owner = request;
	device_submit_timed(part.device, carrier,
			    carrier == request_lower(request) ? request->stopwatch : NULL);
}

static void part_done(struct request *carrier)
{
	struct request *request = carrier->owner;
	struct fan_out_state *state = request_state(request);

	if (!state->status)
		state->status = carrier->status;
	/* One device's failure is no reason to leave the others' writes in doubt. */
	if ((!state->status || request->op == REQUEST_FLUSH) &&
	    !is_finished(request, &state->cursor)) {
		submit_part(request, carrier, take_part(request, &state->cursor), part_done);
		return;
	}
	if (--state->carriers)
		return;
	if (state->extra_carriers)
		work_buffer_put(request->device->engine->buffers, state->extra_carriers,
				state->extra_carriers_bytes);
	request_complete(request, state->status);
}

/* The first part has been taken, and it is not the last. */
static void start_carriers(struct request *request, struct fan_out_part first)
{
	const struct fan_out *fan_out = fan_out_of(request);
	struct fan_out_state *state = request_state(request);
	struct cursor ahead = state->cursor;
	unsigned extra = 0;

	do
		take_part(request, &ahead);
	while (++extra < CARRIERS_MAX - 1 && !is_finished(request, &ahead));
	state->extra_carriers_bytes = extra * fan_out->carrier_bytes;
	state->extra_carriers =
		work_buffer_get(fan_out->device.engine->buffers, state->extra_carriers_bytes);
	if (!state->extra_carriers)
		extra = 0;
	state->status = 0;
	state->carriers = extra + 1;

	submit_part(request, request_lower(request), first, part_done);
	for (unsigned i = 0; i < extra; i++)
		submit_part(request, (void *)(state->extra_carriers + i * fan_out->carrier_bytes),
			    take_part(request, &state->cursor), part_done);
}

static bool are_alike(const struct extent *a, const struct extent *b)
{
	return a->hole == b->hole && a->zero == b->zero && a->damaged == b->damaged;
}

static void stripe_described(struct request *carrier);

static void describe_stripe(struct request *request, const struct cursor *cursor)
{
	const struct place place = locate(fan_out_of(request), cursor->at_bytes);
	const struct fan_out_part part = {
		.device = place.device,
		.offset_bytes = place.offset_bytes,
		.length_bytes = share_of(&place, cursor->span_end_bytes - cursor->at_bytes)};

	submit_part(request, request_lower(request), part, stripe_described);
}

/* An extent stays in one run or span, and ends at the first byte where any stripe changes. */
static void stripe_described(struct request *carrier)
{
	struct request *request = carrier->owner;
	struct cursor *cursor = &((struct fan_out_state *)request_state(request))->cursor;
	const struct place place = locate(fan_out_of(request), cursor->at_bytes);
	uint64_t alike_bytes = 0;

	if (carrier->status) {
		request_complete(request, carrier->status);
		return;
	}
	if (cursor->turn == 0)
		request->extent = carrier->extent;
	if (are_alike(&request->extent, &carrier->extent))
		alike_bytes = distance_of(&place, carrier->extent.length_bytes);
	cursor->span_end_bytes = min_u64(cursor->span_end_bytes, cursor->at_bytes + alike_bytes);
	request->extent.length_bytes = cursor->span_end_bytes - request->offset_bytes;

	cursor->at_bytes += place.length_bytes;
	if (++cursor->turn < place.stripes && cursor->at_bytes < cursor->span_end_bytes)
		describe_stripe(request, cursor);
	else
		request_complete(request, 0);
}

static void fan_out_submit(struct device *device, struct request *request)
{
	struct cursor *cursor = &((struct fan_out_state *)request_state(request))->cursor;
	struct place place = {0};
	struct fan_out_part part;

	if (request->op != REQUEST_FLUSH)
		place = locate(fan_out_of(request), request->offset_bytes);
	/* The usual case, which needs no state. */
	if (place.device && request->length_bytes <= place.length_bytes) {
		struct request *lower = request_clone(request, request_pass_up);

		lower->offset_bytes = place.offset_bytes;
		device_submit_timed(place.device, lower, request->stopwatch);
		return;
	}
	*cursor = (struct cursor){.at_bytes = request->offset_bytes};
	if (is_finished(request, cursor)) {
		request_complete(request, 0);
		return;
	}
	if (request->op == REQUEST_EXTENT) {
		cursor->span_end_bytes = request->offset_bytes +
					 min_u64(max_u64(place.span_bytes, place.length_bytes),
						 request->length_bytes);
		describe_stripe(request, cursor);
		return;
	}
	part = take_part(request, cursor);
	if (is_finished(request, cursor))
		submit_part(request, request_lower(request), part, request_pass_up);
	/* It must fail with nothing changed, which is too late once a second part declines. */
	else if (request->op == REQUEST_ZERO && (request->flags & REQUEST_FAST))
		request_complete(request, -EOPNOTSUPP);
	else
		start_carriers(request, part);
}

static void zeros_submit(struct device *device, struct request *request)
{
	if (request->op == REQUEST_READ)
		memset(request->data, 0, request->length_bytes);
	request->extent =
		(struct extent){.length_bytes = request->length_bytes, .hole = true, .zero = true};
	request_complete(request, 0);
}

static void failures_submit(struct device *device, struct request *request)
{
	request->extent = (struct extent){.length_bytes = request->length_bytes, .damaged = true};
	request_complete(request, request->op == REQUEST_EXTENT ? 0 : -EIO);
}

static int fan_out_close(struct device *device, struct error *error)
{
	free(CONTAINER_OF(device, struct fan_out, device));
	return 0;
}

static void take_on(struct fan_out *fan_out, const struct device *lower)
{
	struct device *device = &fan_out->device;

	device->natural_block_bytes =
		(uint32_t)max_u64(device->natural_block_bytes, lower->natural_block_bytes);
	device->cost_ns_per_kib =
		(uint32_t)max_u64(device->cost_ns_per_kib, lower->cost_ns_per_kib);
	device->read_only |= lower->read_only;
	device->discards |= lower->discards;
	fan_out->carrier_bytes = max_u64(fan_out->carrier_bytes, lower->request_bytes);
}

struct device *fan_out_open(struct engine *engine, const struct fan_out_options *options,
			    struct error *error)
{
	static const struct device_ops zeros_ops = {.submit = zeros_submit};
	static const struct device_ops failures_ops = {.submit = failures_submit};
	struct fan_out *fan_out = calloc(1, sizeof(*fan_out));

	if (!fan_out) {
		(void)error_no_memory(error);
		return NULL;
	}
	fan_out->options = *options;
	fan_out->ops = (struct device_ops){
		.kind = options->kind, .submit = fan_out_submit, .close = fan_out_close};
	device_init(&fan_out->device, &fan_out->ops, engine, options->name,
		    sizeof(struct fan_out_state));
	device_init(&fan_out->zeros, &zeros_ops, engine, options->name, 0);
	device_init(&fan_out->failures, &failures_ops, engine, options->name, 0);
	fan_out->device.size_bytes = options->size_bytes;
	fan_out->zeros.size_bytes = fan_out->failures.size_bytes = options->size_bytes;
	take_on(fan_out, &fan_out->zeros);
	for (size_t i = 0; i < options->lower_count; i++)
		take_on(fan_out, options->lowers[i]);
	for (size_t i = 0; i < options->holder_count; i++)
		fan_out->carrier_bytes =
			max_u64(fan_out->carrier_bytes, options->holders[i]->request_bytes);
	fan_out->device.request_bytes += (uint32_t)fan_out->carrier_bytes;
	fan_out->carrier_bytes = round_up(fan_out->carrier_bytes, CACHE_LINE_BYTES);
	return &fan_out->device;
}
