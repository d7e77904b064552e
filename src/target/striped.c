/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/striped.h"

#include <inttypes.h>

#include "target/fields.h"
#include "util/describe.h"

/* STRIPES CHUNK_SECTORS, then DEVICE OFFSET for each stripe */
static int striped_parse(struct fields *fields)
{
	struct line *line = fields->line;
	struct striped_parameters *striped = line->parameters;
	uint64_t stripes, chunk_sectors;

	if (field_number(fields, "count of stripes", 1, INT32_MAX, &stripes) < 0 ||
	    field_number(fields, "chunk size", 1, INT32_MAX, &chunk_sectors) < 0)
		return -1;
	if (fields->left != 2 * stripes)
		return error_set(
			fields->error, ERROR_USAGE,
			"the count of stripes '%" PRIu64
			"' needs as many devices, each with an offset, but %u words follow",
			stripes, fields->left);
	striped->chunk_bytes = chunk_sectors * SECTOR_BYTES;
	if (fields_check_length(fields, stripes * striped->chunk_bytes, "chunks on every stripe") <
		    0 ||
	    fields_make_inputs(fields, (unsigned)stripes) < 0)
		return -1;
	for (unsigned i = 0; i < stripes; i++) {
		if (field_range(fields, &line->inputs[i], line->size_bytes / stripes) < 0)
			return -1;
	}
	return 0;
}

static void striped_print(const struct line *line, struct printer *printer)
{
	const struct striped_parameters *striped = line->parameters;

	print_words(printer, "%u", line->input_count);
	print_bytes(printer, SECTOR_BYTES, striped->chunk_bytes);
	for (unsigned i = 0; i < line->input_count; i++)
		print_range(printer, &line->inputs[i]);
}

static struct place striped_map(const struct line *line, uint64_t offset_bytes)
{
	const struct striped_parameters *striped = line->parameters;
	const uint64_t chunk = offset_bytes / striped->chunk_bytes;
	const uint64_t within_bytes = offset_bytes % striped->chunk_bytes;
	const struct line_input *input = &line->inputs[chunk % line->input_count];
	const uint64_t left_bytes = line->size_bytes - offset_bytes;

	return (struct place){
		.device = input->device,
		.offset_bytes = input->offset_bytes +
				chunk / line->input_count * striped->chunk_bytes + within_bytes,
		.length_bytes =
			line->input_count > 1 ? striped->chunk_bytes - within_bytes : left_bytes,
		.stripes = line->input_count,
		.chunk_bytes = striped->chunk_bytes,
		.span_bytes = left_bytes,
	};
}

static int striped_describe(const struct line *line, struct json_object *object,
			    struct error *error)
{
	const struct striped_parameters *striped = line->parameters;

	if (!describe_number(object, "chunk_bytes", striped->chunk_bytes))
		return error_no_memory(error);
	return 0;
}

const struct target striped_target = {
	.name = "striped",
	.parameter_bytes = sizeof(struct striped_parameters),
	.passes_flushes = true,
	.parse = striped_parse,
	.print = striped_print,
	.map = striped_map,
	.describe = striped_describe,
};
