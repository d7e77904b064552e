/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/control/interval.h"

#include <string.h>

#include "export/control/terms.h"
#include "util/macros.h"

static uint64_t rise(uint64_t before, uint64_t after)
{
	return after - min_u64(before, after);
}

static bool subtract_op(struct op_sample *change, const struct op_sample *before,
			const struct op_sample *after)
{
	static const struct histogram empty;

	change->requests = rise(before->requests, after->requests);
	change->bytes = rise(before->bytes, after->bytes);
	change->errors = rise(before->errors, after->errors);
	if (!after->latency)
		return true;
	if (!sample_add_latency(change))
		return false;
	for (unsigned part = 0; part < LATENCY_PARTS; part++) {
		const struct histogram *old = before->latency ? &before->latency[part] : &empty;
		const struct histogram *new = &after->latency[part];

		change->latency[part].sum_ns = new->sum_ns - old->sum_ns;
		for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
			change->latency[part].counts[i] = rise(old->counts[i], new->counts[i]);
	}
	return true;
}

static bool subtract_meter(struct meter_sample *change, const struct meter_sample *before,
			   const struct meter_sample *after)
{
	*change = (struct meter_sample){
		.id = after->id,
		.role = after->role,
		.kind = strdup(after->kind),
		.name = strdup(after->name),
		.in_flight = after->in_flight,
		.stalled_ns = rise(before->stalled_ns, after->stalled_ns),
		.figures = after->figures,
	};
	for (unsigned i = 0; i < FIGURE_COUNT; i++) {
		if (figure_terms[i].is_total)
			change->figures.values[i] =
				rise(before->figures.values[i], after->figures.values[i]);
	}
	for (unsigned op = 0; op < SAMPLE_OPS; op++) {
		if (!subtract_op(&change->ops[op], &before->ops[op], &after->ops[op]))
			return false;
	}
	return change->kind && change->name;
}

static struct worker_sample subtract_worker(const struct worker_sample *before,
					    const struct worker_sample *after)
{
	return (struct worker_sample){
		.busy_ns = rise(before->busy_ns, after->busy_ns),
		.stalled_ns = rise(before->stalled_ns, after->stalled_ns),
		.short_of_memory_ns = rise(before->short_of_memory_ns, after->short_of_memory_ns),
		.inline_tasks = rise(before->inline_tasks, after->inline_tasks),
		.handed_tasks = rise(before->handed_tasks, after->handed_tasks),
		.stolen_tasks = rise(before->stolen_tasks, after->stolen_tasks),
		.wakeups = rise(before->wakeups, after->wakeups),
	};
}

struct sample *interval_between(const struct sample *before, const struct sample *after)
{
	static const struct sample start;
	static const struct worker_sample new_worker;
	static const struct meter_sample new_meter;
	struct sample *interval = sample_new(after->worker_count, after->meter_count);
	size_t position = 0;

	if (!interval)
		return NULL;
	if (!before || before->started_ns != after->started_ns)
		before = &start;
	interval->started_ns = after->started_ns;
	interval->uptime_ns = max_u64(1, rise(before->uptime_ns, after->uptime_ns));
	interval->export_memory = after->export_memory;
	interval->layer_memory = after->layer_memory;
	for (size_t i = 0; i < after->worker_count; i++)
		interval->workers[i] = subtract_worker(
			i < before->worker_count ? &before->workers[i] : &new_worker,
			&after->workers[i]);
	for (size_t i = 0; i < after->meter_count; i++) {
		const struct meter_sample *old =
			sample_find(before, after->meters[i].id, &position);

		if (!subtract_meter(&interval->meters[i], old ? old : &new_meter,
				    &after->meters[i])) {
			sample_free(interval);
			return NULL;
		}
	}
	return interval;
}

double interval_rate(const struct sample *interval, uint64_t count)
{
	return (double)count * (double)NS_PER_S / (double)interval->uptime_ns;
}

double interval_share(const struct sample *interval, uint64_t duration_ns)
{
	return (double)min_u64(duration_ns, interval->uptime_ns) / (double)interval->uptime_ns;
}
