/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Commands and replies on a connection that is open. All of it runs on the owner. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "store/nbd/internal.h"
#include "util/library.h"

/* A turn at the socket ends in time for its data to be used while it is still in the cache. */
#define TURN_BYTES DEVICE_PIECE_BYTES
#define TURN_STEPS 64

/* clang-format off */
#define FUNCTIONS(EACH) \
	EACH(nbd_aio_block_status) EACH(nbd_aio_flush) EACH(nbd_aio_get_direction) \
	EACH(nbd_aio_is_closed) EACH(nbd_aio_is_dead) EACH(nbd_aio_notify_read) \
	EACH(nbd_aio_notify_write) EACH(nbd_aio_pread_structured) EACH(nbd_aio_pwrite) \
	EACH(nbd_aio_trim) EACH(nbd_aio_zero) EACH(nbd_close) EACH(nbd_get_error)
/* clang-format on */
LIBRARY_DEFINE(lib, "libnbd.so.0", FUNCTIONS);

static struct nbd_store *store_of(const struct request *request)
{
	return CONTAINER_OF(request->device, struct nbd_store, remote.device);
}

static void answer(struct nbd_store_command *command, int status)
{
	struct request *request = request_of_state(command);

	TAILQ_REMOVE(&store_of(request)->sent, command, link);
	remote_answer(request, status);
}

void nbd_transmit_stop(void *argument)
{
	struct nbd_store *store = argument;

	work_watch_set(&store->watch, 0);
	work_timer_stop(&store->timer);
}

/* Closing the handle calls no callback, and is what makes libnbd let go of the buffers. */
static void hang_up(struct nbd_store *store, int status, const char *why)
{
	remote_lose(&store->remote, status, why);
	nbd_transmit_stop(store);
	close(store->watch.fd);
	store->watch.fd = -1;
	lib.nbd_close(store->handle);
	store->handle = NULL;
	while (!TAILQ_EMPTY(&store->sent))
		answer(TAILQ_FIRST(&store->sent), status);
}

static unsigned wanted_events(const struct nbd_store *store)
{
	unsigned direction = lib.nbd_aio_get_direction(store->handle);

	return (direction & LIBNBD_AIO_DIRECTION_READ ? POLLIN : 0U) |
	       (direction & LIBNBD_AIO_DIRECTION_WRITE ? POLLOUT : 0U);
}

/* After every call that may have moved libnbd's state machine. */
static void settle(struct nbd_store *store)
{
	int status;

	if (lib.nbd_aio_is_dead(store->handle))
		hang_up(store, -ENOTCONN, lib.nbd_get_error());
	else if (lib.nbd_aio_is_closed(store->handle))
		hang_up(store, -ENOTCONN, "the server closed the connection");
	else if (store->server_is_stopping)
		hang_up(store, -ENOTCONN, "the server is shutting down");
	else if ((status = work_watch_set(&store->watch, wanted_events(store))) < 0)
		hang_up(store, -ENOTCONN, strerror(-status));
}

/*
 * libnbd takes one reply for each notice. If told to read when there is nothing, it sends no more
 * commands until there is, so each notice rests on a fresh look at the socket.
 */
static bool take_step(struct nbd_store *store)
{
	struct pollfd socket = {.fd = store->watch.fd, .events = (short)wanted_events(store)};

	if (!socket.events || poll(&socket, 1, 0) <= 0)
		return false;
	if ((socket.events & POLLIN) && (socket.revents & ~POLLOUT))
		return lib.nbd_aio_notify_read(store->handle) == 0;
	return lib.nbd_aio_notify_write(store->handle) == 0;
}

static void socket_ready(struct work_watch *watch, unsigned events)
{
	struct nbd_store *store = CONTAINER_OF(watch, struct nbd_store, watch);

	store->received_bytes = 0;
	for (unsigned step = 0; step < TURN_STEPS && store->received_bytes < TURN_BYTES; step++) {
		if (!take_step(store) || TAILQ_EMPTY(&store->sent))
			break;
	}
	settle(store);
}

/* The timer is not moved as commands finish. When it fires, it looks at the oldest one. */
static void timer_expired(struct work_timer *timer)
{
	struct nbd_store *store = CONTAINER_OF(timer, struct nbd_store, timer);
	const struct nbd_store_command *oldest = TAILQ_FIRST(&store->sent);

	if (!oldest)
		return;
	if (oldest->deadline_ns > work_now_ns(store->remote.device.engine->scheduler))
		work_timer_start(timer, oldest->deadline_ns);
	else
		hang_up(store, -ETIMEDOUT, "a request timed out (see --store-timeout)");
}

static int chunk_received(void *argument, const void *data, size_t length_bytes,
			  uint64_t offset_bytes, unsigned kind, int *code)
{
	struct nbd_store_command *command = argument;

	command->received_bytes += length_bytes;
	return 0;
}

/*
 * Only the first extent is used. It may be empty, too long, or end inside a block: what it does not
 * say about whole blocks of the range is not promised.
 */
