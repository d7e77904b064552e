/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "block/valve.h"

#include <assert.h>
#include <errno.h>
#include <semaphore.h>
#include <unistd.h>

#include "block/relay.h"
#include "work/memory/per_worker.h"
#include "work/task_list.h"

/* Owner: its worker. */
struct valve_part {
	alignas(CACHE_LINE_BYTES) struct device *lower; /* NULL while it is shut, or has failed. */
	unsigned in_flight;
	bool is_shut;
	struct task_list held;
};

struct valve {
	struct device device;
	struct device *lower; /* Owner: whoever shuts and resumes it. */
	sem_t drained;	      /* Each worker posts it once for each shutting. */
	struct valve_part parts[];
};

static struct valve *valve_of(const struct device *device)
{
	return CONTAINER_OF(device, struct valve, device);
}

static void lower_done(struct request *lower)
{
	const struct request *request = lower->owner;
	struct valve *valve = valve_of(request->device);
	struct valve_part *part = &valve->parts[request->worker];

	if (--part->in_flight == 0 && part->is_shut)
		sem_post(&valve->drained);
	relay_complete(lower);
}

static void valve_submit(struct device *device, struct request *request)
{
	struct valve_part *part = &valve_of(device)->parts[request->worker];

	if (part->lower && !(part->lower->read_only && request_modifies(request))) {
		part->in_flight++;
		relay_submit(relay_prepare(request, part->lower, lower_done));
	} else if (part->is_shut) {
		request_waits(request);
		task_list_append(&part->held, &request->task);
	} else {
		request_complete(request, -EIO);
	}
}

static struct valve_part *own_part(struct valve *valve)
{
	return &valve->parts[work_self(valve->device.engine->scheduler)];
}

static void shut_part(void *argument)
{
	struct valve *valve = argument;
	struct valve_part *part = own_part(valve);

	part->lower = NULL;
	part->is_shut = true;
	if (!part->in_flight)
		sem_post(&valve->drained);
}

void valve_shut(struct device *device)
{
	struct engine *engine = device->engine;

	for (unsigned i = 0; i < engine->options.threads; i++)
		engine_call(engine, i, shut_part, valve_of(device));
	for (unsigned i = 0; i < engine->options.threads; i++)
		TEMP_FAILURE_RETRY(sem_wait(&valve_of(device)->drained));
}

static void resume_part(void *argument)
{
	struct valve *valve = argument;
	struct valve_part *part = own_part(valve);

	part->lower = valve->lower;
	part->is_shut = false;
	while (part->held.first) {
		struct request *request =
			CONTAINER_OF(task_list_pop(&part->held), struct request, task);

		request_resumes(request);
		valve_submit(&valve->device, request);
	}
}

bool valve_fits(const struct device *valve, const struct device *lower)
{
	return lower->request_bytes <= valve->request_bytes - valve->lower_offset_bytes &&
	       (lower->read_only || !valve->read_only) && lower->size_bytes >= valve->size_bytes;
}

void valve_resume(struct device *device, struct device *lower)
{
	assert(!lower || valve_fits(device, lower));
	valve_of(device)->lower = lower;
	for (unsigned i = 0; i < device->engine->options.threads; i++)
		engine_call(device->engine, i, resume_part, valve_of(device));
	if (lower && lower->size_bytes > device->size_bytes)
		device_set_size(device, lower->size_bytes);
}

struct device *valve_lower(const struct device *valve)
{
	return valve_of(valve)->lower;
}

bool valve_is_impaired(const struct device *valve)
{
	return !valve_lower(valve) || valve_lower(valve)->read_only != valve->read_only;
}

static int valve_close(struct device *device, struct error *error)
{
	sem_destroy(&valve_of(device)->drained);
	free(valve_of(device));
	return 0;
}

struct device *valve_open(struct device *lower, struct error *error)
{
	static const struct device_ops ops = {.submit = valve_submit, .close = valve_close};
	struct valve *valve = per_worker_calloc(lower->engine->scheduler, sizeof(*valve),
						sizeof(valve->parts[0]));

	if (!valve) {
		(void)error_no_memory(error);
		return NULL;
	}
	device_init_on(&valve->device, &ops, lower, 0);
	valve->device.request_bytes = valve->device.lower_offset_bytes +
				      (uint32_t)max_u64(lower->request_bytes, VALVE_ROOM_BYTES);
	sem_init(&valve->drained, 0, 0);
	valve_resume(&valve->device, lower);
	return &valve->device;
}
