/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/unstriped.h"

#include "target/fields.h"

/* STRIPES CHUNK_SECTORS STRIPE DEVICE OFFSET */
static int unstriped_parse(struct fields *fields)
{
	struct line *line = fields->line;
	uint64_t stripes, chunk_sectors, stripe, chunk_bytes;

	if (field_number(fields, "count of stripes", 1,
			 min_u64(INT32_MAX, FIELD_MAX_BYTES / line->size_bytes), &stripes) < 0 ||
	    field_number(fields, "chunk size", 1, INT32_MAX, &chunk_sectors) < 0 ||
	    field_number(fields, "stripe", 0, stripes - 1, &stripe) < 0)
		return -1;
	chunk_bytes = chunk_sectors * SECTOR_BYTES;
	*(struct unstriped_parameters *)line->parameters =
		(struct unstriped_parameters){(unsigned)stripes, (unsigned)stripe, chunk_bytes};
	if (fields_check_length(fields, chunk_bytes, "chunks") < 0 ||
	    fields_make_inputs(fields, 1) < 0)
		return -1;
	return field_range(fields, line->inputs,
			   line->size_bytes * stripes - (stripes - stripe - 1) * chunk_bytes);
}

static void unstriped_print(const struct line *line, struct printer *printer)
{
	const struct unstriped_parameters *unstriped = line->parameters;

	print_words(printer, "%u", unstriped->stripes);
	print_bytes(printer, SECTOR_BYTES, unstriped->chunk_bytes);
	print_words(printer, "%u", unstriped->stripe);
	print_range(printer, line->inputs);
}

static struct place unstriped_map(const struct line *line, uint64_t offset_bytes)
{
	const struct unstriped_parameters *unstriped = line->parameters;
	const uint64_t within_bytes = offset_bytes % unstriped->chunk_bytes;

	return (struct place){
		.device = line->inputs->device,
		.offset_bytes = line->inputs->offset_bytes +
				(offset_bytes - within_bytes) * unstriped->stripes +
				unstriped->stripe * unstriped->chunk_bytes + within_bytes,
		.length_bytes = unstriped->chunk_bytes - within_bytes,
	};
}

const struct target unstriped_target = {
	.name = "unstriped",
	.parameter_bytes = sizeof(struct unstriped_parameters),
	.passes_flushes = true,
	.parse = unstriped_parse,
	.print = unstriped_print,
	.map = unstriped_map,
};
