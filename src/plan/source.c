/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/source.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block/adapt.h"
#include "store/file.h"
#include "store/store.h"

static bool has_size(const struct stat *file)
{
	return S_ISREG(file->st_mode) || S_ISBLK(file->st_mode);
}

static int measure(struct source *source, struct error *error)
{
	off_t start = lseek(source->fd, 0, SEEK_CUR);
	off_t end = lseek(source->fd, 0, SEEK_END);

	/* Files that the kernel makes up as they are read may not seek. They are streams. */
	if (start < 0 || end < 0)
		return 0;
	if (lseek(source->fd, start, SEEK_SET) < 0)
		return error_set_errno(error, errno, "cannot read %s", source->name);
	source->size_bytes = end > start ? (uint64_t)(end - start) : 0;
	source->is_whole = start == 0 && end > 0;
	return 0;
}

int source_open(struct source *source, const char *path, struct setup *setup, struct error *error)
{
	bool is_standard = !path || strcmp(path, "-") == 0;

	*source = (struct source){.name = is_standard ? "standard input" : path, .fd = -1};
	if (is_standard && !setup->hooks.owns_process)
		return error_set(error, ERROR_USAGE, "--input is missing");
	if ((is_standard ? fstat(STDIN_FILENO, &source->file) : stat(path, &source->file)) < 0)
		return error_set_errno(error, errno, "cannot read %s", source->name);
	if (S_ISDIR(source->file.st_mode))
		return error_set_errno(error, EISDIR, "cannot read %s", source->name);
	for (unsigned i = 0; has_size(&source->file) && i < setup_file_count(setup); i++) {
		if (store_names_file(setup->images[i], &source->file))
			return error_set(error, ERROR_USAGE,
					 "%s is the same file as the image; name another file",
					 source->name);
	}
	setup->graph.input = source->file;

	if (is_standard) {
		source->fd = STDIN_FILENO;
	} else if (has_size(&source->file)) {
		/* The lock keeps out an image that a server is changing. */
		source->fd = file_open_locked(path, true, error);
	} else {
		source->fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
		if (source->fd < 0)
			error_format_errno(error, errno, "cannot read %s", path);
	}
	if (source->fd < 0)
		return -1;
	if (isatty(source->fd))
		return error_set(error, ERROR_USAGE,
				 "%s is a terminal, and what is typed would overwrite the volume; "
				 "name a file, or pipe the data in",
				 source->name);
	return has_size(&source->file) ? measure(source, error) : 0;
}

int source_probe(struct source *source, struct contents *contents, struct error *error)
{
	if (source->is_whole)
		return probe_descriptor(source->fd, source->name, source->size_bytes, contents,
					error);
	source->head = malloc(PROBE_STREAM_BYTES);
	if (!source->head)
		return error_no_memory(error);
	while (source->head_bytes < PROBE_STREAM_BYTES) {
		ssize_t got = read(source->fd, source->head + source->head_bytes,
				   PROBE_STREAM_BYTES - source->head_bytes);

		if (got == 0)
			break;
		if (got > 0)
			source->head_bytes += (size_t)got;
		else if (errno == EAGAIN)
			poll(&(struct pollfd){.fd = source->fd, .events = POLLIN}, 1, -1);
		else if (errno != EINTR)
			return error_set_errno(error, errno, "cannot read %s", source->name);
	}
	return probe_stream(source->head, source->head_bytes, contents, error);
}

int source_copy(struct source *source, struct device *to, const struct copy_options *given,
		struct error *error)
{
	const struct file_store_options store_options = {.read_only = true};
	struct copy_options options = *given;
	struct device *from;
	int status;

	if (copy_report(&options, 0, error) < 0)
		return -1;
	options.head = source->head;
	options.head_bytes = source->head_bytes;
	if (!source->is_whole)
		return copy_from_stream(source->fd, source->name, to, &options, &source->size_bytes,
					error);
	from = device_adapt(
		file_store_on(to->engine, source->fd, source->name, &store_options, error), error);
	if (!from)
		return -1;
	/* It was measured before the passphrase was asked for. */
	if (from->size_bytes == source->size_bytes)
		status = copy_device(from, to, &options, error);
	else
		status = error_set(error, ERROR_BUSY,
				   "%s is changing its size; try again once it is complete",
				   source->name);
	return device_close_after(from, status, error);
}

void source_close(struct source *source)
{
	free(source->head);
	if (source->fd > STDERR_FILENO)
		close(source->fd);
}
