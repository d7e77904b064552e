/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The two table lines, and what the graph asks of them. */
#include <inttypes.h>
#include <strings.h>

#include "target/fields.h"
#include "target/thin/check.h"
#include "target/thin/pool.h"
#include "util/describe.h"

/* In the order that the kernel prints them. */
static const struct feature {
	const char *name;
	size_t offset;
} features[] = {
	{"skip_block_zeroing", offsetof(struct thin_pool_parameters, skip_block_zeroing)},
	{"ignore_discard", offsetof(struct thin_pool_parameters, ignore_discard)},
	{"no_discard_passdown", offsetof(struct thin_pool_parameters, no_discard_passdown)},
	{"read_only", offsetof(struct thin_pool_parameters, read_only)},
	{"error_if_no_space", offsetof(struct thin_pool_parameters, error_if_no_space)},
};

static bool *flag_of(const struct line *line, size_t feature)
{
	return (bool *)((char *)line->parameters + features[feature].offset);
}

static int parse_feature(struct fields *fields)
{
	const char *word = field_word(fields, "option");

	for (size_t i = 0; i < ARRAY_LENGTH(features); i++) {
		if (strcasecmp(word, features[i].name) == 0) {
			*flag_of(fields->line, i) = true;
			return 0;
		}
	}
	return field_refuse_option(fields, word, "");
}

/* METADATA DATA BLOCK_SECTORS LOW_WATER_BLOCKS [COUNT FEATURE...] */
static int pool_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct thin_pool_parameters *pool = line->parameters;

	if (fields_make_inputs(fields, THIN_POOL_INPUTS) < 0 ||
	    field_device(fields, "metadata device", &line->inputs[THIN_POOL_METADATA]) < 0 ||
	    field_device(fields, "data device", &line->inputs[THIN_POOL_DATA]) < 0 ||
	    field_block_size(fields, THIN_BLOCK_MIN_BYTES, THIN_BLOCK_MAX_BYTES,
			     &pool->block_bytes) < 0 ||
	    field_number(fields, "low water mark", 0, UINT64_MAX, &pool->low_water_blocks) < 0 ||
	    field_option_count(fields) < 0)
		return -1;
	line->inputs[THIN_POOL_DATA].length_bytes = line->size_bytes;
	while (fields->left) {
		if (parse_feature(fields) < 0)
			return -1;
	}
	return 0;
}

static void pool_print(const struct line *line, struct printer *printer)
{
	const struct thin_pool_parameters *pool = line->parameters;
	unsigned count = 0;

	print_device(printer, &line->inputs[THIN_POOL_METADATA]);
	print_device(printer, &line->inputs[THIN_POOL_DATA]);
	print_bytes(printer, SECTOR_BYTES, pool->block_bytes);
	for (size_t i = 0; i < ARRAY_LENGTH(features); i++)
		count += *flag_of(line, i);
	print_words(printer, "%" PRIu64 " %u", pool->low_water_blocks, count);
	for (size_t i = 0; i < ARRAY_LENGTH(features); i++) {
		if (*flag_of(line, i))
			print_words(printer, "%s", features[i].name);
	}
}

static struct device *pool_open(const struct line *line, const struct target_context *context,
				struct error *error)
{
	const struct device *data = line->inputs[THIN_POOL_DATA].device;

	if (data != line->inputs[THIN_POOL_METADATA].device)
		return thin_pool_open(line, error);
	error_format(error, ERROR_USAGE,
		     "%s cannot be both the metadata and the data of a thin pool", data->name);
	return NULL;
}

