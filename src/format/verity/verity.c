/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Finding the parts of a verified image. The layer's state is a struct verity_parts. */
#include <errno.h>
#include <inttypes.h>

#include "block/blocking.h"
#include "crypto/reed_solomon.h"
#include "format/verity/partitions.h"
#include "format/verity/settings.h"
#include "format/verity/signed_root.h"
#include "format/verity/signing_key.h"
#include "target/verity/line.h"
#include "util/hex.h"
#include "util/size.h"

struct verity_parts {
	struct node *node;		/* Once it is found. */
	struct node *tree;		/* NULL unless the tree has a partition to itself. */
	const struct verity_pair *pair; /* NULL unless that is paired with the data's. */
};

/* clang-format off */
static const struct option_spec options[] = {
	{"root-hash", "HEX", OPTION_IS_TEXT, FOR_OPENING,
	 "the hash that the whole tree must match", .implies = true},
	{"root-hash-file", "FILE", OPTION_IS_PATH, FOR_ALL, "the root hash, in hex", .implies = true},
	{"root-hash-signature", "FILE", OPTION_IS_PATH, FOR_ALL,
	 "a PKCS#7 signature of the root hash", .implies = true},
	{"root-hash-certificate", "FILE", OPTION_IS_PATH, FOR_ALL,
	 "the X.509 certificates that may have signed it", .implies = true},
	{"signature-partition", "N", OPTION_IS_NUMBER, FOR_ALL,
	 "the partition that has the signature", .minimum = 1, .implies = true},
	SIGNING_KEY_OPTION,
	{"hash-device", "FILE", OPTION_IS_PATH, FOR_ALL,
	 "where the tree is (default: IMAGE)", .implies = true, .shares_file = true},
	{"hash-partition", "N", OPTION_IS_NUMBER, FOR_ALL,
	 "the partition that has the tree", .minimum = 1, .implies = true},
	{"hash-offset", "BYTES", OPTION_IS_BYTES, FOR_ALL,
	 .help = "where the tree starts in the hash device"},
	{"no-superblock", NULL, OPTION_IS_FLAG, FOR_ALL,
	 .help = "the options alone give the parameters"},
	{"format", "N", OPTION_IS_NUMBER, FOR_ALL,
	 "1 (default), or 0 for Chrome OS's original", .maximum = 1},
	{"hash", "HASH", OPTION_IS_TEXT, FOR_ALL, .help = "the hash function (default: sha256)"},
	{"data-block-size", "BYTES", OPTION_IS_BYTES, FOR_ALL, "a power of two (default: 4096)",
	 .minimum = VERITY_BLOCK_MIN_BYTES, VERITY_BLOCK_MAX_BYTES},
	{"hash-block-size", "BYTES", OPTION_IS_BYTES, FOR_ALL, "a power of two (default: 4096)",
	 .minimum = VERITY_BLOCK_MIN_BYTES, VERITY_BLOCK_MAX_BYTES},
	{"data-blocks", "N", OPTION_IS_NUMBER, FOR_ALL,
	 .help = "how many blocks the tree covers (default: all)"},
	{"salt", "HEX", OPTION_IS_TEXT, FOR_ALL, .help = "hashed with every block; - is none"},
	{"uuid", "UUID", OPTION_IS_TEXT, FOR_ALL, .help = "the volume's UUID (default: a random one)"},
	{"fec-device", "FILE", OPTION_IS_PATH, FOR_ALL,
	 "where the error-correcting codes are", .shares_file = true},
	{"fec-partition", "N", OPTION_IS_NUMBER, FOR_ALL,
	 "the partition that has them", .minimum = 1},
	{"fec-offset", "BYTES", OPTION_IS_BYTES, FOR_ALL,
	 "where they start in the FEC device", .maximum = SIZE_LIMIT_BYTES / 4},
	{"fec-roots", "N", OPTION_IS_NUMBER, FOR_ALL,
	 "parity bytes in every 255 (default: 2)", .minimum = RS_ROOTS_MIN, RS_ROOTS_MAX},
	{"ignore-corruption", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 .help = "warn of a bad block, and give it as it is"},
	{"ignore-zero-blocks", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 .help = "give zeros wherever the tree expects them"},
	{"check-at-most-once", NULL, OPTION_IS_FLAG, FOR_OPENING,
	 .help = "verify a block only the first time it is read"},
	{0},
};
/* clang-format on */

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

