/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/linear.h"

#include "target/fields.h"

/* DEVICE OFFSET */
static int linear_parse(struct fields *fields)
{
	if (fields_make_inputs(fields, 1) < 0)
		return -1;
	return field_range(fields, fields->line->inputs, fields->line->size_bytes);
}

static void linear_print(const struct line *line, struct printer *printer)
{
	print_range(printer, line->inputs);
}

static struct place linear_map(const struct line *line, uint64_t offset_bytes)
{
	return (struct place){.device = line->inputs->device,
			      .offset_bytes = line->inputs->offset_bytes + offset_bytes,
			      .length_bytes = line->size_bytes - offset_bytes};
}

const struct target linear_target = {
	.name = "linear",
	.passes_flushes = true,
	.parse = linear_parse,
	.print = linear_print,
	.map = linear_map,
};
