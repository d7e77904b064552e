/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Making a volume: the order of the steps that keeps a half-made one from ever opening. */
#include "volume/builder.h"

#include <assert.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "block/blocking.h"
#include "volume/plain/plain.h"
#include "volume/refuse.h"
#include "volume/size.h"
#include "volume/store.h"

static const char *identity_of(const struct target *target)
{
	return target->path ? target->path : target->name;
}

static int check_target(const struct volume *volume, const struct target *target,
			struct error *error)
{
	if (target->kind == TARGET_STREAM)
		return error_set(error, ERROR_UNSUPPORTED,
				 "%s is neither a regular file nor a block device", target->name);
	if (!volume->force && target == volume->targets[0] && volume->stack.kept_count) {
		const struct layer *range = &volume->stack.layers[volume->stack.kept_count - 1];

		return error_set(
			error, ERROR_USAGE,
			"%s already exists; give --force to overwrite what is at %s=%s, and "
			"keep the rest",
			target->name, range->kind->name, range->argument);
	}
	/* An empty file, such as mktemp makes, has nothing to lose. */
	if (!volume->force && (target->kind == TARGET_DEVICE || target->old_bytes > 0))
		return error_set(error, ERROR_USAGE,
				 "%s already exists; give --force to overwrite it", target->name);
	for (unsigned i = 0; volume->targets[i] != target; i++) {
		const struct target *other = volume->targets[i];

		if (strcmp(identity_of(other), identity_of(target)) == 0)
			return error_set(error, ERROR_USAGE,
					 "%s is the same file as %s; name another file",
					 target->name, other->name);
	}
	return 0;
}

static struct target *add_target(struct volume *volume, const char *name, bool in_place,
				 struct error *error)
{
	const struct store_options options = volume_store_options(volume, false);
	struct target *target;
	struct stat file;

	assert(volume->target_count < VOLUME_FILES_MAX);
	if (store_is_path(name) && stat(name, &file) == 0 &&
	    volume_check_distinct(volume->request, &file, name, error) < 0)
		return NULL;
	if (!store_is_path(name))
		target = target_open_remote(volume->engine, name, &options, error);
	else if (in_place)
		target = target_open_in_place(name, &volume->request->hooks, error);
	else
		target = target_open(name, &volume->request->hooks, error);
	if (target)
		volume->targets[volume->target_count++] = target;
	return target;
}

struct device *volume_create_file(struct volume *volume, const char *name, uint64_t size_bytes,
				  struct error *error)
{
	struct target *target = add_target(volume, name, false, error);

	if (!target || check_target(volume, target, error) < 0)
		return NULL;
	return volume_keep(volume, target_start(target, volume->engine, size_bytes, false, error));
}

/* Where the store's size is fixed, the layers below the lowest thin one just fill it. */
static unsigned first_to_measure(struct stack *stack, bool store_is_fixed)
{
	unsigned first = stack->kept_count;

	while (store_is_fixed && first < stack->count && !stack->layers[first].kind->thin)
		first++;
	if (first < stack->count)
		stack->layers[first].lower_is_fixed = store_is_fixed;
	return first;
}

/* Gives the length of a new file. */
static int measure(struct volume *volume, const struct target *target,
		   const struct volume_creation *creation, uint64_t *size_bytes,
		   struct error *error)
{
	unsigned first = first_to_measure(&volume->stack, target->kind == TARGET_DEVICE);

	*size_bytes = creation->size_bytes ? creation->size_bytes : creation->contents_bytes;
	for (unsigned i = volume->stack.count; i-- > first;) {
		struct layer *layer = volume_layer(volume, i);

		if (*size_bytes == 0 && !layer->kind->thin)
			continue;
		if (layer->kind->ops->measure(layer, size_bytes, creation->size_bytes, error) < 0)
			return -1;
		if (*size_bytes > SIZE_LIMIT_BYTES)
			return error_set(error, ERROR_USAGE, "--size is too large for a file");
	}
	if (target->kind == TARGET_DEVICE)
		*size_bytes = 0;
	else if (*size_bytes == 0 && target->old_bytes == 0)
		return error_set(error, ERROR_USAGE,
				 "the new volume needs a size; give --size, or --from with a file "
				 "that is not empty");
	else if (*size_bytes == 0)
		*size_bytes = target->old_bytes;
	return 0;
}

static int check_sectors(const struct volume_creation *creation, uint32_t sector_bytes,
			 struct error *error)
{
	if (!creation->contents)
		return 0;
	return refuse_sector_size(creation->contents_name, creation->contents, sector_bytes,
				  "it needs a device and a --sector-size of", error);
}

