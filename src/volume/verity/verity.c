/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opening, describing and checking a verified image. */
#include "volume/verity/verity.h"

#include <inttypes.h>
#include <stdlib.h>
#include <uuid.h>

#include "crypto/reed_solomon.h"
#include "target/verity/audit.h"
#include "target/verity/verity.h"
#include "util/describe.h"
#include "util/hex.h"
#include "volume/builder.h"
#include "volume/check.h"
#include "volume/pass.h"
#include "volume/table/assembly.h"
#include "volume/verity/create.h"
#include "volume/verity/root_hash.h"
#include "volume/verity/settings.h"

/* Nothing records the roots, and with the wrong number all damage seems to be beyond repair. */
static void warn_of_other_roots(const struct verity_image *image, uint64_t covered_end_bytes)
{
	struct verity_fec fec = image->fec;
	unsigned fitting = 0;

	for (fec.roots = RS_ROOTS_MIN; fec.roots <= RS_ROOTS_MAX; fec.roots++) {
		verity_fec_lay_out(&fec, &image->geometry, covered_end_bytes);
		if (fec.offset_bytes + verity_fec_bytes(&fec, &image->geometry) ==
		    fec.device->size_bytes)
			fitting = fec.roots;
	}
	if (fitting && fitting != image->fec.roots)
		engine_warn(fec.device->engine,
			    "%s has the size that %u roots give, not %u; if it was made so, give "
			    "--fec-roots %u",
			    fec.device->name, fitting, image->fec.roots, fitting);
}

static int open_fec(const struct layer *layer, struct verity_image *image, struct error *error)
{
	const char *name = layer->options[OPTION_FEC_DEVICE].text;
	struct verity_fec *fec = &image->fec;
	const uint64_t by_tree_bytes = verity_fec_offset_by_tree(layer);
	const uint64_t covered_end_bytes = min_u64(image->hash->size_bytes, by_tree_bytes);

	if (verity_fec_from_options(layer, &image->geometry, fec, error) < 0)
		return -1;
	/* veritysetup formats with such options, and makes no FEC. */
	if (verity_lacks_fec_device(layer))
		engine_warn(image->data->engine, "without --fec-device, nothing can be repaired");
	if (!name)
		return 0;
	fec->device = verity_same_file(name, layer->options[OPTION_HASH_DEVICE].text)
			      ? image->hash
			      : volume_open_file(layer->volume, name, true, error);
	if (!fec->device)
		return -1;
	if (image->geometry.top && by_tree_bytes < image->geometry.tree_end_bytes)
		return error_set(
			error, ERROR_USAGE,
			"in %s, FEC must follow the tree, which ends at %" PRIu64
			"; check --fec-offset",
			name, fec->offset_bytes - by_tree_bytes + image->geometry.tree_end_bytes);
	verity_fec_lay_out(fec, &image->geometry, covered_end_bytes);
	warn_of_other_roots(image, covered_end_bytes);
	if (!device_contains(fec->device, fec->offset_bytes,
			     verity_fec_bytes(fec, &image->geometry)))
		return error_set(error, ERROR_DAMAGED,
				 "the FEC device is too small: %s has %" PRIu64
				 " bytes, and %u roots need %" PRIu64 " from offset %" PRIu64,
				 name, fec->device->size_bytes, fec->roots,
				 verity_fec_bytes(fec, &image->geometry), fec->offset_bytes);
	return 0;
}

/* Finds all but the root hash, once. The result is the layer's state. */
static struct verity_image *locate(struct layer *layer, struct error *error)
{
	const char *hash_name = layer->options[OPTION_HASH_DEVICE].text;
	struct verity_image *image = layer->state;

	if (image)
		return image;
	layer->state = image = calloc(1, sizeof(*image));
	if (!image) {
		(void)error_no_memory(error);
		return NULL;
	}
	image->data = layer->lower;
	image->hash =
		hash_name ? volume_open_file(layer->volume, hash_name, true, error) : layer->lower;
	if (!image->hash || verity_read_geometry(layer, image, error) < 0 ||
	    verity_check_data_size(&image->geometry, image->data, error) < 0)
		return NULL;
	if (image->geometry.top && image->hash->size_bytes < image->geometry.tree_end_bytes) {
		error_format(error, ERROR_DAMAGED,
			     "the hash device is too small: %s has %" PRIu64
			     " bytes, and the tree ends at %" PRIu64,
			     image->hash->name, image->hash->size_bytes,
			     image->geometry.tree_end_bytes);
		return NULL;
	}
	return open_fec(layer, image, error) < 0 ? NULL : image;
}

static struct verity_image *start(struct layer *layer, struct error *error)
{
	struct verity_image *image = locate(layer, error);

	if (!image || image->hasher)
		return image;
	if (root_hash_obtain(layer, image->root, image->geometry.digest_bytes, error) < 0 ||
	    verity_image_start(image, error) < 0)
		return NULL;
	return image;
}

static struct device *open_layer(struct layer *layer, struct error *error)
{
	const struct verity_layer_options options = {
		.ignore_corruption = option_given(layer->options[OPTION_IGNORE_CORRUPTION]),
		.ignore_zero_blocks = option_given(layer->options[OPTION_IGNORE_ZERO_BLOCKS]),
		.check_at_most_once = option_given(layer->options[OPTION_CHECK_AT_MOST_ONCE]),
	};
	const struct verity_image *image = start(layer, error);

