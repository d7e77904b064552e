/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Where an export meets the volume. */
#pragma once

#include <sys/queue.h>

#include "block/device.h"

/* One connection or queue, as its port's limiter knows it. It starts zeroed. */
struct sender {
	/* Constant. Whether its drain may take long. Its requests then point here. */
	bool can_wait;
	bool drains; /* Owner: the export. It must end false. */

	/* Owner: the limiter. The span of what others have changed since it went, if any. */
	uint64_t changed_start_bytes, changed_end_bytes;
	LIST_ENTRY(sender) link;
};

/* Constant. All that it points to outlives the export. */
struct export_port {
	struct device *device;	    /* Adapted. */
	struct work_budget *budget; /* Its part of the exports' memory, which no other port uses. */
	uint64_t budget_bytes;
	struct crowd *crowd; /* Shared by all whose requests can queue behind each other. */

	/* Optional: what holds this port's client back, and its functions for the two calls below.
	 */
	struct device *limiter;
	void (*drain)(struct device *limiter, struct sender *sender);
	uint64_t (*repaid_ns)(struct device *limiter);
};

/* With all of the exports' memory. */
static inline struct export_port export_port_whole(struct device *device, struct crowd *crowd)
{
	return (struct export_port){
		.device = device,
		.budget = device->engine->export_budget,
		.budget_bytes = device->engine->export_bytes,
		.crowd = crowd,
	};
}

/* Says whether a sender has gone and left requests, whose writes must not land over later ones. */
static inline void export_port_note_drain(const struct export_port *port, struct sender *sender,
					  bool drains)
{
	bool is_news = sender->drains != drains;

	sender->drains = drains;
	if (port->limiter && is_news)
		port->drain(port->limiter, sender);
}

/*
 * The drain of a sender that cannot wait runs ahead of its client's limits. Such a sender takes no
 * new request before this time, by which the limits have caught up.
 */
static inline uint64_t export_port_repaid_ns(const struct export_port *port)
{
	return port->limiter ? port->repaid_ns(port->limiter) : 0;
}
