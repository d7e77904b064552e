/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The superblock is written last, so a tree that was cut off never opens. */
#include "volume/verity/create.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>
#include <uuid.h>

#include "block/blocking.h"
#include "target/verity/build.h"
#include "target/verity/parity.h"
#include "util/hex.h"
#include "volume/builder.h"
#include "volume/pass.h"
#include "volume/refuse.h"
#include "volume/verity/output.h"
#include "volume/verity/settings.h"

#define DEFAULT_SALT_BYTES 32
/* veritysetup writes the superblock as a whole hash block, or this much of one. */
#define SUPERBLOCK_FILE_BYTES 4096

struct creation {
	struct layer *layer;
	struct verity_image image;
	struct output tree, parity; /* If they share a file, the first has both ranges. */
	struct device *root_file;
	struct pass pass;
};

bool verity_seals_in_place(const struct layer *layer)
{
	return !option_given(layer->options[OPTION_HASH_DEVICE]) ||
	       verity_names_image(layer, OPTION_HASH_DEVICE) ||
	       verity_names_image(layer, OPTION_FEC_DEVICE);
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
	const struct option_value *options = layer->options;
	struct contents contents;

	if (probe_device(layer->lower, &contents, error) < 0)
		return -1;
	/* Not if the size would go unrecorded, or would change what --data-blocks means. */
	if (!(contents.sector_sizes & parameters->data_block_bytes) && parameters->has_superblock &&
	    !option_given(options[OPTION_DATA_BLOCK_SIZE]) && !parameters->data_blocks) {
		parameters->data_block_bytes = contents.sector_bytes;
		if (option_given(options[OPTION_FEC_DEVICE]) &&
		    !option_given(options[OPTION_HASH_BLOCK_SIZE]))
			parameters->hash_block_bytes = contents.sector_bytes;
	}
	return refuse_sector_size(layer->lower->name, &contents, parameters->data_block_bytes,
				  "give --data-block-size", error);
}

static int plan(const struct layer *layer, struct verity_image *image, struct error *error)
{
	struct verity_parameters parameters;

	if (verity_lacks_fec_device(layer))
		return error_set(error, ERROR_USAGE,
				 "--fec-offset and --fec-roots need --fec-device");
	if (verity_parameters_from_options(layer, &parameters, error) < 0 ||
	    fit_blocks(layer, &parameters, error) < 0 ||
	    count_blocks(image->data, &parameters, error) < 0)
		return -1;
	if (!option_given(layer->options[OPTION_SALT])) {
		parameters.salt_bytes = DEFAULT_SALT_BYTES;
		if (getrandom(parameters.salt, parameters.salt_bytes, 0) < 0)
			return error_set_errno(error, errno, "cannot make a salt");
	}
	if (!option_given(layer->options[OPTION_UUID]))
		uuid_generate_random(parameters.uuid);
	if (verity_geometry_init(&image->geometry, &parameters, ERROR_USAGE, error) < 0 ||
	    verity_check_data_size(&image->geometry, image->data, error) < 0)
		return -1;
	return verity_fec_from_options(layer, &image->geometry, &image->fec, error);
}

/* The part of an output's device that must stay as it is. */
static struct output_range data_range(const struct creation *creation, const struct device *device)
{
	const struct layer *layer = creation->layer;
	const struct verity_window window = verity_window_of(layer);
	const uint64_t data_bytes = creation->image.geometry.data_bytes;

	if (device == layer->lower)
		return (struct output_range){0, data_bytes};
	if (window.is_plain)
		return (struct output_range){window.start_bytes, window.start_bytes + data_bytes};
	/* A layer that reaches the image's end would take whatever is added to it. */
	return (struct output_range){window.start_bytes, window.end_bytes == device->size_bytes
								 ? UINT64_MAX
								 : window.end_bytes};
}

static int keep_off_data(const struct creation *creation, const struct device *device,
			 struct output_range range, bool is_tree, struct error *error)
{
	const struct output_range data = data_range(creation, device);
	const struct layer *layer = creation->layer;

