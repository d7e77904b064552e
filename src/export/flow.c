/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/flow.h"

#include "work/loop.h"

#define SMALL_MAX_BYTES (32 * KIB)
/* The split adapter has about this many pieces of one request in flight. */
#define REQUEST_PIECES_MAX 16
#define SMALL_DEPTH_LEAST 16
#define LARGE_DEPTH_LEAST 8
#define DEPTH_MOST 1024

/* A busy track writes to the crowd only this often. */
#define SHOW_PERIOD_NS (10 * NS_PER_MS)
#define CROWDED_NS NS_PER_S
/* A client that sends its next small request this soon is waiting for each answer. */
#define EAGER_NS (100 * NS_PER_US)
#define STAY_FREE_NS NS_PER_MS

enum {
	TRACK_SMALL,
	TRACK_LARGE,
	TRACK_SPACE
};

void flow_init(struct flow *flow, const struct export_port *port)
{
	*flow = (struct flow){.scheduler = port->device->engine->scheduler, .crowd = port->crowd};
	for (unsigned i = 0; i < FLOW_TRACKS; i++)
		flow->tracks[i].depth = (struct depth){
			.least = i == TRACK_SMALL ? SMALL_DEPTH_LEAST : LARGE_DEPTH_LEAST,
			.most = DEPTH_MOST,
		};
}

static struct flow_track *track_for(struct flow *flow, enum request_op op, uint64_t length_bytes)
{
	if (op == REQUEST_READ || op == REQUEST_WRITE)
		return &flow->tracks[length_bytes <= SMALL_MAX_BYTES ? TRACK_SMALL : TRACK_LARGE];
	return op == REQUEST_ZERO || op == REQUEST_DISCARD ? &flow->tracks[TRACK_SPACE] : NULL;
}

static unsigned pieces_of(const struct flow_ticket *ticket)
{
	if (ticket->op == REQUEST_DISCARD)
		return 1;
	return (unsigned)min_u64(REQUEST_PIECES_MAX,
				 round_up(ticket->length_bytes, DEVICE_PIECE_BYTES) /
					 DEVICE_PIECE_BYTES);
}

static void show(struct crowd *crowd, struct flow_track *track, uint64_t now_ns)
{
	const struct flow_track *last_track =
		atomic_exchange_explicit(&crowd->last_track, track, memory_order_relaxed);
	uint64_t last_seen_ns =
		atomic_exchange_explicit(&crowd->last_seen_ns, now_ns, memory_order_relaxed);

	track->seen_ns = now_ns;
	if (last_track && last_track != track && now_ns < last_seen_ns + CROWDED_NS)
		atomic_store_explicit(&crowd->crowded_until_ns, now_ns + CROWDED_NS,
				      memory_order_relaxed);
}

static bool is_crowded(const struct flow *flow, uint64_t now_ns)
{
	return now_ns < atomic_load_explicit(&flow->crowd->crowded_until_ns, memory_order_relaxed);
}

static bool has_room(struct flow *flow, struct flow_track *track, uint64_t now_ns)
{
	if (now_ns - track->seen_ns >= SHOW_PERIOD_NS)
		show(flow->crowd, track, now_ns);
	return !depth_is_full(&track->depth) || !is_crowded(flow, now_ns);
}

static void start(struct flow_ticket *ticket, uint64_t now_ns)
{
	ticket->started_shallow = ticket->track->depth.in_flight < ticket->track->depth.least;
	ticket->track->depth.in_flight += pieces_of(ticket);
	ticket->started_ns = now_ns;
}

bool flow_enter(struct flow *flow, struct flow_ticket *ticket, struct request *request)
{
	struct flow_track *track = ticket->track =
		track_for(flow, request->op, request->length_bytes);
	uint64_t now_ns;

	ticket->runs_here = false;
	request->held_since_ns = 0;
	if (!track)
		return true;
	ticket->op = request->op;
	ticket->length_bytes = request->length_bytes;
	now_ns = work_now_ns(flow->scheduler);
	if (track->waiting.first || !has_room(flow, track, now_ns)) {
		request->held_since_ns = now_ns;
		task_list_append(&track->waiting, &ticket->task);
		return false;
	}
	ticket->runs_here = !track->depth.in_flight &&
			    request->length_bytes <= DEVICE_PIECE_BYTES && is_crowded(flow, now_ns);
	if (ticket->runs_here && track == &flow->tracks[TRACK_SMALL] &&
	    now_ns - flow->drained_ns < EAGER_NS)
		work_stay_free(now_ns + STAY_FREE_NS);
	start(ticket, now_ns);
	return true;
}

/* A flood's pieces take turns, so its requests are all slow, and none of them may set a record. */
static void judge(struct flow *flow, const struct flow_ticket *ticket, uint64_t latency_ns)
{
	struct depth_records *records = &flow->crowd->records;
	struct depth *depth = &ticket->track->depth;

	if (ticket->started_shallow && depth->in_flight - pieces_of(ticket) < depth->least)
		depth_record(records, ticket->op, ticket->length_bytes, latency_ns);
	depth_adjust(depth, pieces_of(ticket),
		     depth_is_late(records, ticket->op, ticket->length_bytes, latency_ns));
}

void flow_leave(struct flow *flow, struct flow_ticket *ticket, bool succeeded)
{
	struct flow_track *track = ticket->track;
	uint64_t now_ns;

	if (!track)
		return;
	now_ns = work_now_ns(flow->scheduler);
	if (succeeded)
		judge(flow, ticket, now_ns - ticket->started_ns);
	track->depth.in_flight -= pieces_of(ticket);
	ticket->track = NULL;
	if (track == &flow->tracks[TRACK_SMALL] && !track->depth.in_flight)
		flow->drained_ns = now_ns;
	while (track->waiting.first && has_room(flow, track, now_ns)) {
		struct work_task *task = task_list_pop(&track->waiting);

		start(CONTAINER_OF(task, struct flow_ticket, task), now_ns);
		work_defer(task);
	}
}
