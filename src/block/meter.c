/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A request starts and completes on one worker, so each worker has a part of the meter to itself.
 *
 * Every request is counted. Reading the clock for each would cost a tenth of a small one, so at
 * high rates only some are timed, and each of those stands for the requests since the one before.
 */
#include "block/meter.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "block/relay.h"
#include "work/counts.h"
#include "work/memory/budget.h"

/* Requests that are this far apart on a worker are all timed. */
#define TIMING_GAP_NS NS_PER_MS
/* One in this many at the least, on average, so that a slowdown is soon noticed. */
#define TIMING_PERIOD_MAX 128

struct histogram_tally {
	struct tally sum_ns;
	struct tally counts[HISTOGRAM_BUCKETS];
};

/* Each op is timed by itself, so that a flood of reads does not hide a few flushes. */
struct op_tally {
	struct tally requests, bytes;
	unsigned untimed; /* Requests since the last that was timed. */
	unsigned to_skip;
	uint64_t timed_at_ns;
};

/* Kept by its worker. */
struct meter_part {
	alignas(CACHE_LINE_BYTES) struct tally in_flight;
	struct time_tally stalled; /* On a clock that runs while the worker is idle. */
	struct op_tally ops[SAMPLE_OPS];
	struct tally errors[SAMPLE_OPS];
	struct histogram_tally latency[SAMPLE_OPS][LATENCY_PARTS];
};

struct meter {
	struct device device;
	struct device *lower;
	struct device *core; /* NULL for a client. */
	const char *name;
	const struct work_counts *workers;
	struct meter_part *parts; /* Pages that are never written cost nothing. */
	uint64_t id;
	struct meter *older, *newer; /* Under the mutex. */
};

struct meter_state {
	/* Quicker to reach from here, once the data has swept the cache. */
	struct meter_part *part;
	unsigned weight;     /* How many requests it stands for. If 0, the rest is not set. */
	uint64_t earlier_ns; /* Spent in the export's queue. */
	uint64_t started_ns;
	uint64_t waited_before_ns;
	struct stopwatch stopwatch; /* Unless the request came with one. */
};

struct meters {
	struct work_counts *workers;
	uint64_t started_ns;
	pthread_mutex_t mutex; /* Guards what follows. */
	struct meter *newest;
	size_t count;
	uint64_t next_id;
};

/* On a worker, which is not idle, so no stretch is open. */
static uint64_t idle_ns_of(const struct meter *meter, unsigned worker)
{
	return time_tally_read(&meter->workers[worker].idle, 0);
}

static void start_timing(struct op_tally *op, struct meter_state *state, struct request *lower,
			 uint64_t now_ns)
{
	uint64_t period = op->untimed * TIMING_GAP_NS / (now_ns - op->timed_at_ns + 1);
	/* The clock's low bits, mixed, keep the samples out of step with a client's batches. */
	uint64_t noise = now_ns * UINT64_C(0x9e3779b97f4a7c15) >> 32;

	period = max_u64(1, min_u64(period, min_u64(2ULL * op->untimed, TIMING_PERIOD_MAX)));
	state->weight = op->untimed;
	state->earlier_ns = 0;
	state->started_ns = now_ns;
	op->untimed = 0;
	op->to_skip = (unsigned)(period - 1 - period / 2 + noise % (period / 2 * 2 + 1));
	op->timed_at_ns = now_ns;
	if (!lower->stopwatch) {
		state->stopwatch = (struct stopwatch){0};
		lower->stopwatch = &state->stopwatch;
	}
	state->waited_before_ns = tally_read(&lower->stopwatch->waited_ns);
}

static void record(struct histogram_tally *histogram, uint64_t duration_ns, unsigned weight)
{
	tally_add(&histogram->sum_ns, duration_ns * weight);
	tally_add(&histogram->counts[histogram_bucket(duration_ns)], weight);
}

static void end_sample(struct meter_part *part, const struct meter_state *state,
		       const struct request *lower, uint64_t now_ns)
{
	struct histogram_tally *latency = part->latency[lower->op];
	uint64_t whole_ns = now_ns - state->started_ns;
	uint64_t waited_ns = min_u64(whole_ns, tally_read(&lower->stopwatch->waited_ns) -
						       state->waited_before_ns);

	record(&latency[LATENCY_WHOLE], state->earlier_ns + whole_ns, state->weight);
	record(&latency[LATENCY_WAITING], state->earlier_ns + waited_ns, state->weight);
	record(&latency[LATENCY_WORKING], whole_ns - waited_ns, state->weight);
}

