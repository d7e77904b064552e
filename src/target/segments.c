/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A request is cut into parts, each for one lower device. A few lanes carry one part at a time,
 * all on the submitting worker. Only the first lane is certain, so nothing waits for memory.
 *
 * Reads and writes have a part for each chunk. Requests without data can be of any length, so they
 * have one for each leg: a range's chunks are adjacent there.
 */
#include "target/segments.h"

#include <errno.h>
#include <stdlib.h>

#include "work/memory/buffers.h"

#define LANES_MAX 16

struct segments {
	struct device device;
	struct segments_options options;
	size_t lane_bytes;
	/*
	 * The device is cut into about as many equal spans as it has segments. For each, and one
	 * more, this has the segment in which it starts: searching them all would miss the cache
	 * too often.
	 */
	unsigned span_shift;
	uint32_t first_in_span[];
};

/* What is left of a request. */
struct cursor {
	const struct segment *segment;
	uint64_t at_bytes;
	size_t turn; /* Legs of this segment that have had their part. In a flush, holders. */
};

struct part {
	struct device *device;
	uint64_t offset_bytes, length_bytes;
	uint64_t skipped_bytes; /* Of the request's data. */
};

struct segments_state {
	struct cursor cursor;
	int status; /* The first error. */
	unsigned lanes;
	char *extra_lanes;
	size_t extra_lanes_bytes;
};

static const struct segments *segments_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct segments, device);
}

static const struct segment *find_segment(const struct segments *layer, uint64_t at_bytes)
{
	const uint32_t *first = &layer->first_in_span[at_bytes >> layer->span_shift];
	size_t low = first[0], high = first[1];

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (layer->options.segments[middle].end_bytes <= at_bytes)
			low = middle + 1;
		else
			high = middle;
	}
	return &layer->options.segments[low];
}

static uint64_t start_of(const struct segments *layer, const struct segment *segment)
{
	return segment == layer->options.segments ? 0 : segment[-1].end_bytes;
}

/* How many of a segment's first bytes are on that leg. */
static uint64_t share_of(const struct segment *segment, unsigned leg, uint64_t bytes)
{
	uint64_t chunks, rows_bytes, next_leg;

	if (segment->leg_count == 1)
		return bytes;
	chunks = bytes / segment->chunk_bytes;
	rows_bytes = chunks / segment->leg_count * segment->chunk_bytes;
	next_leg = chunks % segment->leg_count;
	if (leg == next_leg)
		return rows_bytes + bytes % segment->chunk_bytes;
	return rows_bytes + (leg < next_leg ? segment->chunk_bytes : 0);
}

/* The reverse: where in the segment a byte of a leg's share is. */
static uint64_t place_of(const struct segment *segment, unsigned leg, uint64_t share_bytes)
{
	uint64_t row = share_bytes / segment->chunk_bytes;

	return (row * segment->leg_count + leg) * segment->chunk_bytes +
	       share_bytes % segment->chunk_bytes;
}

static unsigned leg_of(const struct segments *layer, const struct cursor *cursor)
{
	const struct segment *segment = cursor->segment;
	uint64_t chunk = (cursor->at_bytes - start_of(layer, segment)) / segment->chunk_bytes;

	return (unsigned)((chunk + cursor->turn) % segment->leg_count);
}

/* What the leg whose turn it is has of the range from the cursor to there. It may be nothing. */
static struct part part_until(const struct segments *layer, const struct cursor *cursor,
			      uint64_t end_bytes)
{
	const struct segment *segment = cursor->segment;
	const uint64_t start_bytes = start_of(layer, segment);
	const unsigned leg = leg_of(layer, cursor);
	const uint64_t before_bytes = share_of(segment, leg, cursor->at_bytes - start_bytes);

	return (struct part){
		.device = segment->legs[leg].device,
		.offset_bytes = segment->legs[leg].offset_bytes + before_bytes,
		.length_bytes = share_of(segment, leg, end_bytes - start_bytes) - before_bytes,
	};
}

static bool is_finished(const struct request *request, const struct cursor *cursor)
{
	if (request->op == REQUEST_FLUSH)
		return cursor->turn == segments_of(request)->options.holder_count;
	return cursor->at_bytes == request_end(request);
}

static struct part take_part(const struct request *request, struct cursor *cursor)
{
	const struct segments *layer = segments_of(request);
	const struct segment *segment = cursor->segment;
	uint64_t end_bytes = min_u64(segment->end_bytes, request_end(request));
	uint64_t chunk_end_bytes;
	struct part part;

