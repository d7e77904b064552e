/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * A connection's life, and the memory that it holds.
 *
 * A command is admitted when it fits the connection's share, the gate and its port's budget. Until
 * then nothing more is read, and the socket pushes back on the client.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "export/nbd/internal.h"
#include "util/bytes.h"
#include "work/counts.h"
#include "work/memory/buffers.h"

#define COMMANDS_MAX 512
#define SHARES 3
/* A connection's only command is not charged if it is this small, so it waits for no flood. */
#define FREE_COMMAND_BYTES (32 * KIB)
#define HANDSHAKE_NS (30 * NS_PER_S)
/* While others wait for memory, a client that holds some must move this much in this time. */
#define STALL_NS (5 * NS_PER_S)
#define STALL_BYTES (64 * KIB)
/* From this payload up, one more system call is cheaper than copying out of the input buffer. */
#define LARGE_WRITE_BYTES (32 * KIB)

static void header_received(struct stream *stream);

static struct engine *engine_of(const struct nbd_connection *connection)
{
	return connection->port.device->engine;
}

static size_t command_bytes(const struct nbd_connection *connection)
{
	return offsetof(struct nbd_command, request) + connection->port.device->request_bytes;
}

static void start_timer(struct nbd_connection *connection, uint64_t delay_ns)
{
	connection->checked_bytes = connection->stream.moved_bytes;
	work_timer_start(&connection->timer,
			 work_now_ns(engine_of(connection)->scheduler) + delay_ns);
}

static void expect_header(struct nbd_connection *connection)
{
	stream_expect(&connection->stream, connection->header, NBD_REQUEST_BYTES, header_received);
}

static void drop(struct nbd_connection *connection, const char *reason)
{
	engine_warn(engine_of(connection), "disconnecting an NBD client: %s", reason);
	stream_abort(&connection->stream);
}

/* Nothing is done before the whole payload is here, so a client that leaves changes nothing. */
static void payload_received(struct stream *stream)
{
	struct nbd_connection *connection = nbd_connection_of(stream);
	struct nbd_command *command = connection->next;

	connection->next = NULL;
	expect_header(connection);
	nbd_command_run(command);
}

static void admitted(struct work_task *task)
{
	struct nbd_connection *connection =
		CONTAINER_OF(task, struct nbd_connection, budget_wait.task);
	struct nbd_command *command = connection->next;

	connection->waits = NBD_WAITS_FOR_NOTHING;
	connection->commands++;
	connection->charged_bytes += command->charge_bytes;
	if (!work_timer_running(&connection->timer))
		start_timer(connection, STALL_NS);

	if (command->data_bytes) {
		command->data =
			work_buffer_get(engine_of(connection)->buffers, command->data_bytes);
		if (!command->data)
			command->refusal = -ENOMEM;
	}
	if (command->wire.type != NBD_CMD_WRITE) {
		payload_received(&connection->stream);
		return;
	}
	stream_read_ahead(&connection->stream, command->wire.length_bytes < LARGE_WRITE_BYTES
						       ? STREAM_INPUT_BYTES
						       : NBD_REQUEST_BYTES);
	stream_expect(&connection->stream, command->data, command->wire.length_bytes,
		      payload_received);
}

/* One command is always within the share, so a request of any allowed size can be served. */
static bool fits_share(const struct nbd_connection *connection)
{
	return !connection->commands ||
	       (connection->commands < COMMANDS_MAX &&
		connection->charged_bytes + connection->next->charge_bytes <=
			connection->port.budget_bytes / SHARES);
}

static void gate_passed(struct work_task *task)
{
	struct nbd_connection *connection =
		CONTAINER_OF(task, struct nbd_connection, gate_wait.task);
	uint64_t charge_bytes = connection->next->charge_bytes;

	connection->waits = NBD_WAITS_FOR_BUDGET;
	work_memory_wait_note(&connection->is_short_of_memory, false);
	if (!charge_bytes ||
	    work_budget_take(connection->port.budget, charge_bytes, &connection->budget_wait))
		admitted(&connection->budget_wait.task);
}

static void admit(struct nbd_connection *connection)
{
	connection->waits = fits_share(connection) ? NBD_WAITS_FOR_GATE : NBD_WAITS_FOR_SHARE;
	if (connection->waits == NBD_WAITS_FOR_GATE &&
	    nbd_gate_enter(connection->gate, &connection->next->pass, &connection->gate_wait))
		gate_passed(&connection->gate_wait.task);
	else
		work_memory_wait_note(&connection->is_short_of_memory,
				      connection->commands < COMMANDS_MAX);
}

/*
 * A request beyond the whole budget is charged most of it: two never fit, and small ones still do.
 * Zeroing is charged like a payload of one step, so that little of it is in flight at a stop.
 */
static uint64_t charge_of(const struct nbd_command *command)
{
	uint64_t bytes = work_buffer_size(command_bytes(command->connection));

	if (command->data_bytes)
		bytes += work_buffer_size(command->data_bytes);
	else if (command->wire.type == NBD_CMD_WRITE_ZEROES)
		bytes += min_u64(command->wire.length_bytes, EXPORT_ZERO_MAX_BYTES);
	if (!command->connection->commands && bytes <= FREE_COMMAND_BYTES)
		return 0;
	return min_u64(bytes, command->connection->port.budget_bytes / SHARES * (SHARES - 1));
}

