/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "store/file/unpack.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/file.h"
#include "store/file/unpacking.h"
#include "util/zeros.h"

#define PAGE_BYTES (4 * KIB)

ssize_t packed_read(const struct packed *packed, void *buffer, size_t length_bytes,
		    struct error *error)
{
	size_t done_bytes = 0;

	while (done_bytes < length_bytes) {
		ssize_t count =
			read(packed->fd, (char *)buffer + done_bytes, length_bytes - done_bytes);

		if (count == 0)
			break;
		if (count > 0)
			done_bytes += (size_t)count;
		else if (errno == EAGAIN)
			poll(&(struct pollfd){.fd = packed->fd, .events = POLLIN}, 1, -1);
		else if (errno != EINTR)
			return error_set_errno(error, errno, "cannot read %s", packed->name);
	}
	return (ssize_t)done_bytes;
}

ssize_t unpacking_take(struct unpacking *unpacking, const void **bytes)
{
	const struct packed *packed = unpacking->packed;
	ssize_t count = (ssize_t)packed->head_bytes;

	*bytes = packed->head;
	if (unpacking->taken_bytes >= packed->head_bytes) {
		*bytes = unpacking->input;
		count = packed_read(packed, unpacking->input, UNPACKING_BUFFER_BYTES,
				    unpacking->error);
	}
	unpacking->has_failed |= count < 0;
	unpacking->taken_bytes += count < 0 ? 0 : (size_t)count;
	return count;
}

static int refuse_writing(const struct unpacking *unpacking, int code)
{
	return error_set(
		unpacking->error, ERROR_IO,
		"cannot unpack %s into %s: %s; set TMPDIR to a folder that has room for it",
		unpacking->packed->name, file_temporary_folder(), strerror(code));
}

int unpacking_give(struct unpacking *unpacking, const uint8_t *bytes, size_t length_bytes)
{
	const uint64_t base = unpacking->written_bytes;

	for (size_t start = 0, end = 0, step = 0; start < length_bytes; start = end += step) {
		for (step = 0; end < length_bytes; end += step, step = 0) {
			step = min_u64(PAGE_BYTES - (base + end) % PAGE_BYTES, length_bytes - end);
			if (is_all_zeros(bytes + end, step))
				break;
		}
		while (start < end) {
			ssize_t count = pwrite(unpacking->fd, bytes + start, end - start,
					       (off_t)(base + start));

			if (count <= 0 && (count == 0 || errno != EINTR))
				return refuse_writing(unpacking, count ? errno : ENOSPC);
			start += count < 0 ? 0 : (size_t)count;
		}
	}
	unpacking->written_bytes += length_bytes;
	/* The total itself would end the pass. */
	return copy_report(&unpacking->pass.options, unpacking->taken_bytes - 1, unpacking->error);
}

static int copy_plainly(struct unpacking *unpacking)
{
	const void *bytes;
	ssize_t count;

	while ((count = unpacking_take(unpacking, &bytes)) > 0) {
		if (unpacking_give(unpacking, bytes, (size_t)count) < 0)
			return -1;
	}
	return (int)count;
}

/* After a failure: a rescue goes on with what came out before the damage. */
static int salvage(const struct unpacking *unpacking, const struct hooks *hooks)
{
	if (unpacking->error->kind != ERROR_DAMAGED || !unpacking->written_bytes)
		return -1;
	return hooks_salvage_start(hooks, unpacking->written_bytes, unpacking->error);
}

static int fill(struct unpacking *unpacking, const struct hooks *hooks)
{
	if ((unpacking->packed->method ? unpacking_decompress(unpacking)
				       : copy_plainly(unpacking)) < 0 &&
	    salvage(unpacking, hooks) < 0)
		return -1;
	if (ftruncate(unpacking->fd, (off_t)unpacking->written_bytes) < 0)
		return refuse_writing(unpacking, errno);
	unpacking->pass.total_bytes = unpacking->taken_bytes;
	return copy_report(&unpacking->pass.options, unpacking->taken_bytes, unpacking->error);
}

int packed_unpack(const struct packed *packed, const struct hooks *hooks, struct error *error)
{
	struct unpacking *unpacking = calloc(1, sizeof(*unpacking));
	int fd;

	if (!unpacking)
		return error_no_memory(error);
	unpacking->packed = packed;
	unpacking->error = error;
	pass_init(&unpacking->pass, hooks, packed->size_bytes);
	unpacking->fd = fd = file_open_temporary(error);
	if (fd >= 0 && fill(unpacking, hooks) < 0) {
		close(fd);
		fd = -1;
	}
	free(unpacking);
	return fd;
}
