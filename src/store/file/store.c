/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The file store's device: what the file is, and which part handles which request. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "store/file/internal.h"
#include "store/store.h"
#include "work/memory/buffers.h"
#include "work/memory/per_worker.h"

/* A copy through the page cache. */
#define COST_NS_PER_KIB 100
/* Enough for any file system, where the kernel is too old to say. */
#define DIRECT_ALIGNMENT_BYTES 4096
#define ZFS_SUPER_MAGIC 0x2fc12fc1

static void file_submit(struct device *device, struct request *request)
{
	int status = file_check_before(request);

	if (status) {
		request_complete(request, status);
		return;
	}
	switch (request->op) {
	case REQUEST_READ:
	case REQUEST_WRITE:
		file_transfer(request);
		break;
	case REQUEST_FLUSH:
		file_flush(request);
		break;
	case REQUEST_DISCARD:
	case REQUEST_ZERO:
		file_change_space(request);
		break;
	case REQUEST_EXTENT:
		file_find_extent(request);
		break;
	}
}

static int file_close(struct device *device, struct error *error)
{
	struct file_store *store = CONTAINER_OF(device, struct file_store, device);
	int code = atomic_load(&store->flusher.status);
	int status = 0;

	/* Whoever saw that failure may have taken it lightly, as VDO does for its index. */
	if (code)
		status = error_set_errno(
			error, code, "cannot flush %s, so recent writes may be lost", store->name);
	/* A network file system may report a failed write only now. */
	if (store->fd >= 0 && close(store->fd) && !device->read_only)
		status = error_set_errno(error, errno, "cannot close %s", store->name);
	if (store->flusher.witness_fd >= 0)
		close(store->flusher.witness_fd);
	pthread_mutex_destroy(&store->flusher.mutex);
	free(store->workers);
	free(store);
	return status;
}

/* Someone may have made it longer already, and what they added is not cut off. */
static int file_grow(struct device *device, uint64_t size_bytes, struct error *error)
{
	struct file_store *store = CONTAINER_OF(device, struct file_store, device);
	const off_t length_bytes = lseek(store->fd, 0, SEEK_END);

	if (length_bytes < 0)
		return error_set_errno(error, errno, "cannot get the size of %s", store->name);
	file_check_length(store);
	if (atomic_load(&store->intact_bytes) < device->size_bytes)
		return error_set(error, ERROR_IO,
				 "%s was cut short while in use, so it cannot grow", store->name);
	if (store->is_block_device && (uint64_t)length_bytes < size_bytes)
		return store_refuse_growth(store->name, (uint64_t)length_bytes, size_bytes, error);
	if (size_bytes % device->block_bytes)
		return error_set(error, ERROR_USAGE,
				 "%s works in blocks of %" PRIu32
				 " bytes, so it cannot have %" PRIu64,
				 store->name, device->block_bytes, size_bytes);
	if ((uint64_t)length_bytes < size_bytes && ftruncate(store->fd, (off_t)size_bytes) < 0)
		return error_set_errno(error, errno, "cannot make %s %" PRIu64 " bytes long",
				       store->name, size_bytes);
	atomic_store(&store->intact_bytes, size_bytes);
	return 0;
}

static const struct device_ops file_ops = {
	.kind = "file",
	.is_store = true,
	.submit = file_submit,
	.close = file_close,
	.grow = file_grow,
};

static enum file_medium medium_of_file(int fd)
{
	struct statfs file_system;

	if (fstatfs(fd, &file_system))
		return FILE_MEDIUM_REMOTE;
	switch ((uint32_t)file_system.f_type) {
	case TMPFS_MAGIC:
	case RAMFS_MAGIC:
		return FILE_MEDIUM_MEMORY;
	case EXT4_SUPER_MAGIC:
	case XFS_SUPER_MAGIC:
	case BTRFS_SUPER_MAGIC:
	case F2FS_SUPER_MAGIC:
	case ZFS_SUPER_MAGIC:
	case OVERLAYFS_SUPER_MAGIC:
		return FILE_MEDIUM_CACHED;
	default:
		return FILE_MEDIUM_REMOTE;
	}
}