static int extents_received(void *argument, const char *context, uint64_t offset_bytes,
			    uint32_t *entries, size_t entry_count, int *code)
{
	const struct nbd_store_command *command = argument;
	struct request *request = request_of_state(argument);
	uint64_t block_bytes = request->device->block_bytes;
	uint64_t length_bytes;

	if (entry_count < 2 || entries[0] == 0 ||
	    strcmp(context, LIBNBD_CONTEXT_BASE_ALLOCATION) != 0)
		return 0;
	length_bytes = round_down(min_u64(entries[0], command->base.length_bytes), block_bytes);
	request->extent = (struct extent){
		.length_bytes = max_u64(length_bytes, block_bytes),
		.hole = length_bytes && (entries[1] & LIBNBD_STATE_HOLE),
		.zero = length_bytes && (entries[1] & LIBNBD_STATE_ZERO),
	};
	return 0;
}

/* Inside libnbd, which may not be called from here. */
static int command_finished(void *argument, int *code)
{
	struct nbd_store_command *command = argument;
	struct request *request = request_of_state(command);
	struct nbd_store *store = store_of(request);
	int status = -*code;

	store->server_is_stopping |= status == -ESHUTDOWN;
	store->received_bytes += command->received_bytes;
	/* libnbd 1.14 tells a callback that a read succeeded even if the reply left gaps. */
	if (!status && command->base.op == REQUEST_READ &&
	    command->received_bytes != command->base.length_bytes)
		status = -EIO;
	/* A map only saves time, so a server that fails to give one can still be read. */
	if (status && command->base.op == REQUEST_EXTENT && status != -ENOTCONN) {
		request->extent = (struct extent){.length_bytes = command->base.length_bytes};
		status = 0;
	}
	answer(command, status);
	return 1; /* Retires the command. */
}

/* Only the first command of a long zeroing may be declined, since that must change nothing. */
static uint32_t zero_flags(const struct request *request, const struct remote_command *command)
{
	bool fast =
		(request->flags & REQUEST_FAST) && command->offset_bytes == request->offset_bytes;

	return (request->flags & REQUEST_NO_HOLE ? LIBNBD_CMD_FLAG_NO_HOLE : 0U) |
	       (fast ? LIBNBD_CMD_FLAG_FAST_ZERO : 0U);
}

/* Negative if libnbd did not take the command, and so will not call back. */
static int64_t issue(const struct nbd_store *store, struct request *request)
{
	struct remote_command *command = remote_command_of(request);
	const nbd_completion_callback finished = {.callback = command_finished,
						  .user_data = command};
	uint64_t offset = command->offset_bytes, length = command->length_bytes;

	switch (command->op) {
	case REQUEST_READ:
		return lib.nbd_aio_pread_structured(
			store->handle, command->data, length, offset,
			(nbd_chunk_callback){.callback = chunk_received, .user_data = command},
			finished, 0);
	case REQUEST_WRITE:
		return lib.nbd_aio_pwrite(store->handle, command->data, length, offset, finished,
					  store->change_flags);
	case REQUEST_FLUSH:
		return lib.nbd_aio_flush(store->handle, finished, 0);
	case REQUEST_DISCARD:
		return lib.nbd_aio_trim(store->handle, length, offset, finished,
					store->change_flags);
	case REQUEST_ZERO:
		return lib.nbd_aio_zero(store->handle, length, offset, finished,
					store->change_flags | zero_flags(request, command));
	case REQUEST_EXTENT:
		return lib.nbd_aio_block_status(
			store->handle, length, offset,
			(nbd_extent_callback){.callback = extents_received, .user_data = command},
			finished, LIBNBD_CMD_FLAG_REQ_ONE);
	}
	return -1;
}

static bool server_offers(const struct nbd_store *store, struct request *request)
{
	switch (remote_command_of(request)->op) {
	case REQUEST_FLUSH:
		return store->can_flush;
	case REQUEST_DISCARD:
		return store->remote.device.discards;
	case REQUEST_ZERO:
		return request->flags & REQUEST_FAST ? store->can_fast_zero : store->can_zero;
	case REQUEST_EXTENT:
		return store->can_map;
	default:
		return true;
	}
}

static void send_command(struct request *request)
{
	struct nbd_store *store = store_of(request);
	struct nbd_store_command *command = request_state(request);

	if (command->base.op == REQUEST_EXTENT)
		request->extent = (struct extent){.length_bytes = command->base.length_bytes};
	if (store->server && store->server->answer(store->server, request)) {
		remote_answer(request, 0);
		return;
	}
	if (!server_offers(store, request)) {
		remote_answer(request, command->base.op == REQUEST_ZERO ? -EOPNOTSUPP : 0);
		return;
	}
	command->received_bytes = 0;
	command->deadline_ns =
		work_now_ns(request->device->engine->scheduler) + store->request_limit_ns;
	TAILQ_INSERT_TAIL(&store->sent, command, link);
	if (!work_timer_running(&store->timer))
		work_timer_start(&store->timer, command->deadline_ns);
	if (issue(store, request) < 0)
		answer(command, -EIO);
	settle(store);
}

int nbd_transmit_init(struct nbd_store *store, struct error *error)
{
	store->remote.send = send_command;
	store->watch = (struct work_watch){.ready = socket_ready, .fd = -1};
	store->timer.expired = timer_expired;
	TAILQ_INIT(&store->sent);
	return lib_load(error);
}
