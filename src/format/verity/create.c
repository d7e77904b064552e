/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The superblock is written after the tree, so one that was cut off never opens. The partitions'
 * UUIDs come last of all, so they never name a volume that is not whole.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <uuid.h>

#include "block/blocking.h"
#include "block/pass.h"
#include "format/probe/refuse.h"
#include "format/verity/area.h"
#include "format/verity/disk_seal.h"
#include "format/verity/settings.h"
#include "format/verity/signed_root.h"
#include "target/verity/build.h"
#include "target/verity/parity.h"
#include "util/describe.h"
#include "util/hex.h"
#include "util/random.h"

#define DEFAULT_SALT_BYTES 32

struct creation {
	struct layer *layer;
	struct verity_image image;
	struct area tree, parity; /* If they share a file, the first has both ranges. */
	struct disk_seal disk;
	struct root_signer signer;
	struct node *root_file;
	struct pass pass;
};

static bool writes_image(const struct layer *layer)
{
	return !layer_has(layer, "hash-device") || verity_names_image(layer, "hash-device") ||
	       verity_names_image(layer, "fec-device") || layer_has(layer, "fec-partition") ||
	       layer_has(layer, "signature-partition");
}

static int count_blocks(const struct device *data, struct verity_parameters *parameters,
			struct error *error)
{
	uint64_t spare_bytes = data->size_bytes % parameters->data_block_bytes;

	if (parameters->data_blocks)
		return 0;
	if (data->size_bytes == 0)
		return error_set(error, ERROR_USAGE, "%s is empty, so there is nothing to verify",
				 data->name);
	if (spare_bytes)
		return error_set(
			error, ERROR_USAGE,
			"%s ends in a partial block of %" PRIu64
			" bytes, which nothing would verify; pad it to a multiple of %" PRIu32
			", or give --data-blocks",
			data->name, spare_bytes, parameters->data_block_bytes);
	parameters->data_blocks = data->size_bytes / parameters->data_block_bytes;
	return 0;
}

/* Linux makes the data block the device's sector, so the contents must be able to use it. */
static int fit_blocks(const struct layer *layer, struct verity_parameters *parameters,
		      struct error *error)
{
	struct contents contents;

	if (probe_device(layer->lower, &contents, error) < 0)
		return -1;
	/* Not if the size would go unrecorded, or would change what --data-blocks means. */
	if (!(contents.sector_sizes & parameters->data_block_bytes) && parameters->has_superblock &&
	    !layer_has(layer, "data-block-size") && !parameters->data_blocks) {
		parameters->data_block_bytes = contents.sector_bytes;
		if (verity_has_fec(layer) && !layer_has(layer, "hash-block-size"))
			parameters->hash_block_bytes = contents.sector_bytes;
	}
	return refuse_sector_size(layer->lower->name, &contents, parameters->data_block_bytes,
				  "give --data-block-size", error);
}

static int plan(const struct layer *layer, struct verity_image *image, struct error *error)
{
	struct verity_parameters parameters;

	if (verity_lacks_fec_device(layer))
		return error_set(
			error, ERROR_USAGE,
			"--fec-offset and --fec-roots need --fec-device or --fec-partition");
	if (verity_parameters_from_options(layer, &parameters, error) < 0 ||
	    fit_blocks(layer, &parameters, error) < 0 ||
	    count_blocks(image->data, &parameters, error) < 0)
		return -1;
	if (!layer_has(layer, "salt")) {
		parameters.salt_bytes = DEFAULT_SALT_BYTES;
		if (random_fill(parameters.salt, parameters.salt_bytes, error) < 0)
			return -1;
	}
	if (!layer_has(layer, "uuid"))
		uuid_generate_random(parameters.uuid);
	if (verity_geometry_init(&image->geometry, &parameters, ERROR_USAGE, error) < 0 ||
	    verity_check_data_size(&image->geometry, image->data, error) < 0)
		return -1;
	return verity_fec_from_options(layer, &image->geometry, &image->fec, error);
}

/* The part of an area's device that must stay as it is. */
static struct area_range data_range(const struct creation *creation, const struct node *node)
{
	const struct layer *layer = creation->layer;
	const struct verity_window window = verity_window_of(layer);
	const uint64_t data_bytes = creation->image.geometry.data_bytes;

	if (node == layer->input)
		return (struct area_range){0, data_bytes};
	if (window.is_plain)
		return (struct area_range){window.start_bytes, window.start_bytes + data_bytes};
	/* A layer that reaches the image's end would take whatever is added to it. */
	return (struct area_range){window.start_bytes, window.end_bytes == node->line.size_bytes
							       ? UINT64_MAX
							       : window.end_bytes};
}

static int keep_off_data(const struct creation *creation, const struct node *node,
			 struct area_range range, bool is_tree, struct error *error)
{
	const struct area_range data = data_range(creation, node);
	const struct layer *layer = creation->layer;