	if (max_u64(range.start_bytes, data.start_bytes) >=
	    min_u64(range.end_bytes, data.end_bytes))
		return 0;
	if (device != layer->lower && !verity_window_of(layer).is_plain)
		return error_set(error, ERROR_USAGE,
				 "the layers below verity own that part of %s; put the tree and "
				 "FEC elsewhere, or leave out --hash-device to put the tree inside "
				 "them",
				 device->name);
	return error_set(
		error, ERROR_USAGE,
		"the %s would overlap the data of %s; name another file with --%s, or give "
		"--%s %" PRIu64 " to put it after the data",
		is_tree ? "tree" : "FEC", device->name,
		option_specs[is_tree ? OPTION_HASH_DEVICE : OPTION_FEC_DEVICE].name,
		option_specs[is_tree ? OPTION_HASH_OFFSET : OPTION_FEC_OFFSET].name,
		round_up(data.end_bytes, creation->image.geometry.parameters.hash_block_bytes));
}

static int open_output(struct creation *creation, struct output *output, enum option_id device_id,
		       struct error *error)
{
	const struct layer *layer = creation->layer;

	if (!option_given(layer->options[device_id]))
		output->device = layer->lower;
	else if (verity_names_image(layer, device_id))
		output->device = layer->volume->store;
	else
		output->name = layer->options[device_id].text;
	for (size_t i = 0; output->device && i < ARRAY_LENGTH(output->ranges); i++) {
		if (keep_off_data(creation, output->device, output->ranges[i],
				  device_id == OPTION_HASH_DEVICE && i == 0, error) < 0)
			return -1;
	}
	return output_open(output, layer, error);
}

static struct output_range lay_out_parity(struct verity_image *image, uint64_t hash_end_bytes)
{
	struct verity_fec *fec = &image->fec;

	verity_fec_lay_out(fec, &image->geometry, hash_end_bytes);
	return (struct output_range){fec->offset_bytes,
				     fec->offset_bytes + verity_fec_bytes(fec, &image->geometry)};
}

static void lay_out_tree(const struct verity_geometry *geometry, struct output *tree)
{
	const uint64_t offset_bytes = geometry->parameters.hash_offset_bytes;

	if (geometry->top)
		tree->ranges[0] = (struct output_range){geometry->tree_offset_bytes,
							geometry->tree_end_bytes};
	if (!geometry->parameters.has_superblock)
		return;
	tree->ranges[0].start_bytes = offset_bytes;
	tree->ranges[0].end_bytes =
		max_u64(tree->ranges[0].end_bytes, offset_bytes + VERITY_SUPERBLOCK_BYTES);
	tree->file_min_bytes =
		round_up(offset_bytes + VERITY_SUPERBLOCK_BYTES,
			 min_u64(SUPERBLOCK_FILE_BYTES, geometry->parameters.hash_block_bytes));
}

/* The FEC covers the tree's device up to its own start, or else to the end, which must stay put. */
static int check_fec_place(const struct creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const struct verity_image *image = &creation->image;
	const struct device *store = layer->volume->store;
	const uint64_t by_tree_bytes = verity_fec_offset_by_tree(layer);
	const uint64_t tree_end_bytes = creation->tree.ranges[0].end_bytes;

	if (by_tree_bytes < tree_end_bytes)
		return error_set(error, ERROR_USAGE,
				 "the FEC would overlap the tree, which it must follow; give "
				 "--fec-offset %" PRIu64,
				 round_up(image->fec.offset_bytes - by_tree_bytes + tree_end_bytes,
					  image->geometry.parameters.hash_block_bytes));
	if (by_tree_bytes == UINT64_MAX && !option_given(layer->options[OPTION_HASH_DEVICE]) &&
	    verity_names_image(layer, OPTION_FEC_DEVICE) &&
	    verity_window_of(layer).end_bytes == store->size_bytes &&
	    image->fec.offset_bytes > store->size_bytes)
		return error_set(error, ERROR_USAGE,
				 "the FEC would start beyond the end of %s; make the file longer "
				 "first, or give --fec-offset %" PRIu64,
				 store->name, store->size_bytes);
	return 0;
}

