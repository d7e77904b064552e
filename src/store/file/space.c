/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Discards, zeroing and holes. Any of these calls can wait, so helper threads make them. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/file/internal.h"

static int allocate(const struct request *request, int mode)
{
	if (TEMP_FAILURE_RETRY(fallocate(file_store_of(request)->fd, mode | FALLOC_FL_KEEP_SIZE,
					 (off_t)request->offset_bytes,
					 (off_t)request->length_bytes)))
		return errno == ENOSYS ? -EOPNOTSUPP : -errno;
	return 0;
}

static int discard(const struct request *request)
{
	const struct file_store *store = file_store_of(request);
	uint64_t range[2] = {request->offset_bytes, request->length_bytes};
	int status;

	if (store->is_block_device)
		status = ioctl(store->fd, BLKDISCARD, range) ? -errno : 0;
	else
		status = allocate(request, FALLOC_FL_PUNCH_HOLE);
	return status == -EOPNOTSUPP ? 0 : status;
}

static int zero(const struct request *request)
{
	int status = -EOPNOTSUPP;

	/* A block device drops the range's cached writes before it knows if it can be quick. */
	if (file_store_of(request)->is_block_device && (request->flags & REQUEST_FAST))
		return status;
	if (!(request->flags & REQUEST_NO_HOLE))
		status = allocate(request, FALLOC_FL_PUNCH_HOLE);
	if (status == -EOPNOTSUPP)
		status = allocate(request, FALLOC_FL_ZERO_RANGE);
	return status;
}

static void run_change(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);

	file_finish(request, request->op == REQUEST_ZERO ? zero(request) : discard(request));
}

void file_change_space(struct request *request)
{
	request->task.run = run_change;
	work_offload(request->device->engine->scheduler, &request->task);
}

/* Where the hole at offset ends: offset itself if it is data, or if that is not known. */
static uint64_t end_of_hole(int fd, uint64_t offset_bytes)
{
	off_t data = lseek(fd, (off_t)offset_bytes, SEEK_DATA);
	struct stat status;

	if (data >= 0)
		return (uint64_t)data;
	/* No more data. If the file has been cut short, what it lost must not pass for zeros. */
	if (errno == ENXIO && !fstat(fd, &status))
		return max_u64((uint64_t)status.st_size, offset_bytes);
	return offset_bytes;
}

static void run_find_extent(struct work_task *task)
{
	struct request *request = CONTAINER_OF(task, struct request, task);
	struct file_store *store = file_store_of(request);
	uint64_t block_bytes = store->device.block_bytes;
	uint64_t start_bytes = request->offset_bytes;
	uint64_t end_bytes = end_of_hole(store->fd, start_bytes);
	bool hole;

	/* A write beyond a cut may have made this hole, and be unchecked still. */
	if (end_bytes > start_bytes)
		file_check_length(store);
	end_bytes = round_down(min_u64(end_bytes, atomic_load(&store->intact_bytes)), block_bytes);
	hole = end_bytes > start_bytes;
	if (!hole) {
		off_t next_hole = lseek(store->fd, (off_t)start_bytes, SEEK_HOLE);

		end_bytes = next_hole < 0 || start_bytes >= atomic_load(&store->intact_bytes)
				    ? request_end(request)
				    : round_up(max_u64((uint64_t)next_hole, start_bytes + 1),
					       block_bytes);
	}
	request->extent = (struct extent){
		.length_bytes = min_u64(end_bytes, request_end(request)) - start_bytes,
		.hole = hole,
		.zero = hole,
	};
	request_complete(request, 0);
}

void file_find_extent(struct request *request)
{
	if (file_store_of(request)->is_block_device) {
		request->extent = (struct extent){.length_bytes = request->length_bytes};
		request_complete(request, 0);
	} else {
		request->task.run = run_find_extent;
		work_offload(request->device->engine->scheduler, &request->task);
	}
}
