/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A flow: the requests of one connection or queue. Below an export all queues are first come, first
 * served. So while others are active, a flow sends no more than keeps the device busy, and the rest
 * wait here, where they delay nobody else. Alone, it is not held back at all.
 *
 * Small transfers, large ones, and zeroing or discarding each have a track, and count as others to
 * each other, since one mount or guest carries the requests of many programs.
 *
 * A flow belongs to one worker: every call is made there.
 */
#pragma once

#include "block/depth.h"
#include "export/port.h"
#include "work/task_list.h"

#define FLOW_TRACKS 3

/* What flows know of each other. Starts zeroed. Relaxed: these are only hints. */
struct crowd {
	_Atomic(const struct flow_track *) last_track;
	_Atomic uint64_t last_seen_ns;
	_Atomic uint64_t crowded_until_ns;
	struct depth_records records;
};

struct flow_track {
	struct depth depth;
	struct task_list waiting;
	uint64_t seen_ns; /* When it last showed itself to the crowd. */
};

struct flow {
	struct lamina_scheduler *scheduler;
	struct crowd *crowd;
	struct flow_track tracks[FLOW_TRACKS];
	uint64_t drained_ns; /* When its small track last became empty. */
};

/* A request's place in a flow. */
struct flow_ticket {
	struct work_task task;	  /* Its function is set by the owner. */
	struct flow_track *track; /* NULL unless it has entered one. */
	enum request_op op;
	uint64_t length_bytes;
	uint64_t started_ns;
	bool started_shallow;
	/*
	 * For the owner: it is one piece, alone in its track, and others are active. So it should
	 * run here, and not wait in a backlog behind their pieces.
	 */
	bool runs_here;
};

/* Any thread. */
void flow_init(struct flow *flow, const struct export_port *port);

/* Whether the request may start now. If not, the ticket's task runs when it may. */
bool flow_enter(struct flow *flow, struct flow_ticket *ticket, struct request *request);

/* The request has ended. Harmless on a zeroed ticket, or one that has left. */
void flow_leave(struct flow *flow, struct flow_ticket *ticket, bool succeeded);
