/* SPDX-License-Identifier: GPL-2.0-or-later */
/* avb: Android Verified Boot. The layer's state is a struct avb_volume. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "block/blocking.h"
#include "crypto/libgcrypt.h"
#include "crypto/reed_solomon.h"
#include "format/avb/choice.h"
#include "format/avb/create.h"
#include "format/avb/digest.h"
#include "format/verity/signing_key.h"
#include "target/check.h"
#include "target/verity/line.h"
#include "util/describe.h"
#include "util/hex.h"
#include "util/size.h"

/* What avbtool leaves where it has zeroed a tree, to make an image compress better. */
#define ZEROED_TREE "ZeRoHaSH"
#define BROKEN "has a broken signature, so it was changed after it was signed"

struct avb_volume {
	struct avb_choice choice;
	bool has_warned;
};

/* clang-format off */
static const struct option_spec options[] = {
	{"avb-key", "FILE", OPTION_IS_PATH, FOR_OPENING,
	 .help = "who must have signed it: a key in AVB's form or PEM"},
	{"vbmeta", "FILE", OPTION_IS_PATH, FOR_OPENING,
	 .help = "descriptors and chains to use; can be repeated"},
	{"avb-partition", "NAME", OPTION_IS_TEXT, FOR_ALL,
	 .help = "the partition's name in the vbmeta, such as system"},
	SIGNING_KEY_OPTION,
	{"rollback-index", "N", OPTION_IS_NUMBER, FOR_CREATING,
	 .help = "the version that a boot loader compares (default: 0)"},
	{"partition-size", "SIZE", OPTION_IS_SIZE, FOR_CREATING,
	 "where the footer ends (default: as early as it can)", .minimum = 1},
	{"hash", "HASH", OPTION_IS_TEXT, FOR_CREATING, .help = "the hash function (default: sha256)"},
	{"salt", "HEX", OPTION_IS_TEXT, FOR_CREATING, .help = "hashed with every block; - is none"},
	{"data-block-size", "BYTES", OPTION_IS_BYTES, FOR_CREATING, "a power of two (default: 4096)",
	 .minimum = VERITY_BLOCK_MIN_BYTES, VERITY_BLOCK_MAX_BYTES},
	{"data-blocks", "N", OPTION_IS_NUMBER, FOR_CREATING,
	 .help = "how many blocks the tree covers (default: all)"},
	{"fec-roots", "N", OPTION_IS_NUMBER, FOR_CREATING,
	 "parity bytes in every 255 (default: 2)", .minimum = RS_ROOTS_MIN, RS_ROOTS_MAX},
	{"no-fec", NULL, OPTION_IS_FLAG, FOR_CREATING, .help = "add no error-correcting codes"},
	{0},
};
/* clang-format on */

static struct avb_volume *load(struct layer *layer, struct error *error)
{
	struct avb_volume *volume = layer->state;

	if (volume)
		return volume;
	volume = layer_allocate(layer, sizeof(*volume), error);
	if (!volume || libgcrypt_start(error) < 0 || avb_choose(layer, &volume->choice, error) < 0)
		return NULL;
	return layer->state = volume;
}

static int check_digest(const struct avb_descriptor *descriptor, struct error *error)
{
	const size_t digest_bytes = block_hash_digest_bytes(descriptor->hash);

	if (!digest_bytes)
		return error_set(error, ERROR_UNSUPPORTED, "the hash '%s' is not supported",
				 descriptor->hash);
	if (!descriptor->digest.length)
		return error_set(error, ERROR_UNSUPPORTED,
				 "its digest is a persistent one, which only the phone has");
	if (descriptor->digest.length != digest_bytes)
		return error_set(error, ERROR_DAMAGED, "its digest is not one of %s",
				 descriptor->hash);
	return 0;
}

static int take_geometry(const struct avb_descriptor *tree, struct verity_geometry *geometry,
			 struct error *error)
{
	struct verity_parameters parameters = {.format = tree->verity_format,
					       .data_block_bytes = tree->data_block_bytes,
					       .hash_block_bytes = tree->hash_block_bytes,
					       .salt_bytes = tree->salt.length,
					       .hash_offset_bytes = tree->tree_offset_bytes};

	if (tree->salt.length > sizeof(parameters.salt))
		return error_set(error, ERROR_UNSUPPORTED, "its salt has over %zu bytes",
				 sizeof(parameters.salt));
	if (!tree->data_block_bytes || tree->image_bytes % tree->data_block_bytes ||
	    !tree->hash_block_bytes || tree->tree_offset_bytes % tree->hash_block_bytes ||
	    tree->tree_offset_bytes > SIZE_LIMIT_BYTES / 4)
		return error_set(error, ERROR_DAMAGED,
				 "its data or its tree is not in whole blocks");
	parameters.data_blocks = tree->image_bytes / tree->data_block_bytes;
	memcpy(parameters.salt, tree->salt.at, tree->salt.length);
	/* The kernel knows names in lower case only. */
	for (size_t i = 0; i < AVB_HASH_NAME_BYTES; i++)
		parameters.hash[i] = (char)tolower((unsigned char)tree->hash[i]);
	return verity_geometry_init(geometry, &parameters, ERROR_DAMAGED, error);
}

