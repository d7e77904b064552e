/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "export/ublk/queue.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "block/failure.h"
#include "export/flow.h"
#include "export/status.h"
#include "export/ublk/disk.h"
#include "work/loop.h"
#include "work/memory/pool.h"

#define QUEUE_COMMAND(name) _IOWR('u', UBLK_IO_##name, struct ublksrv_io_cmd)

/* The system call that moves a request's data. */
#define COPY_COST_NS 500
#define RING_FULL_PAUSE_NS NS_PER_MS

/* A place in the queue, which holds one request after another. */
struct ublk_tag {
	struct ublk_queue *queue;
	unsigned op; /* With command: what the kernel is told next. */
	struct ublksrv_io_cmd command;
	struct work_ring_op ring_op;
	struct work_timer retry;
	struct work_task task;
	struct flow_ticket ticket;
	struct work_pool_loan loan;
	struct request request; /* Last: the device's part of it follows. */
};

struct ublk_queue {
	struct ublk_channel *channel;
	unsigned worker;
	const struct ublksrv_io_desc *descriptors; /* The kernel's, by tag. */
	struct flow flow;
	size_t tag_bytes;
	char *tags;
};

static struct ublk_tag *tag_at(const struct ublk_queue *queue, unsigned number)
{
	return (struct ublk_tag *)(void *)(queue->tags + number * queue->tag_bytes);
}

static struct lamina_scheduler *scheduler_of(const struct ublk_tag *tag)
{
	return tag->queue->channel->port.device->engine->scheduler;
}

static void tell_kernel(struct ublk_tag *tag)
{
	struct io_uring_sqe *entry = work_ring_entry(&tag->ring_op);

	if (entry)
		ublk_prepare_entry(entry, tag->queue->channel->fd, tag->op, &tag->command,
				   sizeof(tag->command));
	else
		work_timer_start(&tag->retry, work_now_ns(scheduler_of(tag)) + RING_FULL_PAUSE_NS);
}

static void retry_due(struct work_timer *timer)
{
	tell_kernel(CONTAINER_OF(timer, struct ublk_tag, retry));
}

static void commit(struct work_task *task)
{
	struct ublk_tag *tag = CONTAINER_OF(task, struct ublk_tag, task);

	flow_leave(&tag->queue->flow, &tag->ticket, tag->command.result >= 0);
	tell_kernel(tag);
}

/* On the worker that took the request. */
static void finish(struct ublk_tag *tag, int status)
{
	bool has_data = tag->loan.buffer;

	if (has_data)
		work_pool_give(tag->queue->channel->pool, &tag->loan);
	tag->op = QUEUE_COMMAND(COMMIT_AND_FETCH_REQ);
	tag->command.result = status || !has_data ? status : (int32_t)tag->request.length_bytes;
	tag->task.run = commit;
	work_post(scheduler_of(tag), tag->queue->worker, &tag->task);
}

/* Between the buffer and the pages of the kernel's request. */
static int copy_data(const struct ublk_tag *tag)
{
	const struct request *request = &tag->request;
	int fd = tag->queue->channel->fd;
	off_t place = UBLKSRV_IO_BUF_OFFSET + ((off_t)tag->command.q_id << UBLK_QID_OFF) +
		      ((off_t)tag->command.tag << UBLK_TAG_OFF);
	ssize_t bytes = request->op == REQUEST_READ
				? pwrite(fd, request->data, request->length_bytes, place)
				: pread(fd, request->data, request->length_bytes, place);

	return bytes == (ssize_t)request->length_bytes ? 0 : -EIO;
}

static void request_done(struct request *request)
{
	struct ublk_tag *tag = request->owner;

	if (request->status) {
		request_warn(request, tag->queue->channel->port.device);
		finish(tag, status_for_kernel(request->status));
	} else {
		finish(tag, request->op == REQUEST_READ ? copy_data(tag) : 0);
	}
}

static void buffer_lent(struct work_task *task)
{
	struct ublk_tag *tag = CONTAINER_OF(task, struct ublk_tag, loan.task);

	tag->request.data = tag->loan.buffer;
	if (tag->request.op == REQUEST_WRITE && copy_data(tag))
		finish(tag, -EIO);
	else
		device_submit(tag->queue->channel->port.device, &tag->request);
}

/* From a pool, whose reserve lets the kernel write back when the system has no memory left. */
static void borrow_buffer(struct work_task *task)
{
	struct ublk_tag *tag = CONTAINER_OF(task, struct ublk_tag, task);

	if (work_pool_take(tag->queue->channel->pool, tag->request.length_bytes, &tag->loan))
		buffer_lent(&tag->loan.task);
}

