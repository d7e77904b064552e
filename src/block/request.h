/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A request: one operation on one device.
 *
 * The submitter provides device->request_bytes of memory for it. That holds this structure, then
 * the device's state for the request, then a whole request for the device below, and so on down
 * the stack. So a request that maps one to one crosses any number of layers with no allocation.
 */
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

#include "work/tally.h"
#include "work/task.h"

enum request_op {
	REQUEST_READ,
	REQUEST_WRITE,	 /* Never changes the buffer. */
	REQUEST_FLUSH,	 /* Makes durable all that completed before it, whoever submitted that. */
	REQUEST_DISCARD, /* A hint, after which the range's contents are undefined. */
	REQUEST_ZERO, /* A device with no way but writing gives -EOPNOTSUPP and changes nothing. */
	REQUEST_EXTENT, /* Describes the start of the range, in request->extent. */
};

enum request_flag {
	REQUEST_FUA = 1 << 0,	     /* The change is durable on completion. */
	REQUEST_NO_HOLE = 1 << 1,    /* ZERO: keep the space allocated. */
	REQUEST_FAST = 1 << 2,	     /* ZERO: fail unless it is quicker than writing zeros. */
	REQUEST_MOVABLE = 1 << 3,    /* One of a stream: if it is costly, any worker may take it. */
	REQUEST_FLUSH_SOON = 1 << 4, /* WRITE: part of a long copy that ends in a flush. A hint. */
	/* One piece, for a line that has tag_bytes: in the buffer, its tags follow the data. */
	REQUEST_TAGGED = 1 << 5,
};

/* How long a request has stood in queues. It follows one chain of requests down the stack. */
struct stopwatch {
	struct tally waited_ns;
	struct tally waiting_since_ns; /* 0 while it is being worked on. */
};

/* A run of bytes that are alike. With no flag, nothing is promised. */
struct extent {
	uint64_t length_bytes; /* Above 0, and at most the request's length. */
	bool hole;	       /* No space is allocated. */
	bool zero;	       /* It reads as zeros. */
	bool damaged;	       /* Reading any block of it fails. */
};

struct request {
	/* Set by the submitter. Devices leave them alone. */
	alignas(16) enum request_op op;
	unsigned flags;
	uint64_t offset_bytes; /* FLUSH: 0. */
	uint64_t length_bytes; /* FLUSH: 0. Otherwise above 0. */
	void *data; /* READ and WRITE. Private memory: nothing else changes it meanwhile. */
	void (*done)(struct request *request);
	void *owner;
	uint64_t held_since_ns; /* Only from an export: when it joined a queue there, or 0. */
	struct sender *sender;	/* Only from an export: see export/port.h. May be NULL. */

	/* The result. After a failed READ, data must not be passed on. */
	struct extent extent;
	int status; /* 0, or a negative errno. -EBADMSG is data that failed verification. */

	/* Set by device_submit. */
	unsigned worker; /* Where done runs. */
	struct device *device;
	struct stopwatch *stopwatch; /* NULL unless a meter above is timing it. */

	struct work_task task; /* The device may use it, up to request_complete. */
};

static inline uint64_t request_end(const struct request *request)
{
	return request->offset_bytes + request->length_bytes;
}

/* Whether it can change the device's contents. */
static inline bool request_modifies(const struct request *request)
{
	return request->op == REQUEST_WRITE || request->op == REQUEST_DISCARD ||
	       request->op == REQUEST_ZERO;
}

void stopwatch_mark(struct stopwatch *stopwatch, bool waits);

/* For the statistics, by whoever holds the request: it is about to join a queue. */
static inline void request_waits(const struct request *request)
{
	if (request->stopwatch)
		stopwatch_mark(request->stopwatch, true);
}

/* Its turn has come. Harmless if it was not waiting. */
static inline void request_resumes(const struct request *request)
{
	if (request->stopwatch)
		stopwatch_mark(request->stopwatch, false);
}

/* The device's own memory for this request, uninitialised on arrival. */
static inline void *request_state(struct request *request)
{
	return request + 1;
}

static inline struct request *request_of_state(void *state)
{
	return (struct request *)state - 1;
}

/* The nested request for the device below. */
struct request *request_lower(struct request *request);

/* Makes the nested request a copy of this one, owned by it, for the device to adjust and submit. */
struct request *request_clone(struct request *request, void (*done)(struct request *lower));

/* A done function for request_clone: completes the owner with the clone's result. */
void request_pass_up(struct request *lower);

/* Any thread, once. The request's done runs on the submitting worker, never inside this call. */
void request_complete(struct request *request, int status);
