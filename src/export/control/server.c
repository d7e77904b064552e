/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Whatever its peers do, the server holds at most PEERS_MAX descriptors and replies for them, and
 * uses a tenth of one CPU. It works in rounds, and all who have asked by then share one reply.
 */
#include "export/control/server.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "block/meter.h"
#include "export/control/wire.h"
#include "export/listener.h"
#include "work/os.h"

#define PEERS_MAX 32
#define PEER_LIFE_NS (10 * NS_PER_S)
/* With every place taken, a peer that has had this long gives way to a new one. */
#define PEER_GRACE_NS (50 * NS_PER_MS)
/* How often deadlines are looked at, while there are peers. */
#define TICK_MS 25
/* After a round, it rests for this many times the CPU time that the round took. */
#define REST_FACTOR 9
#define ACCEPT_RETRY_NS (100 * NS_PER_MS)

struct reply {
	unsigned users;
	char *text;
	size_t bytes;
};

struct peer {
	int fd;
	uint64_t arrived_ns;
	char request[WIRE_REQUEST_BYTES + 1];
	size_t request_bytes;
	struct reply *reply; /* NULL until it has asked. */
	size_t sent_bytes;
};

struct control_server {
	struct engine *engine;
	struct listener *listener;
	int stop_fd;
	pthread_t thread;

	/* Owner: the thread. */
	struct peer peers[PEERS_MAX]; /* The oldest first. */
	unsigned peer_count;
	struct reply *fresh; /* Made in this round. */
	struct sample *last;
	uint64_t accept_at_ns;
};

static void release(struct reply *reply)
{
	if (!reply || --reply->users)
		return;
	free(reply->text);
	free(reply);
}

static struct reply *make_reply(struct control_server *server)
{
	struct sample *sample = meters_sample(server->engine, server->last);
	struct reply *reply;

	if (!sample)
		return NULL;
	sample_free(server->last);
	server->last = sample;
	reply = calloc(1, sizeof(*reply));
	if (reply)
		reply->text = wire_format_reply(sample);
	if (!reply || !reply->text) {
		free(reply);
		return NULL;
	}
	reply->users = 1;
	reply->bytes = strlen(reply->text);
	return reply;
}

/* This and the next return whether to keep the peer. */
static bool receive(struct control_server *server, struct peer *peer)
{
	ssize_t bytes = recv(peer->fd, peer->request + peer->request_bytes,
			     sizeof(peer->request) - peer->request_bytes, 0);
	enum wire_progress progress;

	if (bytes <= 0)
		return bytes < 0 && errno == EAGAIN;
	peer->request_bytes += (size_t)bytes;
	progress = wire_parse_request(peer->request, peer->request_bytes);
	if (progress != WIRE_WHOLE)
		return progress == WIRE_PARTIAL;
	if (!server->fresh)
		server->fresh = make_reply(server);
	peer->reply = server->fresh;
	if (peer->reply)
		peer->reply->users++;
	return peer->reply != NULL;
}

static bool transmit(struct peer *peer)
{
	ssize_t bytes = send(peer->fd, peer->reply->text + peer->sent_bytes,
			     peer->reply->bytes - peer->sent_bytes, MSG_NOSIGNAL);

	if (bytes < 0)
		return errno == EAGAIN;
	peer->sent_bytes += (size_t)bytes;
	return peer->sent_bytes < peer->reply->bytes;
}

static void drop(struct control_server *server, unsigned index)
{
	struct peer *peer = &server->peers[index];

	close(peer->fd);
	release(peer->reply);
	memmove(peer, peer + 1, (--server->peer_count - index) * sizeof(*peer));
}

static void serve_peers(struct control_server *server, uint64_t now_ns)
{
	for (unsigned i = server->peer_count; i-- > 0;) {
		struct peer *peer = &server->peers[i];

		if (now_ns - peer->arrived_ns > PEER_LIFE_NS ||
		    (!peer->reply && !receive(server, peer)) || (peer->reply && !transmit(peer)))
			drop(server, i);
	}
	/* The round is one of its users. NOLINTNEXTLINE(clang-analyzer-unix.Malloc) */
	release(server->fresh);
	server->fresh = NULL;
}

static bool can_accept(const struct control_server *server, uint64_t now_ns)
{
	return now_ns >= server->accept_at_ns &&
	       (server->peer_count < PEERS_MAX ||
		now_ns - server->peers[0].arrived_ns >= PEER_GRACE_NS);
}

static void accept_peers(struct control_server *server, uint64_t now_ns)
{
	while (can_accept(server, now_ns)) {
		int fd =
			accept4(server->listener->fds[0], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd < 0) {
			if (errno != EAGAIN)
				server->accept_at_ns = now_ns + ACCEPT_RETRY_NS;
			return;
		}
		if (server->peer_count == PEERS_MAX)
			drop(server, 0);
		server->peers[server->peer_count++] = (struct peer){.fd = fd, .arrived_ns = now_ns};
	}
}

/* False once it is to stop. */
static bool await_round(const struct control_server *server, uint64_t rest_ns)
{
	const struct timespec rest = {(time_t)(rest_ns / NS_PER_S), (long)(rest_ns % NS_PER_S)};
	struct pollfd fds[2 + PEERS_MAX] = {{.fd = server->stop_fd, .events = POLLIN}};
	bool accepts;

	ppoll(fds, 1, &rest, NULL);
	accepts = can_accept(server, work_os_now_ns());
	fds[1] = (struct pollfd){.fd = accepts ? server->listener->fds[0] : -1, .events = POLLIN};
	for (unsigned i = 0; i < server->peer_count; i++)
		fds[2 + i] = (struct pollfd){.fd = server->peers[i].fd,
					     .events = server->peers[i].reply ? POLLOUT : POLLIN};
	poll(fds, 2 + server->peer_count, accepts && !server->peer_count ? -1 : TICK_MS);
	return !fds[0].revents;
}

static uint64_t thread_cpu_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec;
}

static void *run(void *argument)
{
	struct control_server *server = argument;
	uint64_t used_ns = thread_cpu_ns(), round_ns = 0;

	while (await_round(server, REST_FACTOR * round_ns)) {
		uint64_t now_ns = work_os_now_ns();

		accept_peers(server, now_ns);
		serve_peers(server, now_ns);
		round_ns = thread_cpu_ns() - used_ns;
		used_ns += round_ns;
	}
	while (server->peer_count)
		drop(server, 0);
	sample_free(server->last);
	return NULL;
}

static void destroy(struct control_server *server)
{
	listener_close(server->listener);
	if (server->stop_fd >= 0)
		close(server->stop_fd);
	free(server);
}

static int start(struct control_server *server, const char *path, struct error *error)
{
	int status;

	server->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (server->stop_fd < 0)
		return error_set_errno(error, errno, "cannot listen on %s", path);
	server->listener = listener_open_unix(path, error);
	if (!server->listener)
		return -1;
	status = work_os_thread_start(&server->thread, "lamina-control", run, server);
	if (status)
		return error_set_errno(error, errno_of_start(status),
				       "cannot start a thread for %s", path);
	return 0;
}

struct control_server *control_server_start(struct engine *engine, const char *path,
					    struct error *error)
{
	struct control_server *server = calloc(1, sizeof(*server));

	if (!server) {
		(void)error_no_memory(error);
		return NULL;
	}
	server->engine = engine;
	if (start(server, path, error) == 0)
		return server;
	destroy(server);
	return NULL;
}

void control_server_stop(struct control_server *server)
{
	if (!server)
		return;
	eventfd_write(server->stop_fd, 1);
	work_os_thread_join(server->thread);
	destroy(server);
}