	if (max_u64(range.start_bytes, data.start_bytes) >=
	    min_u64(range.end_bytes, data.end_bytes))
		return 0;
	if (node != layer->input && !verity_window_of(layer).is_plain)
		return error_set(error, ERROR_USAGE,
				 "the layers below verity own that part of %s; put the tree and "
				 "FEC elsewhere, or leave out --hash-device to put the tree inside "
				 "them",
				 node_name(node));
	return error_set(
		error, ERROR_USAGE,
		"the %s would overlap the data of %s; name another file with --%s, or give "
		"--%s %" PRIu64 " to put it after the data",
		is_tree ? "tree" : "FEC", node_name(node), is_tree ? "hash-device" : "fec-device",
		is_tree ? "hash-offset" : "fec-offset",
		round_up(data.end_bytes, creation->image.geometry.parameters.hash_block_bytes));
}

static int open_area(struct creation *creation, struct area *area, const char *device_id,
		     struct error *error)
{
	const struct layer *layer = creation->layer;

	area->node = area == &creation->tree ? creation->disk.tree : creation->disk.fec;
	if (area->node)
		return area_open(area, layer, error);
	if (!layer_has(layer, device_id))
		area->node = layer->input;
	else if (verity_names_image(layer, device_id))
		area->node = verity_window_of(layer).image;
	else
		area->name = layer_option(layer, device_id).text;
	for (size_t i = 0; area->node && i < ARRAY_LENGTH(area->ranges); i++) {
		if (keep_off_data(creation, area->node, area->ranges[i],
				  area == &creation->tree && i == 0, error) < 0)
			return -1;
	}
	return area_open(area, layer, error);
}

static struct area_range lay_out_parity(struct verity_image *image, uint64_t hash_end_bytes)
{
	struct verity_fec *fec = &image->fec;

	verity_fec_lay_out(fec, &image->geometry, hash_end_bytes);
	return (struct area_range){fec->offset_bytes,
				   fec->offset_bytes + verity_fec_bytes(fec, &image->geometry)};
}

static void lay_out_tree(const struct verity_geometry *geometry, struct area *tree)
{
	const uint64_t offset_bytes = geometry->parameters.hash_offset_bytes;

	if (geometry->top)
		tree->ranges[0] =
			(struct area_range){geometry->tree_offset_bytes, geometry->tree_end_bytes};
	if (!geometry->parameters.has_superblock)
		return;
	tree->ranges[0].start_bytes = offset_bytes;
	tree->ranges[0].end_bytes =
		max_u64(tree->ranges[0].end_bytes, offset_bytes + VERITY_SUPERBLOCK_BYTES);
	/* The kernel refuses a hash device that ends before the tree, even if the tree is empty. */
	tree->file_min_bytes = geometry->tree_offset_bytes;
}

/* The FEC covers the tree's device up to its own start, or else to the end, which must stay put. */
static int check_fec_place(const struct creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const struct verity_image *image = &creation->image;
	const struct device *store = verity_window_of(layer).image->device;
	const uint64_t by_tree_bytes = verity_fec_offset_by_tree(layer, creation->disk.tree);
	const uint64_t tree_end_bytes = creation->tree.ranges[0].end_bytes;

	if (by_tree_bytes < tree_end_bytes)
		return error_set(error, ERROR_USAGE,
				 "the FEC would overlap the tree, which it must follow; give "
				 "--fec-offset %" PRIu64,
				 round_up(image->fec.offset_bytes - by_tree_bytes + tree_end_bytes,
					  image->geometry.parameters.hash_block_bytes));
	if (by_tree_bytes == UINT64_MAX && !layer_has(layer, "hash-device") &&
	    verity_names_image(layer, "fec-device") &&
	    verity_window_of(layer).end_bytes == store->size_bytes &&
	    image->fec.offset_bytes > store->size_bytes)
		return error_set(error, ERROR_USAGE,
				 "the FEC would start beyond the end of %s; make the file longer "
				 "first, or give --fec-offset %" PRIu64,
				 store->name, store->size_bytes);
	return 0;
}

static int open_areas(struct creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const uint64_t by_tree_bytes = verity_fec_offset_by_tree(layer, creation->disk.tree);
	struct verity_image *image = &creation->image;
	struct area *tree = &creation->tree;

	lay_out_tree(&image->geometry, tree);
	if (check_fec_place(creation, error) < 0)
		return -1;
	/* A tree in a partition and FEC in the image are on two devices, wherever they meet. */
	tree->named_twice =
		by_tree_bytes != UINT64_MAX &&
		(layer_has(layer, "hash-device") || layer->input->store || creation->disk.tree);
	if (tree->named_twice)
		tree->ranges[1] = lay_out_parity(image, by_tree_bytes);
	if (open_area(creation, tree, "hash-device", error) < 0)
		return -1;
	image->hash = tree->node->device;
	if (tree->named_twice) {
		image->fec.device = tree->node->device;
	} else if (image->fec.roots) {
		creation->parity.ranges[0] =
			lay_out_parity(image, min_u64(image->hash->size_bytes, by_tree_bytes));
		if (open_area(creation, &creation->parity, "fec-device", error) < 0)
			return -1;
		image->fec.device = creation->parity.node->device;
	}
	return 0;
}

