/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "files/write.h"

#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

int write_fully(int fd, const void *data, size_t length_bytes)
{
	for (size_t done_bytes = 0; done_bytes < length_bytes;) {
		ssize_t written =
			write(fd, (const char *)data + done_bytes, length_bytes - done_bytes);

		if (written > 0)
			done_bytes += (size_t)written;
		else if (written < 0 && errno == EAGAIN)
			poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
		else if (!written || errno != EINTR)
			return written ? errno : ENOSPC;
	}
	return 0;
}

int write_at(int fd, const uint8_t *data, size_t length_bytes, uint64_t offset_bytes)
{
	for (size_t done_bytes = 0; done_bytes < length_bytes;) {
		ssize_t written =
			TEMP_FAILURE_RETRY(pwrite(fd, data + done_bytes, length_bytes - done_bytes,
						  (off_t)(offset_bytes + done_bytes)));

		if (written <= 0)
			return written ? errno : ENOSPC;
		done_bytes += (size_t)written;
	}
	return 0;
}

int write_flush(int fd)
{
	struct stat file;

	if (fstat(fd, &file) || (!S_ISREG(file.st_mode) && !S_ISBLK(file.st_mode)))
		return 0;
	/* EINVAL: its file system has nothing to flush. */
	return fsync(fd) && errno != EINVAL ? errno : 0;
}
