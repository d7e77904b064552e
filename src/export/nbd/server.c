/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Accepts connections, deals them out to the workers, and stops them all. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "export/nbd/internal.h"
#include "export/peer.h"

#define CONNECTIONS_MAX 1000
/* The pause after accept fails, which is mostly for lack of descriptors. */
#define ACCEPT_RETRY_NS (100 * NS_PER_MS)
/* A Unix socket's default holds less than two large replies. The kernel caps this at wmem_max. */
#define SEND_BUFFER_BYTES (1 << 20)

/* Owner: worker 0. */
struct acceptor {
	struct nbd_server *server;
	struct work_watch watch;
	struct work_timer retry;
	const struct listener *listener;
	bool refusing;	       /* The last client was turned away, and the user has been told. */
	bool has_met_stranger; /* The user is told only once, or a stranger could fill the log. */
};

struct server_part {
	LIST_HEAD(, nbd_connection) connections; /* Owner: its worker. */
	unsigned count;				 /* Owner: the server's mutex. */
};

struct nbd_server {
	struct nbd_server_options options;
	struct engine *engine;
	struct acceptor *acceptors;
	unsigned acceptor_count;
	struct nbd_gate gates[1 + NBD_NAMES_MAX]; /* One for each name. */

	pthread_mutex_t mutex;
	pthread_cond_t emptied;
	unsigned connection_count; /* Owner: mutex. */
	bool was_deserted;	   /* Owner: mutex. */
	struct server_part parts[];
};

/* Counts a new connection on the worker that has fewest. WORK_NO_WORKER at the limit. */
static unsigned reserve_place(struct nbd_server *server)
{
	unsigned best = WORK_NO_WORKER;

	pthread_mutex_lock(&server->mutex);
	if (server->connection_count < CONNECTIONS_MAX) {
		best = 0;
		for (unsigned i = 1; i < server->engine->options.threads; i++)
			if (server->parts[i].count < server->parts[best].count)
				best = i;
		server->parts[best].count++;
		server->connection_count++;
	}
	pthread_mutex_unlock(&server->mutex);
	return best;
}

static void release_place(struct nbd_server *server, unsigned worker)
{
	pthread_mutex_lock(&server->mutex);
	server->parts[worker].count--;
	if (!--server->connection_count) {
		if (server->options.deserted && !server->was_deserted)
			server->options.deserted(server->options.context);
		server->was_deserted = true;
		pthread_cond_signal(&server->emptied);
	}
	pthread_mutex_unlock(&server->mutex);
}

void nbd_server_join(struct nbd_server *server, struct nbd_connection *connection)
{
	LIST_INSERT_HEAD(&server->parts[connection->worker].connections, connection, link);
}

void nbd_server_leave(struct nbd_server *server, struct nbd_connection *connection)
{
	LIST_REMOVE(connection, link);
	release_place(server, connection->worker);
}

struct nbd_gate *nbd_server_gate(struct nbd_server *server, const struct nbd_name *name)
{
	return &server->gates[name - server->options.names];
}

static void tune_socket(int fd, bool is_tcp)
{
	const int on = 1, send_buffer_bytes = SEND_BUFFER_BYTES;

	if (is_tcp) {
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
		setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
	} else {
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &send_buffer_bytes,
			   sizeof(send_buffer_bytes));
	}
}

static void note_refusal(struct acceptor *acceptor, const char *why)
{
	if (!acceptor->refusing)
		engine_warn(acceptor->server->engine, "cannot take more NBD clients: %s", why);
	acceptor->refusing = true;
}

static bool is_welcome(struct acceptor *acceptor, int fd)
{
	const struct listener *listener = acceptor->listener;
	enum peer_verdict verdict =
		listener->checks_users ? peer_judge(listener->judge_fd, fd) : PEER_TRUSTED;

	if (verdict == PEER_FOREIGN && !acceptor->has_met_stranger)
		engine_warn(acceptor->server->engine,
			    "refusing NBD clients of other users; to let them in, use TLS or "
			    "--insecure");
	acceptor->has_met_stranger |= verdict == PEER_FOREIGN;
	return verdict == PEER_TRUSTED;
}

static void take_client(struct acceptor *acceptor, int fd)
{
	struct nbd_server *server = acceptor->server;
	unsigned worker = reserve_place(server);

	tune_socket(fd, acceptor->listener->is_tcp);
	if (worker == WORK_NO_WORKER) {
		note_refusal(acceptor, "the limit is " TEXT_OF(CONNECTIONS_MAX) " connections");
		close(fd);
	} else if (!nbd_connection_create(server, &server->options, fd, worker,
					  acceptor->listener->read_only)) {
		note_refusal(acceptor, "out of memory");
		release_place(server, worker);
		close(fd);
	} else {
		acceptor->refusing = false;
	}
}