static int parse(struct ublk_tag *tag, const struct ublksrv_io_desc *descriptor)
{
	static const struct {
		bool known;
		enum request_op op;
	} kinds[] = {
		[UBLK_IO_OP_READ] = {true, REQUEST_READ},
		[UBLK_IO_OP_WRITE] = {true, REQUEST_WRITE},
		[UBLK_IO_OP_FLUSH] = {true, REQUEST_FLUSH},
		[UBLK_IO_OP_DISCARD] = {true, REQUEST_DISCARD},
		[UBLK_IO_OP_WRITE_ZEROES] = {true, REQUEST_ZERO},
	};
	const struct ublk_channel *channel = tag->queue->channel;
	struct request *request = &tag->request;
	unsigned op = ublksrv_get_op(descriptor);

	if (op >= ARRAY_LENGTH(kinds) || !kinds[op].known)
		return -EOPNOTSUPP;
	*request = (struct request){.op = kinds[op].op, .done = request_done, .owner = tag};
	if (request->op == REQUEST_FLUSH)
		return 0;
	request->offset_bytes = descriptor->start_sector * UBLK_SECTOR_BYTES;
	request->length_bytes = (uint64_t)descriptor->nr_sectors * UBLK_SECTOR_BYTES;
	if (!request->length_bytes ||
	    !device_contains(channel->port.device, request->offset_bytes, request->length_bytes))
		return -EIO;
	if (!request_modifies(request))
		return 0;
	request->flags = channel->change_flags |
			 (descriptor->op_flags & UBLK_IO_F_FUA ? REQUEST_FUA : 0U) |
			 (descriptor->op_flags & UBLK_IO_F_NOUNMAP ? REQUEST_NO_HOLE : 0U);
	/* The kernel only warns of a file system that writes to a read-only disk. */
	return channel->port.device->read_only ? -EIO : 0;
}

static void take_turn(struct work_task *task)
{
	struct ublk_tag *tag = CONTAINER_OF(task, struct ublk_tag, ticket.task);
	struct device *device = tag->queue->channel->port.device;
	struct request *request = &tag->request;

	if (request->op == REQUEST_READ || request->op == REQUEST_WRITE) {
		uint64_t first_bytes = min_u64(request->length_bytes, DEVICE_PIECE_BYTES);

		tag->task.run = borrow_buffer;
		if (tag->ticket.runs_here)
			work_defer(&tag->task);
		else
			work_spread(&tag->task, COPY_COST_NS + device_cost_ns(device, first_bytes));
	} else {
		device_submit(device, request);
	}
}

static void request_fetched(struct work_ring_op *op, int result)
{
	struct ublk_tag *tag = CONTAINER_OF(op, struct ublk_tag, ring_op);
	struct ublk_channel *channel = tag->queue->channel;
	struct request *request = &tag->request;
	int status;

	if (result != UBLK_IO_RES_OK) {
		channel->tag_ended(channel, result == UBLK_IO_RES_ABORT ? 0 : result);
		return;
	}
	status = parse(tag, &tag->queue->descriptors[tag->command.tag]);
	if (status)
		finish(tag, status);
	else if (flow_enter(&tag->queue->flow, &tag->ticket, request))
		take_turn(&tag->ticket.task);
}

static size_t descriptors_bytes(unsigned depth)
{
	return round_up(depth * sizeof(struct ublksrv_io_desc), (uint64_t)getpagesize());
}

struct ublk_queue *ublk_queue_create(struct ublk_channel *channel, uint16_t number)
{
	off_t place =
		UBLKSRV_CMD_BUF_OFFSET + (off_t)(number * descriptors_bytes(UBLK_MAX_QUEUE_DEPTH));
	struct ublk_queue *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return NULL;
	queue->channel = channel;
	flow_init(&queue->flow, &channel->port);
	queue->tag_bytes =
		round_up(offsetof(struct ublk_tag, request) + channel->port.device->request_bytes,
			 CACHE_LINE_BYTES);
	queue->tags = aligned_alloc(CACHE_LINE_BYTES, UBLK_QUEUE_DEPTH * queue->tag_bytes);
	queue->descriptors = mmap(NULL, descriptors_bytes(UBLK_QUEUE_DEPTH), PROT_READ, MAP_SHARED,
				  channel->fd, place);
	if (!queue->tags || queue->descriptors == MAP_FAILED) {
		ublk_queue_destroy(queue);
		return NULL;
	}
	for (uint16_t i = 0; i < UBLK_QUEUE_DEPTH; i++)
		*tag_at(queue, i) = (struct ublk_tag){
			.queue = queue,
			.op = QUEUE_COMMAND(FETCH_REQ),
			.command = {.q_id = number, .tag = i},
			.ring_op.completed = request_fetched,
			.retry.expired = retry_due,
			.ticket.task.run = take_turn,
			.loan.task.run = buffer_lent,
		};
	return queue;
}

void ublk_queue_start(void *argument)
{
	struct ublk_queue *queue = argument;

	queue->worker = work_self(queue->channel->port.device->engine->scheduler);
	for (unsigned i = 0; i < UBLK_QUEUE_DEPTH; i++)
		tell_kernel(tag_at(queue, i));
}

void ublk_queue_destroy(struct ublk_queue *queue)
{
	if (!queue)
		return;
	if (queue->descriptors != MAP_FAILED)
		munmap((void *)queue->descriptors, descriptors_bytes(UBLK_QUEUE_DEPTH));
	free(queue->tags);
	free(queue);
}
