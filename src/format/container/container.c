/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The formats of virtual machines' disk files. The layer's state is its struct chain. */
#include "block/adapt.h"
#include "format/container/chain.h"
#include "format/container/content_id.h"
#include "util/describe.h"

/* Either may be true: a guest writes the start of a fixed VHD, and may write the end of a qcow2. */
static int check_unambiguous(const struct layer *layer, struct error *error)
{
	uint8_t start[CONTAINER_SECTOR_BYTES];
	struct contents contents;

	if (container_fetch(layer->lower, 0, start, sizeof(start), error) < 0)
		return -1;
	if (!probe_container_magic(start, &contents) || !contents.word ||
	    contents_are(&contents, "vhd"))
		return 0;
	return error_set(
		error, ERROR_USAGE,
		"%s ends as a fixed VHD does, and starts as %s; give --stack vhd or --stack %s",
		layer->lower->name, contents.title, contents.word);
}

static struct chain *load(struct layer *layer, struct error *error)
{
	struct chain *chain = layer->state;

	if (chain || layer_check_first(layer, error) < 0)
		return chain;
	chain = layer_allocate(layer, sizeof(*chain), error);
	if (!chain)
		return NULL;
	chain->layer = layer;
	chain->kind = container_kind_find(layer->format->name);
	if (chain->kind->read(layer->lower, &layer->graph->arena, &chain->top, error) < 0 ||
	    (chain->top.is_flat && layer->is_guessed && check_unambiguous(layer, error) < 0))
		return NULL;
	return layer->state = chain;
}

/* Before QEMU's disk is adapted. The adapters then turn a small write into one of whole units. */
static void correct_sizes(struct device *device, const struct chain *chain)
{
	if (chain->is_writable)
		device->block_bytes =
			(uint32_t)max_u64(device->block_bytes, chain->top.write_unit_bytes);
	if (chain->top.is_rounded_up)
		device->size_bytes = round_down(min_u64(device->size_bytes, chain->top.size_bytes),
						device->block_bytes);
}

static int start_qemu(void *context, const struct secret *passphrase, struct error *error)
{
	struct chain *chain = context;
	struct graph *graph = chain->layer->graph;
	struct node *file = chain->layer->input, *node;
	/* Deriving a key is part of connecting. */
	const unsigned seconds = graph->store_timeout_seconds ? graph->store_timeout_seconds
							      : REMOTE_REQUEST_SECONDS;
	const struct remote_options options = {file->name, !chain->is_writable, seconds, seconds};
	struct device *device = NULL;

	chain->image.passphrase = passphrase;
	if (!chain->top.backing && !chain->top.damage)
		chain->map = chain->top.map;
	chain->image.map = &chain->map;
	if (HAVE_NBD_STORE)
		device = qemu_store_open(graph->context.engine, &chain->image, &options, error);
	else
		error_format(error, ERROR_UNSUPPORTED,
			     "%s needs the NBD store, which was left out of this build",
			     file->name);
	if (device)
		correct_sizes(device, chain);
	device = device_adapt(device, error);
	if (chain->is_writable && chain->top.extent_count && chain->top.id_digits)
		device = content_id_guard(device, file->device, &chain->top, error);
	node = graph_adopt_store(graph, file->store->image, device, error);
	if (!node)
		return error->kind == ERROR_DENIED ? 0 : -1;
	if (chain->kind->read == vhdx_read &&
	    vhdx_read_map(file->device, &graph->arena, &chain->map, error) < 0)
		return -1;
	node->name = file->name;
	node->unwritable = file->unwritable ? file->unwritable : chain->top.unwritable;
	node->store->origin = STORE_IN_CONTAINER;
	node->store->options.read_only = options.read_only;
	file->store->contents = node;
	return 1;
}

static int unlock(struct chain *chain, struct error *error)
{
	struct layer *layer = chain->layer;
	const struct key_request request = layer_key_request(layer);

	if (layer->never_asks && !key_is_given(&layer->options))
		return error_set(error, ERROR_USAGE, "%s is locked; give --key-file", request.name);
	/* A layer inside may have another of the key files, or the same passphrase. */
	request.credentials->tries_all = true;
	layer->has_used_key = true;
	return key_unlock(&request, start_qemu, chain, error);
}

static struct node *container_open(struct layer *layer, struct error *error)
{
	struct chain *chain = load(layer, error);
	const struct node_store *store = layer->input->store;
	struct node *node;