	return image ? verity_layer_open(image, &options, error) : NULL;
}

static bool describe_image(const struct verity_image *image, struct json_object *object)
{
	const struct verity_geometry *geometry = &image->geometry;
	const struct verity_parameters *parameters = &geometry->parameters;
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(parameters->uuid, uuid);
	return describe_text(object, "uuid", parameters->has_superblock ? uuid : NULL) &&
	       describe_number(object, "format", parameters->format) &&
	       describe_text(object, "hash", parameters->hash) &&
	       describe_text(object, "salt",
			     hex_encode(parameters->salt, parameters->salt_bytes).text) &&
	       describe_number(object, "data_blocks", parameters->data_blocks) &&
	       describe_number(object, "data_block_bytes", parameters->data_block_bytes) &&
	       describe_number(object, "hash_block_bytes", parameters->hash_block_bytes) &&
	       describe_number(object, "levels", geometry->top) &&
	       describe_number(object, "tree_offset_bytes", geometry->tree_offset_bytes) &&
	       describe_number(object, "tree_size_bytes",
			       geometry->tree_end_bytes - geometry->tree_offset_bytes) &&
	       (image->fec.device ? describe_number(object, "fec_roots", image->fec.roots)
				  : describe_text(object, "fec_roots", NULL)) &&
	       describe_number(object, "size_bytes", geometry->data_bytes);
}

static int describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct verity_image *image = locate(layer, error);

	if (!image)
		return -1;
	return describe_image(image, object) ? 0 : error_no_memory(error);
}

static int identify(struct layer *layer, uint32_t *mark, struct error *error)
{
	const struct verity_image *image = layer->state;

	volume_identity_add(mark, image->root, image->geometry.digest_bytes);
	return 0;
}

struct audited {
	const struct layer *layer;
	struct check *check;
};

/* A finding names a file only with that file's own offset. Inside LUKS, say, it names none. */
static void place_finding(const struct layer *layer, const struct device *device,
			  struct finding *finding)
{
	const struct verity_window window = verity_window_of(layer);
	struct assembly *assembly = layer->volume->assembly;
	const struct device *file;

	if (device == layer->lower && window.end_bytes) {
		if (!window.is_plain)
			return;
		device = layer->volume->store;
		finding->offset_bytes += window.start_bytes;
	}
	/* A table's device may have taken its name from a file whose bytes it moves. */
	file = assembly ? assembly_find_file(assembly, device->name) : NULL;
	if (!file || file == device)
		finding->file = device->name;
}

static void report_fault(void *context, const struct verity_fault *fault)
{
	static const struct finding wordings[VERITY_FAULT_KINDS] = {
		[VERITY_FAULT_DATA] = {"data", .message = "the data does not match the tree"},
		[VERITY_FAULT_UNVERIFIED] =
			{"unverified",
			 .message = "the data cannot be verified, since the tree above it is lost"},
		[VERITY_FAULT_ONLY_BLOCK] = {"data",
					     .message = "the only data block does not match the "
							"root hash; either may be wrong"},
		[VERITY_FAULT_TREE] = {"tree", .message = "the tree is damaged"},
		[VERITY_FAULT_TOP] =
			{"tree",
			 .message = "the top of the tree matches neither the root hash nor the "
				    "blocks below it; check the root hash and the parameters too"},
		[VERITY_FAULT_TRUNCATED] =
			{"parameters",
			 .message =
				 "the tree was made for more data blocks than the parameters say"},
		[VERITY_FAULT_ROOT] =
			{"root_hash",
			 .message = "the root hash is not that of this tree, whose top is here"},
		[VERITY_FAULT_PARITY] = {"fec",
					 .message =
						 "the FEC does not match what it covers; check "
						 "--fec-roots and --fec-offset, or create it anew"},
	};
	const struct audited *audited = context;
	struct finding finding = wordings[fault->kind];

	if (fault->unreadable)
		finding.message = "it cannot be read";
	finding.offset_bytes = fault->offset_bytes;
	place_finding(audited->layer, fault->device, &finding);
	finding.length_bytes = fault->length_bytes;
	finding.repairable = fault->repairable;
	check_report(audited->check, &finding);
}

static int check_layer(struct layer *layer, struct check *check, struct error *error)
{
	const struct verity_image *image = start(layer, error);
	struct audited audited = {layer, check};
	struct pass pass;
	const struct verity_audit_options options = {
		.ignore_zero_blocks = option_given(layer->options[OPTION_IGNORE_ZERO_BLOCKS]),
		.progress = &pass.options,
		.report = report_fault,
		.context = &audited,
	};

	if (!image)
		return -1;
	pass_init(&pass, &layer->request->hooks, image->geometry.data_bytes);
	return verity_audit(image, &options, error);
}

static void release(struct layer *layer)
{
	verity_image_stop(layer->state);
	free(layer->state);
}

static const struct layer_ops verity_ops = {
	.open = open_layer,
	.describe = describe,
	.identify = identify,
	.check = check_layer,
	.seals_in_place = verity_seals_in_place,
	.seal = verity_seal,
	.release = release,
};

const struct layer_kind verity_kind = {
	.name = "verity", .user = USER_VERITY, .read_only = true, .ops = &verity_ops};
