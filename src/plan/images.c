/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "plan/images.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "block/adapt.h"
#include "format/container/chain.h"
#include "store/file.h"
#include "store/file/unpack.h"

#define UNPACK "unpack"

/* Whether the lowest layer has a header or ciphertext, so that it cannot be meant for any bytes. */
static bool looks_for_disk(const struct plan *plan)
{
	const struct format *first = plan->stack.count ? plan->stack.layers[0].format : NULL;

	if (plan->setup.action == ACTION_CREATE)
		return false;
	if (plan->setup.disk_count)
		return true;
	if (!first)
		return !plan->is_settled;
	return first->signatures || layer_takes_disk(plan->stack.layers) ||
	       option_spec_find(first->options, "key-file") || strcmp(first->name, UNPACK) == 0;
}

/* Reads as much of the start as it takes to tell the method. The contents get that, too. */
static int find_method(struct packed *packed, uint8_t *head, struct contents *contents,
		       struct error *error)
{
	ssize_t count = packed_read(packed, head, PROBE_MAGIC_BYTES, error);
	int status;

	if (count < 0)
		return -1;
	packed->head_bytes = (size_t)count;
	if (!probe_container_magic(head, contents) || !contents_are_packed(contents))
		return 0;
	/* A partition table may have been written over it, or a fixed VHD's guest have written it.
	 */
	if (packed->size_bytes) {
		status = probe_descriptor(packed->fd, packed->name, packed->size_bytes, contents,
					  error);
	} else {
		count = packed_read(packed, head + count, PROBE_STREAM_BYTES - (size_t)count,
				    error);
		packed->head_bytes += count < 0 ? 0 : (size_t)count;
		status = count < 0 ? -1 : probe_stream(head, packed->head_bytes, contents, error);
	}
	packed->method = status == 0 && contents_are_packed(contents) ? contents->type : NULL;
	return status;
}

static int check_unpacking(const struct setup *setup, unsigned index, const struct packed *packed,
			   struct error *error)
{
	if ((setup->action & (ACTION_CREATE | ACTION_RESIZE | ACTION_REENCRYPT)) ||
	    ((setup->action & FOR_REWRITING) && !option_given(&setup->options, "header")) ||
	    option_given(&setup->options, "repair") ||
	    (setup->action == ACTION_WRITE && !option_given(&setup->options, "snapshot")))
		return error_set(error, ERROR_DENIED,
				 "%s is %s, and so read-only; put it in a plain file first",
				 packed->name, packed->method ? "compressed" : "a pipe");
	for (unsigned i = 0; i < index; i++) {
		if (store_same_name(setup->images[i], setup->images[index]))
			return error_set(error, ERROR_USAGE, "%s is given twice", packed->name);
	}
	return 0;
}

static struct node *add_copy(struct setup *setup, const char *image, const struct packed *packed,
			     struct error *error)
{
	const struct file_store_options options = {.read_only = true};
	const int fd = packed_unpack(packed, &setup->hooks, error);
	struct device *device;
	struct node *node;
	int kept_fd;

	if (fd < 0)
		return NULL;
	device = file_store_on(setup->graph.context.engine, fd, packed->name, &options, error);
	close(fd);
	if (!device)
		return NULL;
	kept_fd = file_store_descriptor(device);
	node = graph_adopt_store(&setup->graph, image, device_adapt(device, error), error);
	if (!node)
		return NULL;
	node->name = packed->name;
	node->unwritable = packed->method ? "it is compressed" : "it came through a pipe";
	node->store->origin = packed->method ? STORE_UNPACKED : STORE_PIPED;
	node->store->options.read_only = true;
	node->store->fd = kept_fd;
	if (node->line.size_bytes)
		return node;
	error_format(error, ERROR_UNSUPPORTED, "%s is empty", packed->name);
	return NULL;
}