	if (!chain)
		return NULL;
	if (store->contents)
		return store->contents;
	if (!chain->top.is_flat && store->fd < 0) {
		error_format(error, ERROR_UNSUPPORTED,
			     "a %s image is opened only from a local file or block device, and not "
			     "while a volume is created in it",
			     layer->format->name);
		return NULL;
	}
	if (chain->top.tail_offset_bytes && S_ISBLK(store->file.st_mode))
		container_forbid_writing(&chain->top, "QEMU would show the block device's old "
						      "contents in the VHD's new blocks");
	if (!chain->top.is_flat && chain_build(chain, error) < 0)
		return NULL;
	if (!chain->is_encrypted && !layer->shares_keys && key_is_given(&layer->options)) {
		error_format(
			error, ERROR_USAGE,
			"the %s layer of %s is not encrypted, and no other uses --key-file; leave "
			"it out, or check --stack",
			layer->format->name, layer->lower->name);
		return NULL;
	}
	if (chain->top.is_flat) {
		node = graph_add_linear(layer->graph, layer->input, 0, chain->top.size_bytes,
					error);
		if (node)
			node->name = layer->input->name;
		return node;
	}
	if (chain->is_writable && chain->top.is_miscounted &&
	    vdi_mend_count(layer->lower, &chain->top, error) < 0)
		return NULL;
	if (chain->is_writable && chain->top.tail_offset_bytes &&
	    vhd_clear_tail(layer->lower, &chain->top, error) < 0)
		return NULL;
	if (chain->is_encrypted ? unlock(chain, error) < 0 : start_qemu(chain, NULL, error) <= 0)
		return NULL;
	return store->contents;
}

static bool describe_files(const struct container *container, struct json_object *object)
{
	struct json_object *files = describe_array(object, "files");
	const char *role, *name;

	for (unsigned i = 0; files && container_named_file(container, i, &role, &name); i++) {
		struct json_object *item = describe_item(files);

		if (!item || !describe_text(item, "role", role) ||
		    !describe_text(item, "name", name))
			return false;
	}
	return files;
}

/* A key that is given is tried. */
static int container_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct chain *chain = load(layer, error);
	const struct container *top = chain ? &chain->top : NULL;

	if (!top)
		return -1;
	if (top->is_encrypted && key_is_given(&layer->options) && !top->backing &&
	    !top->data_file && !container_open(layer, error))
		return -1;
	if (!describe_number(object, "size_bytes", top->size_bytes) ||
	    !(top->cluster_bytes ? describe_number(object, "cluster_bytes", top->cluster_bytes)
				 : describe_text(object, "cluster_bytes", NULL)) ||
	    !describe_flag(object, "encrypted", top->is_encrypted) ||
	    !describe_text(object, "problem", top->damage) || !describe_files(top, object))
		return error_no_memory(error);
	return 0;
}

/* The image was unpacked when it was opened. */
static struct node *unpack_open(struct layer *layer, struct error *error)
{
	if (layer->input->store && layer->input->store->origin == STORE_UNPACKED)
		return layer->input;
	error_format(error, ERROR_UNSUPPORTED,
		     "unpack is the first layer of a file or a pipe in xz, zstd, gzip or bzip2, "
		     "and %s is none of those here",
		     node_name(layer->input));
	return NULL;
}

static int unpack_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct node *node = unpack_open(layer, error);

	if (!node)
		return -1;
	return describe_number(object, "size_bytes", node->line.size_bytes)
		       ? 0
		       : error_no_memory(error);
}

const struct format unpack_format = {
	.name = "unpack",
	.open = unpack_open,
	.describe = unpack_describe,
};

#define CONTAINER(word, title)                                                                     \
	.name = (word), .signatures = (const char *const[]){word, NULL},                           \
	.signature_title = (title), .is_container = true, .open = container_open,                  \
	.describe = container_describe

const struct format qcow2_format = {
	CONTAINER("qcow2", "qcow2 header"),
	.options = (const struct option_spec[]){PASSPHRASE_OPTIONS, TRIES_OPTION, {0}},
};
const struct format vmdk_format = {CONTAINER("vmdk", "VMDK header")};
const struct format vhdx_format = {CONTAINER("vhdx", "VHDX header")};
const struct format vhd_format = {CONTAINER("vhd", "VHD header")};
const struct format vdi_format = {CONTAINER("vdi", "VDI header")};
