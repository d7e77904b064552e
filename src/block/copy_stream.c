/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Between a device and a pipe, or anything else that works only in order. The caller's thread does
 * the stream's side, going round a ring of buffers whose other side the workers do meanwhile.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "block/blocking.h"
#include "block/copy.h"
#include "work/memory/buffers.h"

/* Enough to keep the workers busy while the caller's thread waits for its turn at a CPU. */
#define SLOTS_MAX 16
#define SLOTS_MIN 4
#define SLOT_BYTES DEVICE_BLOCK_MAX_BYTES
#define POLL_MS 100
#define WRITE_BACK_BYTES (8 * MIB)

struct stream_slot {
	struct blocking_call *call;
	char *buffer;
	bool busy;
};

struct ring {
	struct device *device;
	int fd;
	const char *name;
	const struct copy_options *options;
	uint64_t done_bytes;
	uint64_t slot_count;
	struct stream_slot slots[SLOTS_MAX];
};

static struct stream_slot *slot_at(struct ring *ring, uint64_t offset_bytes)
{
	return &ring->slots[offset_bytes / SLOT_BYTES % ring->slot_count];
}

static int slot_start(struct ring *ring, enum request_op op, uint64_t offset_bytes,
		      uint64_t length_bytes, struct error *error)
{
	struct stream_slot *slot = slot_at(ring, offset_bytes);

	slot->busy = !blocking_call_start(slot->call, op, offset_bytes, slot->buffer, length_bytes,
					  error);
	return slot->busy ? 0 : -1;
}

static int slot_wait(struct stream_slot *slot, struct error *error)
{
	if (!slot->busy)
		return 0;
	slot->busy = false;
	return blocking_call_wait(slot->call, error);
}

/* Returns the bytes moved, which fall short only at the end of input, or -1. */
static ssize_t transfer(const struct ring *ring, short direction, char *buffer, size_t length_bytes,
			struct error *error)
{
	size_t moved_bytes = 0;

	if (direction == POLLIN && ring->done_bytes < ring->options->head_bytes) {
		moved_bytes = min_u64(length_bytes, ring->options->head_bytes - ring->done_bytes);
		memcpy(buffer, ring->options->head + ring->done_bytes, moved_bytes);
	}
	while (moved_bytes < length_bytes) {
		ssize_t result =
			direction == POLLIN
				? read(ring->fd, buffer + moved_bytes, length_bytes - moved_bytes)
				: write(ring->fd, buffer + moved_bytes, length_bytes - moved_bytes);

		if (result > 0)
			moved_bytes += (size_t)result;
		else if (result == 0 && direction == POLLIN)
			break;
		else if (result < 0 && errno == EAGAIN)
			poll(&(struct pollfd){.fd = ring->fd, .events = direction}, 1, POLL_MS);
		else if (result == 0 || errno != EINTR)
			return error_set_errno(error, result ? errno : ENOSPC, "cannot %s %s",
					       direction == POLLIN ? "read" : "write to",
					       ring->name);
		if (copy_report(ring->options, ring->done_bytes + moved_bytes, error))
			return -1;
	}
	return (ssize_t)moved_bytes;
}