static void lower_done(struct request *lower)
{
	struct request *request = lower->owner;
	const struct meter *meter = CONTAINER_OF(request->device, struct meter, device);
	const struct meter_state *state = request_state(request);
	struct meter_part *part = state->part;

	tally_add(&part->ops[lower->op].requests, 1);
	/* To say that there is no quick way to make zeros is an answer, and not a failure. */
	if (lower->status)
		tally_add(&part->errors[lower->op], lower->status != -EOPNOTSUPP);
	else if (lower->op != REQUEST_EXTENT)
		tally_add(&part->ops[lower->op].bytes, lower->length_bytes);
	tally_set(&part->in_flight, tally_read(&part->in_flight) - 1);
	if (!tally_read(&part->in_flight))
		time_tally_stop(&part->stalled, idle_ns_of(meter, request->worker));
	if (state->weight)
		end_sample(part, state, lower, work_now_ns(meter->device.engine->scheduler));
	relay_complete(lower);
}

static void meter_submit(struct device *device, struct request *request)
{
	const struct meter *meter = CONTAINER_OF(device, struct meter, device);
	struct meter_state *state = request_state(request);
	struct meter_part *part = &meter->parts[request->worker];
	struct op_tally *op = &part->ops[request->op];
	struct request *lower = relay_prepare(request, meter->lower, lower_done);

	if (!tally_read(&part->in_flight))
		time_tally_start(&part->stalled, idle_ns_of(meter, request->worker));
	tally_add(&part->in_flight, 1);
	state->part = part;
	state->weight = 0;
	if (op->untimed++ == op->to_skip) {
		start_timing(op, state, lower, work_now_ns(device->engine->scheduler));
		if (!meter->core && request->held_since_ns)
			state->earlier_ns = state->started_ns - request->held_since_ns;
	}
	/* An export may submit it again, for its next step. */
	request->held_since_ns = 0;
	relay_submit(lower);
}

static size_t parts_bytes(const struct engine *engine)
{
	return engine->options.threads * sizeof(struct meter_part);
}

static int meter_close(struct device *device, struct error *error)
{
	struct meter *meter = CONTAINER_OF(device, struct meter, device);
	struct meters *meters = device->engine->meters;
	struct device *owned = meter->core ? meter->lower : NULL;

	pthread_mutex_lock(&meters->mutex);
	*(meter->newer ? &meter->newer->older : &meters->newest) = meter->older;
	if (meter->older)
		meter->older->newer = meter->newer;
	meters->count--;
	pthread_mutex_unlock(&meters->mutex);
	munmap(meter->parts, parts_bytes(device->engine));
	free(meter);
	return device_close(owned, error);
}

static const struct device_ops meter_ops = {.submit = meter_submit, .close = meter_close};

static struct device *open_meter(struct device *lower, struct device *core, const char *name,
				 struct error *error)
{
	struct meters *meters = lower->engine->meters;
	struct meter *meter = calloc(1, sizeof(*meter));

	if (meter)
		meter->parts = mmap(NULL, parts_bytes(lower->engine), PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (!meter || meter->parts == MAP_FAILED) {
		free(meter);
		(void)error_no_memory(error);
		return NULL;
	}
	device_init_on(&meter->device, &meter_ops, lower, sizeof(struct meter_state));
	meter->lower = lower;
	meter->core = core;
	meter->name = name;
	meter->workers = meters->workers;

	pthread_mutex_lock(&meters->mutex);
	meter->id = meters->next_id++;
	meter->older = meters->newest;
	if (meter->older)
		meter->older->newer = meter;
	meters->newest = meter;
	meters->count++;
	pthread_mutex_unlock(&meters->mutex);
	return &meter->device;
}

struct device *meter_open(struct device *lower, struct device *core, struct error *error)
{
	return open_meter(lower, core, core->name, error);
}

struct device *meter_open_client(struct device *lower, const char *name, struct error *error)
{
	return open_meter(lower, NULL, name, error);
}

struct meters *meters_create(struct engine *engine)
{
	struct meters *meters = calloc(1, sizeof(*meters));