/* The graph then lets what is cut off a device fail to read. */
static bool is_salvaged(const struct layer *layer)
{
	return layer->setup->hooks.damaged;
}

static int open_fec(const struct layer *layer, struct verity_image *image, struct line_input *input,
		    struct error *error)
{
	const char *name = layer_option(layer, "fec-device").text;
	struct verity_fec *fec = &image->fec;
	const struct verity_parts *parts = layer->state;
	const uint64_t by_tree_bytes = verity_fec_offset_by_tree(layer, parts->tree);
	const uint64_t covered_end_bytes =
		min_u64(max_u64(image->hash->size_bytes,
				image->geometry.top ? image->geometry.tree_end_bytes : 0),
			by_tree_bytes);

	if (verity_fec_from_options(layer, &image->geometry, fec, error) < 0)
		return -1;
	/* veritysetup formats with such options, and makes no FEC. */
	if (verity_lacks_fec_device(layer))
		engine_warn(image->data->engine, "without --fec-device, nothing can be repaired");
	if (!verity_has_fec(layer))
		return 0;
	input->node = name ? setup_open_file(layer->setup, name, true, error)
			   : verity_open_partition(layer, "fec-partition", error);
	if (!input->node)
		return -1;
	fec->device = input->node->device;
	name = fec->device->name;
	if (image->geometry.top && by_tree_bytes < image->geometry.tree_end_bytes)
		return error_set(
			error, ERROR_USAGE,
			"in %s, FEC must follow the tree, which ends at %" PRIu64
			"; check --fec-offset",
			name, fec->offset_bytes - by_tree_bytes + image->geometry.tree_end_bytes);
	verity_fec_lay_out(fec, &image->geometry, covered_end_bytes);
	if (!input->node->partition)
		warn_of_other_roots(image, covered_end_bytes);
	if (!is_salvaged(layer) && !device_contains(fec->device, fec->offset_bytes,
						    verity_fec_bytes(fec, &image->geometry)))
		return error_set(error, ERROR_DAMAGED,
				 "the FEC device is too small: %s has %" PRIu64
				 " bytes, and %u roots need %" PRIu64 " from offset %" PRIu64,
				 name, fec->device->size_bytes, fec->roots,
				 verity_fec_bytes(fec, &image->geometry), fec->offset_bytes);
	return 0;
}

/* Nobody asked for the tree, so the message says why it matters. Returns -1. */
static int blame_pair(const struct verity_pair *pair, struct error *error)
{
	if (error->kind == ERROR_UNSUPPORTED)
		error->kind = ERROR_DAMAGED;
	return error_prefix(error,
			    "partition %u has its verity tree in partition %u (--stack ending in "
			    "partition=%u gives it unverified)",
			    pair->data->number, pair->tree->number, pair->data->number);
}

static struct node *open_tree(struct layer *layer, struct verity_parts *parts, struct error *error)
{
	const char *name = layer_option(layer, "hash-device").text;

	if (name)
		return setup_open_file(layer->setup, name, true, error);
	if (verity_takes_disk(layer) &&
	    verity_find_partitions(layer, &parts->tree, &parts->pair, error) < 0)
		return NULL;
	return parts->tree ? parts->tree : layer->input;
}

/* Finds all but the root hash, once. */
static struct node *locate(struct layer *layer, struct error *error)
{
	struct verity_parts *parts = layer->state;
	struct node *node, *hash;
	struct verity_image *image;

	if (parts && parts->node)
		return parts->node;
	layer->state = parts = layer_allocate(layer, sizeof(*parts), error);
	hash = parts ? open_tree(layer, parts, error) : NULL;
	node = hash ? graph_add_line(layer->graph, &verity_target, 0, VERITY_INPUTS_MAX, error)
		    : NULL;
	if (!node)
		return NULL;
	node->unwritable = "it is verified against a fixed root hash";
	node->line.inputs[VERITY_DATA].node = layer->input;
	node->line.inputs[VERITY_HASH].node = hash;
	image = &((struct verity_line *)node->line.parameters)->image;
	image->data = layer->lower;
	image->hash = hash->device;
	if (verity_read_geometry(layer, image, error) < 0) {
		if (parts->pair)
			blame_pair(parts->pair, error);
		return NULL;
	}
	if (!is_salvaged(layer) && verity_check_data_size(&image->geometry, image->data, error) < 0)
		return NULL;
	if (!is_salvaged(layer) && image->geometry.top &&
	    image->hash->size_bytes < image->geometry.tree_end_bytes) {
		error_format(error, ERROR_DAMAGED,
			     "the hash device is too small: %s has %" PRIu64
			     " bytes, and the tree ends at %" PRIu64,
			     image->hash->name, image->hash->size_bytes,
			     image->geometry.tree_end_bytes);
		return NULL;
	}
	if (open_fec(layer, image, &node->line.inputs[VERITY_FEC], error) < 0)
		return NULL;
	node->line.size_bytes = image->geometry.data_bytes;
	verity_line_settle(&node->line);
	return parts->node = node;
}

