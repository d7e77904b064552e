/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One thread takes one request at a time. Only a backup goes on while it takes the next. */
#include "cli/serve/admin.h"

#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "admin/channel.h"
#include "cli/serve/backup_export.h"
#include "export/listener.h"
#include "work/os.h"

/* A peer that does not speak, or does not listen, holds the others up for this long. */
#define PATIENCE_MS 5000
/* How often a backup is tended, and the pause after accept fails. */
#define TICK_MS 100

struct admin {
	struct lamina_volume *volume;
	struct exports *exports;
	struct listener *listener;
	int stop_fd;
	sem_t begun;
	pthread_t thread;

	/* Owner: the thread. */
	struct admin_channel peer;
	bool has_lost_peer;
	struct admin_channel backup_peer; /* Its fd is -1 unless a backup is running. */
	struct backup_export *backup;
};

static void send_result(struct admin_channel *peer, const struct error *failure)
{
	struct error ignored;

	admin_channel_send(peer, admin_format_result(failure), NULL, 0, &ignored);
}

/* It never cancels: a resize that has begun is finished, whether or not anybody is listening. */
static bool send_record(void *context, const char *list, const char *json)
{
	struct admin *admin = context;
	struct error ignored;

	admin->has_lost_peer = admin->has_lost_peer ||
			       admin_channel_send(&admin->peer, admin_format_record(list, json),
						  NULL, 0, &ignored) < 0;
	return true;
}

static int resize(struct admin *admin, const struct admin_request *request, struct error *error)
{
	struct error later_error;
	int status;

	if (exports_check_growth(admin->exports, request->size_bytes, error) < 0)
		return -1;
	status = library_resize(admin->volume, request->size_bytes, request->physical_bytes,
				send_record, admin, error);
	return exports_follow_growth(admin->exports, status < 0 ? &later_error : error) < 0
		       ? -1
		       : status;
}

static int start_backup(struct admin *admin, struct error *error)
{
	struct admin_channel *peer = &admin->peer;
	struct device *view;
	struct error ignored;

	if (peer->fd_count != ADMIN_FDS_MAX)
		return error_set(error, ERROR_USAGE,
				 "the file and the socket for the backup did not reach the server; "
				 "see its limit on open files");
	view = library_start_backup(admin->volume, peer->fds[ADMIN_BACKUP_FILE], error);
	if (!view)
		return -1;
	admin->backup = backup_export_start(view, peer->fds[ADMIN_BACKUP_SOCKET],
					    &admin->exports->clients, error);
	peer->fds[ADMIN_BACKUP_SOCKET] = -1;
	if (admin->backup)
		return 0;
	library_end_backup(admin->volume, &ignored);
	return -1;
}

static void end_backup(struct admin *admin, bool is_stopping)
{
	struct error error;
	int status;

	backup_export_stop(admin->backup);
	admin->backup = NULL;
	status = library_end_backup(admin->volume, &error);
	if (status == 0 && is_stopping)
		status = error_set(&error, ERROR_IO,
				   "the backup has failed: the server was stopped");
	send_result(&admin->backup_peer, status < 0 ? &error : NULL);
	admin_channel_close(&admin->backup_peer);
}

static int carry_out(struct admin *admin, const struct admin_request *request, struct error *error)
{
	if (request->command == ADMIN_BACKUP)
		return start_backup(admin, error);
	if (request->command == ADMIN_RESIZE)
		return resize(admin, request, error);
	return library_describe(admin->volume, send_record, admin, error);
}

static void serve_peer(struct admin *admin, int fd)
{
	struct admin_channel *peer = &admin->peer;
	struct admin_request request;
	struct error error;
	const char *line;
	int status;

	*peer = (struct admin_channel){fd, admin->stop_fd, .patience_ms = PATIENCE_MS};
	line = admin_channel_receive(peer, ADMIN_REQUEST_MAX_BYTES, &error);
	admin->has_lost_peer = !line;
	status = line ? admin_parse_request(line, &request, &error) : -1;
	if (status == 0)
		status = carry_out(admin, &request, &error);
	/* One that has missed a record must not take what it has for all. */
	if (!admin->has_lost_peer)
		send_result(peer, status < 0 ? &error : NULL);
	if (status == 0 && request.command == ADMIN_BACKUP)
		admin->backup_peer = *peer;
	else
		admin_channel_close(peer);
}

static void accept_peer(struct admin *admin)
{
	const int fd = accept4(admin->listener->fds[0], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0)
		serve_peer(admin, fd);
	else
		poll(NULL, 0, TICK_MS);
}

static void *run(void *argument)
{
	struct admin *admin = argument;

	TEMP_FAILURE_RETRY(sem_wait(&admin->begun));
	for (;;) {
		struct pollfd fds[] = {{.fd = admin->stop_fd, .events = POLLIN},
				       {.fd = admin->backup_peer.fd, .events = POLLIN},
				       {.fd = admin->listener->fds[0], .events = POLLIN}};

		poll(fds, ARRAY_LENGTH(fds), admin->backup ? TICK_MS : -1);
		if (admin->backup && (fds[0].revents || fds[1].revents))
			end_backup(admin, !fds[1].revents);
		if (fds[0].revents)
			return NULL;
		if (admin->backup)
			library_tend_backup(admin->volume);
		if (fds[2].revents)
			accept_peer(admin);
	}
}

static void destroy(struct admin *admin)
{
	listener_close(admin->listener);
	if (admin->stop_fd >= 0)
		close(admin->stop_fd);
	sem_destroy(&admin->begun);
	free(admin);
}

static int start(struct admin *admin, const char *path, struct error *error)
{
	int status;

	admin->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (admin->stop_fd < 0)
		return error_set_errno(error, errno, "cannot listen on %s", path);
	admin->listener = listener_open_unix(path, error);
	if (!admin->listener)
		return -1;
	status = work_os_thread_start(&admin->thread, "lamina-admin", run, admin);
	if (status)
		return error_set_errno(error, errno_of_start(status),
				       "cannot start a thread for %s", path);
	return 0;
}

struct admin *admin_create(const char *path, struct lamina_volume *volume, struct exports *exports,
			   struct error *error)
{
	struct admin *admin = malloc(sizeof(*admin));

	if (!admin) {
		(void)error_no_memory(error);
		return NULL;
	}
	*admin = (struct admin){volume, exports, .backup_peer.fd = -1};
	sem_init(&admin->begun, 0, 0);
	if (start(admin, path, error) == 0)
		return admin;
	destroy(admin);
	return NULL;
}

void admin_begin(struct admin *admin)
{
	if (admin)
		sem_post(&admin->begun);
}

void admin_destroy(struct admin *admin)
{
	if (!admin)
		return;
	eventfd_write(admin->stop_fd, 1);
	admin_begin(admin);
	work_os_thread_join(admin->thread);
	destroy(admin);
}
