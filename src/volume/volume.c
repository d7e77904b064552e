/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opening and closing. */
#include "volume/builder.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "block/adapt.h"
#include "crypto/secret.h"
#include "volume/store.h"
#include "volume/table/assembly.h"

struct volume *volume_new(const struct volume_request *request, struct error *error)
{
	const struct engine_options options = {
		.threads = (unsigned)volume_option(&request->options, OPTION_THREADS).number,
		.memory_bytes = volume_option(&request->options, OPTION_MEMORY).number,
		.metered = request->metered,
		.warn = request->hooks.warn,
		.warn_context = request->hooks.context,
	};
	struct volume *volume = calloc(1, sizeof(*volume));

	if (!volume) {
		(void)error_no_memory(error);
		return NULL;
	}
	volume->request = request;
	volume->engine = engine_create(&options, error);
	return volume->engine ? volume : volume_abandon(volume);
}

struct device *volume_keep(struct volume *volume, struct device *device)
{
	assert(volume->device_count < VOLUME_DEVICES_MAX);
	if (device)
		volume->devices[volume->device_count++] = device;
	return device;
}

struct layer *volume_layer(struct volume *volume, unsigned index)
{
	struct layer *layer = &volume->stack.layers[index];

	layer->volume = volume;
	layer->request = volume->request;
	layer->lower = volume->top;
	return layer;
}

int volume_push(struct volume *volume, struct device *device, struct error *error)
{
	/* A layer's sectors are no smaller than those below, but VDO's table line chooses its own.
	 */
	if (device && device->ops->kind && strcmp(device->ops->kind, "vdo") == 0)
		volume->sector_bytes = 0;
	else if (device && device->block_bytes >= 512)
		volume->sector_bytes = (uint32_t)max_u64(volume->sector_bytes, device->block_bytes);
	volume->top = volume_keep(volume, device_adapt(device, error));
	return volume->top ? 0 : -1;
}

int volume_open_layer(struct volume *volume, unsigned index, struct error *error)
{
	struct layer *layer = volume_layer(volume, index);
	struct device *device;

	if (volume_guard_layer(layer, error) < 0)
		return -1;
	device = layer->kind->ops->open(layer, error);
	return device ? volume_push(volume, device, error) : volume_explain(layer, error);
}

int layer_salvage_rest(const struct layer *layer, uint64_t whole_bytes, struct error *error)
{
	const struct volume_hooks *hooks = &layer->request->hooks;
	const struct error cause = *error;

	error_format(error, cause.kind, "%s; %s the first %" PRIu64 " bytes", cause.message,
		     hooks->damaged ? "going on with" : "'lamina read --salvage' gives",
		     whole_bytes);
	if (!hooks->damaged)
		return -1;
	hooks->damaged(hooks->context, error->message);
	return 0;
}

struct store_options volume_store_options(const struct volume *volume, bool read_only)
{
	struct option_value timeout =
		volume_option(&volume->request->options, OPTION_STORE_TIMEOUT);

	return (struct store_options){.read_only = read_only,
				      .timeout_seconds = (unsigned)timeout.number};
}

struct device *volume_open_file(struct volume *volume, const char *name, bool read_only,
				struct error *error)
{
	const struct store_options options = volume_store_options(volume, read_only);
	struct device *file = volume->assembly ? assembly_find_file(volume->assembly, name) : NULL;

	if (file)
		return file;
	if (!volume->assembly && store_same_name(name, volume->request->image))
		return volume->store;
	return volume_keep(volume, store_open(volume->engine, name, &options, error));
}

int volume_open_image(struct volume *volume, bool read_only, struct error *error)
{
	const struct volume_request *request = volume->request;
	struct store_options options = volume_store_options(volume, read_only);

	options.direct = option_given(volume_option(&request->options, OPTION_DIRECT));
	volume->store =
		volume_keep(volume, store_open(volume->engine, request->image, &options, error));
	volume->top = volume->store;
	volume->sector_bytes = store_sector_bytes(request->image);
	return volume->store ? 0 : -1;
}