/* Leaves the node NULL for a file that is not compressed. */
static int copy_if_needed(struct plan *plan, unsigned index, struct packed *packed,
			  struct contents *contents, struct node **node, struct error *error)
{
	struct setup *setup = &plan->setup;
	uint8_t *head = calloc(1, packed->size_bytes ? PROBE_MAGIC_BYTES : PROBE_STREAM_BYTES);
	int status = head ? 0 : error_no_memory(error), lock = -1;

	packed->head = head;
	if (status == 0 && looks_for_disk(plan))
		status = find_method(packed, head, contents, error);
	/* A file that cannot be read may fare better as a store, which reads around errors. */
	if (packed->size_bytes && !packed->method) {
		free(head);
		return status < 0 && error->kind == ERROR_MEMORY ? -1 : 0;
	}
	if (status == 0 && packed->size_bytes) {
		lock = file_open_locked(setup->images[index], true, error);
		status = lock < 0 ? -1 : check_unpacking(setup, index, packed, error);
	}
	if (status == 0)
		*node = add_copy(setup, setup->images[index], packed, error);
	if (lock >= 0)
		close(lock);
	free(head);
	return *node ? 0 : -1;
}

/* No passphrase can come from there too. */
static int claim_stream(struct setup *setup, unsigned index, const struct packed *packed,
			const struct stat *file, struct error *error)
{
	struct stat *kept = arena_allocate(&setup->graph.arena, 1, sizeof(*kept), error);

	if (!kept || check_unpacking(setup, index, packed, error) < 0)
		return -1;
	if (packed->fd >= 0 && isatty(packed->fd))
		return error_set(error, ERROR_USAGE,
				 "standard input is a terminal; pipe the image in");
	*kept = *file;
	if (packed->fd >= 0 || setup->credentials.input == &setup->graph.input)
		setup->credentials.input = kept;
	return 0;
}

struct node *images_add(struct plan *plan, unsigned index, bool read_only, struct error *error)
{
	struct setup *setup = &plan->setup;
	const char *image = setup->images[index];
	const bool is_standard = setup->hooks.owns_process && strcmp(image, "-") == 0;
	struct packed packed = {is_standard ? STDIN_FILENO : -1,
				.name = is_standard ? "standard input" : image};
	struct contents contents = {0};
	struct node *node = NULL;
	struct stat file = {0};
	int status = 0;

