/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The nodes at the bottom. A file is opened and locked once, under however many names it appears.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "block/adapt.h"
#include "block/blocking.h"
#include "graph/internal.h"
#include "store/file.h"

struct node *graph_add_store(struct graph *graph, const char *image, bool read_only,
			     struct error *error)
{
	struct node *node = arena_allocate(&graph->arena, 1, sizeof(*node), error);

	if (!node)
		return NULL;
	node->kind = NODE_STORE;
	node->name = arena_print(&graph->arena, error, "%s", store_label(image).text);
	node->store = arena_allocate(&graph->arena, 1, sizeof(*node->store), error);
	if (!node->name || !node->store)
		return NULL;
	node->store->image = image;
	node->store->fd = -1;
	node->store->options.descriptor = &node->store->fd;
	node->store->options.read_only = read_only;
	node->store->next = graph->stores;
	return graph->stores = node;
}

void graph_hold_back_store(const struct graph *graph, struct node *node)
{
	/* No device is open on top, so none has seen the property that changes here. */
	if (node->device && !node->store->same &&
	    (node->store->is_held_back || !node->device->read_only))
		node->store->is_held_back = node->device->read_only = graph->is_looking;
}

static struct device *keep_store(struct graph *graph, struct node *node, struct device *device,
				 struct error *error)
{
	if (!graph_keep_device(graph, node, device, node->store->same, error))
		return NULL;
	node->line.size_bytes = device->size_bytes;
	graph_hold_back_store(graph, node);
	return device;
}

struct node *graph_adopt_store(struct graph *graph, const char *image, struct device *device,
			       struct error *error)
{
	struct node *node = device ? graph_add_store(graph, image, false, error) : NULL;
	struct error ignored;

	if (!node) {
		device_close(device, &ignored);
		return NULL;
	}
	return keep_store(graph, node, device, error) ? node : NULL;
}

struct node *graph_borrow_store(struct graph *graph, struct device *device, struct error *error)
{
	struct node *node = graph_add_store(graph, device->name, false, error);

	if (!node || !graph_keep_device(graph, node, device, true, error))
		return NULL;
	node->line.size_bytes = device->size_bytes;
	return node;
}

static struct node *find_open(const struct graph *graph, const struct node_store *store)
{
	for (struct node *other = graph->stores; other; other = other->store->next) {
		if (other->device && other->store->origin == STORE_AS_NAMED &&
		    (strcmp(store->image, other->store->image) == 0 ||
		     (store->file.st_mode && store_same_file(&store->file, &other->store->file))))
			return node_resolve(other);
	}
	return NULL;
}

struct device *graph_open_store(struct graph *graph, struct node *node, struct error *error)
{
	struct node_store *store = node->store;

	if (store_is_path(store->image) && stat(store->image, &store->file) == 0) {
		const bool is_input = store_same_file(&store->file, &graph->input);

		if (is_input || store_same_file(&store->file, &graph->output)) {
			error_format(error, ERROR_USAGE,
				     "%s is the same file as the %s; name another file", node->name,
				     is_input ? "input" : "output");
			return NULL;
		}
	}
	store->same = find_open(graph, store);
	store->options.read_only |= graph->read_only;
	store->options.timeout_seconds = graph->store_timeout_seconds;
	return keep_store(graph, node,
			  store->same ? store->same->device
				      : store_open(graph->context.engine, store->image,
						   &store->options, error),
			  error);
}

static int set_length(int fd, uint64_t size_bytes, const void *ending, size_t ending_bytes)
{
	ssize_t written_bytes;

	if (!ending_bytes)
		return ftruncate(fd, (off_t)size_bytes);
	written_bytes = pwrite(fd, ending, ending_bytes, (off_t)(size_bytes - ending_bytes));
	if (written_bytes == (ssize_t)ending_bytes)
		return 0;
	if (written_bytes >= 0)
		errno = ENOSPC;
	return -1;
}

int graph_resize_store(struct graph *graph, struct node *node, uint64_t size_bytes,
		       const void *ending, size_t ending_bytes, struct error *error)
{
	const struct node_store *store = (node = node_resolve(node))->store;
	struct device *device = NULL;
	struct stat file;
	int fd;

	if (!store || !S_ISREG(store->file.st_mode))
		return store_refuse_growth(node_name(node), node->line.size_bytes, size_bytes,
					   error);
	/* The old device stays open, and keeps the lock. */
	fd = open(store->image, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	if (fd >= 0 && fstat(fd, &file) == 0 && !store_same_file(&file, &store->file))
		error_format(error, ERROR_BUSY, "%s has just been replaced; try again", node->name);
	else if (fd < 0 || fcntl(fd, F_SETFL, 0) < 0 ||
		 set_length(fd, size_bytes, ending, ending_bytes) < 0 || fdatasync(fd) < 0)
		error_format_errno(error, errno, "cannot make %s %" PRIu64 " bytes long",
				   node->name, size_bytes);
	else
		device = file_store_on(
			graph->context.engine, fd, node->name,
			&(struct file_store_options){.direct = store->options.direct}, error);
	if (fd >= 0)
		close(fd);
	return keep_store(graph, node, device_adapt(device, error), error) ? 0 : -1;
}

bool graph_can_grow_store(struct node *node)
{
	node = node_resolve(node);
	return node->store->origin == STORE_AS_NAMED && device_core(node->device)->ops->grow;
}

int graph_grow_store(struct node *node, uint64_t size_bytes, struct error *error)
{
	node = node_resolve(node);
	if (!graph_can_grow_store(node))
		return store_refuse_growth(node_name(node), node->line.size_bytes, size_bytes,
					   error);
	if (device_grow(node->device, size_bytes, error) < 0)
		return -1;
	node->line.size_bytes = size_bytes;
	return device_flush(node->device, error);
}
