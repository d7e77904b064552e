/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The NBD store's device: connecting, learning what the server can do, and leaving. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "store/nbd/internal.h"
#include "util/library.h"

/* What the protocol advises for a server that states no sizes. */
#define USUAL_BLOCK_BYTES 512
#define LEAVE_LIMIT_NS NS_PER_S
#define SEND_BUFFER_BYTES (2 * MIB)

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(nbd_add_meta_context) EACH(nbd_aio_connect_uri) EACH(nbd_aio_disconnect) \
	EACH(nbd_aio_get_fd) EACH(nbd_aio_is_closed) EACH(nbd_aio_is_connecting) \
	EACH(nbd_aio_is_ready) EACH(nbd_can_fast_zero) EACH(nbd_can_flush) EACH(nbd_can_fua) \
	EACH(nbd_can_meta_context) EACH(nbd_can_trim) EACH(nbd_can_zero) EACH(nbd_close) \
	EACH(nbd_create) EACH(nbd_get_block_size) EACH(nbd_get_errno) EACH(nbd_get_error) \
	EACH(nbd_get_size) EACH(nbd_is_read_only) EACH(nbd_poll) \
	EACH(nbd_set_uri_allow_local_file) EACH(nbd_aio_connect_socket)
/* clang-format on */
LIBRARY_DEFINE(lib, "libnbd.so.0", FUNCTIONS);

static uint64_t now_ns(const struct nbd_store *store)
{
	return work_now_ns(store->remote.device.engine->scheduler);
}

/* Lets libnbd take one step. 0 if the deadline has passed, and negative on an error. */
static int wait_until(const struct nbd_store *store, uint64_t deadline_ns)
{
	uint64_t time_ns = now_ns(store);

	if (time_ns >= deadline_ns)
		return 0;
	return lib.nbd_poll(store->handle, (int)((deadline_ns - time_ns) / NS_PER_MS) + 1);
}

/* libnbd quotes a URI that it cannot parse, or its query, and either may hold a secret. */
static int connect_error(const struct nbd_store *store, struct error *error)
{
	const char *cause = lib.nbd_get_error();
	const char *after_function = strstr(cause, ": ");
	int code = lib.nbd_get_errno();
	enum error_kind kind = ERROR_IO;

	if (strstr(cause, "unable to parse URI"))
		return error_set(
			error, ERROR_USAGE,
			"%s is not a valid NBD URI; if it is a file's name, put ./ in front",
			store->remote.name);
	if (code == EACCES || code == EPERM)
		kind = ERROR_DENIED;
	else if (code == ENOENT || code == ECONNREFUSED || code == ENOTSUP || code == EINVAL)
		kind = ERROR_UNSUPPORTED;
	return error_set(error, kind, "cannot connect to %s: %s", store->remote.name,
			 after_function ? after_function + 2 : cause);
}

/* With no URI, on the socket, which is -1 once libnbd has it. */
static int negotiate(struct nbd_store *store, const char *uri, int *fd, unsigned limit_seconds,
		     struct error *error)
{
	uint64_t deadline_ns = now_ns(store) + limit_seconds * NS_PER_S;

	store->handle = lib.nbd_create();
	if (!store->handle)
		return error_no_memory(error);
	/* The URI is the user's own, so it may name files of keys. */
	if (lib.nbd_set_uri_allow_local_file(store->handle, true) < 0 ||
	    lib.nbd_add_meta_context(store->handle, LIBNBD_CONTEXT_BASE_ALLOCATION) < 0 ||
	    (uri && lib.nbd_aio_connect_uri(store->handle, uri) < 0))
		return connect_error(store, error);
	if (!uri) {
		const int status = lib.nbd_aio_connect_socket(store->handle, *fd);

		*fd = -1;
		if (status < 0)
			return connect_error(store, error);
	}
	while (lib.nbd_aio_is_connecting(store->handle)) {
		int result = wait_until(store, deadline_ns);

		if (result < 0)
			return connect_error(store, error);
		if (result == 0)
			return error_set(
				error, ERROR_IO,
				"cannot connect to %s: no answer in %u s; check the server, "
				"or raise --store-timeout",
				store->remote.name, limit_seconds);
	}
	if (!lib.nbd_aio_is_ready(store->handle))
		return error_set(error, ERROR_IO, "cannot connect to %s: the server hung up",
				 store->remote.name);
	return 0;
}

static int connect_to(struct nbd_store *store, const char *uri, unsigned limit_seconds,
		      struct error *error)
{
	int keys_fd = -1, status;
	char *tidy;

	if (nbd_store_check_uri(&store->remote.device, uri, error) < 0)
		return -1;
	tidy = nbd_store_tidy_uri(uri, &keys_fd, error);
	status = tidy ? negotiate(store, tidy, NULL, limit_seconds, error) : -1;
	free(tidy);
	if (keys_fd >= 0)
		close(keys_fd);
	return status;
}

/* 0 if the server states none. libnbd drops a set of sizes that breaks the protocol's rules. */
static uint64_t stated_bytes(const struct nbd_store *store, int which)
{
	int64_t bytes = lib.nbd_get_block_size(store->handle, which);

	return bytes > 0 ? (uint64_t)bytes : 0;
}

