/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Growing a volume. Sizes are planned from the top down, so a refusal comes before any change. They
 * are applied from the bottom up, so a crash leaves each layer on one that is large enough.
 */
#include "volume/builder.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "block/adapt.h"
#include "store/file.h"
#include "volume/size.h"
#include "volume/store.h"

struct growth {
	struct volume *volume;
	/* Of an image that is a path, to keep its lock while devices are reopened. Else -1. */
	int fd;
	/* What the store, and then each layer, must offer. 0: no more than now. */
	uint64_t sizes_bytes[1 + STACK_LAYERS_MAX];
};

int volume_refuse_shrinking(const char *option, uint64_t present_bytes, struct error *error)
{
	return error_set(error, ERROR_USAGE,
			 "a volume cannot shrink, and %s is below the present %" PRIu64
			 " bytes (%s); copy it to a new one",
			 option, present_bytes, size_format(present_bytes).text);
}

static int open_store(struct growth *growth, bool read_only, struct error *error)
{
	struct volume *volume = growth->volume;
	const struct file_store_options options = {
		.read_only = read_only,
		.direct = option_given(volume_option(&volume->request->options, OPTION_DIRECT))};
	struct device *store;

	if (growth->fd < 0)
		return volume_open_image(volume, read_only, error);
	store = file_store_on(volume->engine, growth->fd, volume->request->image, &options, error);
	volume->top = volume->store = volume_keep(volume, device_adapt(store, error));
	return volume->store ? 0 : -1;
}

/* Read-only, so that a refusal changes nothing. An encrypted layer is entered only with a key. */
static int look_inside(struct growth *growth, struct error *error)
{
	struct volume *volume = growth->volume;
	const struct option_value *options = volume->stack.layers[0].options;
	bool has_key = option_given(options[OPTION_KEY_FILE]) ||
		       option_given(options[OPTION_VOLUME_KEY_FILE]);

	if (has_key || volume->stack.layers[0].kind->thin) {
		if (volume_open_layer(volume, 0, error) < 0 ||
		    volume_guard_inside(volume, error) < 0)
			return -1;
	}
	return volume_close_devices(volume, error) < 0 ? -1 : open_store(growth, false, error);
}

static int start(struct growth *growth, struct error *error)
{
	struct volume *volume = growth->volume;
	const struct volume_request *request = volume->request;
	const bool is_named = option_given(volume_option(&request->options, OPTION_STACK));
	int settled = stack_from_options(&volume->stack, &request->options, error);

	if (settled < 0)
		return -1;
	if (store_is_path(request->image)) {
		growth->fd = file_open_locked(request->image, false, error);
		if (growth->fd < 0)
			return -1;
	}
	if (open_store(growth, !is_named, error) < 0 ||
	    (!settled && stack_from_signature(&volume->stack, volume->store, error) < 0))
		return -1;
	volume->stack.resizing = true;
	for (unsigned i = 0; i < volume->stack.count; i++) {
		struct layer *layer = &volume->stack.layers[i];

		if (!layer->kind->ops->plan_growth)
			return error_set(error, ERROR_UNSUPPORTED, "a %s layer cannot be resized",
					 layer->kind->name);
		layer->reopens = true;
	}
	if (stack_assign_options(&volume->stack, &request->options, false, error) < 0)
		return -1;
	return is_named ? 0 : look_inside(growth, error);
}

/* The top layer stays closed: nothing needs its contents. */
static int open_unless_top(struct volume *volume, struct layer *layer, struct error *error)
{
	if (layer == &volume->stack.layers[volume->stack.count - 1])
		return 0;
	return volume_push(volume, layer->kind->ops->open(layer, error), error);
}

static int plan(struct growth *growth, uint64_t size_bytes, struct error *error)
{
	struct volume *volume = growth->volume;

	for (unsigned i = 0; i < volume->stack.count; i++) {
		if (open_unless_top(volume, volume_layer(volume, i), error) < 0)
			return -1;
	}
	growth->sizes_bytes[volume->stack.count] = size_bytes;
	for (unsigned i = volume->stack.count; i-- > 0;) {
		struct layer *layer = &volume->stack.layers[i];

		if (layer->kind->ops->plan_growth(layer, &size_bytes, error) < 0)
			return -1;
		if (size_bytes > SIZE_LIMIT_BYTES)
			return error_set(error, ERROR_USAGE, "that size is too large for a file");
		if (size_bytes <= layer->lower->size_bytes)
			size_bytes = 0;
		growth->sizes_bytes[i] = size_bytes;
	}
	return 0;
}

static int grow_store(struct growth *growth, struct error *error)
{
	const struct device *store = growth->volume->store;
	uint64_t size_bytes = growth->sizes_bytes[0];
	struct stat file;

	if (!size_bytes || size_bytes == store->size_bytes)
		return 0;
	if (size_bytes < store->size_bytes)
		return volume_refuse_shrinking("--size", store->size_bytes, error);
	if (growth->fd < 0 || (fstat(growth->fd, &file) == 0 && !S_ISREG(file.st_mode)))
		return error_set(error, ERROR_IO,
				 "no space on %s: it holds %" PRIu64 " bytes, and %" PRIu64
				 " are needed; enlarge the device first",
				 store->name, store->size_bytes, size_bytes);
	if (ftruncate(growth->fd, (off_t)size_bytes) < 0 || fdatasync(growth->fd) < 0)
		return error_set_errno(error, errno, "cannot make %s %" PRIu64 " bytes long",
				       store->name, size_bytes);
	return 0;
}

static void note_growth(struct growth_report *report, const char *name, uint64_t size_bytes)
{
	report->parts[report->count].name = name;
	report->parts[report->count++].size_bytes = size_bytes;
}

static int apply(struct growth *growth, struct growth_report *report, struct error *error)
{
	struct volume *volume = growth->volume;
	bool has_grown = growth->sizes_bytes[0] > volume->store->size_bytes;

	if (has_grown)
		note_growth(report, NULL, growth->sizes_bytes[0]);
	/* A device's size is constant, so the stack is opened afresh. */
	if (grow_store(growth, error) < 0 || volume_close_devices(volume, error) < 0 ||
	    open_store(growth, false, error) < 0)
		return -1;
	for (unsigned i = 0; i < volume->stack.count; i++) {
		struct layer *layer = volume_layer(volume, i);
		const struct layer_ops *ops = layer->kind->ops;

		if (ops->grow && ops->grow(layer, growth->sizes_bytes[i + 1], error) < 0)
			return -1;
		has_grown = ops->grow ? layer->has_grown : has_grown && growth->sizes_bytes[i + 1];
		if (has_grown)
			note_growth(report, layer->kind->name, growth->sizes_bytes[i + 1]);
		if (open_unless_top(volume, layer, error) < 0)
			return -1;
	}
	return 0;
}

int volume_resize(const struct volume_request *request, uint64_t size_bytes,
		  struct growth_report *report, struct error *error)
{
	struct growth growth = {.volume = volume_new(request, error), .fd = -1};
	int status = -1;

	report->count = 0;
	if (growth.volume && start(&growth, error) == 0 && plan(&growth, size_bytes, error) == 0 &&
	    apply(&growth, report, error) == 0)
		status = volume_close(growth.volume, error);
	else
		volume_abandon(growth.volume);
	if (growth.fd >= 0)
		close(growth.fd);
	return status;
}
