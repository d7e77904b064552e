/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Set-up messages map memory and wait for queues to drain, so they have a thread of their own. */
#include "export/vhost/server.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "export/vhost/session.h"
#include "work/os.h"

/* The pause after accept fails, which is mostly for lack of descriptors. */
#define ACCEPT_RETRY_MS 100

/* Owner: the thread, while it runs. */
struct vhost_server {
	struct vhost_server_options options;
	pthread_t thread;
	int growth_fd;		       /* An eventfd, which any thread may write. */
	struct vhost_channel channel;  /* Its fd is -1 between sessions. */
	struct vhost_session *session; /* NULL between sessions. */
	bool refusing; /* The last front end was turned away, and the user has been told. */
};

static void note_refusal(struct vhost_server *server, const char *why)
{
	if (!server->refusing)
		engine_warn(server->options.port.device->engine,
			    "cannot take a vhost-user front end at %s: %s",
			    server->options.listener->path, why);
	server->refusing = true;
}

static void end_session(struct vhost_server *server)
{
	if (server->session)
		vhost_session_destroy(server->session);
	if (server->channel.fd >= 0)
		close(server->channel.fd);
	server->session = NULL;
	server->channel.fd = -1;
}

static void accept_front_end(struct vhost_server *server)
{
	int fd =
		accept4(server->options.listener->fds[0], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0) {
		note_refusal(server, strerror(errno));
		poll(NULL, 0, ACCEPT_RETRY_MS);
	} else if (server->session) {
		note_refusal(server, "another is connected; give each its own --vhost-user");
		close(fd);
	} else {
		server->channel.fd = fd;
		server->session = vhost_session_create(&server->options, &server->channel);
		server->refusing = false;
		if (!server->session) {
			note_refusal(server, "out of memory");
			end_session(server);
		}
	}
}

/* The listener is polled before the session, so a front end that reconnects has left by then. */
static void *serve(void *argument)
{
	struct vhost_server *server = argument;

	for (;;) {
		struct pollfd fds[] = {{.fd = server->channel.stop_fd, .events = POLLIN},
				       {.fd = server->options.listener->fds[0], .events = POLLIN},
				       {.fd = server->channel.fd, .events = POLLIN},
				       {.fd = server->growth_fd, .events = POLLIN}};
		eventfd_t count;

		poll(fds, ARRAY_LENGTH(fds), -1);
		if (fds[0].revents)
			break;
		if (fds[3].revents && eventfd_read(server->growth_fd, &count) == 0 &&
		    server->session)
			vhost_session_announce_size(server->session);
		if (fds[2].revents && !vhost_session_step(server->session))
			end_session(server);
		else if (!fds[2].revents && fds[1].revents)
			accept_front_end(server);
	}
	end_session(server);
	return NULL;
}

static void destroy(struct vhost_server *server)
{
	if (server->channel.stop_fd >= 0)
		close(server->channel.stop_fd);
	if (server->growth_fd >= 0)
		close(server->growth_fd);
	free(server);
}

struct vhost_server *vhost_server_start(const struct vhost_server_options *options,
					struct error *error)
{
	struct vhost_server *server = malloc(sizeof(*server));
	int code;

	if (!server) {
		(void)error_no_memory(error);
		return NULL;
	}
	*server = (struct vhost_server){
		.options = *options,
		.growth_fd = eventfd(0, EFD_CLOEXEC),
		.channel = {.fd = -1, .stop_fd = eventfd(0, EFD_CLOEXEC)},
	};
	code = server->channel.stop_fd < 0 || server->growth_fd < 0
		       ? errno
		       : work_os_thread_start(&server->thread, "lamina-vhost", serve, server);
	if (!code)
		return server;
	error_format_errno(error, errno_of_start(code), "cannot serve %s", options->listener->path);
	destroy(server);
	return NULL;
}

void vhost_server_grow(struct vhost_server *server)
{
	eventfd_write(server->growth_fd, 1);
}

void vhost_server_stop(struct vhost_server *server)
{
	eventfd_write(server->channel.stop_fd, 1);
	work_os_thread_join(server->thread);
	destroy(server);
}