static void header_received(struct stream *stream)
{
	struct nbd_connection *connection = nbd_connection_of(stream);
	const uint8_t *header = connection->header;
	const struct nbd_request wire = {
		.flags = get_be16(header + 4),
		.type = get_be16(header + 6),
		.cookie = get_be64(header + 8),
		.offset_bytes = get_be64(header + 16),
		.length_bytes = get_be32(header + 24),
	};
	struct nbd_command *command;

	if (get_be32(header) != NBD_REQUEST_MAGIC) {
		engine_warn(engine_of(connection),
			    "disconnecting an NBD client: it sent a malformed request");
		stream_end_input(stream);
		return;
	}
	if (wire.type == NBD_CMD_DISC) {
		stream_end_input(stream);
		return;
	}
	command = work_buffer_get(engine_of(connection)->buffers, command_bytes(connection));
	if (!command) {
		drop(connection, "out of memory");
		return;
	}
	*command = (struct nbd_command){.connection = connection, .wire = wire};
	nbd_command_check(command);
	command->pass.bytes = command->charge_bytes = charge_of(command);
	connection->next = command;
	admit(connection);
}

void nbd_connection_retire(struct nbd_command *command)
{
	struct nbd_connection *connection = command->connection;
	const struct engine *engine = engine_of(connection);

	connection->commands--;
	connection->charged_bytes -= command->charge_bytes;
	if (command->charge_bytes)
		work_budget_give(connection->port.budget, command->charge_bytes);
	if (command->data)
		work_buffer_put(engine->buffers, command->data, command->data_bytes);
	nbd_gate_leave(connection->gate, &command->pass);
	work_buffer_put(engine->buffers, command, command_bytes(connection));

	if (connection->waits == NBD_WAITS_FOR_SHARE)
		admit(connection);
}

static bool awaits_payload(const struct nbd_connection *connection)
{
	return connection->next && connection->waits == NBD_WAITS_FOR_NOTHING;
}

static bool holds_others_up(const struct nbd_connection *connection)
{
	return connection->charged_bytes &&
	       (awaits_payload(connection) || stream_output_blocked(&connection->stream)) &&
	       connection->stream.moved_bytes - connection->checked_bytes < STALL_BYTES &&
	       (work_budget_pressed(connection->port.budget) || nbd_gate_pressed(connection->gate));
}

static void timer_expired(struct work_timer *timer)
{
	struct nbd_connection *connection = CONTAINER_OF(timer, struct nbd_connection, timer);

	if (connection->stopping)
		stream_abort(&connection->stream);
	else if (connection->handshake)
		drop(connection, "it did not finish the handshake in time");
	else if (holds_others_up(connection))
		drop(connection, "it has stalled, holding memory that others are waiting for");
	else if (connection->commands)
		start_timer(connection, STALL_NS);
}

/* A client that has only stopped sending, and takes no replies, could stay so for ever. */
static bool is_abandoned(const struct nbd_connection *connection)
{
	return connection->stream.has_hung_up && (connection->commands || connection->next) &&
	       !stream_output_blocked(&connection->stream);
}

static void settled(struct stream *stream)
{
	struct nbd_connection *connection = nbd_connection_of(stream);

	if (stream->input_ended && awaits_payload(connection)) {
		struct nbd_command *command = connection->next;

		connection->next = NULL;
		nbd_connection_retire(command);
	}
	export_port_note_drain(&connection->port, &connection->sender, is_abandoned(connection));
	if (connection->commands || connection->next ||
	    !(stream->input_ended || connection->stopping) || !stream_close(stream))
		return;
	if (stream->tls_failure)
		engine_warn(engine_of(connection), "an NBD client's TLS handshake failed: %s",
			    stream->tls_failure);
	work_timer_stop(&connection->timer);
	free(connection->handshake);
	nbd_server_leave(connection->server, connection);
	free(connection);
}

static void start(struct work_task *task)
{
	struct nbd_connection *connection = CONTAINER_OF(task, struct nbd_connection, start);

	nbd_server_join(connection->server, connection);
	stream_start(&connection->stream, engine_of(connection)->scheduler, connection->fd,
		     settled);
	start_timer(connection, HANDSHAKE_NS);
	if (!nbd_handshake_start(connection))
		drop(connection, "out of memory");
}

bool nbd_connection_create(struct nbd_server *server, const struct nbd_server_options *options,
			   int fd, unsigned worker, bool read_only)
{
	struct nbd_connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return false;
	memset(connection, 0, offsetof(struct nbd_connection, stream));
	connection->server = server;
	connection->options = options;
	connection->port = options->names[0].port;
	connection->worker = worker;
	connection->fd = fd;
	connection->read_only = read_only || connection->port.device->read_only;
	connection->start.run = start;
	connection->timer.expired = timer_expired;
	connection->gate_wait.task.run = gate_passed;
	connection->budget_wait.task.run = admitted;
	connection->sender.can_wait = true;
	work_post(engine_of(connection)->scheduler, worker, &connection->start);
	return true;
}

void nbd_connection_serve(struct nbd_connection *connection, const struct nbd_name *name)
{
	connection->port = name->port;
	connection->gate = nbd_server_gate(connection->server, name);
	flow_init(&connection->flow, &name->port);
	if (connection->allocation_context != name)
		connection->allocation_context = NULL;
	free(connection->handshake);
	connection->handshake = NULL;
	if (!connection->stopping)
		work_timer_stop(&connection->timer);
	expect_header(connection);
}

void nbd_connection_stop(struct nbd_connection *connection)
{
	connection->stopping = true;
	start_timer(connection, NBD_DRAIN_SECONDS * NS_PER_S);
	if (!connection->commands && !connection->next)
		stream_end_input(&connection->stream);
}
