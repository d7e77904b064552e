/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * An image that was cut off must not open unverified, and must still say where its data ends. So
 * until it is whole, its footer leads to a placeholder: a vbmeta that describes nothing.
 *
 * 1. One write puts a placeholder and a footer in the last sector. It is what lengthens a file.
 * 2. Another placeholder goes where the vbmeta belongs, and then the footer is pointed at that.
 * 3. The tree, the FEC and the vbmeta are written; last of all, the sector over the placeholder.
 */
#include "format/avb/create.h"

#include <inttypes.h>
#include <stdio.h>

#include "block/blocking.h"
#include "block/pass.h"
#include "crypto/reed_solomon.h"
#include "format/avb/choice.h"
#include "format/probe/extent.h"
#include "format/probe/refuse.h"
#include "format/verity/area.h"
#include "format/verity/settings.h"
#include "format/verity/signing_key.h"
#include "target/verity/build.h"
#include "target/verity/parity.h"
#include "util/describe.h"
#include "util/hex.h"
#include "util/random.h"

/* Android's tools count a partition in these. The footer has one to itself. */
#define UNIT_BYTES (4 * KIB)
/* Just a vbmeta's header. */
#define PLACEHOLDER_BYTES 256
#define ENDING_BYTES (PLACEHOLDER_BYTES + AVB_FOOTER_BYTES)
#define AVB_PARTITION_NAME_MAX 255

struct avb_creation {
	struct layer *layer;
	struct verity_image image;
	struct avb_descriptor descriptor;
	struct vbmeta_plan vbmeta;
	struct avb_footer footer;
	uint64_t total_bytes;
	uint8_t placeholder[SECTOR_BYTES], ending[ENDING_BYTES];
	bool had_footer, has_new_footer;
	bool is_unfinished; /* All that follows the data was left by an interrupted run. */
	struct area area;
	struct pass pass;
};

static bool writes_image(const struct layer *layer)
{
	return true;
}

static bool can_grow(const struct layer *layer)
{
	return layer->input->store && S_ISREG(layer->input->store->file.st_mode);
}

/* A footer that leads to no vbmeta may be the end of a file in the image, so it stays as data. */
static int find_old_footer(const struct layer *layer, struct avb_footer *footer,
			   struct error *error)
{
	int status = avb_footer_read(layer->lower, footer, error);
	uint8_t magic[VBMETA_MAGIC_BYTES];

	if (status <= 0 || footer->vbmeta_bytes < sizeof(magic))
		return status < 0 && error->kind != ERROR_DAMAGED ? -1 : 0;
	if (device_read(layer->lower, footer->vbmeta_offset_bytes, magic, sizeof(magic), error) < 0)
		return -1;
	return memcmp(magic, VBMETA_MAGIC, sizeof(magic)) == 0;
}

static int leads_to_placeholder(const struct avb_creation *creation,
				const struct avb_footer *footer, struct error *error)
{
	uint8_t bytes[PLACEHOLDER_BYTES];

	if (footer->vbmeta_bytes < sizeof(bytes))
		return 0;
	if (device_read(creation->layer->lower, footer->vbmeta_offset_bytes, bytes, sizeof(bytes),
			error) < 0)
		return -1;
	return memcmp(bytes, creation->placeholder, sizeof(bytes)) == 0;
}

static int measure_data(struct avb_creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const struct device *lower = layer->lower;
	const uint64_t blocks = layer_option(layer, "data-blocks").number;
	const uint64_t block_bytes =
		option_number_or(&layer->options, "data-block-size", UNIT_BYTES);
	struct avb_footer old;
	const int has_footer = find_old_footer(layer, &old, error);
	const int is_unfinished = has_footer > 0 ? leads_to_placeholder(creation, &old, error) : 0;

	if (has_footer < 0 || is_unfinished < 0)
		return -1;
	creation->is_unfinished =
		is_unfinished && (!blocks || blocks * block_bytes == old.original_bytes);
	if (has_footer && !creation->is_unfinished && !setup_is_forced(layer->setup))
		return error_set(error, ERROR_USAGE,
				 "%s has an AVB footer already; give --force to replace it",
				 lower->name);
	if (blocks > lower->size_bytes / block_bytes)
		return error_set(error, ERROR_USAGE, "--data-blocks: %s has only %" PRIu64,
				 lower->name, lower->size_bytes / block_bytes);
	if (!blocks && !has_footer && !can_grow(layer))
		return error_set(error, ERROR_USAGE,
				 "%s cannot grow, so say with --data-blocks where its data ends",
				 lower->name);
	creation->had_footer = has_footer;
	creation->footer.original_bytes = blocks       ? blocks * block_bytes
					  : has_footer ? old.original_bytes
						       : lower->size_bytes;
	if (!creation->footer.original_bytes)
		return error_set(error, ERROR_USAGE, "%s is empty, so there is nothing to verify",
				 lower->name);
	return 0;
}

