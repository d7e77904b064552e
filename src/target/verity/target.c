/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Opening, describing and checking a verity line. */
#include <uuid.h>

#include "block/pass.h"
#include "target/check.h"
#include "target/verity/audit.h"
#include "target/verity/line.h"
#include "util/describe.h"
#include "util/hex.h"

static void stop(void *image)
{
	verity_image_stop(image);
}

static const struct verity_image *start(const struct line *line,
					const struct target_context *context, struct error *error)
{
	struct verity_image *image = &((struct verity_line *)line->parameters)->image;

	image->data = line->inputs[VERITY_DATA].device;
	image->hash = line->inputs[VERITY_HASH].device;
	image->fec.device = image->fec.roots ? line->inputs[VERITY_FEC].device : NULL;
	if (image->hasher)
		return image;
	if (!arena_adopt(context->arena, image, stop, error) ||
	    verity_image_start(image, error) < 0)
		return NULL;
	return image;
}

static struct device *verity_open(const struct line *line, const struct target_context *context,
				  struct error *error)
{
	const struct verity_line *verity = line->parameters;
	const struct verity_image *image = start(line, context, error);

	return image ? verity_layer_open(image, &verity->options, error) : NULL;
}

static int verity_describe(const struct line *line, struct json_object *object, struct error *error)
{
	const struct verity_image *image = &((struct verity_line *)line->parameters)->image;
	const struct verity_geometry *geometry = &image->geometry;
	const struct verity_parameters *parameters = &geometry->parameters;
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(parameters->uuid, uuid);
	if (describe_text(object, "uuid", parameters->has_superblock ? uuid : NULL) &&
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
	    (image->fec.roots ? describe_number(object, "fec_roots", image->fec.roots)
			      : describe_text(object, "fec_roots", NULL)) &&
	    describe_number(object, "size_bytes", line->size_bytes))
		return 0;
	return error_no_memory(error);
}

static void report_fault(void *check, const struct verity_fault *fault)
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
	struct finding finding = wordings[fault->kind];

	if (fault->unreadable)
		finding.message = "it cannot be read";
	finding.device = fault->device;
	finding.offset_bytes = fault->offset_bytes;
	finding.length_bytes = fault->length_bytes;
	finding.repairable = fault->repairable;
	check_report(check, &finding);
}

static int verity_check(const struct line *line, const struct target_context *context,
			struct check *check, struct error *error)
{
	const struct verity_line *verity = line->parameters;
	struct pass pass;
	const struct verity_audit_options options = {
		.ignore_zero_blocks = verity->options.ignore_zero_blocks,
		.progress = &pass.options,
		.report = report_fault,
		.context = check,
	};

	pass_init(&pass, context->hooks, verity->image.geometry.data_bytes);
	return start(line, context, error) ? verity_audit(&verity->image, &options, error) : -1;
}

const struct target verity_target = {
	.name = "verity",
	.parameter_bytes = sizeof(struct verity_line),
	.read_only = true,
	.parse = verity_line_parse,
	.print = verity_line_print,
	.open = verity_open,
	.describe = verity_describe,
	.check = verity_check,
};