static int prepare(struct creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const char *root_path = layer_option(layer, "root-hash-file").text;

	if (plan(layer, &creation->image, error) < 0 ||
	    disk_seal_prepare(&creation->disk, layer, &creation->image.geometry, error) < 0 ||
	    root_signer_prepare(&creation->signer, layer, creation->disk.signature,
				creation->image.geometry.digest_bytes, error) < 0)
		return -1;
	if (root_path) {
		creation->root_file = setup_create_file(
			layer->setup, root_path, 2 * creation->image.geometry.digest_bytes, error);
		if (!creation->root_file)
			return -1;
	}
	return open_areas(creation, error) < 0 ? -1 : verity_image_start(&creation->image, error);
}

static int write_areas(struct creation *creation, struct error *error)
{
	const struct copy_options options = area_interruptible(&creation->pass);
	struct verity_image *image = &creation->image;
	const struct verity_parameters *parameters = &image->geometry.parameters;
	uint8_t superblock[VERITY_SUPERBLOCK_BYTES];

	pass_init(&creation->pass, &creation->layer->setup->hooks, image->geometry.data_bytes);
	if (verity_build_tree(image, &options, error) < 0)
		return -1;
	if (image->fec.device && (verity_write_parity(image, &options, error) < 0 ||
				  device_flush(image->fec.device, error) < 0))
		return -1;
	if (device_flush(image->hash, error) < 0)
		return -1;
	if (!parameters->has_superblock)
		return 0;
	verity_superblock_encode(superblock, parameters);
	return device_write_durably(image->hash, parameters->hash_offset_bytes, superblock,
				    sizeof(superblock), error);
}

static void warn_of_kernel_limits(const struct verity_image *image)
{
	const struct verity_parameters *parameters = &image->geometry.parameters;
	long page_bytes = sysconf(_SC_PAGESIZE);

	if (max_u64(parameters->data_block_bytes, parameters->hash_block_bytes) >
	    (uint64_t)page_bytes)
		engine_warn(image->data->engine,
			    "the kernel cannot open blocks larger than its pages, which here have "
			    "%ld bytes",
			    page_bytes);
	if (image->fec.offset_bytes % parameters->data_block_bytes)
		engine_warn(image->data->engine, "the kernel cannot use FEC whose offset is not a "
						 "multiple of the block size");
}

/* Opening takes all that comes before the tree or FEC for data, so it would take the gap too. */
static void warn_of_gap(const struct layer *layer, const struct verity_parameters *parameters)
{
	const uint64_t limit_bytes = verity_data_limit_bytes(layer);

	if (!parameters->has_superblock && !layer_option(layer, "data-blocks").number &&
	    limit_bytes != UINT64_MAX &&
	    limit_bytes / parameters->data_block_bytes > parameters->data_blocks)
		engine_warn(layer->lower->engine,
			    "with --no-superblock nothing records where the data ends; give "
			    "--data-blocks %" PRIu64 " to open it",
			    parameters->data_blocks);
}

static int create(struct creation *creation, struct json_object *result, struct error *error)
{
	const struct verity_image *image = &creation->image;
	struct verity_root digest;
	struct hex root;

	if (prepare(creation, error) < 0 || write_areas(creation, error) < 0)
		return -1;
	digest.length = image->geometry.digest_bytes;
	memcpy(digest.bytes, image->root, digest.length);
	if (root_signer_write(&creation->signer, creation->layer, &digest, error) < 0)
		return -1;
	root = hex_encode(digest.bytes, digest.length);
	if (creation->root_file && device_write_durably(creation->root_file->device, 0, root.text,
							strlen(root.text), error) < 0)
		return -1;
	if (area_interrupted())
		return error_set(error, ERROR_IO, "interrupted");
	warn_of_kernel_limits(image);
	warn_of_gap(creation->layer, &image->geometry.parameters);
	if (!describe_text(result, "root_hash", root.text) ||
	    !describe_number(result, "size_bytes", image->geometry.data_bytes))
		return error_no_memory(error);
	return disk_seal_set_uuids(&creation->disk, &digest, error);
}

static int seal(struct layer *layer, struct json_object *result, struct error *error)
{
	struct creation creation = {.layer = layer, .image.data = layer->lower};
	int status = create(&creation, result, error);

	area_close(&creation.parity, status < 0);
	area_close(&creation.tree, status < 0);
	area_close(&creation.signer.area, status < 0);
	verity_image_stop(&creation.image);
	return status;
}

const struct format_sealer verity_sealer = {.writes_image = writes_image, .seal = seal};
