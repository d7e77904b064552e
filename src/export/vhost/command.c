/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The device works on a private buffer, which a read copies out only after it has succeeded.
 *
 * A costly command is offered to all workers before it has that buffer. Whoever takes it makes the
 * copy too, in a buffer that its last command left in its cache. Only the answer travels back.
 */
#include "export/vhost/command.h"

#include <errno.h>
#include <string.h>

#include "block/adapt.h"
#include "block/failure.h"
#include "export/vhost/disk.h"
#include "work/memory/budget.h"
#include "work/memory/buffers.h"

struct answer {
	uint8_t *status; /* In the guest's memory. */
	uint64_t writable_bytes;
	uint16_t head;
};

struct vhost_command {
	struct vhost_queue *queue;
	struct answer answer;
	struct iovec *segments; /* In the same allocation, after the request. */
	size_t allocated_bytes;
	uint64_t charge_bytes;
	struct flow_ticket ticket;
	struct work_budget_wait wait; /* Its task also carries the command between workers. */
	struct request request;	      /* Last: the device's part of it follows. */
};

static struct vhost_command *command_of(struct work_task *task)
{
	return CONTAINER_OF(task, struct vhost_command, wait.task);
}

static bool has_data(const struct request *request)
{
	return request->op == REQUEST_READ || request->op == REQUEST_WRITE;
}

/* The length counts only bytes that were written, from the first writable one on. */
static void give_answer(struct vhost_queue *queue, const struct answer *answer, uint8_t status)
{
	bool wrote_all = status == VIRTIO_BLK_S_OK || answer->writable_bytes == 1;

	*answer->status = status;
	vhost_ring_answer(&queue->ring, answer->head,
			  wrote_all ? (uint32_t)answer->writable_bytes : 0);
	vhost_queue_schedule(queue);
}

static void finish(struct work_task *task)
{
	struct vhost_command *command = command_of(task);
	struct vhost_queue *queue = command->queue;
	const struct engine *engine = queue->port.device->engine;

	vhost_memory_enter(queue->memory);
	give_answer(queue, &command->answer,
		    command->request.status ? VIRTIO_BLK_S_IOERR : VIRTIO_BLK_S_OK);
	vhost_memory_leave();
	flow_leave(&queue->flow, &command->ticket, !command->request.status);
	queue->commands--;
	queue->charged_bytes -= command->charge_bytes;
	work_budget_give(queue->port.budget, command->charge_bytes);
	work_buffer_put(engine->buffers, command, command->allocated_bytes);
}

static void return_to_queue(struct vhost_command *command)
{
	const struct engine *engine = command->queue->port.device->engine;

	if (command->request.data)
		work_buffer_put(engine->buffers, command->request.data,
				command->request.length_bytes);
	command->wait.task.run = finish;
	work_post(engine->scheduler, command->queue->worker, &command->wait.task);
}

static void request_done(struct request *request)
{
	struct vhost_command *command = request->owner;

	if (request->status) {
		request_warn(request, command->queue->port.device);
	} else if (request->op == REQUEST_READ) {
		vhost_memory_enter(command->queue->memory);
		vhost_segments_write(command->segments, sizeof(struct virtio_blk_outhdr),
				     request->data, request->length_bytes);
		vhost_memory_leave();
	}
	return_to_queue(command);
}

static int prepare_data(struct vhost_command *command)
{
	struct vhost_queue *queue = command->queue;
	struct request *request = &command->request;

	request->data = work_buffer_get(queue->port.device->engine->buffers, request->length_bytes);
	if (!request->data)
		return -ENOMEM;
	if (request->op == REQUEST_WRITE) {
		vhost_memory_enter(queue->memory);
		vhost_segments_read(command->segments, sizeof(struct virtio_blk_outhdr),
				    request->data, request->length_bytes);
		vhost_memory_leave();
	}
	return 0;
}

/* Any worker. */
static void submit(struct work_task *task)
{
	struct vhost_command *command = command_of(task);
	struct request *request = &command->request;

	request->status = has_data(request) ? prepare_data(command) : 0;
	if (vhost_memory_is_lost(command->queue->memory))
		request->status = -EFAULT;
	if (request->status)
		return_to_queue(command);
	else
		device_submit(command->queue->port.device, request);
}

static void take_turn(struct work_task *task)
{
	struct vhost_command *command = CONTAINER_OF(task, struct vhost_command, ticket.task);
	const struct request *request = &command->request;
	uint32_t cost_ns = has_data(request) ? device_cost_ns(command->queue->port.device,
							      request->length_bytes)
					     : 0;

	command->wait.task.run = submit;
	if (cost_ns >= DEVICE_MOVE_MIN_COST_NS && !command->ticket.runs_here)
		work_spread(&command->wait.task, cost_ns);
	else
		work_defer(&command->wait.task);
}

static void dispatch(struct vhost_command *command)
{
	command->ticket.task.run = take_turn;
	if (flow_enter(&command->queue->flow, &command->ticket, &command->request))
		take_turn(&command->ticket.task);
}

static void admitted(struct work_task *task)
{
	struct vhost_command *command = command_of(task);

	command->queue->awaits_budget = false;
	vhost_queue_schedule(command->queue);
	dispatch(command);
}

/*
 * Zeroing and discarding are charged like data, so that little is in flight and a stop is quick.
 * A command beyond the whole budget is charged most of it: two never fit, and small ones still do.
 */
static uint64_t charge_of(const struct vhost_command *command)
{
	const struct request *request = &command->request;
	uint64_t bytes = has_data(request) ? work_buffer_size(request->length_bytes)
					   : min_u64(request->length_bytes, EXPORT_ZERO_MAX_BYTES);

	return min_u64(bytes + work_buffer_size(command->allocated_bytes),
		       2 * vhost_queue_share_bytes(command->queue));
}

static void admit(struct vhost_command *command)
{
	struct vhost_queue *queue = command->queue;

	command->charge_bytes = charge_of(command);
	command->wait.task.run = admitted;
	queue->commands++;
	queue->charged_bytes += command->charge_bytes;
	if (work_budget_take(queue->port.budget, command->charge_bytes, &command->wait))
		dispatch(command);
	else
		queue->awaits_budget = true;
}

void vhost_command_start(struct vhost_queue *queue, uint16_t head, const struct vhost_chain *chain)
{
	const struct answer answer = {chain->last_byte, chain->writable_bytes, head};
	const struct device *device = queue->port.device;
	size_t segments_offset_bytes =
		offsetof(struct vhost_command, request) + device->request_bytes;
	size_t segments_bytes = chain->count * sizeof(chain->segments[0]);
	struct request request = {.done = request_done};
	int status = vhost_disk_decode(device, chain, &request);
	struct vhost_command *command;

	if (status != VHOST_DISK_SUBMIT) {
		give_answer(queue, &answer, (uint8_t)status);
		return;
	}
	command = work_buffer_get(device->engine->buffers, segments_offset_bytes + segments_bytes);
	if (!command) {
		give_answer(queue, &answer, VIRTIO_BLK_S_IOERR);
		return;
	}
	if (queue->forces_writes && request_modifies(&request))
		request.flags |= REQUEST_FUA;
	request.owner = command;
	command->queue = queue;
	command->answer = answer;
	command->segments =
		memcpy((char *)command + segments_offset_bytes, chain->segments, segments_bytes);
	command->allocated_bytes = segments_offset_bytes + segments_bytes;
	command->request = request;
	admit(command);
}