/* It covers all that comes before it. */
static int take_fec(const struct avb_descriptor *tree, struct verity_image *image,
		    struct error *error)
{
	if (!tree->fec_bytes)
		return 0;
	if (tree->fec_roots < RS_ROOTS_MIN || tree->fec_roots > RS_ROOTS_MAX ||
	    tree->data_block_bytes != tree->hash_block_bytes ||
	    tree->fec_offset_bytes % tree->data_block_bytes ||
	    tree->fec_offset_bytes < image->geometry.tree_end_bytes ||
	    tree->fec_offset_bytes > SIZE_LIMIT_BYTES / 4)
		return error_set(error, ERROR_DAMAGED, "its FEC is impossible");
	image->fec = (struct verity_fec){.offset_bytes = tree->fec_offset_bytes,
					 .roots = tree->fec_roots};
	verity_fec_lay_out(&image->fec, &image->geometry, tree->fec_offset_bytes);
	return 0;
}

static int check_tree_is_there(struct device *device, const struct avb_descriptor *tree,
			       struct error *error)
{
	char start[sizeof(ZEROED_TREE)] = "";

	/* A tree that cannot be read may yet be repaired. */
	if (device_read(device, tree->tree_offset_bytes, start, strlen(ZEROED_TREE), error) < 0 &&
	    error->kind == ERROR_MEMORY)
		return -1;
	if (!tree->tree_bytes || strcmp(start, ZEROED_TREE) == 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"its hash tree was left out; 'lamina create --stack avb --force' "
			"with its --salt and --hash makes it again, and prints the root hash");
	return 0;
}

static struct node *add_tree(const struct layer *layer, const struct avb_descriptor *tree,
			     struct error *error)
{
	struct node *node = graph_add_line(layer->graph, &verity_target, tree->image_bytes,
					   VERITY_INPUTS_MAX, error);
	struct verity_image *image =
		node ? &((struct verity_line *)node->line.parameters)->image : NULL;

	if (!node || take_geometry(tree, &image->geometry, error) < 0 ||
	    take_fec(tree, image, error) < 0 ||
	    (image->geometry.top && check_tree_is_there(layer->lower, tree, error) < 0))
		return NULL;
	memcpy(image->root, tree->digest.at, tree->digest.length);
	/* As in Android: flashing skips unused blocks, so a phone has old data where zeros were. */
	((struct verity_line *)node->line.parameters)->options.ignore_zero_blocks = true;
	for (unsigned i = 0; i < VERITY_INPUTS_MAX; i++)
		node->line.inputs[i].node = layer->input;
	verity_line_settle(&node->line);
	return node;
}

static struct node *avb_open(struct layer *layer, struct error *error)
{
	struct avb_volume *volume = load(layer, error);
	const struct avb_descriptor *descriptor = volume ? volume->choice.descriptor : NULL;
	struct node *node = NULL;

	if (!volume)
		return NULL;
	if (volume->choice.broken && !volume->has_warned)
		engine_warn(layer->lower->engine, "the vbmeta of %s " BROKEN,
			    volume->choice.broken->name);
	volume->has_warned = true;
	if (check_digest(descriptor, error) == 0)
		node = descriptor->tag == AVB_HASH
			       ? avb_add_digest(layer->graph, layer->input, descriptor, error)
			       : add_tree(layer, descriptor, error);
	if (!node) {
		if (error->kind != ERROR_MEMORY)
			error_format_prefix(error, "the descriptor for %s", layer->lower->name);
		return NULL;
	}
	node->unwritable = "it is verified against a fixed root hash";
	node->identity =
		arena_print(&layer->graph->arena, error, "%s",
			    hex_encode(descriptor->digest.at, descriptor->digest.length).text);
	return node->identity ? node : NULL;
}

/* Of the key in AVB's form. Empty unless the signature holds. */
static struct hex fingerprint(const struct vbmeta *vbmeta, int hash)
{
	uint8_t digest[BLOCK_HASH_DIGEST_MAX_BYTES];

	if (vbmeta->signature != VBMETA_SIGNED)
		return (struct hex){""};
	gcry_md_hash_buffer(hash, digest, vbmeta->key.at, vbmeta->key.length);
	return hex_encode(digest, gcry_md_get_algo_dlen(hash));
}

