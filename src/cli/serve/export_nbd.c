/* SPDX-License-Identifier: GPL-2.0-or-later */
/* One NBD server, for the sockets that options name, those inherited, and the one of --run. */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/serve/exports.h"
#include "cli/serve/janitor.h"
#include "export/nbd/server.h"

/* A socket's path has room for 107 bytes. */
#define TEMPORARY_FOLDER_MAX_BYTES 64

/* Socket activation passes descriptors from this one up. */
#define FIRST_INHERITED_FD 3
#define INHERITED_MAX 32

struct nbd_state {
	const struct arguments *arguments;
	bool may_leave_loopback;
	struct listener *listeners[ARGUMENTS_MAX + INHERITED_MAX];
	struct nbd_name names[1 + NBD_NAMES_MAX];
	struct nbd_server_options options;
	struct nbd_server *server;
	char private_folder[TEMPORARY_FOLDER_MAX_BYTES + 16]; /* Empty if there is none. */
	char key_copy[TEMPORARY_FOLDER_MAX_BYTES + 32];	      /* In that folder, or empty. */
};

static int make_private_folder(struct nbd_state *state, struct error *error)
{
	const char *parent = getenv("TMPDIR");

	if (state->private_folder[0])
		return 0;
	if (!parent || parent[0] != '/' || strlen(parent) > TEMPORARY_FOLDER_MAX_BYTES)
		parent = "/tmp";
	snprintf(state->private_folder, sizeof(state->private_folder), "%s/lamina-XXXXXX", parent);
	if (!mkdtemp(state->private_folder)) {
		state->private_folder[0] = '\0';
		return error_set_errno(error, errno, "cannot make a private folder in %s (TMPDIR)",
				       parent);
	}
	janitor_note(state->private_folder);
	return 0;
}

static struct listener *listen_privately(struct nbd_state *state, struct error *error)
{
	char path[sizeof(state->private_folder) + 16];
	struct listener *listener;

	if (make_private_folder(state, error) < 0)
		return NULL;
	snprintf(path, sizeof(path), "%s/nbd.sock", state->private_folder);
	listener = listener_open_unix(path, error);
	janitor_note(path);
	return listener;
}

