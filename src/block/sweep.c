/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/sweep.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "block/failure.h"
#include "work/memory/buffers.h"

#define CARRIERS_PER_WORKER 4
#define CARRIERS_MIN 8
#define PAGE_BYTES 4096
#define PROGRESS_INTERVAL_NS (100 * NS_PER_MS)

struct sweep_state {
	const struct sweep *sweep;
	uint32_t job_cost_ns;
	_Atomic uint64_t next_job;
	atomic_bool stopped; /* Whoever sets it owns *error. */
	struct error *error;
	sem_t carrier_finished;
};

struct carrier {
	struct sweep_state *run;
	struct sweep_job job;
	struct device *device;
	struct request request; /* Last: the devices' part of it follows. */
};

static void start_job(struct work_task *task);
static void transfer_done(struct request *request);

static void take_step(struct carrier *carrier)
{
	const struct sweep *sweep = carrier->run->sweep;
	const struct sweep_transfer transfer = sweep->step(sweep, &carrier->job);

	if (!transfer.device) {
		carrier->request.task.run = start_job;
		work_spread(&carrier->request.task, carrier->run->job_cost_ns);
		return;
	}
	carrier->device = transfer.device;
	carrier->request = (struct request){
		.op = transfer.op,
		.flags = (transfer.op == REQUEST_WRITE ? REQUEST_FLUSH_SOON : 0U) |
			 (transfer.op == REQUEST_ZERO ? REQUEST_FAST : 0U),
		.offset_bytes = transfer.offset_bytes,
		.length_bytes = transfer.length_bytes,
		.data = transfer.data,
		.done = transfer_done,
	};
	device_submit(transfer.device, &carrier->request);
}

static void transfer_done(struct request *request)
{
	struct carrier *carrier = CONTAINER_OF(request, struct carrier, request);
	struct sweep_state *run = carrier->run;
	bool is_declined = request->op == REQUEST_ZERO && request->status == -EOPNOTSUPP;

	carrier->job.last = request;
	carrier->job.moved_bytes += request->length_bytes;
	carrier->job.failed = request->status != 0;
	if (carrier->job.failed && !is_declined && !run->sweep->tolerant &&
	    !atomic_exchange(&run->stopped, true))
		request_error(request, carrier->device, run->error);
	if (atomic_load(&run->stopped))
		sem_post(&run->carrier_finished);
	else
		take_step(carrier);
}

static void start_job(struct work_task *task)
{
	struct carrier *carrier = CONTAINER_OF(task, struct carrier, request.task);
	struct sweep_state *run = carrier->run;

	carrier->job = (struct sweep_job){
		.number = atomic_fetch_add(&run->next_job, 1),
		.memory = carrier->job.memory,
		.worker = work_self(run->sweep->devices[0]->engine->scheduler),
	};
	if (carrier->job.number < run->sweep->jobs)
		take_step(carrier);
	else
		sem_post(&run->carrier_finished);
}

void sweep_skip_to(const struct sweep_job *job, uint64_t number)
{
	struct sweep_state *run = CONTAINER_OF(job, struct carrier, job)->run;
	uint64_t next = atomic_load(&run->next_job);

	while (next < number && !atomic_compare_exchange_weak(&run->next_job, &next, number))
		continue;
}

static int report(struct sweep_state *run, const struct copy_options *options, struct error *error)
{
	const struct sweep *sweep = run->sweep;
	uint64_t done_bytes = min_u64(atomic_load(&run->next_job), sweep->jobs) * sweep->job_bytes;

	if (sweep->total_bytes)
		done_bytes = min_u64(done_bytes, sweep->total_bytes);
	return copy_report(options, done_bytes, error);
}

/* Takes the semaphore, unless a progress report falls due first. */
static bool wait_briefly(sem_t *semaphore)
{
	struct timespec deadline;
	uint64_t nanoseconds;

	/* If the clock is set, only a progress report moves. */
	clock_gettime(CLOCK_REALTIME, &deadline);
	nanoseconds = (uint64_t)deadline.tv_nsec + PROGRESS_INTERVAL_NS;
	deadline.tv_sec += (time_t)(nanoseconds / NS_PER_S);
	deadline.tv_nsec = (long)(nanoseconds % NS_PER_S);
	return sem_timedwait(semaphore, &deadline) == 0;
}

static void wait_for_carriers(struct sweep_state *run, unsigned carriers,
			      const struct copy_options *options)
{
	while (carriers) {
		struct error stop;

		if (wait_briefly(&run->carrier_finished))
			carriers--;
		else if (report(run, options, &stop) && !atomic_exchange(&run->stopped, true))
			*run->error = stop;
	}
}

static void *allocate_carriers(const struct engine *engine, size_t bytes)
{
	if (work_buffers_prefers_huge_pages(engine->buffers) &&
	    round_up(bytes, WORK_HUGE_PAGE_BYTES) <= engine->export_bytes)
		return work_alloc_huge(bytes);
	return aligned_alloc(PAGE_BYTES, bytes);
}

int sweep_run(const struct sweep *sweep, const struct copy_options *options, struct error *error)
{
	const struct engine *engine = sweep->devices[0]->engine;
	struct sweep_state run = {.sweep = sweep, .error = error};
	uint64_t cost_ns = 0;
	size_t job_bytes = round_up(sweep->memory_bytes, CACHE_LINE_BYTES), carrier_bytes = 0;
	uint64_t carriers = max_u64(CARRIERS_MIN, CARRIERS_PER_WORKER * engine->options.threads);
	uint8_t *memory;

	for (size_t i = 0; i < ARRAY_LENGTH(sweep->devices) && sweep->devices[i]; i++) {
		carrier_bytes = max_u64(carrier_bytes, sweep->devices[i]->request_bytes);
		cost_ns += device_cost_ns(sweep->devices[i], sweep->job_bytes);
	}
	run.job_cost_ns = (uint32_t)min_u64(cost_ns, UINT32_MAX);
	carrier_bytes =
		round_up(job_bytes + offsetof(struct carrier, request) + carrier_bytes, PAGE_BYTES);
	carriers = max_u64(
		1, min_u64(min_u64(carriers, sweep->jobs), engine->export_bytes / carrier_bytes));
	memory = allocate_carriers(engine, carriers * carrier_bytes);
	if (!memory)
		return error_no_memory(error);
	sem_init(&run.carrier_finished, 0, 0);
	for (unsigned i = 0; i < carriers; i++) {
		uint8_t *own = memory + i * carrier_bytes;
		struct carrier *carrier = (struct carrier *)(void *)(own + job_bytes);

		*carrier = (struct carrier){
			.run = &run, .job.memory = own, .request.task.run = start_job};
		work_post(engine->scheduler, i % engine->options.threads, &carrier->request.task);
	}
	wait_for_carriers(&run, (unsigned)carriers, options);
	sem_destroy(&run.carrier_finished);
	free(memory);
	return atomic_load(&run.stopped) ? -1 : report(&run, options, error);
}
