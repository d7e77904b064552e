/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/served/ask.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "store/file.h"
#include "util/server_socket.h"

static bool is_for_asking(const char *name)
{
	static const char *const names[] = {"admin",  "output",	       "force",
					    "size",   "physical-size", "threads",
					    "memory", "store-timeout", "batch-mode"};

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		if (strcmp(name, names[i]) == 0)
			return true;
	}
	return false;
}

int ask_check_options(const struct setup *setup, struct error *error)
{
	if (setup->image_count)
		return error_set(error, ERROR_USAGE,
				 "--admin stands in place of an image; give only one of them");
	for (unsigned i = 0; i < setup->options.count; i++) {
		const struct option_spec *spec = setup->options.settings[i].spec;

		if (!is_for_asking(spec->name) || !(spec->actions & setup->action))
			return error_set(
				error, ERROR_USAGE,
				"--%s does not go with --admin, which takes the whole volume "
				"as the server has opened it; leave it out",
				spec->name);
	}
	return 0;
}

static const char *path_of(const struct setup *setup)
{
	return option(&setup->options, "admin").text;
}

static int connect_to(const char *path, struct admin_channel *channel, struct error *error)
{
	struct sockaddr_un address;

	if (server_socket_address(path, &address, error) < 0)
		return -1;
	channel->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (channel->fd >= 0 &&
	    connect(channel->fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return 0;
	return server_socket_refuse(path, "--admin", errno, error);
}

/* Passes records on, up to the next result. */
static int await_result(const struct setup *setup, struct admin_channel *channel,
			struct error *error)
{
	struct admin_reply reply = {0};
	int status = 0;

	while (status == 0 && !reply.is_result) {
		const char *line = admin_channel_receive(channel, ADMIN_REPLY_MAX_BYTES, error);

		if (!line || admin_parse_reply(line, &reply, error) < 0)
			return error_prefix(error, "%s", path_of(setup));
		if (reply.is_result && reply.result.kind) {
			*error = reply.result;
			status = -1;
		} else if (!reply.is_result && setup->hooks.record &&
			   setup->action != ACTION_READ) {
			status = setup->hooks.record(setup->hooks.context, reply.list, reply.record,
						     error);
		}
		admin_reply_release(&reply);
	}
	return status;
}

/* admin_channel_close must follow, after a failure too. */
static int ask(const struct setup *setup, enum admin_command command, const int *fds,
	       struct admin_channel *channel, struct error *error)
{
	const struct admin_request request = {command, option(&setup->options, "size").number,
					      option(&setup->options, "physical-size").number};

	*channel = (struct admin_channel){.fd = -1, .stop_fd = -1, .patience_ms = -1};
	if (connect_to(path_of(setup), channel, error) < 0)
		return -1;
	if (admin_channel_send(channel, admin_format_request(&request), fds,
			       fds ? ADMIN_FDS_MAX : 0, error) < 0)
		return error_prefix(error, "%s", path_of(setup));
	return await_result(setup, channel, error);
}

int ask_server(const struct setup *setup, enum admin_command command, struct error *error)
{
	struct admin_channel channel;
	const int status = ask(setup, command, NULL, &channel, error);

	admin_channel_close(&channel);
	return status;
}

/* The server can make no file, so it gets one. Gives the socket on which it speaks NBD. */
static int start_backup(const struct setup *setup, struct admin_channel *channel,
			struct error *error)
{
	int fds[ADMIN_FDS_MAX] = {[ADMIN_BACKUP_FILE] = file_open_temporary(error)};
	int ends[2], status;

	if (fds[ADMIN_BACKUP_FILE] < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
		error_format_errno(error, errno, "cannot make a socket");
		close(fds[ADMIN_BACKUP_FILE]);
		return -1;
	}
	fds[ADMIN_BACKUP_SOCKET] = ends[1];
	status = ask(setup, ADMIN_BACKUP, fds, channel, error);
	close(fds[ADMIN_BACKUP_FILE]);
	close(ends[1]);
	if (status == 0)
		return ends[0];
	close(ends[0]);
	return -1;
}

int ask_for_backup(struct setup *setup,
		   int (*copy)(struct setup *setup, struct device *from, struct error *error),
		   struct error *error)
{
	const struct store_options options = {
		.read_only = true, .timeout_seconds = setup->graph.store_timeout_seconds};
	struct admin_channel channel = {.fd = -1};
	const int fd = start_backup(setup, &channel, error);
	struct device *from;
	struct error verdict;
	int status = -1;

	if (fd >= 0) {
		from = store_open_socket(setup->graph.context.engine, fd, path_of(setup), &options,
					 error);
		status = device_close_after(from, from ? copy(setup, from, error) : -1, error);
		shutdown(channel.fd, SHUT_WR);
		/* No read succeeds once the instant is lost, so a copy that is whole is right. */
		if (await_result(setup, &channel, &verdict) < 0 && status < 0 &&
		    verdict.kind != ERROR_UNSUPPORTED)
			*error = verdict;
	}
	admin_channel_close(&channel);
	return status;
}
