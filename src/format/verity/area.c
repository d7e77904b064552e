/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/area.h"

#include <inttypes.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "util/zeros.h"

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

bool area_interrupted(void)
{
	sigset_t pending;

	sigpending(&pending);
	for (size_t i = 0; i < ARRAY_LENGTH(ending_signals); i++) {
		if (sigismember(&pending, ending_signals[i]))
			return true;
	}
	return false;
}

static bool report(void *context, uint64_t done_bytes)
{
	const struct copy_options *options = &((struct pass *)context)->options;

	return options->progress(options->context, done_bytes) && !area_interrupted();
}

struct copy_options area_interruptible(struct pass *pass)
{
	return (struct copy_options){.progress = report, .context = pass};
}

static int check_blank(struct device *device, struct area_range range, struct error *error)
{
	const uint64_t end_bytes = min_u64(range.end_bytes, device->size_bytes);
	uint8_t *buffer = malloc(ENGINE_ZEROS_BYTES);
	int status = buffer ? 0 : error_no_memory(error);

	for (uint64_t at = range.start_bytes; status == 0 && at < end_bytes;
	     at += ENGINE_ZEROS_BYTES) {
		size_t length = min_u64(ENGINE_ZEROS_BYTES, end_bytes - at);

		status = device_read(device, at, buffer, length, error);
		if (status == 0 && !is_all_zeros(buffer, length))
			status = error_set(
				error, ERROR_USAGE,
				"%s already exists, and holds something between bytes %" PRIu64
				" and %" PRIu64 "; give --force to overwrite it",
				device->name, range.start_bytes, end_bytes);
	}
	free(buffer);
	return status;
}

static uint64_t end_of(const struct area *area)
{
	return max_u64(area->ranges[0].end_bytes, area->ranges[1].end_bytes);
}

static uint64_t needed_bytes(const struct area *area)
{
	const struct node_store *store = node_resolve(area->node)->store;

	return max_u64(end_of(area),
		       store && S_ISREG(store->file.st_mode) ? area->file_min_bytes : 0);
}

static int open_in_place(struct area *area, const struct layer *layer, struct error *error)
{
	const bool is_forced = setup_is_forced(layer->setup) || area->is_unfinished;
	struct device *device;

	if (area->name)
		area->node = setup_open_file(layer->setup, area->name, false, error);
	if (!area->node)
		return -1;
	device = area->node->device;
	if (device->read_only)
		return error_set(error, ERROR_DENIED, "%s is read-only; name another file",
				 device->name);
	if (!is_forced && (check_blank(device, area->ranges[0], error) < 0 ||
			   check_blank(device, area->ranges[1], error) < 0))
		return -1;
	area->in_place = true;
	area->was_blank = !is_forced;
	area->old_bytes = device->size_bytes;
	hold_signals(&area->old_mask);
	if (needed_bytes(area) <= area->old_bytes)
		return 0;
	return graph_resize_store(layer->graph, area->node, needed_bytes(area), area->ending,
				  area->ending_bytes, error);
}

int area_open(struct area *area, const struct layer *layer, struct error *error)
{
	bool whole = area->name && store_is_path(area->name);
	struct stat file;

	area->layer = layer;
	if (whole && stat(area->name, &file) == 0) {
		if (setup_check_distinct(layer->setup, &file, area->name, error) < 0)
			return -1;
		whole = !area->named_twice &&
			(!S_ISREG(file.st_mode) || file.st_size == 0 ||
			 (setup_is_forced(layer->setup) && area->ranges[0].start_bytes == 0));
	}
	if (!whole)
		return open_in_place(area, layer, error);
	area->node = setup_create_file(layer->setup, area->name,
				       max_u64(end_of(area), area->file_min_bytes), error);
	return area->node ? 0 : -1;
}

static void undo(const struct area *area)
{
	struct device *device = area->node->device;
	struct error error;

	for (size_t i = 0; area->was_blank && i < ARRAY_LENGTH(area->ranges); i++) {
		const struct area_range *range = &area->ranges[i];
		uint64_t end_bytes = min_u64(range->end_bytes, area->old_bytes);

		if (range->start_bytes < end_bytes)
			device_zero(device, range->start_bytes, end_bytes - range->start_bytes,
				    &error);
	}
	if (needed_bytes(area) > area->old_bytes && area->node->store &&
	    S_ISREG(area->node->store->file.st_mode) &&
	    graph_resize_store(area->layer->graph, area->node, area->old_bytes, NULL, 0, &error) <
		    0)
		engine_warn(device->engine, "%s", error.message);
}

void area_close(struct area *area, bool failed)
{
	if (!area->in_place)
		return;
	if (failed)
		undo(area);
	pthread_sigmask(SIG_SETMASK, &area->old_mask, NULL);
}