	if (request->op == REQUEST_FLUSH)
		return (struct part){.device = layer->options.holders[cursor->turn++]};
	chunk_end_bytes = cursor->at_bytes + segment->chunk_bytes -
			  (cursor->at_bytes - start_of(layer, segment)) % segment->chunk_bytes;
	if (request->op == REQUEST_READ || request->op == REQUEST_WRITE)
		end_bytes = min_u64(end_bytes, chunk_end_bytes);
	part = part_until(layer, cursor, end_bytes);
	part.skipped_bytes = cursor->at_bytes - request->offset_bytes;

	if (chunk_end_bytes + cursor->turn * segment->chunk_bytes < end_bytes &&
	    ++cursor->turn < segment->leg_count)
		return part;
	*cursor = (struct cursor){segment + (end_bytes == segment->end_bytes), end_bytes, 0};
	return part;
}

static void submit_part(struct request *request, struct request *lane, struct part part,
			void (*done)(struct request *lane))
{
	bool has_data = request->op == REQUEST_READ || request->op == REQUEST_WRITE;

	lane->op = request->op;
	lane->flags = request->flags & ~(unsigned)REQUEST_MOVABLE;
	lane->offset_bytes = part.offset_bytes;
	lane->length_bytes = part.length_bytes;
	lane->data = has_data ? (char *)request->data + part.skipped_bytes : NULL;
	lane->done = done;
	lane->owner = request;
	device_submit_timed(part.device, lane,
			    lane == request_lower(request) ? request->stopwatch : NULL);
}

static void part_done(struct request *lane)
{
	struct request *request = lane->owner;
	struct segments_state *state = request_state(request);

	if (!state->status)
		state->status = lane->status;
	/* One device's failure is no reason to leave the others' writes in doubt. */
	if ((!state->status || request->op == REQUEST_FLUSH) &&
	    !is_finished(request, &state->cursor)) {
		submit_part(request, lane, take_part(request, &state->cursor), part_done);
		return;
	}
	if (--state->lanes)
		return;
	if (state->extra_lanes)
		work_buffer_put(request->device->engine->buffers, state->extra_lanes,
				state->extra_lanes_bytes);
	request_complete(request, state->status);
}

/* The first part has been taken, and it is not the last. */
static void start_lanes(struct request *request, struct part first)
{
	const struct segments *layer = segments_of(request);
	struct segments_state *state = request_state(request);
	struct cursor ahead = state->cursor;
	unsigned extra = 0;

	do
		take_part(request, &ahead);
	while (++extra < LANES_MAX - 1 && !is_finished(request, &ahead));
	state->extra_lanes_bytes = extra * layer->lane_bytes;
	state->extra_lanes =
		work_buffer_get(layer->device.engine->buffers, state->extra_lanes_bytes);
	if (!state->extra_lanes)
		extra = 0;
	state->status = 0;
	state->lanes = extra + 1;

	submit_part(request, request_lower(request), first, part_done);
	for (unsigned i = 0; i < extra; i++)
		submit_part(request,
			    (struct request *)(void *)(state->extra_lanes + i * layer->lane_bytes),
			    take_part(request, &state->cursor), part_done);
}

static bool are_alike(const struct extent *a, const struct extent *b)
{
	return a->hole == b->hole && a->zero == b->zero && a->damaged == b->damaged;
}

/* An extent stays in one segment, and ends at the first place where any leg changes. */
static void leg_described(struct request *lane)
{
	struct request *request = lane->owner;
	const struct segments *layer = segments_of(request);
	struct cursor *cursor = &((struct segments_state *)request_state(request))->cursor;
	const struct segment *segment = cursor->segment;
	const unsigned leg = leg_of(layer, cursor);
	uint64_t end_bytes = request->offset_bytes + request->extent.length_bytes;
	uint64_t alike_bytes = lane->offset_bytes - segment->legs[leg].offset_bytes;
	struct part next;

	if (lane->status) {
		request_complete(request, lane->status);
		return;
	}
	if (cursor->turn == 0)
		request->extent = lane->extent;
	if (are_alike(&request->extent, &lane->extent))
		alike_bytes += lane->extent.length_bytes;
	end_bytes =
		min_u64(end_bytes, start_of(layer, segment) + place_of(segment, leg, alike_bytes));
	request->extent.length_bytes = end_bytes - request->offset_bytes;

	cursor->turn++;
	next = part_until(layer, cursor, end_bytes);
	if (cursor->turn < segment->leg_count && next.length_bytes)
		submit_part(request, lane, next, leg_described);
	else
		request_complete(request, 0);
}

