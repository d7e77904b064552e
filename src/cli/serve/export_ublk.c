/* SPDX-License-Identifier: GPL-2.0-or-later */
/* --ublk: a block device, and a process that is fit to stand beneath the kernel's writeback. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "cli/serve/exports.h"
#include "cli/terminal/message.h"
#include "export/ublk/server.h"

#if HAVE_UBLK

struct ublk_state {
	bool recovers;
	bool is_flusher;
	struct exports *exports;
	struct ublk_server *server;
};

static void *prepare(const struct arguments *arguments, struct error *error)
{
	struct ublk_state *state;

	if (ublk_server_check(error) < 0)
		return NULL;
	state = calloc(1, sizeof(*state));
	if (!state) {
		(void)error_no_memory(error);
		return NULL;
	}
	state->recovers = argument(arguments, ARGUMENT_UBLK_RECOVER);
	/*
	 * A thread that needs memory must not wait for writes to this device to free some. Set now,
	 * it passes to every thread that the volume starts.
	 */
	state->is_flusher = prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) == 0;
	return state;
}

/* Nor may it wait for its own pages to come back. */
static void finish_protection(const struct ublk_state *state)
{
	if (mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) || !state->is_flusher)
		message_warning(NULL, "without CAP_SYS_RESOURCE and CAP_IPC_LOCK, the ublk device "
				      "can hang when memory runs short");
	/* This thread serves no request, and the command of --run would inherit it. */
	prctl(PR_SET_IO_FLUSHER, 0, 0, 0, 0);
}

static void removed(void *context, const char *path)
{
	struct ublk_state *state = context;

	message("%s was removed", path);
	exports_withdraw(state->exports);
}

static int start(void *context, struct exports *exports, struct error *error)
{
	struct ublk_state *state = context;
	struct ublk_server_options options = {
		.sector_bytes = exports->sector_bytes,
		.recovers = state->recovers,
		/* After a recovery, the kernel counts on every write that was ever answered. */
		.writes_through = state->recovers && exports->volume->caches_writes,
		.image_mark = exports->volume->image_mark,
		.contents_mark = exports->volume->contents_mark,
		.ended = removed,
		.context = state,
	};

	if (clients_port(&exports->clients, ublk_export.client, &options.port, error) < 0)
		return -1;
	state->exports = exports;
	finish_protection(state);
	state->server = ublk_server_start(&options, error);
	if (!state->server)
		return -1;
	return exports_announce(exports, "device", strdup(ublk_server_path(state->server)), error);
}

static int check_growth(void *state, uint64_t size_bytes, struct error *error)
{
	return ublk_server_check_growth(((struct ublk_state *)state)->server, size_bytes, error);
}

static int grown(void *state, struct error *error)
{
	return ublk_server_grow(((struct ublk_state *)state)->server, error);
}

static void stop(void *context)
{
	struct ublk_state *state = context;

	if (state->server)
		ublk_server_stop(state->server);
	free(state);
}

#else

static void *prepare(const struct arguments *arguments, struct error *error)
{
	error_format(error, ERROR_UNSUPPORTED,
		     "this build has no --ublk; rebuild it with -Dublk=enabled, or use --socket");
	return NULL;
}

#endif

const struct export_kind ublk_export = {
	.name = "ublk",
	.client = "ublk",
	.arguments = ARGUMENT_BIT(ARGUMENT_UBLK) | ARGUMENT_BIT(ARGUMENT_UBLK_RECOVER),
	.is_disk = true,
	.prepare = prepare,
#if HAVE_UBLK
	.start = start,
	.check_growth = check_growth,
	.grown = grown,
	.stop = stop,
#endif
};
