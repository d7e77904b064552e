/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/write/ledger.h"

#include <errno.h>

static void run_step(struct lamina_work *work)
{
	struct vdo_job *job = CONTAINER_OF(work, struct vdo_job, work);
	struct vdo_ledger *ledger = job->ledger;

	job->step(job);
	vdo_upkeep_advance(ledger);
}

void vdo_job_enter(struct vdo_job *job, void (*step)(struct vdo_job *job))
{
	job->step = step;
	lamina_work_init(&job->work, run_step);
	lamina_work_queue(job->ledger->queue, &job->work);
}

void vdo_job_park(struct vdo_job *job)
{
	struct vdo_ledger *ledger = job->ledger;

	job->next_parked = NULL;
	if (ledger->first_parked)
		ledger->last_parked->next_parked = job;
	else
		ledger->first_parked = job;
	ledger->last_parked = job;
}

void vdo_ledger_wake(struct vdo_ledger *ledger)
{
	while (ledger->first_parked) {
		struct vdo_job *job = ledger->first_parked;

		ledger->first_parked = job->next_parked;
		vdo_job_enter(job, job->step);
	}
}

static void block_written(struct request *request)
{
	struct vdo_job *job = request->owner;

	job->status = request->status;
	vdo_job_enter(job, job->step);
}

static void submit_write(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);
	const struct vdo_job *job = request->owner;

	device_submit(job->ledger->disk->device, request);
}

void vdo_job_write(struct vdo_job *job, struct request *request, uint64_t pbn, void *data,
		   void (*step)(struct vdo_job *job))
{
	job->step = step;
	*request = (struct request){
		.op = REQUEST_WRITE,
		.offset_bytes = vdo_disk_offset(job->ledger->disk, pbn),
		.length_bytes = VDO_BLOCK_BYTES,
		.data = data,
		.done = block_written,
		.owner = job,
		.task.run = submit_write,
	};
	work_defer(&request->task);
}

void vdo_ledger_fail(struct vdo_ledger *ledger, int status, const char *cause)
{
	const struct device *device = ledger->disk->device;

	if (ledger->failure)
		return;
	ledger->failure = status;
	engine_warn(device->engine,
		    "%s is read-only until it is opened again, and writes since the last flush may "
		    "be lost: %s",
		    device->name, cause);
	vdo_ledger_wake(ledger);
}

void vdo_ledger_drop(struct vdo_ledger *ledger, struct vdo_mapping mapping)
{
	if (mapping.pbn && !vdo_space_drop(&ledger->space, mapping.pbn))
		vdo_ledger_fail(
			ledger, -EBADMSG,
			"a block that is in use has no count (try `lamina check --repair`)");
}

bool vdo_ledger_await_space(struct vdo_job *job, uint64_t blocks, uint64_t expected_blocks)
{
	struct vdo_ledger *ledger = job->ledger;
	uint64_t freed_blocks = ledger->space.freed.count + ledger->reclaim.blocks.count;

	if (ledger->space.free_blocks + freed_blocks + expected_blocks < blocks)
		return false;
	ledger->wants_space = true;
	vdo_job_park(job);
	return true;
}