/* An old footer outlasts a larger file system that is written in front of it. */
static int check_nothing_is_cut(const struct avb_creation *creation,
				const struct contents *contents, uint32_t block_bytes,
				struct error *error)
{
	const uint64_t data_bytes = creation->footer.original_bytes;
	struct device *lower = creation->layer->lower;
	uint64_t used_bytes;

	if (probe_extent(lower, contents, &used_bytes, error) < 0)
		return -1;
	used_bytes = min_u64(used_bytes, lower->size_bytes);
	if (used_bytes <= data_bytes)
		return 0;
	return error_set(
		error, ERROR_USAGE,
		"the %s in %s reaches to byte %" PRIu64 ", but %s ends the data at %" PRIu64
		", so the tree would overwrite its end; give --data-blocks %" PRIu64,
		contents->type, lower->name, used_bytes,
		layer_has(creation->layer, "data-blocks") ? "--data-blocks" : "the old footer",
		data_bytes, round_up(used_bytes, block_bytes) / block_bytes);
}

/* Linux makes the data block the device's sector, so the contents must be able to use it. */
static int fit_blocks(const struct avb_creation *creation, struct verity_parameters *parameters,
		      struct error *error)
{
	const struct layer *layer = creation->layer;
	struct contents contents;

	if (probe_range(layer->lower, 0, creation->footer.original_bytes, &contents, error) < 0 ||
	    check_nothing_is_cut(creation, &contents, parameters->data_block_bytes, error) < 0)
		return -1;
	/* No footer is looked for behind these, so they would open unverified. */
	if (contents.class > CONTENTS_TABLE && !setup_is_forced(layer->setup))
		return error_set(
			error, ERROR_USAGE,
			"%s holds %s; 'lamina read' gives the plain image that a footer is "
			"for, and --force takes these bytes as they are, to open with --stack avb",
			layer->lower->name, contents.title);
	if (!(contents.sector_sizes & parameters->data_block_bytes) &&
	    !layer_has(layer, "data-block-size") && !layer_has(layer, "data-blocks"))
		parameters->data_block_bytes = contents.sector_bytes;
	parameters->hash_block_bytes = parameters->data_block_bytes;
	return refuse_sector_size(layer->lower->name, &contents, parameters->data_block_bytes,
				  "give --data-block-size", error);
}

static int plan_tree(struct avb_creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const char *salt = layer_option(layer, "salt").text,
		   *hash = layer_option(layer, "hash").text;
	struct verity_parameters parameters = {
		.format = 1,
		.data_block_bytes =
			(uint32_t)option_number_or(&layer->options, "data-block-size", UNIT_BYTES)};
	static const char *const hashes[] = {"sha256", "sha1", "sha512", "blake2b-256"};

	for (size_t i = 0; i < ARRAY_LENGTH(hashes); i++) {
		if (hash ? strcasecmp(hash, hashes[i]) == 0 : i == 0)
			snprintf(parameters.hash, sizeof(parameters.hash), "%s", hashes[i]);
	}
	if (!parameters.hash[0])
		return error_set(error, ERROR_USAGE,
				 "--hash: Android takes sha256, sha1, sha512 or blake2b-256");
	if (!is_power_of_2(parameters.data_block_bytes) || parameters.data_block_bytes > UNIT_BYTES)
		return error_set(error, ERROR_USAGE,
				 "--data-block-size must be 512, 1024, 2048 or 4096");
	if (measure_data(creation, error) < 0 || fit_blocks(creation, &parameters, error) < 0 ||
	    (salt && verity_parse_salt(salt, &parameters, error) < 0))
		return -1;
	if (!salt) {
		parameters.salt_bytes = block_hash_digest_bytes(parameters.hash);
		if (random_fill(parameters.salt, parameters.salt_bytes, error) < 0)
			return -1;
	}
	parameters.hash_offset_bytes =
		round_up(creation->footer.original_bytes, parameters.data_block_bytes);
	parameters.data_blocks = parameters.hash_offset_bytes / parameters.data_block_bytes;
	return verity_geometry_init(&creation->image.geometry, &parameters, ERROR_USAGE, error);
}