static const char *verdict_of(const struct avb_choice *choice)
{
	return choice->is_vouched ? "--avb-key vouches for it"
				  : "nobody vouches for it, since no --avb-key was given";
}

static bool describe_signer(const struct avb_choice *choice, struct json_object *object)
{
	static const char *const states[] = {
		[VBMETA_UNSIGNED] = "none", [VBMETA_SIGNED] = "valid", [VBMETA_BROKEN] = "broken"};
	const struct vbmeta *vbmeta = choice->vbmeta;

	return describe_text(object, "partition", choice->descriptor->partition) &&
	       describe_text(object, "vbmeta", vbmeta->name) &&
	       describe_flag(object, "vouched", choice->is_vouched) &&
	       describe_text(object, "signature", states[vbmeta->signature]) &&
	       describe_text(object, "algorithm", vbmeta->algorithm) &&
	       describe_if_set(object, "signer_sha256", fingerprint(vbmeta, GCRY_MD_SHA256).text) &&
	       describe_if_set(object, "signer_sha1", fingerprint(vbmeta, GCRY_MD_SHA1).text) &&
	       describe_number(object, "rollback_index", vbmeta->rollback_index) &&
	       describe_flag(object, "turns_verification_off", choice->disabling);
}

static bool describe_hex(struct json_object *object, const char *key, struct avb_bytes bytes)
{
	return describe_text(object, key,
			     bytes.length <= HEX_MAX_BYTES ? hex_encode(bytes.at, bytes.length).text
							   : NULL);
}

static bool describe_tree(const struct avb_descriptor *tree, struct json_object *object)
{
	return describe_number(object, "data_block_bytes", tree->data_block_bytes) &&
	       describe_number(object, "hash_block_bytes", tree->hash_block_bytes) &&
	       describe_number(object, "tree_offset_bytes", tree->tree_offset_bytes) &&
	       describe_number(object, "tree_size_bytes", tree->tree_bytes) &&
	       (tree->fec_bytes ? describe_number(object, "fec_roots", tree->fec_roots)
				: describe_text(object, "fec_roots", NULL));
}

static int avb_describe(struct layer *layer, struct json_object *object, struct error *error)
{
	const struct avb_volume *volume = load(layer, error);
	const struct avb_descriptor *descriptor = volume ? volume->choice.descriptor : NULL;

	if (!volume)
		return -1;
	if (!describe_text(object, "trust", verdict_of(&volume->choice)) ||
	    !describe_signer(&volume->choice, object) ||
	    !describe_text(object, "descriptor",
			   descriptor->tag == AVB_HASH ? "hash" : "hashtree") ||
	    !describe_text(object, "hash", descriptor->hash) ||
	    !describe_hex(object, "salt", descriptor->salt) ||
	    !describe_hex(object, "root_hash", descriptor->digest) ||
	    (descriptor->tag == AVB_HASHTREE && !describe_tree(descriptor, object)) ||
	    !describe_number(object, "size_bytes", descriptor->image_bytes))
		return error_no_memory(error);
	return 0;
}

static int avb_check(struct layer *layer, struct check *check, struct error *error)
{
	struct avb_volume *volume = load(layer, error);
	const struct avb_choice *choice = volume ? &volume->choice : NULL;
	char message[2 * ERROR_MESSAGE_BYTES];
	struct json_object *item;

	if (!volume)
		return -1;
	volume->has_warned = true;
	if (choice->broken) {
		snprintf(message, sizeof(message), "the vbmeta of %s " BROKEN,
			 choice->broken->name);
		check_report(check, &(struct finding){.part = "signature", .message = message});
	}
	snprintf(message, sizeof(message), "%.1000s: %s; %s%s, rollback index %" PRIu64 "%s",
		 layer->lower->name, verdict_of(choice),
		 choice->vbmeta->signature == VBMETA_SIGNED ? "signed by the key with SHA-256 "
							    : "no valid signature",
		 fingerprint(choice->vbmeta, GCRY_MD_SHA256).text, choice->vbmeta->rollback_index,
		 choice->disabling ? "; its vbmeta turns verification off" : "");
	item = check->signatures ? describe_item(check->signatures) : NULL;
	if (check->signatures &&
	    !(item && describe_signer(choice, item) && describe_text(item, "message", message)))
		return error_no_memory(error);
	return 0;
}

const struct format avb_format = {
	.name = "avb",
	.options = options,
	.demanding_options = (const char *const[]){"avb-key", "vbmeta", "avb-partition", NULL},
	.signatures = (const char *const[]){TYPE_AVB, NULL},
	.open = avb_open,
	.describe = avb_describe,
	.check = avb_check,
	.sealer = &avb_sealer,
};