static void pause_accepting(struct acceptor *acceptor, int code)
{
	const struct engine *engine = acceptor->server->engine;

	note_refusal(acceptor, strerror(code));
	work_watch_set(&acceptor->watch, 0);
	work_timer_start(&acceptor->retry, work_now_ns(engine->scheduler) + ACCEPT_RETRY_NS);
}

static void client_knocks(struct work_watch *watch, unsigned events)
{
	struct acceptor *acceptor = CONTAINER_OF(watch, struct acceptor, watch);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0 && is_welcome(acceptor, fd))
		take_client(acceptor, fd);
	else if (fd >= 0)
		close(fd);
	else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
		pause_accepting(acceptor, errno);
}

static void resume_accepting(struct work_timer *retry)
{
	struct acceptor *acceptor = CONTAINER_OF(retry, struct acceptor, retry);
	int status = work_watch_set(&acceptor->watch, POLLIN);

	if (status)
		pause_accepting(acceptor, -status);
}

static void start_accepting(void *argument)
{
	struct nbd_server *server = argument;

	for (unsigned i = 0; i < server->acceptor_count; i++)
		resume_accepting(&server->acceptors[i].retry);
}

static void stop_accepting(void *argument)
{
	struct nbd_server *server = argument;

	for (unsigned i = 0; i < server->acceptor_count; i++) {
		work_watch_set(&server->acceptors[i].watch, 0);
		work_timer_stop(&server->acceptors[i].retry);
	}
}

struct nbd_server *nbd_server_start(const struct nbd_server_options *options, struct error *error)
{
	struct engine *engine = options->names[0].port.device->engine;
	struct listener *const *listeners = options->listeners;
	struct nbd_server *server =
		calloc(1, sizeof(*server) + engine->options.threads * sizeof(server->parts[0]));
	struct acceptor *acceptors = calloc(max_u64(options->listener_count, 1),
					    LISTENER_SOCKETS_MAX * sizeof(*acceptors));

	if (!server || !acceptors) {
		free(server);
		free(acceptors);
		error_no_memory(error);
		return NULL;
	}
	server->options = *options;
	server->engine = engine;
	server->acceptors = acceptors;
	pthread_mutex_init(&server->mutex, NULL);
	pthread_cond_init(&server->emptied, NULL);
	for (unsigned i = 0; i < options->name_count; i++)
		nbd_gate_init(&server->gates[i], &options->names[i].port);
	for (unsigned i = 0; i < options->listener_count; i++)
		for (unsigned j = 0; j < listeners[i]->count; j++)
			acceptors[server->acceptor_count++] = (struct acceptor){
				.server = server,
				.watch = {.ready = client_knocks, .fd = listeners[i]->fds[j]},
				.retry = {.expired = resume_accepting},
				.listener = listeners[i],
			};
	engine_call(engine, 0, start_accepting, server);
	return server;
}

int nbd_server_take(struct nbd_server *server, int fd, struct error *error)
{
	const unsigned worker = reserve_place(server);

	if (worker != WORK_NO_WORKER) {
		tune_socket(fd, false);
		if (nbd_connection_create(server, &server->options, fd, worker, false))
			return 0;
		release_place(server, worker);
	}
	close(fd);
	return error_no_memory(error);
}

static void stop_connections(void *argument)
{
	struct server_part *part = argument;

	for (struct nbd_connection *connection = LIST_FIRST(&part->connections); connection;
	     connection = LIST_NEXT(connection, link))
		nbd_connection_stop(connection);
}

void nbd_server_stop(struct nbd_server *server)
{
	struct engine *engine = server->engine;

	/* A connection dealt out before this has joined its list before the next call runs. */
	engine_call(engine, 0, stop_accepting, server);
	for (unsigned i = 0; i < engine->options.threads; i++)
		engine_call(engine, i, stop_connections, &server->parts[i]);

	pthread_mutex_lock(&server->mutex);
	while (server->connection_count)
		pthread_cond_wait(&server->emptied, &server->mutex);
	pthread_mutex_unlock(&server->mutex);

	for (unsigned i = 0; i < server->options.name_count; i++)
		nbd_gate_destroy(&server->gates[i]);
	pthread_cond_destroy(&server->emptied);
	pthread_mutex_destroy(&server->mutex);
	free(server->acceptors);
	free(server);
}
