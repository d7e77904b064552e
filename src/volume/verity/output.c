/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "volume/verity/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "store/file.h"
#include "volume/builder.h"
#include "volume/store.h"

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

static void hold_signals(sigset_t *old_mask)
{
	sigset_t held;

	sigemptyset(&held);
	for (size_t i = 0; i < ARRAY_LENGTH(ending_signals); i++) {
		struct sigaction action;

		/* An ignored signal stays pending if it is blocked. */
		sigaction(ending_signals[i], NULL, &action);
		if (action.sa_handler != SIG_IGN)
			sigaddset(&held, ending_signals[i]);
	}
	pthread_sigmask(SIG_BLOCK, &held, old_mask);
}

bool output_interrupted(void)
{
	sigset_t pending;

	sigpending(&pending);
	for (size_t i = 0; i < ARRAY_LENGTH(ending_signals); i++) {
		if (sigismember(&pending, ending_signals[i]))
			return true;
	}
	return false;
}

static int check_blank(struct device *device, struct output_range range, struct error *error)
{
	const uint64_t end_bytes = min_u64(range.end_bytes, device->size_bytes);
	uint8_t *buffer = malloc(ENGINE_ZEROS_BYTES);
	int status = buffer ? 0 : error_no_memory(error);

	for (uint64_t at = range.start_bytes; status == 0 && at < end_bytes;
	     at += ENGINE_ZEROS_BYTES) {
		size_t length = min_u64(ENGINE_ZEROS_BYTES, end_bytes - at);

		status = device_read(device, at, buffer, length, error);
		if (status == 0 && memcmp(buffer, device->engine->zeros, length) != 0)
			status = error_set(
				error, ERROR_USAGE,
				"%s already exists, and holds something between bytes %" PRIu64
				" and %" PRIu64 "; give --force to overwrite it",
				device->name, range.start_bytes, end_bytes);
	}
	free(buffer);
	return status;
}

static uint64_t end_of(const struct output *output)
{
	return max_u64(output->ranges[0].end_bytes, output->ranges[1].end_bytes);
}

/* A store's size is fixed, so the longer file needs a new one. The old one keeps the lock. */
static int grow(struct output *output, struct volume *volume, const char *path, struct error *error)
{
	static const struct file_store_options options;
	uint64_t size_bytes = max_u64(end_of(output), output->file_min_bytes);
	struct device *longer;
	struct stat file;

	if (!path || !store_is_path(path) || stat(path, &file) < 0 || !S_ISREG(file.st_mode))
		return error_set(error, ERROR_IO,
				 "no space on %s: it holds %" PRIu64 " bytes, and %" PRIu64
				 " are needed",
				 output->device->name, output->old_bytes, end_of(output));
	output->fd = open(path, O_RDWR | O_CLOEXEC);
	output->grown = output->fd >= 0;
	if (!output->grown || ftruncate(output->fd, (off_t)size_bytes) < 0)
		return error_set_errno(error, errno, "cannot make %s %" PRIu64 " bytes long", path,
				       size_bytes);
	longer = volume_keep(volume, device_adapt(file_store_on(volume->engine, output->fd, path,
								&options, error),
						  error));
	if (!longer)
		return -1;
	output->device = longer;
	return 0;
}

static int open_in_place(struct output *output, const struct layer *layer, struct error *error)
{
	struct volume *volume = layer->volume;
	const char *path = output->name;

	if (path)
		output->device = volume_open_file(volume, path, false, error);
	if (!output->device)
		return -1;
	if (output->device->read_only)
		return error_set(error, ERROR_DENIED, "%s is read-only; name another file",
				 output->device->name);
	if (!volume->force && (check_blank(output->device, output->ranges[0], error) < 0 ||
			       check_blank(output->device, output->ranges[1], error) < 0))
		return -1;
	output->in_place = true;
	output->was_blank = !volume->force;
	output->old_bytes = output->device->size_bytes;
	hold_signals(&output->old_mask);
	if (output->device == volume->store)
		path = layer->request->image;
	return end_of(output) > output->old_bytes ? grow(output, volume, path, error) : 0;
}

int output_open(struct output *output, const struct layer *layer, struct error *error)
{
	bool whole = output->name && store_is_path(output->name);
	struct stat file;

	if (whole && stat(output->name, &file) == 0) {
		if (volume_check_distinct(layer->request, &file, output->name, error) < 0)
			return -1;
		whole = !output->named_twice &&
			(!S_ISREG(file.st_mode) || file.st_size == 0 ||
			 (layer->volume->force && output->ranges[0].start_bytes == 0));
	}
	if (!whole)
		return open_in_place(output, layer, error);
	output->device = volume_create_file(layer->volume, output->name,
					    max_u64(end_of(output), output->file_min_bytes), error);
	return output->device ? 0 : -1;
}

static void undo(const struct output *output)
{
	struct error ignored;

	for (size_t i = 0; output->was_blank && i < ARRAY_LENGTH(output->ranges); i++) {
		const struct output_range *range = &output->ranges[i];
		uint64_t end_bytes = min_u64(range->end_bytes, output->old_bytes);

		if (range->start_bytes < end_bytes)
			device_zero(output->device, range->start_bytes,
				    end_bytes - range->start_bytes, &ignored);
	}
	if (output->grown && ftruncate(output->fd, (off_t)output->old_bytes) < 0)
		engine_warn(output->device->engine, "cannot cut %s back to %" PRIu64 " bytes: %s",
			    output->device->name, output->old_bytes, strerror(errno));
}

void output_close(struct output *output, bool failed)
{
	if (!output->in_place)
		return;
	if (failed)
		undo(output);
	if (output->grown)
		close(output->fd);
	pthread_sigmask(SIG_SETMASK, &output->old_mask, NULL);
}