/* For a new LUKS2 layer. 0 leaves it the choice: the largest that divides its size. */
static uint32_t sector_bytes_for(const struct volume_creation *creation, bool size_is_fixed)
{
	const struct contents *contents = creation->contents;
	uint64_t size_bytes = creation->size_bytes ? creation->size_bytes
						   : round_up(creation->contents_bytes, 512);

	if (!(contents->sector_sizes & 512))
		return contents->sector_bytes;
	if (contents->sector_bytes == 4096)
		return 0;
	return size_is_fixed || size_bytes % contents->sector_bytes ? 512 : contents->sector_bytes;
}

/*
 * In Linux the contents get the largest sector of all the layers above the highest VDO. Plain mode
 * records none, so it keeps the default that it will be opened with.
 */
static int choose_sectors(struct volume *volume, const struct volume_creation *creation,
			  bool size_is_fixed, struct error *error)
{
	uint64_t largest_bytes = 0;
	unsigned i = volume->stack.count;

	if (!creation->contents)
		return 0;
	for (; i > 0 && !volume->stack.layers[i - 1].kind->thin; i--) {
		struct layer *layer = &volume->stack.layers[i - 1];
		struct option_value *sector = &layer->options[OPTION_SECTOR_SIZE];
		const char *type = layer->options[OPTION_TYPE].text;

		if (i <= volume->stack.kept_count || layer->kind->is_range)
			continue;
		if (layer->kind != &plain_kind && !option_given(*sector) &&
		    !(type && strcmp(type, "luks1") == 0)) {
			sector->number = sector_bytes_for(creation, size_is_fixed);
			sector->text = sector->number ? "" : NULL;
		}
		largest_bytes = max_u64(largest_bytes, max_u64(sector->number, 512));
	}
	if (i == 0)
		largest_bytes = max_u64(largest_bytes, volume->sector_bytes);
	/* The layer refuses any other number, in better words. */
	return is_power_of_2(largest_bytes)
		       ? check_sectors(creation, (uint32_t)largest_bytes, error)
		       : 0;
}

static struct device *create_store(struct volume *volume, const struct volume_creation *creation,
				   struct error *error)
{
	const struct volume_request *request = volume->request;
	bool direct = option_given(volume_option(&request->options, OPTION_DIRECT));
	uint64_t size_bytes = 0;
	struct target *target;

	target = volume->target_count ? volume->targets[0]
				      : add_target(volume, request->image, false, error);
	volume->sector_bytes = store_sector_bytes(request->image);
	if (!target || check_target(volume, target, error) < 0 ||
	    choose_sectors(volume, creation, target->kind == TARGET_DEVICE, error) < 0 ||
	    measure(volume, target, creation, &size_bytes, error) < 0)
		return NULL;
	return target_start(target, volume->engine, size_bytes, direct, error);
}

static int check_size(const struct device *top, const struct volume_creation *creation,
		      struct error *error)
{
	if (creation->size_bytes && creation->size_bytes != top->size_bytes)
		return error_set(error, ERROR_USAGE,
				 "a volume fills its device, so the one on %s has %" PRIu64
				 " bytes, not %" PRIu64 "; leave out --size",
				 top->name, top->size_bytes, creation->size_bytes);
	if (creation->contents_bytes > top->size_bytes)
		return error_set(error, ERROR_IO,
				 "no space on %s: the volume holds %" PRIu64
				 " bytes, and the contents are %" PRIu64,
				 top->name, top->size_bytes, creation->contents_bytes);
	return 0;
}

static int flush_devices(struct volume *volume, struct error *error)
{
	for (unsigned i = volume->device_count; i-- > 0;) {
		if (device_flush(volume->devices[i], error) < 0)
			return -1;
	}
	return 0;
}

/* Wherever the new headers go: a second copy of an old one may lie where nothing is written. */
static int wipe_signatures(struct device *device, struct error *error)
{
	struct contents contents;

	for (const struct layer_kind *const *kind = layer_kinds; *kind; kind++) {
		if ((*kind)->wipe && (*kind)->wipe(device, error) < 0)
			return -1;
	}
	if (probe_header(device, &contents, error) < 0)
		return -1;
	return contents.class ? device_zero(device, 0, min_u64(4 * KIB, device->size_bytes), error)
			      : 0;
}

static bool overwrites_a_device(const struct volume *volume)
{
	for (unsigned i = 0; i < volume->target_count; i++) {
		if (volume->targets[i]->kind == TARGET_DEVICE)
			return true;
	}
	return false;
}

/* An old header on top of new contents would still unlock, and read as noise. */
static int erase_old_headers(struct volume *volume, unsigned layer_count, struct error *error)
{
	const struct stack *stack = &volume->stack;
	struct device *range = stack->kept_count < stack->count
				       ? stack->layers[stack->kept_count].lower
				       : volume->top;

	if (!overwrites_a_device(volume))
		return 0;
	if (!volume->is_wiped && wipe_signatures(range, error) < 0)
		return -1;
	volume->is_wiped = true;
	while (volume->erased_count < layer_count) {
		struct layer *layer = &volume->stack.layers[volume->erased_count++];

		if (layer->kind->ops->erase && layer->kind->ops->erase(layer, error) < 0)
			return -1;
	}
	return flush_devices(volume, error);
}