/* The digest is the image's root hash, which is yet to be made. */
static int plan_descriptor(struct avb_creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const struct verity_geometry *geometry = &creation->image.geometry;
	const struct verity_parameters *parameters = &geometry->parameters;
	struct avb_descriptor *descriptor = &creation->descriptor;
	struct verity_fec *fec = &creation->image.fec;

	*descriptor = (struct avb_descriptor){
		.tag = AVB_HASHTREE,
		.partition = layer_has(layer, "avb-partition")
				     ? layer_option(layer, "avb-partition").text
				     : avb_name_of_input(layer, error),
		.image_bytes = geometry->data_bytes,
		.salt = {parameters->salt, parameters->salt_bytes},
		.digest = {creation->image.root, geometry->digest_bytes},
		.verity_format = parameters->format,
		.data_block_bytes = parameters->data_block_bytes,
		.hash_block_bytes = parameters->hash_block_bytes,
		.tree_offset_bytes = geometry->tree_offset_bytes,
		.tree_bytes = geometry->tree_end_bytes - geometry->tree_offset_bytes,
	};
	memcpy(descriptor->hash, parameters->hash, AVB_HASH_NAME_BYTES);
	if (!descriptor->partition)
		return -1;
	if (strlen(descriptor->partition) > AVB_PARTITION_NAME_MAX)
		return error_set(error, ERROR_USAGE,
				 "--avb-partition is too long; the limit is %d bytes",
				 AVB_PARTITION_NAME_MAX);
	if (layer_has(layer, "no-fec") && layer_has(layer, "fec-roots"))
		return error_set(error, ERROR_USAGE, "give --no-fec or --fec-roots, not both");
	if (layer_has(layer, "no-fec"))
		return 0;
	descriptor->fec_roots = fec->roots =
		(unsigned)option_number_or(&layer->options, "fec-roots", RS_ROOTS_MIN);
	descriptor->fec_offset_bytes = fec->offset_bytes = geometry->tree_end_bytes;
	verity_fec_lay_out(fec, geometry, fec->offset_bytes);
	descriptor->fec_bytes = verity_fec_bytes(fec, geometry);
	return 0;
}

static int plan_vbmeta(struct avb_creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	struct vbmeta_plan *vbmeta = &creation->vbmeta;

	vbmeta->descriptor = &creation->descriptor;
	vbmeta->rollback_index = layer_option(layer, "rollback-index").number;
	if (!layer_has(layer, "signing-key"))
		return 0;
	if (!HAVE_TLS)
		return error_set(error, ERROR_UNSUPPORTED,
				 "--signing-key needs GnuTLS, which was left out of this build");
	vbmeta->signer = signing_key_load(layer, error);
	if (!vbmeta->signer)
		return -1;
	return avb_key_of_signer(vbmeta->signer, &layer->graph->arena, &vbmeta->key, error) < 0
		       ? error_prefix(error, "--signing-key")
		       : 0;
}

/* The footer must end the image, which never shrinks. */
static int plan_footer(struct avb_creation *creation, struct error *error)
{
	const struct layer *layer = creation->layer;
	const uint64_t old_bytes = layer->lower->size_bytes;
	const uint64_t given_bytes = layer_option(layer, "partition-size").number;
	struct avb_footer *footer = &creation->footer;
	uint64_t least_bytes;

	footer->vbmeta_offset_bytes =
		round_up(creation->image.geometry.tree_end_bytes + creation->descriptor.fec_bytes,
			 UNIT_BYTES);
	footer->vbmeta_bytes = vbmeta_measure(&creation->vbmeta);
	least_bytes = max_u64(footer->vbmeta_offset_bytes +
				      round_up(footer->vbmeta_bytes, UNIT_BYTES) + UNIT_BYTES,
			      old_bytes);
	if (given_bytes && (given_bytes < least_bytes || given_bytes % UNIT_BYTES))
		return error_set(
			error, ERROR_USAGE,
			"--partition-size must be a multiple of 4096, and at least %" PRIu64,
			round_up(least_bytes, UNIT_BYTES));
	creation->total_bytes = max_u64(given_bytes, least_bytes);
	avb_footer_encode(&(struct avb_footer){footer->original_bytes,
					       creation->total_bytes - ENDING_BYTES,
					       PLACEHOLDER_BYTES},
			  mempcpy(creation->ending, creation->placeholder, PLACEHOLDER_BYTES));
	return 0;
}

static int zero_between(struct device *device, uint64_t start_bytes, uint64_t end_bytes,
			struct error *error)
{
	return start_bytes < end_bytes
		       ? device_zero(device, start_bytes, end_bytes - start_bytes, error)
		       : 0;
}

