/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Preloaded into the program, to show what a power cut would leave. Each sync first copies the file
 * $SPY_IMAGE to $SPY_DURABLE. While a file named $SPY_FAULT exists, each sync fails instead.
 * With $SPY_HISTORY, each copy goes after the last. With $SPY_NFS, every file seems to be on NFS.
 * With $SPY_HEADER, a copy ends with the length of that file, in 8 bytes, and then its contents.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

static const char *setting(const char *name)
{
	const char *value = getenv(name);

	if (!value)
		abort();
	return value;
}

static int image, durable;

/* A server can open nothing once it is confined. */
__attribute__((constructor)) static void open_files(void)
{
	image = open(setting("SPY_IMAGE"), O_RDONLY | O_CLOEXEC);
	durable = open(setting("SPY_DURABLE"), O_WRONLY | O_CLOEXEC);
}

static void copy_header(void)
{
	const int header = open(setting("SPY_HEADER"), O_RDONLY | O_CLOEXEC);
	const off_t bytes = header < 0 ? 0 : lseek(header, 0, SEEK_END);
	off_t offset_bytes = 0;

	if (write(durable, &bytes, sizeof(bytes)) != 8 ||
	    (bytes && sendfile(durable, header, &offset_bytes, (size_t)bytes) != bytes))
		abort();
	if (header >= 0)
		close(header);
}

int fdatasync(int fildes)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	off_t offset_bytes = 0;
	ssize_t copied_bytes;

	if (access(setting("SPY_FAULT"), F_OK) == 0) {
		errno = EIO;
		return -1;
	}

	/* The locks keep an earlier sync from overwriting a later one's copy. */
	pthread_mutex_lock(&lock);
	if (flock(durable, LOCK_EX) ||
	    lseek(durable, 0, getenv("SPY_HISTORY") ? SEEK_END : SEEK_SET) < 0)
		abort();
	do
		copied_bytes = sendfile(durable, image, &offset_bytes, 1 << 30);
	while (copied_bytes > 0);
	if (copied_bytes < 0)
		abort();
	if (getenv("SPY_HEADER"))
		copy_header();
	flock(durable, LOCK_UN);
	pthread_mutex_unlock(&lock);
	return 0;
}

int fsync(int fd)
{
	return fdatasync(fd);
}

int fstatfs64(int fildes, struct statfs64 *buf)
{
	int result = (int)syscall(SYS_fstatfs, fildes, buf);

	if (getenv("SPY_NFS"))
		buf->f_type = NFS_SUPER_MAGIC;
	return result;
}
