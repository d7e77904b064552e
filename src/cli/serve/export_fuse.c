/* SPDX-License-Identifier: GPL-2.0-or-later */
/* --mount: a FUSE mount and a server for each time that it is given. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/serve/exports.h"
#include "cli/terminal/message.h"
#include "export/fuse/mount.h"
#include "export/fuse/server.h"

#if HAVE_FUSE

struct mounted_file {
	struct fuse_state *state;
	struct fuse_mount_options options;
	struct fuse_mount *mount;
	struct fuse_server *server;
};

struct fuse_state {
	struct exports *exports;
	mode_t permissions;
	struct mounted_file files[ARGUMENTS_MAX];
	unsigned count;
	atomic_uint ended_count;
};

/* A final slash asks for a new folder. */
static bool names_folder(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 ? S_ISDIR(status.st_mode) : path[strlen(path) - 1] == '/';
}

static int set_up(struct fuse_state *state, const struct arguments *arguments, struct error *error)
{
	const char *access = argument(arguments, ARGUMENT_MOUNT_ACCESS);
	bool is_for_all = access && strcmp(access, "all") == 0;

	if (access && !is_for_all && strcmp(access, "root") != 0)
		return error_set(error, ERROR_USAGE, "--mount-access: '%s' is not root or all",
				 access);
	state->permissions = is_for_all ? DEFFILEMODE : S_IRUSR | S_IWUSR;
	for (unsigned i = 0; i < arguments->count; i++) {
		struct mounted_file *file = &state->files[state->count];

		if (arguments->given[i].id != ARGUMENT_MOUNT)
			continue;
		state->count++;
		file->state = state;
		file->options.path = arguments->given[i].value;
		file->options.is_folder = names_folder(file->options.path);
		file->options.shared = access;
		if (fuse_mount_check(&file->options, error) < 0)
			return -1;
	}
	return 0;
}

static void *prepare(const struct arguments *arguments, struct error *error)
{
	struct fuse_state *state = calloc(1, sizeof(*state));

	if (!state) {
		(void)error_no_memory(error);
		return NULL;
	}
	if (set_up(state, arguments, error) == 0)
		return state;
	free(state);
	return NULL;
}

static void unmounted(void *context)
{
	struct mounted_file *file = context;
	struct fuse_state *state = file->state;

	message("%s was unmounted", file->options.path);
	if (atomic_fetch_add(&state->ended_count, 1) + 1 == state->count)
		exports_withdraw(state->exports);
}

static int start_file(struct mounted_file *file, const struct export_port *port,
		      struct error *error)
{
	struct fuse_server_options options = {
		.port = *port,
		.permissions = file->state->permissions,
		.is_in_folder = file->options.is_folder,
		.ended = unmounted,
		.context = file,
	};
	char *path;

	file->options.read_only = port->device->read_only;
	file->mount = fuse_mount_open(&file->options, error);
	if (!file->mount)
		return -1;
	options.fd = fuse_mount_fd(file->mount);
	file->server = fuse_server_start(&options, error);
	if (!file->server)
		return -1;
	if (asprintf(&path, "%s%s", fuse_mount_path(file->mount),
		     options.is_in_folder ? "/" FUSE_FILE_NAME : "") < 0)
		path = NULL;
	return exports_announce(file->state->exports, "file", path, error);
}

static int start(void *context, struct exports *exports, struct error *error)
{
	struct fuse_state *state = context;
	struct export_port port;

	state->exports = exports;
	if (clients_port(&exports->clients, fuse_export.client, &port, error) < 0)
		return -1;
	for (unsigned i = 0; i < state->count; i++) {
		if (start_file(&state->files[i], &port, error) < 0)
			return -1;
	}
	return 0;
}

static void stop(void *context)
{
	struct fuse_state *state = context;

	for (unsigned i = 0; i < state->count; i++) {
		if (state->files[i].server)
			fuse_server_stop(state->files[i].server);
		fuse_mount_close(state->files[i].mount);
	}
	free(state);
}

#else

static void *prepare(const struct arguments *arguments, struct error *error)
{
	error_format(error, ERROR_UNSUPPORTED,
		     "this build has no --mount; rebuild it with -Dfuse=enabled, or use --socket");
	return NULL;
}

#endif

const struct export_kind fuse_export = {
	.name = "FUSE",
	.client = "fuse",
	.arguments = ARGUMENT_BIT(ARGUMENT_MOUNT),
	.settings = ARGUMENT_BIT(ARGUMENT_MOUNT_ACCESS),
	.prepare = prepare,
#if HAVE_FUSE
	.start = start,
	.stop = stop,
#endif
};
