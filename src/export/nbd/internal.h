/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What the parts of the NBD export share.
 *
 * Worker 0 accepts connections, and gives each to one worker for life. That worker owns all of the
 * connection and its commands, so none of this needs a lock.
 */
#pragma once

#include <sys/queue.h>

#include "export/flow.h"
#include "export/nbd/gate.h"
#include "export/nbd/protocol.h"
#include "export/nbd/server.h"
#include "export/request_limits.h"
#include "export/stream.h"
#include "work/memory/budget.h"

/* This server's number for base:allocation. */
#define NBD_ALLOCATION_CONTEXT_ID 1

/* A request as it came from the client: unchecked. */
struct nbd_request {
	uint16_t flags;
	uint16_t type;
	uint64_t cookie;
	uint64_t offset_bytes;
	uint32_t length_bytes;
};

struct nbd_command {
	struct nbd_connection *connection;
	struct nbd_request wire;
	int refusal;	       /* A negative errno if it is not to be carried out. */
	uint64_t charge_bytes; /* Against the budget and the connection's share of it. */
	struct nbd_pass pass;

	void *data; /* The payload, or block status descriptors. */
	uint32_t data_bytes;
	uint32_t descriptors_bytes;

	struct flow_ticket ticket;
	struct stream_message reply;
	uint8_t reply_header[28];
	struct request request; /* Last: the device's part of it follows. */
};

struct nbd_connection {
	struct nbd_server *server;
	const struct nbd_server_options *options;
	struct export_port port; /* Of the name that the client chose, or else the empty one. */
	struct nbd_gate *gate;	 /* Of that name. NULL during the handshake. */
	struct flow flow;
	unsigned worker;
	int fd;
	struct work_task start;
	LIST_ENTRY(nbd_connection) link;
	struct work_timer timer; /* For the handshake, then a stalled client, then the drain. */
	uint64_t checked_bytes;	 /* The stream's moved_bytes when the timer was started. */
	bool stopping;
	bool read_only; /* The device is, or the socket that the client came by. */
	struct sender sender;

	struct nbd_handshake *handshake; /* NULL once requests flow. */
	bool structured_replies;
	const struct nbd_name *allocation_context; /* The name that it was agreed for, if any. */

	/* The next command: its header arrives, it waits for room, and then its payload arrives. */
	uint8_t header[NBD_REQUEST_BYTES];
	struct nbd_command *next;
	enum {
		NBD_WAITS_FOR_NOTHING,
		NBD_WAITS_FOR_SHARE,
		NBD_WAITS_FOR_GATE,
		NBD_WAITS_FOR_BUDGET
	} waits;
	bool is_short_of_memory; /* It waits for its share or the gate. For the statistics. */
	struct nbd_gate_wait gate_wait;
	struct work_budget_wait budget_wait;

	unsigned commands; /* Admitted, and not yet answered. */
	uint64_t charged_bytes;

	struct stream stream; /* Last: most of it is a buffer that is never cleared. */
};

static inline struct nbd_connection *nbd_connection_of(struct stream *stream)
{
	return CONTAINER_OF(stream, struct nbd_connection, stream);
}

/* server.c: on the connection's worker. */
void nbd_server_join(struct nbd_server *server, struct nbd_connection *connection);
void nbd_server_leave(struct nbd_server *server, struct nbd_connection *connection);
struct nbd_gate *nbd_server_gate(struct nbd_server *server, const struct nbd_name *name);

/* connection.c. Creating is for any worker, and takes the socket unless it fails. */
bool nbd_connection_create(struct nbd_server *server, const struct nbd_server_options *options,
			   int fd, unsigned worker, bool read_only);
void nbd_connection_stop(struct nbd_connection *connection);
/* The handshake is over. */
void nbd_connection_serve(struct nbd_connection *connection, const struct nbd_name *name);
/* The command's reply has gone, or never will. */
void nbd_connection_retire(struct nbd_command *command);

/* handshake.c. Starting fails only for lack of memory. */
bool nbd_handshake_start(struct nbd_connection *connection);

/* command.c. Checking sets refusal and data_bytes. */
void nbd_command_check(struct nbd_command *command);
void nbd_command_run(struct nbd_command *command);

/* reply.c */
void nbd_command_reply(struct nbd_command *command, int status);