static int open_outputs(struct creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const uint64_t by_tree_bytes = verity_fec_offset_by_tree(layer);
	struct verity_image *image = &creation->image;
	struct output *tree = &creation->tree;

	lay_out_tree(&image->geometry, tree);
	if (check_fec_place(creation, error) < 0)
		return -1;
	/* A tree in a partition and FEC in the image are on two devices, wherever they meet. */
	tree->named_twice =
		by_tree_bytes != UINT64_MAX && (option_given(layer->options[OPTION_HASH_DEVICE]) ||
						layer->lower == layer->volume->store);
	if (tree->named_twice)
		tree->ranges[1] = lay_out_parity(image, by_tree_bytes);
	if (open_output(creation, tree, OPTION_HASH_DEVICE, error) < 0)
		return -1;
	image->hash = tree->device;
	if (tree->named_twice) {
		image->fec.device = tree->device;
	} else if (image->fec.roots) {
		creation->parity.ranges[0] =
			lay_out_parity(image, min_u64(image->hash->size_bytes, by_tree_bytes));
		if (open_output(creation, &creation->parity, OPTION_FEC_DEVICE, error) < 0)
			return -1;
		image->fec.device = creation->parity.device;
	}
	return 0;
}

static int prepare(struct creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const char *root_path = layer->options[OPTION_ROOT_HASH_FILE].text;

	if (plan(layer, &creation->image, error) < 0)
		return -1;
	if (root_path) {
		creation->root_file = volume_create_file(
			layer->volume, root_path, 2 * creation->image.geometry.digest_bytes, error);
		if (!creation->root_file)
			return -1;
	}
	return open_outputs(creation, error) < 0 ? -1 : verity_image_start(&creation->image, error);
}

static bool report(void *context, uint64_t done_bytes)
{
	const struct copy_options *options = &((struct creation *)context)->pass.options;

	return options->progress(options->context, done_bytes) && !output_interrupted();
}

static int write_areas(struct creation *creation, struct error *error)
{
	const struct copy_options options = {.progress = report, .context = creation};
	struct verity_image *image = &creation->image;
	const struct verity_parameters *parameters = &image->geometry.parameters;
	uint8_t superblock[VERITY_SUPERBLOCK_BYTES];

	pass_init(&creation->pass, &creation->layer->request->hooks, image->geometry.data_bytes);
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
	if (device_write(image->hash, parameters->hash_offset_bytes, superblock, sizeof(superblock),
			 error) < 0)
		return -1;
	return device_flush(image->hash, error);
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

	if (!parameters->has_superblock && !layer->options[OPTION_DATA_BLOCKS].number &&
	    limit_bytes != UINT64_MAX &&
	    limit_bytes / parameters->data_block_bytes > parameters->data_blocks)
		engine_warn(layer->lower->engine,
			    "with --no-superblock nothing records where the data ends; give "
			    "--data-blocks %" PRIu64 " to open it",
			    parameters->data_blocks);
}

static int create(struct creation *creation, struct seal *result, struct error *error)
{
	const struct verity_image *image = &creation->image;

	if (prepare(creation, error) < 0 || write_areas(creation, error) < 0)
		return -1;
	snprintf(result->text, sizeof(result->text), "%.*s", (int)sizeof(result->text) - 1,
		 hex_encode(image->root, image->geometry.digest_bytes).text);
	if (creation->root_file &&
	    (device_write(creation->root_file, 0, result->text, strlen(result->text), error) < 0 ||
	     device_flush(creation->root_file, error) < 0))
		return -1;
	if (output_interrupted())
		return error_set(error, ERROR_IO, "interrupted");
	warn_of_kernel_limits(image);
	warn_of_gap(creation->layer, &image->geometry.parameters);
	return 0;
}

int verity_seal(struct layer *layer, struct seal *result, struct error *error)
{
	struct creation creation = {.layer = layer, .image.data = layer->lower};
	int status = create(&creation, result, error);

	output_close(&creation.parity, status < 0);
	output_close(&creation.tree, status < 0);
	verity_image_stop(&creation.image);
	return status;
}