static int pool_describe(const struct line *line, struct json_object *object, struct error *error)
{
	const struct thin_pool_parameters *pool = line->parameters;
	struct thin_superblock super;
	struct pd_metadata *metadata = thin_metadata_open(line, &super, error);

	if (!metadata)
		return -1;
	pd_close(metadata);
	if (!describe_number(object, "block_bytes", super.block_bytes) ||
	    !describe_number(object, "data_blocks", super.roots.data.blocks) ||
	    !describe_number(object, "data_blocks_used", super.roots.data.used_blocks) ||
	    !describe_number(object, "metadata_blocks", super.metadata.blocks) ||
	    !describe_number(object, "metadata_blocks_used", super.metadata.used_blocks) ||
	    !describe_number(object, "transaction_id", super.transaction_id) ||
	    !describe_flag(object, "zeroes_new_blocks", !pool->skip_block_zeroing) ||
	    !describe_flag(object, "has_metadata_snapshot", super.held_block != 0) ||
	    !describe_flag(object, "needs_check", super.needs_check))
		return error_no_memory(error);
	return 0;
}

static int pool_check(const struct line *line, const struct target_context *context,
		      struct check *check, struct error *error)
{
	return thin_check_pool(line, check, error);
}

const struct target thin_pool_target = {
	.name = "thin-pool",
	.parameter_bytes = sizeof(struct thin_pool_parameters),
	.owns_inputs = true,
	.lacks_checksums = true,
	.parse = pool_parse,
	.print = pool_print,
	.open = pool_open,
	.describe = pool_describe,
	.check = pool_check,
};

/* POOL DEVICE_ID [EXTERNAL_ORIGIN] */
static int thin_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct thin_parameters *thin = line->parameters;
	uint64_t id;

	if (fields_make_inputs(fields, fields->left > 2 ? 2 : 1) < 0 ||
	    field_device(fields, "pool", &line->inputs[THIN_POOL]) < 0 ||
	    field_number(fields, "device id", 0, THIN_DEVICE_ID_MAX, &id) < 0)
		return -1;
	thin->device_id = (uint32_t)id;
	return fields->left ? field_device(fields, "external origin", &line->inputs[THIN_ORIGIN])
			    : 0;
}

static void thin_print(const struct line *line, struct printer *printer)
{
	const struct thin_parameters *thin = line->parameters;

	print_device(printer, &line->inputs[THIN_POOL]);
	print_words(printer, "%u", thin->device_id);
	if (line->input_count > THIN_ORIGIN)
		print_device(printer, &line->inputs[THIN_ORIGIN]);
}

static struct thin_pool *pool_of(const struct line *line, struct error *error)
{
	const struct line_input *input = &line->inputs[THIN_POOL];

	if (input->line && input->line->target == &thin_pool_target)
		return ((struct thin_pool_parameters *)input->line->parameters)->open_pool;
	error_format(error, ERROR_USAGE,
		     "the device %s is not a thin pool; name a table of one thin-pool line",
		     input->device->name);
	return NULL;
}

static struct device *thin_open(const struct line *line, const struct target_context *context,
				struct error *error)
{
	struct thin_pool *pool = pool_of(line, error);

	return pool ? thin_volume_open(line, pool, error) : NULL;
}

static int thin_describe(const struct line *line, struct json_object *object, struct error *error)
{
	const struct thin_parameters *thin = line->parameters;
	struct thin_pool *pool = pool_of(line, error);
	struct thin_details details;
	int status;

	if (!pool)
		return -1;
	pthread_mutex_lock(&pool->lock);
	status = thin_details_read(pool->metadata, &pool->super.roots, thin->device_id, &details,
				   error);
	pthread_mutex_unlock(&pool->lock);
	if (status)
		return -1;
	if (!describe_number(object, "device_id", thin->device_id) ||
	    !describe_number(object, "mapped_bytes",
			     details.mapped_blocks * pool->parameters->block_bytes) ||
	    !describe_flag(object, "has_external_origin", line->input_count > THIN_ORIGIN))
		return error_no_memory(error);
	return 0;
}

static int thin_check(const struct line *line, const struct target_context *context,
		      struct check *check, struct error *error)
{
	const struct thin_pool *pool = pool_of(line, error);

	return pool ? thin_check_volume(line, pool->line, check, error) : -1;
}

const struct target thin_target = {
	.name = "thin",
	.parameter_bytes = sizeof(struct thin_parameters),
	.caches_writes = true,
	.lacks_checksums = true,
	.parse = thin_parse,
	.print = thin_print,
	.open = thin_open,
	.describe = thin_describe,
	.check = thin_check,
};
