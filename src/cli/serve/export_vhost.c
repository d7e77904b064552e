/* SPDX-License-Identifier: GPL-2.0-or-later */
/* --vhost-user: a server for each socket. */
#include <stdlib.h>
#include <string.h>

#include "cli/serve/exports.h"
#include "export/vhost/server.h"

#if HAVE_VHOST_USER

struct vhost_state {
	unsigned count;
	struct vhost_socket {
		const char *path;
		struct listener *listener;
		struct vhost_server *server;
	} sockets[ARGUMENTS_MAX];
};

static void *prepare(const struct arguments *arguments, struct error *error)
{
	struct vhost_state *state = calloc(1, sizeof(*state));

	if (!state) {
		(void)error_no_memory(error);
		return NULL;
	}
	for (unsigned i = 0; i < arguments->count; i++) {
		const struct argument *given = &arguments->given[i];

		if (given->id != ARGUMENT_VHOST_USER)
			continue;
		if (listener_check_unix(given->value, error) < 0) {
			free(state);
			return NULL;
		}
		state->sockets[state->count++].path = given->value;
	}
	return state;
}

/* Each guest has memory of its own, so that none can fill another's with its many queues. */
static unsigned port_count(const void *state)
{
	return ((const struct vhost_state *)state)->count;
}

static int start(void *context, struct exports *exports, struct error *error)
{
	struct vhost_state *state = context;
	const struct served_volume *volume = exports->volume;

	for (unsigned i = 0; i < state->count; i++) {
		struct vhost_socket *socket = &state->sockets[i];
		struct vhost_server_options options = {
			.first_worker = i,
			.sector_bytes = exports->sector_bytes,
			.caches_writes = volume->caches_writes,
			.volume_mark = (uint64_t)volume->image_mark << 32 | volume->contents_mark,
		};

		if (clients_port(&exports->clients, vhost_export.client, &options.port, error) < 0)
			return -1;
		options.listener = socket->listener = listener_open_unix(socket->path, error);
		if (options.listener)
			socket->server = vhost_server_start(&options, error);
		if (!socket->server ||
		    exports_announce(exports, "vhost_user", strdup(socket->path), error) < 0)
			return -1;
	}
	return 0;
}

static int grown(void *context, struct error *error)
{
	struct vhost_state *state = context;

	for (unsigned i = 0; i < state->count; i++)
		vhost_server_grow(state->sockets[i].server);
	return 0;
}

static void stop(void *context)
{
	struct vhost_state *state = context;

	for (unsigned i = 0; i < state->count; i++) {
		if (state->sockets[i].server)
			vhost_server_stop(state->sockets[i].server);
		listener_close(state->sockets[i].listener);
	}
	free(state);
}

#else

static void *prepare(const struct arguments *arguments, struct error *error)
{
	error_format(
		error, ERROR_UNSUPPORTED,
		"this build has no --vhost-user; rebuild it with -Dvhost-user=enabled, or give "
		"QEMU an NBD --socket");
	return NULL;
}

#endif

const struct export_kind vhost_export = {
	.name = "vhost-user",
	.client = "vhost-user",
	.arguments = ARGUMENT_BIT(ARGUMENT_VHOST_USER),
	.is_disk = true,
	.prepare = prepare,
#if HAVE_VHOST_USER
	.port_count = port_count,
	.start = start,
	.grown = grown,
	.stop = stop,
#endif
};