int volume_start_writing(struct layer *layer, struct error *error)
{
	struct volume *volume = layer->volume;

	return erase_old_headers(volume, (unsigned)(layer - volume->stack.layers), error);
}

/* In an image that exists, only what lies in the highest range is made. */
static int choose_kept_layers(struct volume *volume, struct error *error)
{
	struct stack *stack = &volume->stack;
	unsigned count = stack->count;
	const struct target *target;

	while (count > 0 && !stack->layers[count - 1].kind->is_range)
		count--;
	if (count == 0)
		return 0;
	target = add_target(volume, volume->request->image, true, error);
	if (!target)
		return -1;
	if (target->kind == TARGET_DEVICE)
		stack->kept_count = volume->erased_count = count;
	return 0;
}

static int check_kinds(const struct volume *volume, struct error *error)
{
	for (unsigned i = 0; i < volume->stack.count; i++) {
		const struct layer_kind *kind = volume->stack.layers[i].kind;

		if (kind->ops->seal)
			return error_set(error, ERROR_USAGE,
					 "%s is made over finished contents, so create the layers "
					 "above it first, and then it alone",
					 kind->name);
		if (i >= volume->stack.kept_count && !kind->ops->create)
			return error_set(error, ERROR_UNSUPPORTED,
					 "%s is missing or empty, and a %s cannot be created; make "
					 "the disk first, such as with truncate and sfdisk",
					 volume->request->image, kind->name);
	}
	return 0;
}

static int build(struct volume *volume, const struct volume_creation *creation, struct error *error)
{
	const struct volume_options *options = &volume->request->options;

	if (stack_from_options(&volume->stack, options, error) < 0)
		return -1;
	if (!option_given(volume_option(options, OPTION_STACK)) &&
	    volume->stack.layers[0].kind != &plain_kind)
		return error_set(error, ERROR_USAGE,
				 "a new volume needs its layers named, as in --stack luks");
	if (choose_kept_layers(volume, error) < 0 ||
	    stack_assign_options(&volume->stack, options, true, error) < 0 ||
	    check_kinds(volume, error) < 0)
		return -1;
	volume->force = creation->force;
	volume->store = volume_keep(volume, create_store(volume, creation, error));
	volume->top = volume->store;
	if (!volume->store)
		return -1;
	for (unsigned i = 0; i < volume->stack.count; i++) {
		struct layer *layer = volume_layer(volume, i);
		const struct layer_ops *ops = layer->kind->ops;

		if (volume_push(volume,
				i < volume->stack.kept_count ? ops->open(layer, error)
							     : ops->create(layer, error),
				error) < 0)
			return -1;
	}
	if (check_size(volume->top, creation, error) < 0 ||
	    check_sectors(creation, volume->sector_bytes, error) < 0)
		return -1;
	return erase_old_headers(volume, volume->stack.count, error);
}

struct volume *volume_create(const struct volume_request *request,
			     const struct volume_creation *creation, struct error *error)
{
	struct volume *volume = volume_new(request, error);

	if (!volume || build(volume, creation, error) < 0)
		return volume_abandon(volume);
	return volume;
}

/* New names come first, since only they can be taken back if a later one fails. */
static int give_names(struct volume *volume, struct error *error)
{
	static const enum target_kind order[] = {TARGET_NEW, TARGET_REPLACED, TARGET_NEW_DISK};
	const char *new_paths[VOLUME_FILES_MAX];
	unsigned new_count = 0;
	int status = 0;

	for (size_t turn = 0; turn < ARRAY_LENGTH(order); turn++) {
		for (unsigned i = 0; status == 0 && i < volume->target_count; i++) {
			struct target *target = volume->targets[i];

			if (target->kind != order[turn])
				continue;
			status = target_publish(target, error);
			if (status == 0 && target->kind == TARGET_NEW)
				new_paths[new_count++] = target->path;
		}
	}
	while (status < 0 && new_count > 0)
		unlink(new_paths[--new_count]);
	return status;
}

/* Signals wait, so that an image and its detached header appear together. */
int volume_publish(struct volume *volume, struct error *error)
{
	sigset_t all;
	sigset_t before;
	int status;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	status = give_names(volume, error);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	for (unsigned i = 0; status == 0 && i < volume->target_count; i++)
		status = target_sync_name(volume->targets[i], error);
	return status;
}

int volume_commit(struct volume *volume, struct error *error)
{
	if (device_flush(volume->top, error) < 0)
		return -1;
	for (unsigned i = volume->stack.count; i-- > volume->stack.kept_count;) {
		struct layer *layer = &volume->stack.layers[i];

		if (layer->kind->ops->commit && layer->kind->ops->commit(layer, error) < 0)
			return -1;
		if (flush_devices(volume, error) < 0)
			return -1;
	}
	return volume_publish(volume, error);
}
