/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Reads, writes, syncs, holes and seeks, as requests for the device. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "block/failure.h"
#include "export/fuse/internal.h"
#include "export/status.h"
#include "work/memory/buffers.h"

/* The system call that answers a request. */
#define REPLY_COST_NS 1000

static void request_done(struct request *request)
{
	struct fuse_command *command = request->owner;
	const struct fuse_write_out written = {.size = (uint32_t)request->length_bytes};

	if (request->status) {
		request_warn(request, command->server->device);
		fuse_server_finish(command, status_for_kernel(request->status), NULL, 0);
	} else if (request->op == REQUEST_READ) {
		fuse_server_finish(command, 0, request->data, request->length_bytes);
	} else if (request->op == REQUEST_WRITE) {
		fuse_server_finish(command, 0, &written, sizeof(written));
	} else {
		fuse_server_finish(command, 0, NULL, 0);
	}
}

static void submit_step(struct fuse_command *command, uint64_t start_bytes, uint64_t length_bytes)
{
	if (atomic_load(&command->server->stopping)) {
		fuse_server_finish(command, -ESHUTDOWN, NULL, 0);
		return;
	}
	command->request.offset_bytes = start_bytes;
	command->request.length_bytes = length_bytes;
	device_submit(command->server->device, &command->request);
}

static void zero_from(struct fuse_command *command, uint64_t start_bytes)
{
	submit_step(command, start_bytes, export_zero_step_bytes(start_bytes, command->end_bytes));
}

static void zero_done(struct request *request)
{
	struct fuse_command *command = request->owner;

	if (request->status || request_end(request) == command->end_bytes)
		request_done(request);
	else
		zero_from(command, request_end(request));
}

static void answer_seek(struct fuse_command *command, uint64_t offset_bytes)
{
	const struct fuse_lseek_out body = {.offset = offset_bytes};

	fuse_server_finish(command, 0, &body, sizeof(body));
}

/* To lseek, a hole is what reads as zeros. Unallocated space under encryption does not. */
static void extent_done(struct request *request)
{
	struct fuse_command *command = request->owner;
	uint64_t next_bytes;

	if (request->status) {
		request_done(request);
		return;
	}
	next_bytes = request->offset_bytes + request->extent.length_bytes;
	if (request->extent.zero == command->seeks_hole)
		answer_seek(command, request->offset_bytes);
	else if (next_bytes < command->end_bytes)
		submit_step(command, next_bytes, command->end_bytes - next_bytes);
	else if (command->seeks_hole)
		answer_seek(command, next_bytes);
	else
		fuse_server_finish(command, -ENXIO, NULL, 0);
}

/* Cut short at the end of the device. */
static void set_range(struct fuse_command *command, enum request_op op, uint64_t offset_bytes,
		      uint64_t length_bytes)
{
	uint64_t size_bytes = device_size(command->server->device);
	struct request *request = &command->request;

	request->op = op;
	request->offset_bytes = min_u64(offset_bytes, size_bytes);
	request->length_bytes = min_u64(length_bytes, size_bytes - request->offset_bytes);
	command->end_bytes = request_end(request);
}

static int parse_write(struct fuse_command *command, const struct fuse_write_in *write)
{
	set_range(command, REQUEST_WRITE, write->offset, write->size);
	/* Past the page cache, the kernel sends no FSYNC for O_SYNC or O_DSYNC. */
	if (write->flags & O_DSYNC)
		command->request.flags = REQUEST_FUA;
	return write->size && !command->request.length_bytes ? -ENOSPC : 0;
}

/* A punched hole has to read as zeros, so it is no discard. */
static int parse_fallocate(struct fuse_command *command, const struct fuse_fallocate_in *range)
{
	uint32_t mode = range->mode & ~(uint32_t)FALLOC_FL_KEEP_SIZE;

	if (mode != FALLOC_FL_PUNCH_HOLE && mode != FALLOC_FL_ZERO_RANGE)
		return -EOPNOTSUPP;
	if (!(range->mode & FALLOC_FL_KEEP_SIZE) &&
	    !device_contains(command->server->device, range->offset, range->length))
		return -ENOSPC;
	set_range(command, REQUEST_ZERO, range->offset, range->length);
	command->request.flags = mode == FALLOC_FL_ZERO_RANGE ? REQUEST_NO_HOLE : 0;
	command->request.done = zero_done;
	return 0;
}

static int parse_seek(struct fuse_command *command, const struct fuse_lseek_in *seek)
{
	if (seek->whence != SEEK_DATA && seek->whence != SEEK_HOLE)
		return -EINVAL;
	set_range(command, REQUEST_EXTENT, seek->offset, UINT64_MAX);
	command->seeks_hole = seek->whence == SEEK_HOLE;
	command->request.done = extent_done;
	return command->request.length_bytes ? 0 : -ENXIO;
}

int fuse_command_parse(struct fuse_command *command, const struct fuse_message *message)
{
	bool read_only = command->server->device->read_only;

	command->request = (struct request){.done = request_done, .owner = command};
	switch (message->header.opcode) {
	case FUSE_READ:
		set_range(command, REQUEST_READ, message->read.offset, message->read.size);
		return 0;
	case FUSE_WRITE:
		return read_only ? -EROFS : parse_write(command, &message->write);
	case FUSE_FALLOCATE:
		return read_only ? -EROFS : parse_fallocate(command, &message->fallocate);
	case FUSE_LSEEK:
		return parse_seek(command, &message->lseek);
	default:
		command->request.op = REQUEST_FLUSH;
		return 0;
	}
}

/* A read gets its buffer only here, so it is filled and sent on in one CPU's cache. */
static void run(struct work_task *task)
{
	struct fuse_command *command = CONTAINER_OF(task, struct fuse_command, task);
	struct device *device = command->server->device;
	struct request *request = &command->request;

	if (request->op == REQUEST_READ) {
		request->data = work_buffer_get(device->engine->buffers, command->data_bytes);
		if (!request->data) {
			fuse_server_finish(command, -ENOMEM, NULL, 0);
			return;
		}
	}
	device_submit(device, request);
}

void fuse_command_start(struct fuse_command *command)
{
	struct device *device = command->server->device;
	struct request *request = &command->request;

	if (!request->length_bytes && request->op != REQUEST_FLUSH) {
		request_done(request);
	} else if (request->op == REQUEST_ZERO) {
		zero_from(command, request->offset_bytes);
	} else if (command->data_bytes) {
		uint64_t first_bytes = min_u64(request->length_bytes, DEVICE_PIECE_BYTES);

		command->task.run = run;
		if (command->ticket.runs_here)
			work_defer(&command->task);
		else
			work_spread(&command->task,
				    REPLY_COST_NS + device_cost_ns(device, first_bytes));
	} else {
		device_submit(device, request);
	}
}