static int examine(struct file_store *store, struct error *error)
{
	struct stat status;
	unsigned physical_bytes;
	int sector_bytes;

	if (fstat(store->fd, &status))
		return error_set_errno(error, errno, "cannot examine %s", store->name);
	if (S_ISREG(status.st_mode)) {
		if (!store->grows)
			store->device.size_bytes = (uint64_t)status.st_size;
		store->medium = medium_of_file(store->fd);
		return 0;
	}
	if (ioctl(store->fd, BLKGETSIZE64, &store->device.size_bytes) ||
	    ioctl(store->fd, BLKSSZGET, &sector_bytes) ||
	    ioctl(store->fd, BLKPBSZGET, &physical_bytes))
		return error_set_errno(error, errno, "cannot get the size of %s", store->name);
	store->is_block_device = true;
	store->medium = FILE_MEDIUM_CACHED;
	/* Discards and zeroing need whole sectors even through the cache. */
	store->device.block_bytes = (uint32_t)sector_bytes;
	store->device.natural_block_bytes = (uint32_t)min_u64(physical_bytes, DEVICE_PIECE_BYTES);
	store->device.size_bytes = round_down(store->device.size_bytes, store->device.block_bytes);
	return 0;
}

static uint32_t direct_alignment_of_file(int fd)
{
#ifdef STATX_DIOALIGN
	struct statx status;

	if (!statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) &&
	    (status.stx_mask & STATX_DIOALIGN) && status.stx_dio_offset_align)
		return (uint32_t)max_u64(status.stx_dio_offset_align, status.stx_dio_mem_align);
#endif
	return DIRECT_ALIGNMENT_BYTES;
}

static int bypass_cache(struct file_store *store, bool is_for_qemu, struct error *error)
{
	struct device *device = &store->device;
	const uint32_t block_bytes =
		store->is_block_device ? device->block_bytes : direct_alignment_of_file(store->fd);

	if (store->medium == FILE_MEDIUM_MEMORY)
		return 0; /* The cache is the file. */
	if (block_bytes > DEVICE_BLOCK_MAX_BYTES || device->size_bytes % block_bytes) {
		if (!is_for_qemu)
			engine_warn(device->engine,
				    "%s goes through the page cache: direct I/O works in blocks of "
				    "%" PRIu32 " bytes, which cannot cover its %" PRIu64 " bytes",
				    store->name, block_bytes, device->size_bytes);
		return 0;
	}
	if (fcntl(store->fd, F_SETFL, fcntl(store->fd, F_GETFL) | O_DIRECT))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the file system of %s has no direct I/O; leave out --direct",
				 store->name);
	store->medium = FILE_MEDIUM_DIRECT;
	work_buffers_prefer_huge_pages(device->engine->buffers);
	device->block_bytes = block_bytes;
	device->data_alignment_bytes = (uint32_t)min_u64(block_bytes, DIRECT_ALIGNMENT_BYTES);
	return 0;
}

static int set_up(struct file_store *store, int fd, const struct file_store_options *options,
		  struct error *error)
{
	store->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (store->fd < 0)
		return error_set_errno(error, errno, "cannot open %s", store->name);
	store->workers =
		per_worker_calloc(store->device.engine->scheduler, 0, sizeof(*store->workers));
	if (!store->workers)
		return error_no_memory(error);
	if (examine(store, error))
		return -1;
	atomic_init(&store->intact_bytes, store->device.size_bytes);
	if (options->direct && bypass_cache(store, options->is_for_qemu, error))
		return -1;
	if (store->medium == FILE_MEDIUM_REMOTE && !store->device.read_only)
		file_open_witness(store);
	return 0;
}

struct device *file_store_on(struct engine *engine, int fd, const char *name,
			     const struct file_store_options *options, struct error *error)
{
	size_t name_bytes = strlen(name) + 1;
	struct file_store *store = calloc(1, sizeof(*store) + name_bytes);
	struct error ignored;

	if (!store) {
		error_no_memory(error);
		return NULL;
	}
	memcpy(store->name, name, name_bytes);
	store->flusher.witness_fd = -1;
	pthread_mutex_init(&store->flusher.mutex, NULL);
	device_init(&store->device, &file_ops, engine, store->name, sizeof(struct file_transfer));
	store->device.read_only = options->read_only;
	store->device.size_bytes = options->grows_to_bytes;
	store->grows = options->grows_to_bytes;
	store->device.discards = true;
	store->device.cost_ns_per_kib = COST_NS_PER_KIB;
	if (set_up(store, fd, options, error)) {
		file_close(&store->device, &ignored);
		return NULL;
	}
	return &store->device;
}

int file_store_descriptor(struct device *device)
{
	return CONTAINER_OF(device, struct file_store, device)->fd;
}

struct device *file_store_open(struct engine *engine, const char *path,
			       const struct file_store_options *options, struct error *error)
{
	int fd = file_open_locked(path, options->read_only, error);
	struct device *device;

	if (fd < 0)
		return NULL;
	device = file_store_on(engine, fd, path, options, error);
	close(fd);
	return device;
}