static int learn_sizes(struct nbd_store *store, struct error *error)
{
	struct remote_store *remote = &store->remote;
	struct device *device = &remote->device;
	int64_t size_bytes = lib.nbd_get_size(store->handle);
	uint64_t block_bytes = stated_bytes(store, LIBNBD_SIZE_MINIMUM);
	uint64_t preferred_bytes = stated_bytes(store, LIBNBD_SIZE_PREFERRED);
	uint64_t max_bytes = stated_bytes(store, LIBNBD_SIZE_MAXIMUM);

	if (!block_bytes)
		block_bytes = size_bytes % USUAL_BLOCK_BYTES ? 1 : USUAL_BLOCK_BYTES;
	if (size_bytes < 0 || block_bytes > DEVICE_PIECE_BYTES || !is_power_of_2(block_bytes) ||
	    (max_bytes && max_bytes < block_bytes))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the server of %s states sizes that the protocol does not allow",
				 remote->name);
	device->block_bytes = (uint32_t)block_bytes;
	device->size_bytes = round_down((uint64_t)size_bytes, block_bytes);
	if (device->size_bytes != (uint64_t)size_bytes)
		engine_warn(device->engine,
			    "the last %" PRIu64 " bytes of %s are left out: its server takes only "
			    "whole blocks of %" PRIu64,
			    (uint64_t)size_bytes - device->size_bytes, remote->name, block_bytes);
	if (preferred_bytes)
		device->natural_block_bytes =
			(uint32_t)min_u64(preferred_bytes, DEVICE_PIECE_BYTES);
	if (max_bytes) {
		max_bytes = round_down(max_bytes, block_bytes);
		remote->transfer_max_bytes = min_u64(remote->transfer_max_bytes, max_bytes);
		remote->space_max_bytes = min_u64(remote->space_max_bytes, max_bytes);
	}
	return 0;
}

static int learn_commands(struct nbd_store *store, struct error *error)
{
	struct device *device = &store->remote.device;
	struct nbd_handle *handle = store->handle;

	store->can_flush = lib.nbd_can_flush(handle) == 1;
	store->can_zero = lib.nbd_can_zero(handle) == 1;
	store->can_fast_zero = store->can_zero && lib.nbd_can_fast_zero(handle) == 1;
	store->can_map = lib.nbd_can_meta_context(handle, LIBNBD_CONTEXT_BASE_ALLOCATION) == 1;
	device->discards = lib.nbd_can_trim(handle) == 1;
	if (device->read_only)
		return 0;
	if (lib.nbd_is_read_only(handle) != 0)
		return error_set(error, ERROR_DENIED,
				 "the server of %s is read-only; to serve it, give --read-only",
				 device->name);
	if (store->can_flush)
		return 0;
	if (lib.nbd_can_fua(handle) == 1)
		store->change_flags = LIBNBD_CMD_FLAG_FUA;
	else
		engine_warn(device->engine,
			    "the server of %s cannot flush: writes are safe only if it caches none",
			    device->name);
	return 0;
}

/* A Unix socket's buffer holds little more than one piece, and does not grow as TCP's does. */
static int take_socket(struct nbd_store *store, struct error *error)
{
	const int buffer_bytes = SEND_BUFFER_BYTES;
	int domain;
	socklen_t length = sizeof(domain);
	int fd = fcntl(lib.nbd_aio_get_fd(store->handle), F_DUPFD_CLOEXEC, 0);

	if (fd < 0)
		return error_set_errno(error, errno, "cannot connect to %s", store->remote.name);
	store->watch.fd = fd;
	if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &length) == 0 && domain == AF_UNIX)
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof(buffer_bytes));
	return 0;
}

/* A server that takes one client at a time is then ready for the next command of a script. */
static void leave(struct nbd_store *store)
{
	uint64_t deadline_ns = now_ns(store) + LEAVE_LIMIT_NS;

	if (lib.nbd_aio_is_ready(store->handle) && lib.nbd_aio_disconnect(store->handle, 0) == 0) {
		while (!lib.nbd_aio_is_closed(store->handle) && wait_until(store, deadline_ns) > 0)
			;
	}
	lib.nbd_close(store->handle);
}

static int store_close(struct device *device, struct error *error)
{
	struct nbd_store *store = CONTAINER_OF(device, struct nbd_store, remote.device);
	int status = 0;

	engine_call(device->engine, REMOTE_OWNER, nbd_transmit_stop, store);
	if (store->watch.fd >= 0)
		close(store->watch.fd);
	if (store->handle)
		leave(store);
	if (store->server)
		status = store->server->stop(store->server, device, error);
	free(store);
	return status;
}

static const struct device_ops store_ops = {
	.kind = "nbd",
	.is_store = true,
	.submit = remote_submit,
	.close = store_close,
};

static struct nbd_store *open_store(struct engine *engine, const char *uri, int *fd,
				    const struct remote_options *options, struct error *error)
{
	struct nbd_store *store = calloc(1, sizeof(*store));

	if (!store) {
		(void)error_no_memory(error);
		return NULL;
	}
	remote_init(&store->remote, &store_ops, engine, options, sizeof(struct nbd_store_command));
	store->request_limit_ns = options->request_seconds * NS_PER_S;
	if (nbd_transmit_init(store, error) < 0 || lib_load(error) < 0 ||
	    (uri ? connect_to(store, uri, options->connect_seconds, error)
		 : negotiate(store, NULL, fd, options->connect_seconds, error)) < 0 ||
	    learn_commands(store, error) < 0 || learn_sizes(store, error) < 0 ||
	    take_socket(store, error) < 0) {
		store_close(&store->remote.device, error);
		return NULL;
	}
	return store;
}

struct device *nbd_store_open(struct engine *engine, const char *uri,
			      const struct remote_options *options, struct error *error)
{
	struct nbd_store *store = open_store(engine, uri, NULL, options, error);

	return store ? &store->remote.device : NULL;
}

struct device *nbd_store_open_own(struct engine *engine, int fd, struct local_server *server,
				  const struct remote_options *options, struct error *error)
{
	struct nbd_store *store = open_store(engine, NULL, &fd, options, error);

	if (fd >= 0)
		close(fd);
	if (!store)
		return NULL;
	store->server = server;
	return &store->remote.device;
}