/* Data that is cut short ends the volume, unless FEC may bring the rest back. */
static struct node *keep_what_is_there(struct layer *layer, struct node *node, struct error *error)
{
	const struct verity_image *image = &((struct verity_line *)node->line.parameters)->image;
	const struct verity_geometry *geometry = &image->geometry;
	const uint64_t there_bytes =
		round_down(layer->lower->size_bytes, geometry->parameters.data_block_bytes);
	const uint64_t parity_bytes = image->fec.device ? image->fec.device->size_bytes : 0;

	if (there_bytes + parity_bytes >= geometry->data_bytes)
		return node;
	verity_check_data_size(geometry, layer->lower, error);
	return there_bytes ? graph_add_linear(layer->graph, node, 0, there_bytes, error) : NULL;
}

/* With none given, a pair's UUIDs supply it. */
static int find_root(const struct layer *layer, struct verity_image *image, struct error *error)
{
	const struct verity_parts *parts = layer->state;
	const struct verity_pair *pair = root_hash_is_given(layer) ? NULL : parts->pair;
	const size_t digest_bytes = image->geometry.digest_bytes;
	struct verity_root root;

	if (pair)
		root = verity_pair_root(pair, digest_bytes);
	else if (root_hash_obtain(layer, digest_bytes, &root, error) < 0)
		return -1;
	if (pair && pair->root.length && !verity_roots_match(&root, &pair->root) &&
	    !verity_has_fec(layer) && !layer_has(layer, "ignore-corruption")) {
		error_format(error, ERROR_DAMAGED,
			     "their UUIDs are not the tree's root hash; either it is damaged, or "
			     "they were never set, and it needs --root-hash");
		return blame_pair(pair, error);
	}
	memcpy(image->root, root.bytes, digest_bytes);
	return signed_root_verify(layer, &root, error);
}

static struct node *verity_open(struct layer *layer, struct error *error)
{
	struct node *node = locate(layer, error);
	struct verity_line *verity = node ? node->line.parameters : NULL;
	struct verity_image *image = node ? &verity->image : NULL;

	if (!node || find_root(layer, image, error) < 0)
		return NULL;
	verity->options = (struct verity_layer_options){
		.ignore_corruption = layer_has(layer, "ignore-corruption"),
		.ignore_zero_blocks = layer_has(layer, "ignore-zero-blocks"),
		.check_at_most_once = layer_has(layer, "check-at-most-once"),
	};
	node->identity = arena_print(&layer->graph->arena, error, "%s",
				     hex_encode(image->root, image->geometry.digest_bytes).text);
	return node->identity ? keep_what_is_there(layer, node, error) : NULL;
}

/* Opening compares it with the top of the tree. One data block has no tree, so that is read. */
static int try_root(struct layer *layer, struct node *node, struct error *error)
{
	const struct verity_line *verity = node->line.parameters;
	struct device *device =
		verity_open(layer, error) ? graph_open(layer->graph, node, error) : NULL;
	uint8_t byte;

	if (!device)
		return -1;
	if (verity->image.geometry.top || device_read(device, 0, &byte, 1, error) == 0)
		return 0;
	return error->code == EBADMSG
		       ? error_set(error, ERROR_DAMAGED,
				   "the root hash does not match the only block of %s",
				   device->name)
		       : -1;
}

static int verity_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	struct node *node = locate(layer, error);

	if (!node || ((root_hash_is_given(layer) || signed_root_is_demanded(layer)) &&
		      try_root(layer, node, error) < 0))
		return -1;
	return verity_target.describe(&node->line, object, error);
}

const struct format verity_format = {
	.name = "verity",
	.options = options,
	.open = verity_open,
	.describe = verity_describe,
	.claim = verity_claim,
	.takes_disk = verity_takes_disk,
	.sealer = &verity_sealer,
};
