/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * There is an inlet for each worker. A thread keeps to one inlet, as a connection does to one
 * worker, and the device spreads what is costly. So threads share nothing until they outnumber the
 * workers.
 */
#include "library/intake.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block/failure.h"
#include "library/internal.h"
#include "work/task_list.h"

/* An inlet has this many jobs in the device, and as many spare. Further ones wait their turn. */
#define INLET_DEPTH 512

#define CLOSING (UINT64_C(1) << 63)

struct inlet {
	/*
	 * One for each job, and one for each thread that is still posting a job, which may be over
	 * before that. Whoever leaves only CLOSING here posts drained, and touches nothing more.
	 */
	alignas(CACHE_LINE_BYTES) _Atomic uint64_t holds;
	pthread_mutex_t spares_lock; /* Never waited for: malloc and free are the way round it. */
	struct work_task *spares;
	unsigned spare_count;

	/* Owner: the worker. */
	alignas(CACHE_LINE_BYTES) unsigned active_count;
	struct task_list waiting;
};

struct intake {
	struct device *device;
	unsigned inlet_count;
	sem_t drained;
	struct inlet inlets[];
};

struct intake_job {
	struct intake *intake;
	struct inlet *inlet;
	lamina_done_function *done;
	void *context;
	struct request request; /* Last: the device's part of it follows. */
};

static struct intake_job *job_of(struct work_task *task)
{
	return CONTAINER_OF(task, struct intake_job, request.task);
}

struct intake *intake_create(struct device *device, struct error *error)
{
	unsigned count = device->engine->options.threads;
	size_t bytes = sizeof(struct intake) + count * sizeof(struct inlet);
	struct intake *intake = aligned_alloc(alignof(struct intake), bytes);

	if (!intake) {
		(void)error_no_memory(error);
		return NULL;
	}
	intake->device = device;
	intake->inlet_count = count;
	sem_init(&intake->drained, 0, 0);
	for (unsigned i = 0; i < count; i++)
		intake->inlets[i] = (struct inlet){.spares_lock = PTHREAD_MUTEX_INITIALIZER};
	return intake;
}

static unsigned choose_inlet(const struct intake *intake)
{
	static atomic_uint thread_count;
	static _Thread_local unsigned thread_number;
	unsigned worker = work_self(intake->device->engine->scheduler);

	if (worker != WORK_NO_WORKER)
		return worker;
	if (!thread_number)
		thread_number = atomic_fetch_add(&thread_count, 1) + 1;
	return (thread_number - 1) % intake->inlet_count;
}

static bool hold(struct inlet *inlet, unsigned count)
{
	uint64_t holds = atomic_load(&inlet->holds);

	while (!(holds & CLOSING)) {
		if (atomic_compare_exchange_weak(&inlet->holds, &holds, holds + count))
			return true;
	}
	return false;
}

static void release(struct intake *intake, struct inlet *inlet, unsigned count)
{
	if (atomic_fetch_sub(&inlet->holds, count) - count == CLOSING)
		sem_post(&intake->drained);
}

static struct intake_job *take_job(const struct intake *intake, struct inlet *inlet)
{
	struct work_task *spare = NULL;

	if (pthread_mutex_trylock(&inlet->spares_lock) == 0) {
		spare = inlet->spares;
		if (spare) {
			inlet->spares = spare->next;
			inlet->spare_count--;
		}
		pthread_mutex_unlock(&inlet->spares_lock);
	}
	return spare ? job_of(spare)
		     : malloc(offsetof(struct intake_job, request) + intake->device->request_bytes);
}

static void give_job(struct inlet *inlet, struct intake_job *job)
{
	if (pthread_mutex_trylock(&inlet->spares_lock) == 0) {
		if (inlet->spare_count < INLET_DEPTH) {
			job->request.task.next = inlet->spares;
			inlet->spares = &job->request.task;
			inlet->spare_count++;
			job = NULL;
		}
		pthread_mutex_unlock(&inlet->spares_lock);
	}
	free(job);
}

static void report(const struct intake_job *job)
{
	const struct request *request = &job->request;
	struct lamina_error failure;

	if (request->status) {
		request_error(request, job->intake->device, &failure.cause);
		failure.cause.code = -request->status;
		failure.is_verdict = false;
		/* It may hold bytes that failed verification. */
		if (request->op == REQUEST_READ)
			memset(request->data, 0, request->length_bytes);
	}
	library_enter_callback();
	if (request->op == REQUEST_EXTENT && !request->status)
		*(struct extent *)request->data = request->extent;
	job->done(job->context, request->status ? &failure : NULL);
	library_leave_callback();
}

static void finish(struct intake_job *job)
{
	struct intake *intake = job->intake;
	struct inlet *inlet = job->inlet;

	report(job);
	give_job(inlet, job);
	release(intake, inlet, 1);
}

static void request_done(struct request *request)
{
	struct intake_job *job = CONTAINER_OF(request, struct intake_job, request);
	struct work_task *next = task_list_pop(&job->inlet->waiting);

	if (next)
		device_submit(job->intake->device, &job_of(next)->request);
	else
		job->inlet->active_count--;
	finish(job);
}

static void arrive(struct work_task *task)
{
	struct intake_job *job = job_of(task);
	struct device *device = job->intake->device;
	struct request *request = &job->request;

	if (request->op == REQUEST_FLUSH ? device->read_only : !request->length_bytes) {
		finish(job);
	} else if (job->inlet->active_count == INLET_DEPTH) {
		task_list_append(&job->inlet->waiting, task);
	} else {
		job->inlet->active_count++;
		device_submit(device, request);
	}
}

int intake_submit(struct intake *intake, const struct order *order, struct error *failure)
{
	unsigned worker = choose_inlet(intake);
	struct inlet *inlet = &intake->inlets[worker];
	struct intake_job *job;

	if (!hold(inlet, 2))
		return library_refuse(failure, ESHUTDOWN, ERROR_BUSY,
				      "the volume is being closed, and takes no more requests");
	job = take_job(intake, inlet);
	if (!job) {
		release(intake, inlet, 2);
		return library_refuse(failure, ENOMEM, ERROR_MEMORY, "out of memory");
	}
	*job = (struct intake_job){
		.intake = intake,
		.inlet = inlet,
		.done = order->done,
		.context = order->context,
		.request.op = order->op,
		.request.flags = order->flags,
		.request.offset_bytes = order->offset_bytes,
		.request.length_bytes = order->length_bytes,
		.request.data = order->data,
		.request.done = request_done,
		.request.task.run = arrive,
	};
	work_post(intake->device->engine->scheduler, worker, &job->request.task);
	release(intake, inlet, 1);
	return 0;
}

void intake_drain(struct intake *intake)
{
	unsigned busy_count = 0;

	for (unsigned i = 0; i < intake->inlet_count; i++)
		busy_count += atomic_fetch_or(&intake->inlets[i].holds, CLOSING) != 0;
	for (; busy_count > 0; busy_count--)
		TEMP_FAILURE_RETRY(sem_wait(&intake->drained));
}

void intake_destroy(struct intake *intake)
{
	if (!intake)
		return;
	for (unsigned i = 0; i < intake->inlet_count; i++) {
		struct inlet *inlet = &intake->inlets[i];

		for (struct work_task *spare = inlet->spares, *next; spare; spare = next) {
			next = spare->next;
			free(job_of(spare));
		}
		pthread_mutex_destroy(&inlet->spares_lock);
	}
	sem_destroy(&intake->drained);
	free(intake);
}