	if (meters)
		meters->workers = engine_count_work(engine, &meters->started_ns);
	if (!meters || !meters->workers) {
		free(meters);
		return NULL;
	}
	pthread_mutex_init(&meters->mutex, NULL);
	return meters;
}

void meters_destroy(struct meters *meters)
{
	if (!meters)
		return;
	pthread_mutex_destroy(&meters->mutex);
	free(meters);
}

static bool read_op(const struct meter_part *part, unsigned op, struct op_sample *total)
{
	uint64_t requests = tally_read(&part->ops[op].requests);

	if (!requests)
		return true;
	if (!sample_add_latency(total))
		return false;
	total->requests += requests;
	total->bytes += tally_read(&part->ops[op].bytes);
	total->errors += tally_read(&part->errors[op]);
	for (unsigned i = 0; i < LATENCY_PARTS; i++) {
		const struct histogram_tally *histogram = &part->latency[op][i];

		total->latency[i].sum_ns += tally_read(&histogram->sum_ns);
		for (unsigned bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
			total->latency[i].counts[bucket] += tally_read(&histogram->counts[bucket]);
	}
	return true;
}

static bool read_meter(const struct meter *meter, struct meter_sample *total,
		       struct worker_sample *workers)
{
	const struct engine *engine = meter->device.engine;
	const struct device_ops *ops = meter->core ? meter->core->ops : NULL;

	total->id = meter->id;
	total->role = !ops ? METER_CLIENT : ops->is_store ? METER_STORE : METER_LAYER;
	total->kind = strdup(ops ? ops->kind : "client");
	total->name = strdup(meter->name);
	for (unsigned i = 0; i < engine->options.threads; i++) {
		const struct meter_part *part = &meter->parts[i];
		uint64_t idle_ns =
			time_tally_read(&meter->workers[i].idle, work_now_ns(engine->scheduler));
		uint64_t stalled_ns = time_tally_read(&part->stalled, idle_ns);

		total->in_flight += tally_read(&part->in_flight);
		total->stalled_ns += stalled_ns;
		if (total->role == METER_CLIENT)
			workers[i].stalled_ns += stalled_ns;
		for (unsigned op = 0; op < SAMPLE_OPS; op++) {
			if (!read_op(part, op, &total->ops[op]))
				return false;
		}
	}
	if (ops && ops->report)
		ops->report(meter->core, &total->figures);
	return total->kind && total->name;
}

static struct worker_sample read_worker(const struct engine *engine, unsigned index)
{
	const struct work_counts *counts = &engine->meters->workers[index];
	uint64_t now_ns = work_now_ns(engine->scheduler);
	uint64_t uptime_ns = now_ns - engine->meters->started_ns;

	return (struct worker_sample){
		.busy_ns = uptime_ns - min_u64(uptime_ns, time_tally_read(&counts->idle, now_ns)),
		.short_of_memory_ns = time_tally_read(&counts->short_of_memory, now_ns),
		.inline_tasks = tally_read(&counts->inline_tasks),
		.handed_tasks = tally_read(&counts->handed_tasks),
		.stolen_tasks = tally_read(&counts->stolen_tasks),
		.wakeups = tally_read(&counts->wakeups),
	};
}

static struct memory_sample read_memory(const struct work_budget *budget, uint64_t limit_bytes)
{
	return (struct memory_sample){limit_bytes, work_budget_used_bytes(budget)};
}

/* An open stretch is read a little long or short, and a total that falls looks like a restart. */
static void keep_rising(struct sample *sample, const struct sample *before)
{
	size_t position = 0;

	for (size_t i = 0; i < sample->worker_count; i++) {
		struct worker_sample *worker = &sample->workers[i];

		worker->busy_ns = max_u64(worker->busy_ns, before->workers[i].busy_ns);
		worker->stalled_ns = max_u64(worker->stalled_ns, before->workers[i].stalled_ns);
		worker->short_of_memory_ns =
			max_u64(worker->short_of_memory_ns, before->workers[i].short_of_memory_ns);
	}
	for (size_t i = 0; i < sample->meter_count; i++) {
		struct meter_sample *meter = &sample->meters[i];
		const struct meter_sample *old = sample_find(before, meter->id, &position);

		if (old)
			meter->stalled_ns = max_u64(meter->stalled_ns, old->stalled_ns);
	}
}

static struct sample *read_meters(const struct engine *engine)
{
	struct sample *sample = sample_new(engine->options.threads, engine->meters->count);
	size_t count = 0;

	for (unsigned i = 0; sample && i < engine->options.threads; i++)
		sample->workers[i] = read_worker(engine, i);
	for (struct meter *meter = engine->meters->newest; sample && meter; meter = meter->older) {
		if (!read_meter(meter, &sample->meters[count++], sample->workers)) {
			sample_free(sample);
			return NULL;
		}
	}
	return sample;
}

struct sample *meters_sample(const struct engine *engine, const struct sample *before)
{
	struct meters *meters = engine->meters;
	struct sample *sample;

	pthread_mutex_lock(&meters->mutex);
	sample = read_meters(engine);
	pthread_mutex_unlock(&meters->mutex);
	if (!sample)
		return NULL;
	sample->started_ns = meters->started_ns;
	sample->uptime_ns = work_now_ns(engine->scheduler) - meters->started_ns;
	sample->export_memory = read_memory(engine->export_budget, engine->export_bytes);
	sample->layer_memory = read_memory(engine->layer_budget,
					   engine->options.memory_bytes - engine->export_bytes);
	if (before)
		keep_rising(sample, before);
	return sample;
}
