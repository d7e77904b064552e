/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A worker's time has three parts: busy; stalled, which is idle with a client's request in flight;
 * and slack. The worker with the least slack decides, since one connection has only one.
 */
#include "export/control/bottleneck.h"

#include <stdarg.h>
#include <stdio.h>

#include "export/control/interval.h"
#include "util/macros.h"

#define SATURATED_SHARE 0.8
#define MOST_SHARE 0.5
/* A store with this many requests at once would go no faster with more. */
#define DEEP_REQUESTS 64

const char *const bottleneck_names[BOTTLENECK_KINDS] = {
	[BOTTLENECK_STORE] = "store",
	[BOTTLENECK_CPU] = "cpu",
	[BOTTLENECK_MEMORY] = "memory",
	[BOTTLENECK_CLIENT] = "client",
};

/* The shares are of the interval, unless they say otherwise. */
struct control_evidence {
	double busiest_share;
	size_t saturated_workers;
	double stalled_share, slack_share; /* Of the worker with the least slack. */
	double short_of_memory_share;
	bool has_requests;
	double queued_share;			   /* Of the clients' latency. */
	const struct meter_sample *client, *store; /* Those most waited for, or NULL. */
	const struct meter_sample *layer; /* The lowest that accounts for the stalls, or NULL. */
	double stores_share, store_depth;
};

static double larger(double a, double b)
{
	return a > b ? a : b;
}

static void weigh_workers(const struct sample *interval, struct control_evidence *evidence)
{
	evidence->slack_share = 1;
	for (size_t i = 0; i < interval->worker_count; i++) {
		const struct worker_sample *worker = &interval->workers[i];
		double busy = interval_share(interval, worker->busy_ns);
		double stalled = interval_share(interval, worker->stalled_ns);
		double slack = larger(0, 1 - busy - stalled);

		evidence->busiest_share = larger(evidence->busiest_share, busy);
		evidence->saturated_workers += busy >= SATURATED_SHARE;
		evidence->short_of_memory_share =
			larger(evidence->short_of_memory_share,
			       interval_share(interval, worker->short_of_memory_ns));
		if (slack < evidence->slack_share) {
			evidence->slack_share = slack;
			evidence->stalled_share = stalled;
		}
	}
}

static double summed_ns(const struct meter_sample *meter, enum latency_part part)
{
	double sum_ns = 0;

	for (unsigned op = 0; op < SAMPLE_OPS; op++)
		sum_ns += meter->ops[op].latency ? (double)meter->ops[op].latency[part].sum_ns : 0;
	return sum_ns;
}

static bool accounts_for_stalls(const struct control_evidence *evidence, double share)
{
	return share >= MOST_SHARE * evidence->stalled_share;
}

static const struct meter_sample *more_stalled(const struct meter_sample *so_far,
					       const struct meter_sample *meter)
{
	return so_far && so_far->stalled_ns >= meter->stalled_ns ? so_far : meter;
}

/* After the workers. */
static void weigh_meters(const struct sample *interval, struct control_evidence *evidence)
{
	double waiting_ns = 0, whole_ns = 0;

	for (size_t i = 0; i < interval->meter_count; i++) {
		const struct meter_sample *meter = &interval->meters[i];
		double share = interval_share(interval, meter->stalled_ns);

		if (meter->role == METER_CLIENT) {
			evidence->client = more_stalled(evidence->client, meter);
			evidence->has_requests |= sample_has_requests(meter);
			waiting_ns += summed_ns(meter, LATENCY_WAITING);
			whole_ns += summed_ns(meter, LATENCY_WHOLE);
		} else if (meter->role == METER_STORE) {
			evidence->store = more_stalled(evidence->store, meter);
			evidence->stores_share += share;
		} else if (accounts_for_stalls(evidence, share)) {
			evidence->layer = meter;
		}
	}
	/* If nothing completed, it stood in a queue or in the store. */
	evidence->queued_share = whole_ns > 0 ? waiting_ns / whole_ns : 1;
	if (!evidence->store)
		return;
	/* Little's law, which misses the requests that have yet to complete. */
	evidence->store_depth =
		larger(summed_ns(evidence->store, LATENCY_WHOLE) / (double)interval->uptime_ns,
		       (double)evidence->store->in_flight);
}

/* A deep queue fills any limit. It is to blame only if what it admits is all at the store. */
static bool lacks_memory(const struct sample *interval, const struct control_evidence *evidence)
{
	const struct memory_sample *layers = &interval->layer_memory;
	bool layers_are_full =
		(double)layers->used_bytes > SATURATED_SHARE * (double)layers->limit_bytes;

	return evidence->short_of_memory_share >= MOST_SHARE &&
	       evidence->store_depth < DEEP_REQUESTS &&
	       (evidence->queued_share < MOST_SHARE || layers_are_full);
}

PRINTF_LIKE(3, 4)
static struct bottleneck verdict(enum bottleneck_kind kind, const struct meter_sample *meter,
				 const char *format, ...)
{
	struct bottleneck bottleneck = {.kind = kind, .meter = meter};
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(bottleneck.reason, sizeof(bottleneck.reason), format, arguments);
	va_end(arguments);
	return bottleneck;
}

/* The requests stand at a store, in a layer, or else above all of those: in the fair layer. */
static struct bottleneck explain_stall(const struct sample *interval,
				       const struct control_evidence *evidence)
{
	bool at_stores = accounts_for_stalls(evidence, evidence->stores_share);

	if (!at_stores && evidence->layer)
		return verdict(BOTTLENECK_CPU, evidence->layer,
			       "waited for on other threads %.0f%% of the time",
			       100 * interval_share(interval, evidence->layer->stalled_ns));
	if (!at_stores)
		return verdict(BOTTLENECK_CLIENT, evidence->client,
			       "held back by its class, weight or limits");
	if (lacks_memory(interval, evidence))
		return verdict(BOTTLENECK_MEMORY, NULL,
			       "reached %.0f%% of the time; raise --memory",
			       100 * evidence->short_of_memory_share);
	return verdict(BOTTLENECK_STORE, evidence->store,
		       "waited for %.0f%% of the time, with %.0f in flight",
		       100 * interval_share(interval, evidence->store->stalled_ns),
		       larger(1, evidence->store_depth));
}

struct bottleneck bottleneck_find(const struct sample *interval)
{
	struct control_evidence evidence = {0};

	weigh_workers(interval, &evidence);
	weigh_meters(interval, &evidence);
	if (!evidence.has_requests)
		return verdict(BOTTLENECK_CLIENT, NULL, "no requests came, so the server is idle");
	if (evidence.saturated_workers)
		return verdict(BOTTLENECK_CPU, NULL,
			       "%zu of %zu workers saturated, the busiest at %.0f%%",
			       evidence.saturated_workers, interval->worker_count,
			       100 * evidence.busiest_share);
	if (evidence.stalled_share > evidence.slack_share)
		return explain_stall(interval, &evidence);
	if (evidence.short_of_memory_share >= MOST_SHARE)
		return verdict(BOTTLENECK_CLIENT, NULL,
			       "it is slow to take replies, or to send data");
	return verdict(BOTTLENECK_CLIENT, NULL, "the server had nothing to do %.0f%% of the time",
		       100 * evidence.slack_share);
}
