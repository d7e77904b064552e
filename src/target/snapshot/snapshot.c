/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/snapshot/snapshot.h"

#include <inttypes.h>
#include <strings.h>

#include "target/fields.h"
#include "target/snapshot/exceptions.h"
#include "util/describe.h"

static const char *const store_names[] = {
	[SNAPSHOT_PERSISTENT] = "P",
	[SNAPSHOT_PERSISTENT_OVERFLOWS] = "PO",
	[SNAPSHOT_TRANSIENT] = "N",
};

static int take_store(struct fields *fields, struct snapshot_parameters *snapshot)
{
	const char *word = field_word(fields, "kind of store");

	if (!word)
		return -1;
	for (size_t i = 0; i < ARRAY_LENGTH(store_names); i++) {
		snapshot->store = (enum snapshot_store)i;
		if (strcasecmp(word, store_names[i]) == 0)
			return 0;
	}
	return error_set(fields->error, ERROR_USAGE, "the kind of store %s is not P, PO or N",
			 field_quote(word).text);
}

/* ORIGIN STORE P|PO|N CHUNK_SECTORS [COUNT OPTION...] */
static int snapshot_parse(struct fields *fields)
{
	static const char *const options[] = {"discard_zeroes_cow", "discard_passdown_origin",
					      NULL};
	struct line *line = fields->line;
	struct snapshot_parameters *snapshot = line->parameters;
	uint64_t sectors;

	if (fields_make_inputs(fields, SNAPSHOT_INPUTS) < 0 ||
	    field_device(fields, "origin", &line->inputs[SNAPSHOT_ORIGIN]) < 0 ||
	    field_device(fields, "store", &line->inputs[SNAPSHOT_STORE]) < 0 ||
	    take_store(fields, snapshot) < 0 ||
	    field_number(fields, "chunk size", snapshot->store == SNAPSHOT_TRANSIENT,
			 INT32_MAX / SECTOR_BYTES, &sectors) < 0 ||
	    field_option_count(fields) < 0)
		return -1;
	if (sectors && !is_power_of_2(sectors))
		return error_set(fields->error, ERROR_USAGE,
				 "the chunk size '%" PRIu64 "' is not a power of two", sectors);
	snapshot->chunk_bytes = sectors * SECTOR_BYTES;
	line->inputs[SNAPSHOT_ORIGIN].length_bytes = line->size_bytes;
	while (fields->left) {
		const char *word = field_word(fields, "option");

		if (!field_is_among(word, options))
			return field_refuse_option(fields, word, "");
	}
	return 0;
}

static void snapshot_print(const struct line *line, struct printer *printer)
{
	const struct snapshot_parameters *snapshot = line->parameters;

	print_device(printer, &line->inputs[SNAPSHOT_ORIGIN]);
	print_device(printer, &line->inputs[SNAPSHOT_STORE]);
	print_words(printer, "%s", store_names[snapshot->store]);
	print_bytes(printer, SECTOR_BYTES, snapshot->chunk_bytes);
}

/* Of a snapshot that holds no chunks. */
static struct remap_options plain_options(const struct line *line)
{
	return (struct remap_options){
		.kind = line->target->name,
		.size_bytes = line->size_bytes,
		.origin = line->inputs[SNAPSHOT_ORIGIN].device,
		.store = line->inputs[line->input_count - 1].device,
		.block_bytes = SECTOR_BYTES,
	};
}

static struct device *snapshot_open(const struct line *line, const struct target_context *context,
				    struct error *error)
{
	const struct snapshot_parameters *snapshot = line->parameters;
	struct remap_options options = plain_options(line);
	struct exception_header header = {.is_new = true};
	struct remap *remap;

	if (options.origin == options.store) {
		error_format(error, ERROR_USAGE, "%s is both the origin and the store",
			     options.store->name);
		return NULL;
	}
	if (snapshot->store != SNAPSHOT_TRANSIENT &&
	    exceptions_read_header(options.store, &header, error) < 0)
		return NULL;
	if (!header.is_new && !header.is_valid) {
		const bool merges = line->target == &snapshot_merge_target;

		engine_warn(
			context->engine,
			"Linux has marked the snapshot in %s invalid, as it does when one runs out "
			"of space; %s",
			options.store->name,
			merges ? "the origin is shown without it" : "every read of it fails");
		options.origin = merges ? options.origin : NULL;
	}
	if (header.is_new || !header.is_valid)
		return remap_open(remap_create(&options, error), error);
	options.block_bytes = header.chunk_bytes;
	remap = remap_create(&options, error);
	if (remap && exceptions_read(options.store, header.chunk_bytes, remap, error) == 0)
		return remap_open(remap, error);
	remap_destroy(remap);
	return NULL;
}

static int snapshot_describe(const struct line *line, struct json_object *object,
			     struct error *error)
{
	const struct snapshot_parameters *snapshot = line->parameters;

	if (!describe_flag(object, "persistent", snapshot->store != SNAPSHOT_TRANSIENT) ||
	    !describe_number(object, "chunk_bytes", snapshot->chunk_bytes))
		return error_no_memory(error);
	return 0;
}

const struct target snapshot_target = {
	.name = "snapshot",
	.parameter_bytes = sizeof(struct snapshot_parameters),
	.read_only = true,
	.parse = snapshot_parse,
	.print = snapshot_print,
	.open = snapshot_open,
	.describe = snapshot_describe,
};

const struct target snapshot_merge_target = {
	.name = "snapshot-merge",
	.parameter_bytes = sizeof(struct snapshot_parameters),
	.read_only = true,
	.parse = snapshot_parse,
	.print = snapshot_print,
	.open = snapshot_open,
	.describe = snapshot_describe,
};

/* ORIGIN */
static int origin_parse(struct fields *fields)
{
	if (fields_make_inputs(fields, 1) < 0)
		return -1;
	fields->line->inputs->length_bytes = fields->line->size_bytes;
	return field_device(fields, "origin", fields->line->inputs);
}

static void origin_print(const struct line *line, struct printer *printer)
{
	print_device(printer, line->inputs);
}

/* Not a map, which a table would make part of its own device, and write through. */
static struct device *origin_open(const struct line *line, const struct target_context *context,
				  struct error *error)
{
	const struct remap_options options = plain_options(line);

	return remap_open(remap_create(&options, error), error);
}

const struct target snapshot_origin_target = {
	.name = "snapshot-origin",
	.read_only = true,
	.parse = origin_parse,
	.print = origin_print,
	.open = origin_open,
};