static void segments_submit(struct device *device, struct request *request)
{
	const struct segments *layer = CONTAINER_OF(device, struct segments, device);
	struct cursor *cursor = &((struct segments_state *)request_state(request))->cursor;
	const struct segment *segment = find_segment(layer, request->offset_bytes);
	struct part part;

	/* The usual case, which needs no division and no state. */
	if (request->op != REQUEST_FLUSH && segment->leg_count == 1 &&
	    request_end(request) <= segment->end_bytes) {
		struct request *lower = request_clone(request, request_pass_up);

		lower->offset_bytes += segment->legs->offset_bytes - start_of(layer, segment);
		device_submit(segment->legs->device, lower);
		return;
	}
	*cursor = (struct cursor){segment, request->offset_bytes, 0};
	if (is_finished(request, cursor)) {
		request_complete(request, 0);
		return;
	}
	if (request->op == REQUEST_EXTENT) {
		uint64_t end_bytes = min_u64(segment->end_bytes, request_end(request));

		request->extent.length_bytes = end_bytes - request->offset_bytes;
		submit_part(request, request_lower(request), part_until(layer, cursor, end_bytes),
			    leg_described);
		return;
	}
	part = take_part(request, cursor);
	if (is_finished(request, cursor))
		submit_part(request, request_lower(request), part, request_pass_up);
	/* It must fail with nothing changed, which is too late once a second part declines. */
	else if (request->op == REQUEST_ZERO && (request->flags & REQUEST_FAST))
		request_complete(request, -EOPNOTSUPP);
	else
		start_lanes(request, part);
}

static int segments_close(struct device *device, struct error *error)
{
	free(CONTAINER_OF(device, struct segments, device));
	return 0;
}

static const struct device_ops segments_ops = {
	.kind = "table",
	.submit = segments_submit,
	.close = segments_close,
};

static void take_on(struct segments *layer, const struct device *lower)
{
	struct device *device = &layer->device;

	device->natural_block_bytes =
		(uint32_t)max_u64(device->natural_block_bytes, lower->natural_block_bytes);
	device->cost_ns_per_kib =
		(uint32_t)max_u64(device->cost_ns_per_kib, lower->cost_ns_per_kib);
	device->read_only |= lower->read_only;
	device->discards |= lower->discards;
	layer->lane_bytes = max_u64(layer->lane_bytes, lower->request_bytes);
}

static void index_spans(struct segments *layer)
{
	const uint64_t last_bytes = layer->device.size_bytes - 1;
	uint32_t index = 0;

	while (last_bytes >> layer->span_shift >= layer->options.segment_count)
		layer->span_shift++;
	for (uint64_t span = 0; span <= (last_bytes >> layer->span_shift) + 1; span++) {
		uint64_t start_bytes = min_u64(span << layer->span_shift, last_bytes);

		while (layer->options.segments[index].end_bytes <= start_bytes)
			index++;
		layer->first_in_span[span] = index;
	}
}

struct device *segments_open(const struct segments_options *options, struct error *error)
{
	const struct segment *last = &options->segments[options->segment_count - 1];
	struct segments *layer =
		calloc(1, sizeof(*layer) + (options->segment_count + 1) * sizeof(uint32_t));

	if (!layer) {
		error_no_memory(error);
		return NULL;
	}
	device_init(&layer->device, &segments_ops, last->legs->device->engine, options->name,
		    sizeof(struct segments_state));
	layer->device.size_bytes = last->end_bytes;
	layer->options = *options;
	index_spans(layer);
	for (const struct segment *segment = options->segments; segment <= last; segment++) {
		for (unsigned i = 0; i < segment->leg_count; i++)
			take_on(layer, segment->legs[i].device);
	}
	for (size_t i = 0; i < options->holder_count; i++)
		layer->lane_bytes = max_u64(layer->lane_bytes, options->holders[i]->request_bytes);
	layer->device.request_bytes += (uint32_t)layer->lane_bytes;
	layer->lane_bytes = round_up(layer->lane_bytes, CACHE_LINE_BYTES);
	return &layer->device;
}
