/* SPDX-License-Identifier: GPL-2.0-or-later */
/* All that a metered engine has counted since it started. docs/reference/monitoring.md defines the
 * terms. */
#pragma once

#include <stddef.h>

#include "stats/figures.h"
#include "stats/histogram.h"

/* One for each enum request_op, in its order. */
#define SAMPLE_OPS 6

enum meter_role {
	METER_CLIENT,
	METER_LAYER,
	METER_STORE,
	METER_ROLES
};

enum latency_part {
	LATENCY_WHOLE,
	LATENCY_WAITING,
	LATENCY_WORKING,
	LATENCY_PARTS
};

struct op_sample {
	uint64_t requests; /* Completed, with or without an error. */
	uint64_t bytes;	   /* Of those without. */
	uint64_t errors;
	struct histogram *latency; /* One for each part, or NULL if nothing was timed. */
};

struct meter_sample {
	uint64_t id; /* Rises in the order of opening. */
	enum meter_role role;
	char *kind, *name; /* Any bytes. */
	uint64_t in_flight;
	uint64_t stalled_ns; /* Summed over workers: idle, with a request in flight here. */
	struct op_sample ops[SAMPLE_OPS];
	struct figures figures;
};

struct worker_sample {
	uint64_t busy_ns;
	uint64_t stalled_ns; /* Summed over clients: idle, with a request of theirs in flight. */
	uint64_t short_of_memory_ns;
	uint64_t inline_tasks, handed_tasks, stolen_tasks, wakeups;
};

struct memory_sample {
	uint64_t limit_bytes, used_bytes;
};

struct sample {
	uint64_t started_ns; /* On the monotonic clock: it tells one server from the next. */
	uint64_t uptime_ns;
	struct memory_sample export_memory, layer_memory;
	struct worker_sample *workers;
	size_t worker_count;
	struct meter_sample *meters; /* The newest first, which is from the clients downward. */
	size_t meter_count;
};

/* Zeroed, with that many of each. NULL if out of memory. */
struct sample *sample_new(size_t worker_count, size_t meter_count);

/* With all that it points to. NULL is fine. */
void sample_free(struct sample *sample);

/* Completed or in flight. */
bool sample_has_requests(const struct meter_sample *meter);

/* Gives the op its histograms, empty. False if out of memory. */
bool sample_add_latency(struct op_sample *op);

/*
 * The meter of that id, or NULL. For a walk through the ids in falling order: position starts at 0,
 * and is kept between the calls.
 */
const struct meter_sample *sample_find(const struct sample *sample, uint64_t id, size_t *position);
