/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The life of a ublk device: its queues, its start and its removal. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "export/ublk/disk.h"
#include "export/ublk/queue.h"
#include "work/loop.h"
#include "work/memory/pool.h"

struct ublk_server {
	struct ublk_server_options options;
	struct ublk_control control;
	struct ublk_disk disk;
	struct ublk_channel channel;
	struct ublk_queue *queues[ENGINE_THREADS_MAX];

	/* Owner: the thread that starts and stops it. */
	bool has_disk, has_started_queues, is_live;

	atomic_uint tags;      /* Whoever ends the last one closes the channel, and posts closed. */
	atomic_int failure;    /* Why a tag ended, if it was not the disk's end. */
	atomic_bool tells_end; /* The disk is live, and no stop has begun. */
	sem_t closed;
};

int ublk_server_check(struct error *error)
{
	struct ublk_control control;

	if (ublk_control_open(&control, error))
		return -1;
	ublk_control_close(&control);
	return 0;
}

/* Removing the disk waits for this, whoever does it. */
static void close_channel(struct ublk_server *server)
{
	for (unsigned i = 0; i < server->disk.queue_count; i++)
		ublk_queue_destroy(server->queues[i]);
	if (server->channel.fd >= 0)
		close(server->channel.fd);
}

static void tag_ended(struct ublk_channel *channel, int status)
{
	struct ublk_server *server = CONTAINER_OF(channel, struct ublk_server, channel);

	if (status && !atomic_exchange(&server->failure, status) && atomic_load(&server->tells_end))
		engine_warn(channel->port.device->engine, "a queue of %s has failed: %s",
			    server->disk.path, strerror(-status));
	if (atomic_fetch_sub(&server->tags, 1) != 1)
		return;
	close_channel(server);
	if (atomic_load(&server->tells_end))
		server->options.ended(server->options.context, server->disk.path);
	sem_post(&server->closed);
}

static bool has_failed(void *server)
{
	return atomic_load(&((struct ublk_server *)server)->failure);
}

static bool has_ended(void *server)
{
	return atomic_load(&((struct ublk_server *)server)->tags) == 0;
}

static void ignore_result(struct work_ring_op *op, int result)
{
}

static void look_for_ring(void *has_ring)
{
	static struct work_ring_op nothing = {.completed = ignore_result};
	struct io_uring_sqe *entry = work_ring_entry(&nothing);

	if (entry)
		io_uring_prep_nop(entry);
	else
		*(bool *)has_ring = false;
}

static int check_device(const struct device *device, struct error *error)
{
	bool has_rings = true;

	for (unsigned i = 0; i < device->engine->options.threads; i++)
		engine_call(device->engine, i, look_for_ring, &has_rings);
	if (!has_rings)
		return error_set(error, ERROR_UNSUPPORTED,
				 "--ublk needs an io_uring for every worker; give fewer --threads");
	if (!device->size_bytes || device->size_bytes % UBLK_SECTOR_BYTES)
		return error_set(error, ERROR_UNSUPPORTED,
				 "a block device has whole sectors of %d bytes, and %s has %" PRIu64
				 " bytes; use --mount or --socket",
				 UBLK_SECTOR_BYTES, device->name, device->size_bytes);
	return 0;
}

/* A recovered disk keeps its queues, so a worker can have more than one. */
static int start_queues(struct ublk_server *server, struct error *error)
{
	struct engine *engine = server->options.port.device->engine;
	unsigned count = server->disk.queue_count;

	server->channel.fd = ublk_disk_open_channel(server->disk.number);
	if (server->channel.fd < 0)
		return error_set_errno(error, errno, "cannot open the character device of %s",
				       server->disk.path);
	for (unsigned i = 0; i < count; i++) {
		server->queues[i] = ublk_queue_create(&server->channel, (uint16_t)i);
		if (!server->queues[i])
			return error_set_errno(error, errno, "cannot set up the queues of %s",
					       server->disk.path);
	}
	atomic_store(&server->tags, count * UBLK_QUEUE_DEPTH);
	server->has_started_queues = true;
	for (unsigned i = 0; i < count; i++)
		engine_call(engine, i % engine->options.threads, ublk_queue_start,
			    server->queues[i]);
	return 0;
}

