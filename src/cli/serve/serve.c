/* SPDX-License-Identifier: GPL-2.0-or-later */
#include <string.h>

#include "cli/command.h"
#include "cli/serve/admin.h"
#include "cli/serve/child.h"
#include "cli/serve/confine.h"
#include "cli/serve/janitor.h"
#include "cli/serve/notify.h"
#include "cli/terminal/message.h"
#include "export/control/server.h"
#include "export/listener.h"

/* They stay blocked to the end, so that a second one cannot cut the last flush short. */
static void block_stop_signals(struct child_signals *signals)
{
	static const int unless_ignored[] = {SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

	sigemptyset(&signals->stopping);
	sigaddset(&signals->stopping, SIGTERM);
	sigaddset(&signals->stopping, SIGINT);
	/* As under nohup: a blocked signal would be delivered even though it is ignored. */
	for (size_t i = 0; i < ARRAY_LENGTH(unless_ignored); i++) {
		struct sigaction action;

		sigaction(unless_ignored[i], NULL, &action);
		if (action.sa_handler != SIG_IGN)
			sigaddset(&signals->stopping, unless_ignored[i]);
	}
	pthread_sigmask(SIG_BLOCK, &signals->stopping, &signals->inherited);
}

static void serve_until_stopped(const struct exports *exports, const struct device *device,
				const struct child_signals *signals)
{
	for (unsigned i = 0; i < exports->endpoint_count; i++) {
		const struct endpoint *endpoint = &exports->endpoints[i];
		const bool read_only =
			device->read_only || strcmp(endpoint->variable, READ_ONLY_URI) == 0;

		message("serving %s%s at %s", device->name, read_only ? " read-only" : "",
			endpoint->address);
	}
	child_await_stop(signals);
}

static int serve(const struct arguments *arguments, struct lamina_volume *volume,
		 struct exports *exports, const struct notifier *notifier, struct error *error)
{
	const char *command = argument(arguments, ARGUMENT_RUN);
	struct device *device = exports->volume->device;
	const char *control_path = argument(arguments, ARGUMENT_CONTROL);
	const char *admin_path = argument(arguments, ARGUMENT_ADMIN);
	struct control_server *control = NULL;
	struct admin *admin = NULL;
	struct child_signals signals;
	struct child child;
	int status;

	block_stop_signals(&signals);
	/* First, so that whoever has waited for an export finds these there. */
	if (control_path)
		control = control_server_start(device->engine, control_path, error);
	status = control_path && !control ? -1 : 0;
	if (status == 0 && admin_path)
		admin = admin_create(admin_path, volume, exports, error);
	if (status == 0)
		status = admin_path && !admin ? -1 : exports_start(exports, device, error);
	if (status == 0 && command)
		status = child_prepare(&child, command, exports, &signals, error);
	if (status == 0) {
		confine_server(arguments, exports, device->engine);
		admin_begin(admin);
		notifier_send(notifier, "READY=1");
		if (command)
			status = child_run(&child, &signals, error);
		else
			serve_until_stopped(exports, device, &signals);
		notifier_send(notifier, "STOPPING=1");
	}
	janitor_finish();
	admin_destroy(admin);
	control_server_stop(control);
	exports_stop(exports);
	return status;
}

/* For a socket that is no export, and that needs something of the volume. */
static int prepare_socket(struct arguments *arguments, enum argument_id id,
			  void (*need)(struct lamina_options *options), struct error *error)
{
	const char *path = argument(arguments, id);

	if (path)
		need(arguments->options);
	return path ? listener_check_unix(path, error) : 0;
}

static struct lamina_volume *open_volume(const struct arguments *arguments, struct exports *exports,
					 struct error *error)
{
	struct lamina_volume *volume = NULL;
	struct lamina_error *failure;

	if (argument(arguments, ARGUMENT_MOUNT_FILES)
		    ? lamina_files_open(arguments->image, arguments->options, &exports->files,
					&failure)
		    : lamina_volume_open(arguments->image, arguments->options, &volume, &failure))
		command_fail(failure, error);
	return exports->files ? lamina_files_volume(exports->files) : volume;
}

static int run(struct arguments *arguments, struct error *error)
{
	struct exports exports = {0};
	struct lamina_volume *volume = NULL;
	struct lamina_error *failure = NULL;
	struct notifier notifier;
	int status;

	if (notifier_init(&notifier, error) < 0 || janitor_start(error) < 0)
		return -1;
	if (exports_prepare(&exports, arguments, error) == 0 &&
	    prepare_socket(arguments, ARGUMENT_CONTROL, library_meter, error) == 0 &&
	    prepare_socket(arguments, ARGUMENT_ADMIN, library_allow_admin, error) == 0)
		volume = open_volume(arguments, &exports, error);
	if (!volume) {
		janitor_finish();
		exports_stop(&exports);
		return -1;
	}
	exports.volume = library_serve(volume);
	status = serve(arguments, volume, &exports, &notifier, error);
	if (status == 0 && exports.files && lamina_files_may_be_stale(exports.files))
		status = error_set(error, ERROR_DAMAGED,
				   "what was served may be old or inconsistent");
	if (lamina_volume_close(volume, status < 0 ? NULL : &failure) && status >= 0)
		return command_fail(failure, error);
	return status;
}

const struct command serve_command = {
	.name = "serve",
	.synopsis = "IMAGE [VOLUME OPTIONS] EXPORT... [--run COMMAND] [--admin PATH]",
	.summary = "serve a volume as a disk",
	.details =
		"Serves the volume on every EXPORT named (--socket, --read-only-socket, --listen,\n"
		"--mount, --ublk, --vhost-user, --mount-files), until SIGTERM, SIGINT or SIGHUP;\n"
		"then finishes the requests in flight, and flushes.\n"
		"Through --admin, resize grows it, read backs it up, and info describes it.\n"
		"With --run it stops when COMMAND ends, and exits with its status. If no export\n"
		"is named, COMMAND gets a private socket.\n"
		"A --client is an NBD export of that NAME, or one of nbd (the empty name), fuse,\n"
		"ublk and vhost-user; for example backup:weight=50,class=idle,bandwidth=20M.\n"
		"Sockets from socket activation are served too.\n",
	.example = "disk.luks --key-file key --run 'nbdcopy \"$uri\" plain.img'",
	.arguments = ARGUMENT_BIT(ARGUMENT_SOCKET) | ARGUMENT_BIT(ARGUMENT_LISTEN) |
		     ARGUMENT_BIT(ARGUMENT_INSECURE) | ARGUMENT_BIT(ARGUMENT_TLS_PSK) |
		     ARGUMENT_BIT(ARGUMENT_TLS_CERTIFICATES) |
		     ARGUMENT_BIT(ARGUMENT_TLS_ANY_CLIENT) | ARGUMENT_BIT(ARGUMENT_MOUNT) |
		     ARGUMENT_BIT(ARGUMENT_MOUNT_ACCESS) | ARGUMENT_BIT(ARGUMENT_UBLK) |
		     ARGUMENT_BIT(ARGUMENT_UBLK_RECOVER) | ARGUMENT_BIT(ARGUMENT_VHOST_USER) |
		     ARGUMENT_BIT(ARGUMENT_CLIENT) | ARGUMENT_BIT(ARGUMENT_RUN) |
		     ARGUMENT_BIT(ARGUMENT_CONTROL) | ARGUMENT_BIT(ARGUMENT_MOUNT_FILES) |
		     ARGUMENT_BIT(ARGUMENT_READ_ONLY_SOCKET) | ARGUMENT_BIT(ARGUMENT_ADMIN) |
		     ARGUMENT_BIT(ARGUMENT_LOGICAL_SECTOR_SIZE),
	.action = LAMINA_ACTION_OPEN | LAMINA_ACTION_BROWSE,
	.run = run,
};
