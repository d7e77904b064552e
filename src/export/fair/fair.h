/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The fair layer: shares one device among clients, each of which sees a device of its own. */
#pragma once

#include "export/fair/policy.h"
#include "export/port.h"

/* lower is adapted, and outlives the layer. Not on a worker. */
struct fair *fair_open(struct device *lower, const struct fair_terms *terms, unsigned count,
		       struct error *error);

/* The device of the client with the terms of that index. It takes what an adapted one does. */
struct device *fair_device(struct fair *fair, unsigned index);

/* Any thread. Ends the limits and idle waits for good, so that what is queued drains quickly. */
void fair_lift(struct fair *fair);

/* The limiter's functions in export/port.h, for a client's device. Workers only. */
void fair_drain(struct device *device, struct sender *sender);
uint64_t fair_repaid_ns(struct device *device);

/* How the dispatcher has come to run. */
struct fair_counts {
	uint64_t kicks;	  /* New requests that called it at once. */
	uint64_t retries; /* Times that it was set to run after a delay. */
	uint64_t runs;
};

struct fair_counts fair_counts(struct fair *fair);

/* Not on a worker, with no request in flight. Closes the clients' devices. NULL is fine. */
void fair_close(struct fair *fair);