static int send_all(struct ring *ring, struct error *error)
{
	uint64_t size_bytes = ring->device->size_bytes;
	uint64_t ahead_bytes = 0;
	struct stat file;
	bool is_stored =
		!fstat(ring->fd, &file) && (S_ISREG(file.st_mode) || S_ISBLK(file.st_mode));

	while (ring->done_bytes < size_bytes) {
		struct stream_slot *slot = slot_at(ring, ring->done_bytes);
		uint64_t length_bytes = min_u64(SLOT_BYTES, size_bytes - ring->done_bytes);

		for (; ahead_bytes < size_bytes && !slot_at(ring, ahead_bytes)->busy;
		     ahead_bytes += SLOT_BYTES)
			if (slot_start(ring, REQUEST_READ, ahead_bytes,
				       min_u64(SLOT_BYTES, size_bytes - ahead_bytes), error))
				return -1;
		if (slot_wait(slot, error) ||
		    transfer(ring, POLLOUT, slot->buffer, length_bytes, error) < 0)
			return -1;
		ring->done_bytes += length_bytes;
		/* Only a hint, so that the flush has little left to do. */
		if (is_stored && ring->done_bytes % WRITE_BACK_BYTES == 0)
			sync_file_range(ring->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	}
	/* EINVAL: its file system has nothing to flush. */
	if (is_stored && fdatasync(ring->fd) && errno != EINVAL)
		return error_set_errno(error, errno, "cannot flush %s", ring->name);
	return 0;
}

static int receive_all(struct ring *ring, struct error *error)
{
	const struct device *device = ring->device;
	ssize_t received_bytes;

	do {
		struct stream_slot *slot = slot_at(ring, ring->done_bytes);
		uint64_t room_bytes = device->size_bytes - ring->done_bytes;

		if (slot_wait(slot, error))
			return -1;
		received_bytes = transfer(ring, POLLIN, slot->buffer, SLOT_BYTES, error);
		if (received_bytes < 0 ||
		    slot_start(ring, REQUEST_WRITE, ring->done_bytes,
			       min_u64((uint64_t)received_bytes, room_bytes), error))
			return -1;
		if ((uint64_t)received_bytes > room_bytes)
			return error_set(
				error, ERROR_IO,
				"no space: %s is larger than %s, which is full after %" PRIu64
				" bytes",
				ring->name, device->name, device->size_bytes);
		ring->done_bytes += (uint64_t)received_bytes;
	} while (received_bytes == SLOT_BYTES);
	return copy_report(ring->options, ring->done_bytes, error);
}

static int run_ring(struct ring *ring, int (*run)(struct ring *, struct error *),
		    struct error *error)
{
	uint64_t memory_bytes = ring->device->engine->export_bytes / 2;
	struct error later;
	int status = 0;
	char *buffers;

	memory_bytes = round_down(memory_bytes, WORK_HUGE_PAGE_BYTES);
	ring->slot_count = min_u64(max_u64(memory_bytes / SLOT_BYTES, SLOTS_MIN), SLOTS_MAX);
	/* Thousands of page faults would be felt in a copy of a few hundred MiB. */
	buffers = work_alloc_huge(ring->slot_count * SLOT_BYTES);
	if (!buffers)
		return error_no_memory(error);

	/* Fewer, larger turns at a pipe. Anything else ignores this. */
	fcntl(ring->fd, F_SETPIPE_SZ, (int)(2 * SLOT_BYTES));

	for (struct stream_slot *slot = ring->slots; slot < ring->slots + ring->slot_count;
	     slot++) {
		slot->call = blocking_call_create(ring->device, error);
		slot->buffer = buffers + (size_t)(slot - ring->slots) * SLOT_BYTES;
		if (!slot->call)
			status = error_no_memory(error);
	}
	if (!status)
		status = run(ring, error);
	for (struct stream_slot *slot = ring->slots; slot < ring->slots + ring->slot_count;
	     slot++) {
		if (slot_wait(slot, status ? &later : error))
			status = -1;
		blocking_call_destroy(slot->call);
	}
	free(buffers);
	return status;
}

int copy_to_stream(struct device *from, int fd, const char *name,
		   const struct copy_options *options, struct error *error)
{
	struct ring ring = {.device = from, .fd = fd, .name = name, .options = options};

	return run_ring(&ring, send_all, error);
}

int copy_from_stream(int fd, const char *name, struct device *to,
		     const struct copy_options *options, uint64_t *copied_bytes,
		     struct error *error)
{
	struct ring ring = {.device = to, .fd = fd, .name = name, .options = options};
	int status = run_ring(&ring, receive_all, error);

	*copied_bytes = ring.done_bytes;
	return status;
}