static int check_source(const struct volume_request *request, struct error *error)
{
	if (request->image && option_given(volume_option(&request->options, OPTION_TABLE)))
		return error_set(error, ERROR_USAGE,
				 "--table stands in place of IMAGE; give only one of them");
	if (request->image && option_given(volume_option(&request->options, OPTION_TABLE_NAME)))
		return error_set(error, ERROR_USAGE, "--table-name is for --table; leave it out");
	return 0;
}

static int open_table(struct volume *volume, bool read_only, struct check *check,
		      struct error *error)
{
	if (assembly_open(volume, read_only, check, error) < 0)
		return -1;
	volume->store = volume->top;
	return 0;
}

int volume_open_checked_store(struct volume *volume, bool read_only, struct check *check,
			      struct error *error)
{
	const struct volume_options *options = &volume->request->options;
	int settled = stack_from_options(&volume->stack, options, error);

	if (settled < 0 || check_source(volume->request, error) < 0)
		return -1;
	/* A table is made of layers, and what is inside a layer is never guessed. */
	settled |= !volume->request->image;
	/* Where it can be, wrong usage is reported before the image is touched. */
	if (settled && stack_assign_options(&volume->stack, options, false, error) < 0)
		return -1;
	for (unsigned i = 0; i < volume->stack.count; i++)
		read_only |= volume->stack.layers[i].kind->read_only;
	if (!volume->request->image)
		return open_table(volume, read_only, check, error);
	if (volume_open_image(volume, read_only, error) < 0)
		return -1;
	if (settled)
		return 0;
	if (stack_from_signature(&volume->stack, volume->store, error) < 0)
		return -1;
	return stack_assign_options(&volume->stack, options, false, error);
}

int volume_open_store(struct volume *volume, bool read_only, struct error *error)
{
	return volume_open_checked_store(volume, read_only, NULL, error);
}

struct volume *volume_open(const struct volume_request *request, struct error *error)
{
	bool read_only = request->read_only ||
			 option_given(volume_option(&request->options, OPTION_READ_ONLY));
	struct volume *volume = volume_new(request, error);

	if (!volume || volume_open_store(volume, read_only, error) < 0)
		return volume_abandon(volume);
	for (unsigned i = 0; i < volume->stack.count; i++) {
		if (volume_open_layer(volume, i, error) < 0)
			return volume_abandon(volume);
	}
	if (!volume->top->read_only && volume_guard_inside(volume, error) < 0)
		return volume_abandon(volume);
	return volume;
}

struct device *volume_device(const struct volume *volume)
{
	return volume->top;
}

static int close_devices_from(struct volume *volume, unsigned count, struct error *error)
{
	struct error later_error;
	int status = 0;

	while (volume->device_count > count) {
		if (device_close(volume->devices[--volume->device_count],
				 status < 0 ? &later_error : error) < 0)
			status = -1;
	}
	return status;
}

int volume_close_devices(struct volume *volume, struct error *error)
{
	return close_devices_from(volume, 0, error);
}

int volume_drop_layers(struct volume *volume, unsigned layer_count, unsigned device_count,
		       struct error *error)
{
	int status = close_devices_from(volume, device_count, error);

	while (volume->stack.count > layer_count) {
		struct layer *layer = &volume->stack.layers[--volume->stack.count];

		if (layer->state)
			layer->kind->ops->release(layer);
		secret_free(layer->key);
	}
	return status;
}

int volume_close(struct volume *volume, struct error *error)
{
	int status;

	if (!volume)
		return 0;
	status = volume_drop_layers(volume, 0, 0, error);
	assembly_free(volume->assembly);
	for (unsigned i = 0; i < volume->target_count; i++)
		target_close(volume->targets[i]);
	engine_destroy(volume->engine);
	free(volume);
	return status;
}

struct volume *volume_abandon(struct volume *volume)
{
	struct error ignored;

	volume_close(volume, &ignored);
	return NULL;
}
