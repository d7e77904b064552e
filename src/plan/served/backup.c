/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A backup's devices are in a graph of their own, which lasts only as long as it does. */
#include <errno.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "block/valve.h"
#include "plan/served/served.h"
#include "plan/snapshot.h"
#include "target/snapshot/instant.h"

/* The image may be a sparse file on the same disk, so the old blocks never fill that. */
#define RESERVE_MAX_BYTES GIB
#define RESERVE_SHARES 10

struct backup {
	struct graph graph;
	struct device *valve, *origin;
	struct instant *instant;
	int fd;
};

int backup_prepare(struct error *error)
{
	return snapshot_load_cipher(error);
}

/* Where the file system states no size, only a write that fails will tell. */
static uint64_t room_bytes(int fd)
{
	struct statvfs disk;
	uint64_t free_bytes, reserve_bytes;

	if (fstatvfs(fd, &disk) < 0 || !disk.f_blocks)
		return INT64_MAX;
	free_bytes = min_u64((uint64_t)disk.f_bavail * disk.f_frsize, INT64_MAX);
	reserve_bytes = min_u64((uint64_t)disk.f_blocks * disk.f_frsize / RESERVE_SHARES,
				RESERVE_MAX_BYTES);
	return free_bytes - min_u64(free_bytes, reserve_bytes);
}

void backup_tend(struct backup *backup)
{
	if (instant_failure(backup->instant))
		(void)!ftruncate(backup->fd, 0);
	else
		instant_allow(backup->instant, room_bytes(backup->fd));
}

static void destroy(struct backup *backup)
{
	struct error ignored;

	instant_destroy(backup->instant);
	graph_close_devices(&backup->graph, &ignored);
	graph_free(&backup->graph);
	free(backup);
}

static int set_up(struct backup *backup, struct error *error)
{
	struct graph *graph = &backup->graph;
	struct node *origin = graph_borrow_store(graph, backup->origin, error);
	struct node *node = origin ? snapshot_add(graph, origin, backup->fd, error) : NULL;
	struct device *scratch = node ? graph_open(graph, node, error) : NULL;

	graph_forget_keys(graph);
	if (scratch)
		backup->instant = instant_create(backup->origin, scratch, error);
	return backup->instant ? 0 : -1;
}

struct backup *backup_start(struct plan *plan, struct device *valve, int fd, struct error *error)
{
	struct backup *backup;
	struct stat file;

	if (fstat(fd, &file) < 0 || !S_ISREG(file.st_mode) || file.st_size) {
		error_format(error, ERROR_USAGE, "a backup needs an empty file for the old blocks");
		return NULL;
	}
	backup = calloc(1, sizeof(*backup));
	if (!backup) {
		(void)error_no_memory(error);
		return NULL;
	}
	graph_init(&backup->graph, plan->engine, &plan->setup.hooks);
	backup->valve = valve;
	backup->origin = valve_lower(valve);
	backup->fd = fd;
	if (set_up(backup, error) < 0) {
		destroy(backup);
		return NULL;
	}
	backup_tend(backup);
	valve_shut(valve);
	valve_resume(valve, backup->instant->guard);
	return backup;
}

struct device *backup_view(const struct backup *backup)
{
	return backup->instant->view;
}

int backup_end(struct backup *backup, struct error *error)
{
	const int failure = instant_failure(backup->instant);

	valve_shut(backup->valve);
	valve_resume(backup->valve, backup->origin);
	destroy(backup);
	if (failure == -ENOSPC)
		return error_set(error, ERROR_IO,
				 "the backup has failed: there was no room to keep the blocks that "
				 "clients overwrote; set TMPDIR to a folder with more space");
	if (failure)
		return error_set_errno(
			error, failure,
			"the backup has failed: a block that a client overwrote could not be kept");
	return 0;
}