/* Afterwards, nothing is left of what followed the data. */
static int write_footer(struct avb_creation *creation, struct error *error)
{
	const struct avb_footer *footer = &creation->footer;
	const uint64_t footer_offset_bytes = creation->total_bytes - AVB_FOOTER_BYTES;
	const uint64_t ending_offset_bytes = creation->total_bytes - ENDING_BYTES;
	const uint64_t old_bytes = creation->area.old_bytes;
	struct device *device = creation->image.hash;
	uint8_t bytes[AVB_FOOTER_BYTES];

	/* A file that has grown has its ending already. */
	if (old_bytes == creation->total_bytes &&
	    device_write_durably(device, ending_offset_bytes, creation->ending, ENDING_BYTES,
				 error) < 0)
		return -1;
	creation->has_new_footer = true;
	avb_footer_encode(footer, bytes);
	if (device_write_durably(device, footer->vbmeta_offset_bytes, creation->placeholder,
				 SECTOR_BYTES, error) < 0 ||
	    device_write_durably(device, footer_offset_bytes, bytes, sizeof(bytes), error) < 0 ||
	    zero_between(device, ending_offset_bytes, footer_offset_bytes, error) < 0 ||
	    zero_between(device, footer->original_bytes,
			 min_u64(old_bytes, footer->vbmeta_offset_bytes), error) < 0)
		return -1;
	return zero_between(device, footer->vbmeta_offset_bytes + SECTOR_BYTES,
			    min_u64(old_bytes, ending_offset_bytes), error);
}

static int write_tree(struct avb_creation *creation, struct error *error)
{
	const struct copy_options options = area_interruptible(&creation->pass);
	struct verity_image *image = &creation->image;

	pass_init(&creation->pass, &creation->layer->setup->hooks, image->geometry.data_bytes);
	if (verity_image_start(image, error) < 0 || verity_build_tree(image, &options, error) < 0)
		return -1;
	return image->fec.roots ? verity_write_parity(image, &options, error) : 0;
}

static int write_vbmeta(const struct avb_creation *creation, struct error *error)
{
	const uint64_t offset_bytes = creation->footer.vbmeta_offset_bytes;
	const size_t length_bytes = round_up(creation->footer.vbmeta_bytes, UNIT_BYTES);
	uint8_t *bytes = layer_allocate(creation->layer, length_bytes, error);
	struct device *device = creation->image.hash;

	if (!bytes || vbmeta_encode(&creation->vbmeta, bytes, error) < 0 ||
	    device_write_durably(device, offset_bytes + SECTOR_BYTES, bytes + SECTOR_BYTES,
				 length_bytes - SECTOR_BYTES, error) < 0)
		return -1;
	if (area_interrupted())
		return error_set(error, ERROR_IO, "interrupted");
	return device_write_durably(device, offset_bytes, bytes, SECTOR_BYTES, error);
}

static int create(struct avb_creation *creation, struct error *error)
{
	struct layer *layer = creation->layer;
	struct verity_image *image = &creation->image;

	if (layer->lower->read_only)
		return error_set(
			error, ERROR_DENIED,
			"%s is read-only; copy it to a plain file with 'lamina read' first",
			layer->lower->name);
	if (vbmeta_encode(&(struct vbmeta_plan){0}, creation->placeholder, error) < 0 ||
	    plan_tree(creation, error) < 0 || plan_descriptor(creation, error) < 0 ||
	    plan_vbmeta(creation, error) < 0 || plan_footer(creation, error) < 0)
		return -1;
	creation->area =
		(struct area){.ranges = {{creation->footer.original_bytes, creation->total_bytes}},
			      .is_unfinished = creation->is_unfinished,
			      .ending = creation->ending,
			      .ending_bytes = ENDING_BYTES,
			      .node = layer->input};
	if (area_open(&creation->area, layer, error) < 0)
		return -1;
	image->data = image->hash = layer->input->device;
	image->fec.device = image->fec.roots ? image->hash : NULL;
	if (write_footer(creation, error) < 0 || write_tree(creation, error) < 0)
		return -1;
	return write_vbmeta(creation, error);
}

static int seal(struct layer *layer, struct json_object *result, struct error *error)
{
	struct avb_creation creation = {.layer = layer};
	const struct verity_image *image = &creation.image;
	const int status = create(&creation, error);

	/* Once an old footer is gone, only the new one says where the data ends. */
	area_close(&creation.area, status < 0 && !(creation.had_footer && creation.has_new_footer));
	verity_image_stop(&creation.image);
	if (status == 0 &&
	    !describe_text(result, "root_hash",
			   hex_encode(image->root, image->geometry.digest_bytes).text))
		return error_no_memory(error);
	return status;
}

const struct format_sealer avb_sealer = {.writes_image = writes_image, .seal = seal};