static int bring_up(struct ublk_server *server, struct error *error)
{
	struct engine *engine = server->options.port.device->engine;
	int status;

	server->channel.pool = work_pool_create(engine->scheduler, server->options.port.budget,
						engine->buffers, UBLK_PAYLOAD_MAX_BYTES);
	if (!server->channel.pool)
		return error_no_memory(error);
	if (ublk_disk_obtain(&server->disk, &server->control, &server->options, error))
		return -1;
	server->has_disk = true;
	if (start_queues(server, error))
		return -1;
	status = ublk_control_await(&server->control,
				    server->disk.is_recovered ? CONTROL_CHANGE(END_USER_RECOVERY)
							      : CONTROL_CHANGE(START_DEV),
				    server->disk.number, has_failed, server);
	if (status)
		return error_set_errno(error, has_failed(server) ? server->failure : status,
				       "cannot start %s", server->disk.path);
	if (server->disk.sector_bytes != server->options.sector_bytes)
		engine_warn(engine,
			    "%s keeps its logical sector of %" PRIu32
			    " bytes; only a new device can have one of %" PRIu32,
			    server->disk.path, server->disk.sector_bytes,
			    server->options.sector_bytes);
	server->is_live = true;
	atomic_store(&server->tells_end, true);
	return 0;
}

struct ublk_server *ublk_server_start(const struct ublk_server_options *options,
				      struct error *error)
{
	struct ublk_server *server = calloc(1, sizeof(*server));

	if (!server) {
		error_no_memory(error);
		return NULL;
	}
	if (check_device(options->port.device, error) ||
	    ublk_control_open(&server->control, error)) {
		free(server);
		return NULL;
	}
	server->options = *options;
	server->channel = (struct ublk_channel){
		.port = options->port,
		.fd = -1,
		.change_flags = options->writes_through ? REQUEST_FUA : 0,
		.tag_ended = tag_ended,
	};
	sem_init(&server->closed, 0, 0);
	if (bring_up(server, error) == 0)
		return server;
	ublk_server_stop(server);
	return NULL;
}

const char *ublk_server_path(const struct ublk_server *server)
{
	return server->disk.path;
}

int ublk_server_check_growth(const struct ublk_server *server, uint64_t size_bytes,
			     struct error *error)
{
	if (!atomic_load(&server->tags))
		return 0;
	if (!(server->control.features & UBLK_F_UPDATE_SIZE))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s cannot grow before Linux 6.16; stop the server, and resize the "
			"image",
			server->disk.path);
	if (size_bytes % server->disk.sector_bytes)
		return error_set(error, ERROR_USAGE,
				 "--size must be whole sectors of %s: a multiple of %" PRIu32
				 " bytes",
				 server->disk.path, server->disk.sector_bytes);
	return 0;
}

int ublk_server_grow(struct ublk_server *server, struct error *error)
{
	const uint64_t sectors = device_size(server->options.port.device) / UBLK_SECTOR_BYTES;
	/* If someone else has removed it, its number may be another device's by now. */
	const int status = has_ended(server) ? 0
					     : ublk_control_set_size(&server->control,
								     server->disk.number, sectors);

	return status ? error_set_errno(error, status, "the volume has grown, but %s has not",
					server->disk.path)
		      : 0;
}

/*
 * Removal does this too, but on a disk that can be recovered the kernel fails those writes. Only
 * sync reaches the file systems and partitions on it, wherever they are mounted.
 */
static void write_back(const struct ublk_server *server)
{
	int fd = open(server->disk.path, O_RDONLY | O_CLOEXEC);

	if (server->options.recovers)
		sync();
	if (fd < 0)
		return;
	if (fsync(fd))
		engine_warn(server->options.port.device->engine,
			    "cannot write back what the kernel has cached for %s: %s",
			    server->disk.path, strerror(errno));
	close(fd);
}

/* The kernel would go on to wait until nobody has the disk open, which is not worth waiting for. */
static void remove_disk(struct ublk_server *server)
{
	int status;

	if (server->is_live)
		write_back(server);
	status = ublk_control_await(&server->control, CONTROL_CHANGE(DEL_DEV), server->disk.number,
				    has_ended, server);
	if (status && status != -ECANCELED)
		engine_warn(server->options.port.device->engine, "cannot remove %s: %s",
			    server->disk.path, strerror(-status));
}

void ublk_server_stop(struct ublk_server *server)
{
	atomic_store(&server->tells_end, false);
	if (!server->has_started_queues)
		close_channel(server);
	/* If someone else has removed it, its number may be another device's by now. */
	if (server->has_disk && !(server->is_live && has_ended(server)))
		remove_disk(server);
	while (server->has_started_queues && sem_wait(&server->closed))
		continue;
	sem_destroy(&server->closed);
	work_pool_destroy(server->channel.pool);
	ublk_control_close(&server->control);
	free(server);
}