	if (is_standard)
		fstat(STDIN_FILENO, &file);
	else if (store_is_path(image))
		stat(image, &file);
	if (is_standard || S_ISFIFO(file.st_mode)) {
		if (claim_stream(setup, index, &packed, &file, error) < 0)
			return NULL;
		if (!is_standard)
			packed.fd = open(image, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	} else if (S_ISREG(file.st_mode) && file.st_size && looks_for_disk(plan)) {
		packed.size_bytes = (uint64_t)file.st_size;
		packed.fd = open(image, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	}
	if (packed.fd >= 0)
		status = copy_if_needed(plan, index, &packed, &contents, &node, error);
	else if (S_ISFIFO(file.st_mode))
		status = error_set_errno(error, errno, "cannot open %s", image);
	if (packed.fd >= 0 && !is_standard)
		close(packed.fd);
	if (node || status < 0)
		return node;
	node = graph_add_store(&setup->graph, image, read_only, error);
	if (node)
		node->store->options.is_for_qemu = container_kind_find(contents.type) != NULL;
	return node;
}

static int open_container(struct plan *plan, unsigned index, const struct contents *contents,
			  struct error *error)
{
	struct stack *stack = &plan->stack;
	bool was_used[OPTIONS_MAX];
	struct contents *kept = arena_allocate(&plan->setup.graph.arena, 1, sizeof(*kept), error);
	struct key_request request;
	struct layer *layer;
	int status;

	memcpy(was_used, stack->is_used, sizeof(was_used));
	layer = kept ? stack_make_found_layer(stack, &plan->setup, format_of_container(contents),
					      error)
		     : NULL;
	if (!layer || layer_bind(layer, &plan->bases[index], 1, error) < 0)
		return -1;
	*kept = *contents;
	plan->containers[index] = (struct plan_container){layer, .contents = kept};
	layer->is_guessed = layer->shares_keys = true;
	request = layer_key_request(layer);
	layer->never_asks = plan->only_looks &&
			    (plan->setup.action == ACTION_DESCRIBE || !key_is_typed(&request));
	status = layer_open(layer, error) < 0 || !graph_open(layer->graph, layer->node, error) ? -1
											       : 0;
	if (status == 0 && !layer->has_used_key)
		memcpy(stack->is_used, was_used, sizeof(was_used));
	if (status == 0)
		plan->bases[index] = layer->node;
	return status;
}

static int note_obstacle(struct plan *plan, unsigned index, struct error *error)
{
	struct error *obstacle;

	if (!plan->only_looks || plan->stack.count || plan->setup.disk_count ||
	    !plan->containers[index].layer || error->kind == ERROR_MEMORY ||
	    error->kind == ERROR_CANCELLED)
		return -1;
	obstacle = arena_allocate(&plan->setup.graph.arena, 1, sizeof(*obstacle), error);
	if (!obstacle)
		return -1;
	*obstacle = *error;
	plan->containers[index].obstacle = obstacle;
	return 0;
}

static bool may_join(const struct plan *plan, const struct format *format)
{
	if (!format->join || plan->setup.image_count < 2 || !looks_for_disk(plan))
		return false;
	return !plan->stack.is_named || plan->stack.layers[0].format == format;
}

bool images_may_join(const struct plan *plan)
{
	const struct format *const *format = formats;

	while (*format && !may_join(plan, *format))
		format++;
	return *format;
}

int images_open_containers(struct plan *plan, struct error *error)
{
	for (const struct format *const *format = formats; *format; format++) {
		if (may_join(plan, *format) &&
		    (*format)->join(plan->bases, &plan->base_count, error) < 0)
			return -1;
	}
	for (unsigned i = 0;
	     i < (plan->setup.image_count ? plan->base_count : plan->setup.disk_count); i++) {
		const struct node *base = plan->bases[i];
		struct contents contents;

		if ((plan->stack.is_named && !plan->setup.disk_count) || !looks_for_disk(plan) ||
		    base->store->fd < 0)
			continue;
		if (probe_container(base->device, &contents, error) < 0)
			return -1;
		if (format_of_container(&contents) &&
		    open_container(plan, i, &contents, error) < 0 &&
		    note_obstacle(plan, i, error) < 0)
			return -1;
	}
	return 0;
}

/* An image is unpacked for any first layer that needs it, so that word can be left out there. */
const char *images_stack(const struct plan *plan, unsigned index)
{
	const struct plan_container *container = &plan->containers[index];
	const struct node_store *store = plan->bases[index]->store;

	if (container->layer && !container->obstacle)
		return container->layer->format->name;
	return store && store->origin == STORE_UNPACKED && !plan->stack.count ? UNPACK : NULL;
}

int images_check_entering(const struct plan *plan, const struct format *format,
			  const struct contents *contents, struct error *error)
{
	const struct options *options = &plan->setup.options;
	const struct layer *container = plan->containers[0].layer;
	unsigned key_count = 0;

	if (!container || plan->bases[0]->device->read_only ||
	    (format->gathers && plan->base_count > 1))
		return 0;
	for (unsigned i = 0; i < options->count; i++) {
		const struct option_spec *spec =
			option_spec_find(format->options, options->settings[i].spec->name);

		key_count += spec && spec->type == OPTION_IS_KEY;
	}
	if (key_count > container->has_used_key)
		return 0;
	return error_set(error, ERROR_USAGE,
			 "the %s layer of %s holds %s; give --stack %s,%s for the inner volume, or "
			 "--stack %s for the outer one",
			 container->format->name, plan_name(plan), contents->title,
			 container->format->name, format->name, container->format->name);
}
