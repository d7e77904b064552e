/* SPDX-License-Identifier: GPL-2.0-or-later */
/* --mount-files: the volume's files in a folder, through FUSE. */
#include <stdlib.h>
#include <string.h>

#include "cli/serve/exports.h"
#include "cli/serve/files_server.h"
#include "cli/terminal/message.h"
#include "export/fuse/mount.h"

#if HAVE_FUSE

struct files_state {
	struct exports *exports;
	struct fuse_mount_options options;
	struct fuse_mount *mount;
	struct files_server *server;
};

static void *prepare(const struct arguments *arguments, struct error *error)
{
	const struct fuse_mount_options options = {
		.path = argument(arguments, ARGUMENT_MOUNT_FILES),
		.is_folder = true,
		.ignores_modes = true,
		.read_only = true,
	};
	struct files_state *state;

	if (fuse_mount_check(&options, error) < 0)
		return NULL;
	state = calloc(1, sizeof(*state));
	if (state)
		state->options = options;
	else
		(void)error_no_memory(error);
	return state;
}

static void unmounted(void *context)
{
	const struct files_state *state = context;

	message("%s was unmounted", state->options.path);
	exports_withdraw(state->exports);
}

static int start(void *context, struct exports *exports, struct error *error)
{
	struct files_state *state = context;
	struct files_server_options options = {exports->files, -1, unmounted, state};

	state->exports = exports;
	state->mount = fuse_mount_open(&state->options, error);
	if (!state->mount)
		return -1;
	options.fd = fuse_mount_fd(state->mount);
	state->server = files_server_start(&options, error);
	if (!state->server)
		return -1;
	return exports_announce(exports, "folder", strdup(fuse_mount_path(state->mount)), error);
}

static void stop(void *context)
{
	struct files_state *state = context;

	files_server_stop(state->server);
	fuse_mount_close(state->mount);
	free(state);
}

#else

static void *prepare(const struct arguments *arguments, struct error *error)
{
	error_format(error, ERROR_UNSUPPORTED,
		     "this build has no --mount-files; rebuild it with -Dfuse=enabled, or use "
		     "'lamina extract'");
	return NULL;
}

#endif

const struct export_kind files_export = {
	.name = "the files",
	.arguments = ARGUMENT_BIT(ARGUMENT_MOUNT_FILES),
	.prepare = prepare,
#if HAVE_FUSE
	.start = start,
	.stop = stop,
#endif
};
