/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A few carriers take a job's errands one at a time, all on the request's worker. */
#include "target/array/internal.h"
#include "work/memory/buffers.h"

static void send_on(struct request *request, struct request *carrier, const struct errand *errand,
		    void (*done)(struct request *carrier))
{
	const struct array_member *member = &array_of(request)->spec.members[errand->spot.member];

	carrier->op = request->op;
	carrier->flags = request->flags & ~(unsigned)REQUEST_MOVABLE;
	carrier->offset_bytes =
		errand->length_bytes ? member->offset_bytes + errand->spot.offset_bytes : 0;
	carrier->length_bytes = errand->length_bytes;
	carrier->data = errand->data;
	carrier->done = done;
	carrier->owner = request;
	/* Only the first member may decline, while nothing has changed. */
	if (errand->spot.member)
		carrier->flags &= ~(unsigned)REQUEST_FAST;
	device_submit_timed(member->device, carrier,
			    carrier == request_lower(request) ? request->stopwatch : NULL);
}

void array_send(struct request *request, const struct errand *errand,
		void (*done)(struct request *lower))
{
	send_on(request, request_lower(request), errand, done);
}

static void errand_done(struct request *carrier);

static bool take_errand(struct request *request, unsigned seat)
{
	struct crew *crew = &state_of(request)->crew;
	struct request *carrier = request_lower(request);
	struct errand errand;

	if (!crew->job->next(request, seat, &errand))
		return false;
	if (seat)
		carrier = (void *)(crew->extra_carriers +
				   (seat - 1) * array_of(request)->carrier_bytes);
	crew->members[seat] = (uint8_t)errand.spot.member;
	crew->tags[seat] = (uint8_t)errand.tag;
	send_on(request, carrier, &errand, errand_done);
	return true;
}

static void disband(struct request *request)
{
	const struct crew *crew = &state_of(request)->crew;

	if (crew->extra_carriers)
		work_buffer_put(request->device->engine->buffers, crew->extra_carriers,
				crew->extra_carriers_bytes);
	crew->job->finished(request);
}

static void errand_done(struct request *carrier)
{
	struct request *request = carrier->owner;
	struct crew *crew = &state_of(request)->crew;
	unsigned seat = 0;

	if (carrier != request_lower(request))
		seat = 1 + (unsigned)((size_t)((char *)carrier - crew->extra_carriers) /
				      array_of(request)->carrier_bytes);
	crew->job->ended(request, carrier, crew->members[seat], crew->tags[seat]);
	if (!take_errand(request, seat) && !--crew->busy)
		disband(request);
}

void crew_start(struct request *request, const struct job *job, uint64_t seats)
{
	struct crew *crew = &state_of(request)->crew;

	seats = min_u64(seats, CREW_MAX);
	crew->job = job;
	crew->busy = 0;
	crew->extra_carriers_bytes = (seats - 1) * array_of(request)->carrier_bytes;
	crew->extra_carriers = seats > 1 ? work_buffer_get(request->device->engine->buffers,
							   crew->extra_carriers_bytes)
					 : NULL;
	while (crew->busy < (crew->extra_carriers ? seats : 1) && take_errand(request, crew->busy))
		crew->busy++;
	if (!crew->busy)
		disband(request);
}