/* The URIs must work as they are, so they name a tidy copy of a key that clients could not read. */
static int copy_untidy_key(struct nbd_state *state, struct error *error)
{
	const struct psk *key = state->options.tls ? state->options.tls->first_key : NULL;
	int fd, status;

	if (!key || !key->is_untidy)
		return 0;
	if (make_private_folder(state, error) < 0)
		return -1;
	snprintf(state->key_copy, sizeof(state->key_copy), "%s/keys.psk", state->private_folder);
	fd = open(state->key_copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return error_set_errno(error, errno, "cannot create %s", state->key_copy);
	janitor_note(state->key_copy);
	status = psk_write(key, fd, error);
	close(fd);
	return status;
}

/* Takes over the listener, which is NULL after a failure. */
static int add(struct nbd_state *state, struct listener *listener)
{
	if (!listener)
		return -1;
	state->listeners[state->options.listener_count++] = listener;
	return 0;
}

static int announce(struct nbd_state *state, struct exports *exports, struct listener *listener,
		    struct error *error)
{
	const char *psk_file =
		state->key_copy[0] ? state->key_copy : argument(state->arguments, ARGUMENT_TLS_PSK);

	if (add(state, listener) < 0)
		return -1;
	return exports_announce(exports, listener->read_only ? READ_ONLY_URI : "uri",
				nbd_uri(listener, state->options.tls, psk_file), error);
}

static bool is_socket(const struct argument *given)
{
	return given->id == ARGUMENT_SOCKET || given->id == ARGUMENT_READ_ONLY_SOCKET;
}

static struct listener *listen_at(const struct argument *given, struct error *error)
{
	struct listener *listener = listener_open_unix(given->value, error);

	if (listener)
		listener->read_only = given->id == ARGUMENT_READ_ONLY_SOCKET;
	return listener;
}

static int open_listeners(struct nbd_state *state, struct exports *exports, struct error *error)
{
	const struct arguments *arguments = state->arguments;
	unsigned inherited = state->options.listener_count;
	int status = 0;

	for (unsigned i = 0; status == 0 && i < arguments->count; i++) {
		const struct argument *given = &arguments->given[i];

		if (is_socket(given))
			status = announce(state, exports, listen_at(given, error), error);
		else if (given->id == ARGUMENT_LISTEN)
			status = announce(
				state, exports,
				listener_open_tcp(given->value, state->may_leave_loopback, error),
				error);
	}
	if (status == 0 && state->options.listener_count == inherited &&
	    argument(arguments, ARGUMENT_RUN))
		status = announce(state, exports, listen_privately(state, error), error);
	return status;
}

static unsigned long number_in_environment(const char *name)
{
	const char *text = getenv(name);

	return text ? strtoul(text, NULL, 10) : 0;
}

static unsigned long inherited_count(void)
{
	return number_in_environment("LISTEN_PID") == (unsigned long)getpid()
		       ? number_in_environment("LISTEN_FDS")
		       : 0;
}

static bool is_inherited(void)
{
	return inherited_count() > 0;
}

static int adopt_listeners(struct nbd_state *state, struct error *error)
{
	unsigned long count = inherited_count();

	if (count > INHERITED_MAX)
		return error_set(error, ERROR_USAGE,
				 "socket activation passed %lu sockets; the limit is %d", count,
				 INHERITED_MAX);
	for (int fd = FIRST_INHERITED_FD; count > 0; fd++, count--) {
		if (add(state, listener_adopt(fd, state->may_leave_loopback, error)) < 0)
			return error_prefix(error, "socket activation");
	}
	return 0;
}

static int load_tls(struct nbd_state *state, struct error *error)
{
	const struct tls_options options = {
		.psk_file = argument(state->arguments, ARGUMENT_TLS_PSK),
		.certificates = argument(state->arguments, ARGUMENT_TLS_CERTIFICATES),
		.any_client = argument(state->arguments, ARGUMENT_TLS_ANY_CLIENT),
	};

	if (options.psk_file && options.certificates)
		return error_set(error, ERROR_USAGE,
				 "give --tls-psk or --tls-certificates, not both");
	if (options.any_client && !options.certificates)
		return error_set(error, ERROR_USAGE,
				 "--tls-any-client is for --tls-certificates; leave it out");
	if (!options.psk_file && !options.certificates)
		return 0;
#if HAVE_TLS
	state->options.tls = tls_credentials_load(&options, error);
	return state->options.tls ? 0 : -1;
#else
	return error_set(error, ERROR_UNSUPPORTED,
			 "this build has no TLS; rebuild it with -Dtls=enabled");
#endif
}

/* Nothing listens until the volume is open, since scripts take that for the sign that it is. */
static int check_addresses(const struct nbd_state *state, struct error *error)
{
	for (unsigned i = 0; i < state->arguments->count; i++) {
		const struct argument *given = &state->arguments->given[i];

		if (is_socket(given) && listener_check_unix(given->value, error) < 0)
			return -1;
		if (given->id == ARGUMENT_LISTEN &&
		    listener_check_tcp(given->value, state->may_leave_loopback, error) < 0)
			return -1;
	}
	return 0;
}

static int set_up(struct nbd_state *state, struct error *error)
{
	bool insecure = argument(state->arguments, ARGUMENT_INSECURE);

	if (insecure && !argument(state->arguments, ARGUMENT_LISTEN) && !is_inherited())
		return error_set(error, ERROR_USAGE, "--insecure is for --listen; leave it out");
	if (load_tls(state, error) < 0)
		return -1;
	state->may_leave_loopback = insecure || state->options.tls;
	return adopt_listeners(state, error) < 0 ? -1 : check_addresses(state, error);
}

static void stop(void *context)
{
	struct nbd_state *state = context;

	if (state->server)
		nbd_server_stop(state->server);
	for (unsigned i = 0; i < state->options.listener_count; i++)
		listener_close(state->listeners[i]);
	if (state->options.tls)
		state->options.tls->destroy(state->options.tls);
	if (state->key_copy[0])
		unlink(state->key_copy);
	if (state->private_folder[0])
		rmdir(state->private_folder);
	free(state);
}

static void *prepare(const struct arguments *arguments, struct error *error)
{
	struct nbd_state *state = calloc(1, sizeof(*state));

	if (!state) {
		(void)error_no_memory(error);
		return NULL;
	}
	state->arguments = arguments;
	state->options.listeners = state->listeners;
	if (set_up(state, error) == 0)
		return state;
	stop(state);
	return NULL;
}

/* A tool that fails or is killed leaves its server running, with the key and the lock. */
static void client_left(void *exports)
{
	exports_withdraw(exports);
}

static_assert(CLIENT_OPTIONS_MAX <= NBD_NAMES_MAX && CLIENT_NAME_MAX_BYTES <= NBD_NAME_MAX_BYTES,
	      "any client can be a name");

static int add_name(struct nbd_state *state, struct clients *clients, const char *client,
		    const char *text, struct error *error)
{
	struct nbd_name *name = &state->names[state->options.name_count++];

	name->text = text;
	return clients_port(clients, client, &name->port, error);
}

static int add_names(struct nbd_state *state, struct clients *clients, struct error *error)
{
	int status = add_name(state, clients, nbd_export.client, "", error);

	state->options.names = state->names;
	for (unsigned i = 0; status == 0 && i < clients->count; i++) {
		const struct client *client = &clients->list[i];

		if (!client->is_export)
			status = add_name(state, clients, client->name, client->name, error);
	}
	return status;
}

static int start(void *context, struct exports *exports, struct error *error)
{
	struct nbd_state *state = context;

	if (add_names(state, &exports->clients, error) < 0 || copy_untidy_key(state, error) < 0 ||
	    open_listeners(state, exports, error) < 0)
		return -1;
	if (state->options.listener_count == 1 && state->listeners[0]->has_one_client) {
		state->options.deserted = client_left;
		state->options.context = exports;
	}
	state->server = nbd_server_start(&state->options, error);
	return state->server ? 0 : -1;
}

const struct export_kind nbd_export = {
	.name = "NBD",
	.client = "nbd",
	.arguments = ARGUMENT_BIT(ARGUMENT_SOCKET) | ARGUMENT_BIT(ARGUMENT_READ_ONLY_SOCKET) |
		     ARGUMENT_BIT(ARGUMENT_LISTEN),
	.settings = ARGUMENT_BIT(ARGUMENT_INSECURE) | ARGUMENT_BIT(ARGUMENT_TLS_PSK) |
		    ARGUMENT_BIT(ARGUMENT_TLS_CERTIFICATES) | ARGUMENT_BIT(ARGUMENT_TLS_ANY_CLIENT),
	.is_inherited = is_inherited,
	.prepare = prepare,
	.start = start,
	.stop = stop,
};
