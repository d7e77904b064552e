/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The terms of the connection, and what the file says about itself. */
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "export/fuse/internal.h"

/* Asynchronous requests that the kernel sends before it waits for an answer. */
#define BACKGROUND_MAX 256
#define STAT_BLOCK_BYTES 512
/* Linux 5.16 and 6.2. Older kernels ignore them, and older headers lack them. */
#define OPEN_SILENT_CLOSE (1U << 5)
#define OPEN_PARALLEL_WRITES (1U << 6)

static void answer_init(const struct fuse_server *server, const struct fuse_message *message)
{
	const struct fuse_init_out body = {
		.major = FUSE_KERNEL_VERSION,
		.minor = FUSE_KERNEL_MINOR_VERSION,
		.max_readahead = message->init.max_readahead,
		.flags = message->init.flags &
			 (FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_BIG_WRITES | FUSE_MAX_PAGES),
		.max_background = BACKGROUND_MAX,
		.congestion_threshold = BACKGROUND_MAX,
		.max_write = (uint32_t)server->payload_max_bytes,
		.max_pages = (uint16_t)(server->payload_max_bytes / (size_t)getpagesize()),
	};

	fuse_server_reply(server, message->header.unique, 0, &body, sizeof(body));
}

struct fuse_attr fuse_file_attributes(const struct fuse_server *server)
{
	const struct device *device = server->device;
	const uint64_t size_bytes = device_size(device);
	const mode_t writing = S_IWUSR | S_IWGRP | S_IWOTH;

	return (struct fuse_attr){
		.ino = server->options.is_in_folder ? FILE_IN_FOLDER_ID : FUSE_ROOT_ID,
		.size = size_bytes,
		.blocks = round_up(size_bytes, STAT_BLOCK_BYTES) / STAT_BLOCK_BYTES,
		.atime = (uint64_t)server->start_time,
		.mtime = (uint64_t)server->start_time,
		.ctime = (uint64_t)server->start_time,
		.mode = S_IFREG |
			(server->options.permissions & ~(device->read_only ? writing : 0)),
		.nlink = 1,
		.uid = getuid(),
		.gid = getgid(),
		.blksize = (uint32_t)max_u64(4 * KIB, device->natural_block_bytes),
	};
}

/* They are never cached, so stat tells whether the server is still there, and its size by now. */
static void answer_attributes(const struct fuse_server *server, uint64_t unique)
{
	const struct fuse_attr_out body = {.attr = fuse_file_attributes(server)};

	fuse_server_reply(server, unique, 0, &body, sizeof(body));
}

/* New times are accepted, and forgotten. */
static void answer_change(const struct fuse_server *server, const struct fuse_message *message)
{
	const struct fuse_setattr_in *change = &message->setattr;

	if ((change->valid & (FATTR_MODE | FATTR_UID | FATTR_GID)) ||
	    ((change->valid & FATTR_SIZE) && change->size != device_size(server->device)))
		fuse_server_reply(server, message->header.unique, -EPERM, NULL, 0);
	else
		answer_attributes(server, message->header.unique);
}

/* Another export can change a writable device, so the kernel may cache only a read-only one. */
static void answer_open(const struct fuse_server *server, uint64_t unique)
{
	const struct fuse_open_out body = {
		.open_flags = OPEN_SILENT_CLOSE |
			      (server->device->read_only ? FOPEN_KEEP_CACHE
							 : FOPEN_DIRECT_IO | OPEN_PARALLEL_WRITES),
	};

	fuse_server_reply(server, unique, 0, &body, sizeof(body));
}

/* A loop device takes its unit of discards from here. */
static void answer_statfs(const struct fuse_server *server, uint64_t unique)
{
	const uint32_t block_bytes = 4 * KIB;
	const struct fuse_statfs_out body = {
		.st.blocks = round_up(device_size(server->device), block_bytes) / block_bytes,
		.st.files = 1,
		.st.bsize = block_bytes,
		.st.frsize = block_bytes,
		.st.namelen = NAME_MAX,
	};

	fuse_server_reply(server, unique, 0, &body, sizeof(body));
}

bool fuse_file_answer(const struct fuse_server *server, const struct fuse_message *message)
{
	uint64_t unique = message->header.unique;

	if (server->options.is_in_folder && fuse_folder_answer(server, message))
		return true;
	switch (message->header.opcode) {
	case FUSE_READ:
	case FUSE_WRITE:
	case FUSE_FSYNC:
	case FUSE_FALLOCATE:
	case FUSE_LSEEK:
		return false;
	case FUSE_INIT:
		answer_init(server, message);
		break;
	case FUSE_GETATTR:
		answer_attributes(server, unique);
		break;
	case FUSE_SETATTR:
		answer_change(server, message);
		break;
	case FUSE_OPEN:
		answer_open(server, unique);
		break;
	case FUSE_STATFS:
		answer_statfs(server, unique);
		break;
	case FUSE_RELEASE:
	case FUSE_DESTROY:
		fuse_server_reply(server, unique, 0, NULL, 0);
		break;
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
	case FUSE_INTERRUPT:
		break; /* They take no answer. */
	default:
		/* The kernel then stops asking. That suits FUSE_FLUSH too: it only means close. */
		fuse_server_reply(server, unique, -ENOSYS, NULL, 0);
	}
	return true;
}
