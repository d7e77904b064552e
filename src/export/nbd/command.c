/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Checks a client's request, and turns it into one for the device. */
#include <errno.h>

#include "block/failure.h"
#include "export/nbd/internal.h"
#include "util/bytes.h"

#define DESCRIPTORS_MAX_BYTES (1024 * NBD_DESCRIPTOR_BYTES)

struct command_kind {
	bool known;
	bool modifies;
	bool has_payload;
	enum request_op op;
	uint16_t flags; /* Besides FUA, which any command may carry. */
	int beyond_end;
};

static const struct command_kind kinds[] = {
	[NBD_CMD_READ] = {.known = true,
			  .has_payload = true,
			  .op = REQUEST_READ,
			  .flags = NBD_CMD_FLAG_DF,
			  .beyond_end = -EINVAL},
	[NBD_CMD_WRITE] = {.known = true,
			   .modifies = true,
			   .has_payload = true,
			   .op = REQUEST_WRITE,
			   .beyond_end = -ENOSPC},
	[NBD_CMD_FLUSH] = {.known = true, .op = REQUEST_FLUSH},
	[NBD_CMD_TRIM] = {.known = true,
			  .modifies = true,
			  .op = REQUEST_DISCARD,
			  .beyond_end = -EINVAL},
	[NBD_CMD_WRITE_ZEROES] = {.known = true,
				  .modifies = true,
				  .op = REQUEST_ZERO,
				  .flags = NBD_CMD_FLAG_NO_HOLE | NBD_CMD_FLAG_FAST_ZERO,
				  .beyond_end = -ENOSPC},
	[NBD_CMD_BLOCK_STATUS] = {.known = true,
				  .op = REQUEST_EXTENT,
				  .flags = NBD_CMD_FLAG_REQ_ONE,
				  .beyond_end = -EINVAL},
};

static int refusal_of(const struct nbd_connection *connection, const struct nbd_request *wire)
{
	const struct command_kind *kind =
		wire->type < ARRAY_LENGTH(kinds) ? &kinds[wire->type] : NULL;

	if (connection->stopping)
		return -ESHUTDOWN;
	if (!kind || !kind->known || (wire->flags & ~(kind->flags | NBD_CMD_FLAG_FUA)))
		return -EINVAL;
	if (kind->modifies && connection->read_only)
		return -EROFS;
	if (kind->has_payload && wire->length_bytes > NBD_PAYLOAD_MAX_BYTES)
		return -EINVAL;
	if (kind->op == REQUEST_EXTENT && (!connection->allocation_context || !wire->length_bytes))
		return -EINVAL;
	/* Nobody is left to take the answer. Changes sent before the client left are made. */
	if (connection->stream.output_ended && !kind->modifies && kind->op != REQUEST_FLUSH)
		return -EIO;
	return device_contains(connection->port.device, wire->offset_bytes, wire->length_bytes)
		       ? 0
		       : kind->beyond_end;
}

void nbd_command_check(struct nbd_command *command)
{
	const struct nbd_request *wire = &command->wire;

	command->refusal = refusal_of(command->connection, wire);
	if (command->refusal)
		return;
	if (kinds[wire->type].has_payload)
		command->data_bytes = wire->length_bytes;
	else if (wire->type == NBD_CMD_BLOCK_STATUS)
		command->data_bytes = DESCRIPTORS_MAX_BYTES;
}

static void request_done(struct request *request)
{
	struct nbd_command *command = request->owner;

	if (request->status)
		request_warn(request, command->connection->port.device);
	nbd_command_reply(command, request->status);
}

static void zero_next_step(struct request *request)
{
	struct nbd_command *command = request->owner;
	uint64_t start_bytes = request_end(request);
	uint64_t end_bytes = command->wire.offset_bytes + command->wire.length_bytes;

	if (request->status || start_bytes == end_bytes) {
		request_done(request);
	} else if (command->connection->stopping) {
		command->refusal = -ESHUTDOWN;
		nbd_command_reply(command, command->refusal);
	} else {
		request->offset_bytes = start_bytes;
		request->length_bytes = export_zero_step_bytes(start_bytes, end_bytes);
		device_submit(command->connection->port.device, request);
	}
}

static void add_descriptor(struct nbd_command *command, const struct extent *extent)
{
	uint8_t *next = (uint8_t *)command->data + command->descriptors_bytes;
	uint32_t state =
		(extent->hole ? NBD_STATE_HOLE : 0U) | (extent->zero ? NBD_STATE_ZERO : 0U);
	uint32_t length_bytes = (uint32_t)extent->length_bytes;

	if (command->descriptors_bytes && get_be32(next - sizeof(state)) == state) {
		next -= NBD_DESCRIPTOR_BYTES;
		length_bytes += get_be32(next);
	} else {
		command->descriptors_bytes += NBD_DESCRIPTOR_BYTES;
	}
	put_be32(put_be32(next, length_bytes), state);
}

static void extent_done(struct request *request)
{
	struct nbd_command *command = request->owner;

	if (request->status) {
		request_done(request);
		return;
	}
	add_descriptor(command, &request->extent);
	request->offset_bytes += request->extent.length_bytes;
	request->length_bytes -= request->extent.length_bytes;
	if (request->length_bytes && command->descriptors_bytes < command->data_bytes &&
	    !(command->wire.flags & NBD_CMD_FLAG_REQ_ONE))
		device_submit(command->connection->port.device, request);
	else
		nbd_command_reply(command, 0);
}

static unsigned request_flags_of(const struct nbd_request *wire)
{
	bool forces = (wire->flags & NBD_CMD_FLAG_FUA) && kinds[wire->type].modifies;

	return REQUEST_MOVABLE | (forces ? REQUEST_FUA : 0U) |
	       (wire->flags & NBD_CMD_FLAG_NO_HOLE ? REQUEST_NO_HOLE : 0U) |
	       (wire->flags & NBD_CMD_FLAG_FAST_ZERO ? REQUEST_FAST : 0U);
}

static void submit(struct work_task *task)
{
	struct nbd_command *command = CONTAINER_OF(task, struct nbd_command, ticket.task);
	struct request *request = &command->request;

	if (command->ticket.runs_here)
		request->flags &= ~(unsigned)REQUEST_MOVABLE;
	if (request->op == REQUEST_ZERO && !(request->flags & REQUEST_FAST)) {
		request->length_bytes = 0;
		request->done = zero_next_step;
		zero_next_step(request);
	} else {
		device_submit(command->connection->port.device, request);
	}
}

void nbd_command_run(struct nbd_command *command)
{
	const struct nbd_request *wire = &command->wire;
	struct request *request = &command->request;
	bool is_flush = wire->type == NBD_CMD_FLUSH;

	if (command->refusal || (!wire->length_bytes && !is_flush)) {
		nbd_command_reply(command, command->refusal);
		return;
	}
	request->op = kinds[wire->type].op;
	request->flags = request_flags_of(wire);
	request->offset_bytes = is_flush ? 0 : wire->offset_bytes;
	request->length_bytes = is_flush ? 0 : wire->length_bytes;
	request->data = command->data;
	request->done = request->op == REQUEST_EXTENT ? extent_done : request_done;
	request->owner = command;
	request->sender = &command->connection->sender;
	command->ticket.task.run = submit;
	if (flow_enter(&command->connection->flow, &command->ticket, request))
		submit(&command->ticket.task);
}
